"""Functions that Numba compiles for the CPU. Numba is imported when the first of them is called."""

import functools
import inspect
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hf_dnatok.runtime import cache
from hf_dnatok.runtime.threads import imported, undisturbed

Function = Callable[..., Any]

# No counting of references to arrays: it takes a third of a short record's time, and threads contend for it.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


class Deferred:
    """Something for compiled code to call, which `make` builds with Numba once such code is compiled."""

    def __init__(self, make: Callable[[], Any], function: Any = None) -> None:
        self.for_numba, self.function = functools.cache(make), function

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("only compiled code can call this")


class Compiled(functools.partial):
    """What `jit` returns. It is a `partial`, so that no Python frame stands before Numba's dispatcher."""

    function: types.FunctionType
    options: dict[str, Any]
    sources: str
    for_numba: Callable[[], Any]

    def __new__(cls, function: Any, options: dict[str, Any]) -> "Compiled":
        self = super().__new__(cls, lambda *arguments, **named: self.dispatcher()(*arguments, **named))
        self.function, self.options, self.__doc__ = function, options, function.__doc__
        self.sources = cache.source_digest(Path(inspect.getfile(function)).parent)
        self.for_numba = functools.cache(lambda: _compiling().callee(function, options))
        return self

    def dispatcher(self) -> Any:
        with undisturbed():
            if isinstance(self.func, types.FunctionType):
                dispatcher = _compiling().entry_point(self)
                self.__setstate__((dispatcher, (), None, vars(self)))  # type: ignore[attr-defined]
        return self.func


def _compiling() -> Any:
    return imported("hf_dnatok.runtime.dispatchers")


def jit(function: Function, **options: Any) -> Any:
    """Compile `function` on its first call. It runs without the GIL unless `nogil=False`.

    It may call, by a global name, whatever this module returns. See also `allocating`.
    """
    return Compiled(function, {"nogil": True, **_OPTIONS, **options})


def allocating(function: Function, **options: Any) -> Any:
    """`jit` for a function that makes or returns an array, or calls one that does."""
    return jit(function, _nrt=True, **options)


def inlined(function: Function) -> Any:
    """A function that only compiled code calls, and that becomes part of its caller."""
    return Deferred(lambda: _compiling().callee(function, {"forceinline": True, **_OPTIONS}), function)


def c_function(name: str, result: str, *parameters: str) -> Any:
    """A function of Python's stable C API, with Numba's names for its types. A pointer is an "intp"."""
    return Deferred(lambda: _compiling().c_function(name, result, parameters))


def intrinsic(definition: Function) -> Any:
    """`numba.extending.intrinsic`. `definition` imports what it needs of Numba in its own body."""
    return Deferred(lambda: imported("numba.extending").intrinsic(definition))


def emit_prefetch(builder: Any, pointer: Any, *, for_writing: bool) -> None:
    """Within an intrinsic, ask for the data at `pointer` to be brought into the nearest cache."""
    ir = imported("llvmlite.ir")
    address, number = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address, number, number, number])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address], kind)
    keep_close, is_data = number(3), number(1)
    builder.call(function, [builder.bitcast(pointer, address), number(int(for_writing)), keep_close, is_data])
