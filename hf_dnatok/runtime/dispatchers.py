"""Numba compilation, cached on disk. Importing this module imports Numba.

Numba's own cache misses edits in other files, raises on a damaged index, and numbers its data files in a
way that two processes can collide on.
"""

import contextlib
import functools
import hashlib
import types
from collections.abc import Iterator
from typing import Any

import llvmlite
import numba
import numpy as np

from hf_dnatok.runtime import cache
from hf_dnatok.runtime.jit import Compiled, Deferred
from hf_dnatok.runtime.processors import targets
from hf_dnatok.runtime.threads import announce_wait, undisturbed

_MOVED = (ImportError, AttributeError, TypeError, ValueError)  # if the private names of Numba have changed
try:
    from hf_dnatok.runtime import numba_internals
except _MOVED:
    numba_internals = None  # type: ignore[assignment]

uncached = "" if numba_internals else f"the private names of Numba {numba.__version__} have moved"
filling = False  # whether this process is there to fill the cache, so that none should wait for it


def _globals_of(function: Any) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def _linked(function: Any) -> Any:
    """A copy of `function` whose globals are the Numba forms of what it calls."""
    called = {
        n: v.for_numba() for n, v in _globals_of(function).items() if isinstance(v, Compiled | Deferred)
    }
    scope = function.__globals__ | called
    linked = types.FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    linked.__qualname__ = function.__qualname__
    return linked


def _ingredients(function: Any) -> Iterator[Any]:
    """The constants that become part of `function`, and the sources of what it calls, wherever they lie."""
    for value in _globals_of(function).values():
        if isinstance(value, Compiled):
            yield value.sources
        if isinstance(value, Compiled | Deferred) and value.function:
            yield from _ingredients(value.function)
        elif isinstance(value, np.ndarray):
            yield hashlib.sha256(value.tobytes()).digest()
        elif isinstance(value, int | float | str | bytes | tuple | np.generic):
            yield value


class _Cached:
    """Stands in for a dispatcher's `compile`, which Numba calls for each new signature."""

    def __init__(self, source: Compiled, dispatcher: Any) -> None:
        self._dispatcher, self._compile = dispatcher, dispatcher.compile
        function = source.function
        tools = (numba.__version__, llvmlite.__version__, np.__version__, numba.config.BOUNDSCHECK)
        name = (function.__module__, function.__qualname__, source.options)
        self._key = repr((name, source.sources, *_ingredients(function), tools))

    def __call__(self, signature: Any) -> Any:
        with undisturbed():
            key = f"{self._key}{signature!s}"
            if signature not in self._dispatcher.overloads and not self._load(key):
                announce_wait()
                with contextlib.nullcontext() if filling else cache.turn(key):
                    if not self._load(key):
                        self._compile(signature)
                        self._store(key, signature)
            return self._dispatcher.overloads[signature].entry_point

    def _load(self, key: str) -> bool:
        with _unless_moved():
            if uncached:
                return False
            for target in (numba_internals.target(self._dispatcher), *([] if filling else targets()[1:])):
                if code := cache.load(f"{key}{target}"):
                    numba_internals.install(self._dispatcher, code)
                    return True
        return False

    def _store(self, key: str, signature: Any) -> None:
        with _unless_moved():
            if not uncached and (code := numba_internals.machine_code(self._dispatcher, signature)):
                cache.store(f"{key}{numba_internals.target(self._dispatcher)}", code)


@contextlib.contextmanager
def _unless_moved() -> Iterator[None]:
    global uncached
    try:
        yield
    except _MOVED as error:
        uncached = f"the private names of Numba {numba.__version__} have moved: {error}"


def entry_point(source: Compiled) -> Any:
    """The dispatcher for calls from Python."""
    dispatcher = numba.njit(no_cfunc_wrapper=True, **source.options)(_linked(source.function))
    if isinstance(dispatcher, types.FunctionType):
        raise RuntimeError("hf_dnatok's kernels cannot run with NUMBA_DISABLE_JIT set")
    dispatcher.compile = _Cached(source, dispatcher)
    dispatcher._compilation_chain_init_hook = lambda: None  # which would look for plug-ins, for 30 ms
    return dispatcher


def callee(function: Any, options: dict[str, Any]) -> Any:
    """The dispatcher for calls from compiled code."""
    options = options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    if not numba_internals:
        return numba.njit(**options)(_linked(function))
    dispatcher = numba.njit(pipeline_class=numba_internals.CalleeCompiler, **options)(_linked(function))
    dispatcher.get_call_template = functools.partial(_for_types, dispatcher.get_call_template)
    return dispatcher


def _for_types(get_call_template: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Compile a callee once for all constants of a type. LLVM still folds them when it inlines."""
    return get_call_template(tuple(map(numba.types.unliteral, arguments)), named)


def c_function(name: str, result: str, parameters: tuple[str, ...]) -> Any:
    returned, *taken = (getattr(numba.types, kind) for kind in (result, *parameters))
    return numba.types.ExternalFunction(name, returned(*taken))
