"""Compile functions for the CPU with Numba, and cache them on disk. Numba is imported at the first call.

Numba's own cache is not used: it misses edits in other files, raises on a damaged index, and lets two
processes give their data files the same number.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import platform
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hf_dnatok.runtime import cache, numba_internals
from hf_dnatok.runtime.numba_internals import njit_callee, njit_entry
from hf_dnatok.runtime.threads import imported, shielded

_X86_64_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")

why_uncached = ""  # set once Numba's private names are found to have moved
filling_cache = False  # True in the background process


def always_wait() -> bool:
    """Return whether the user wants every call on the kernels, however long they take to compile."""
    return os.environ.get("HF_DNATOK_WAIT") == "1"


@functools.cache
def announce_wait() -> None:
    """Say on stderr, once in a process, that a call is waiting for the compiler."""
    if not always_wait() and sys.stderr:
        advice = "`hf-dnatok compile` does it ahead of time."
        print("hf_dnatok: compiling, which takes a few seconds.", advice, file=sys.stderr)


class Deferred:
    """A function that only compiled code can call. `make` builds its Numba form when a caller is compiled."""

    def __init__(self, make: Callable[[], Any], function: Any = None) -> None:
        self.for_numba, self.function = functools.cache(make), function


class Compiled(functools.partial):
    """The result of `jit`. It is a `partial`, so that a call reaches Numba with no Python frame between."""

    function: types.FunctionType
    options: dict[str, Any]
    sources: str  # a digest of the function's folder
    for_numba: Callable[[], Any]
    dispatcher: Any = None  # Numba's, from the first call on

    def __new__(cls, function: Any, options: dict[str, Any]) -> "Compiled":
        self = super().__new__(cls, lambda *arguments, **named: self._start()(*arguments, **named))
        self.function, self.options, self.__doc__ = function, options, function.__doc__
        self.sources = cache.source_digest(Path(inspect.getfile(function)).parent)
        self.for_numba = functools.cache(lambda: _dispatcher(njit_callee, function, options))
        return self

    @shielded
    def _start(self) -> "Compiled":
        """Make the dispatcher, and point this `partial` at it."""
        if not self.dispatcher:
            self.dispatcher = dispatcher = _dispatcher(njit_entry, self.function, self.options)
            dispatcher.compile = functools.partial(_load_or_compile, self, dispatcher.compile)
            self.__setstate__((dispatcher, (), None, vars(self)))  # type: ignore[attr-defined]
        return self


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` on its first call. It runs without the GIL unless `nogil=False`.

    It may call, by a global name, the result of any decorator in this module.
    """
    return Compiled(function, {"nogil": True, **options})


def allocating(function: Callable[..., Any], **options: Any) -> Any:
    """Compile, like `jit`, a function that makes or returns an array, or calls one that does."""
    return jit(function, allocates=True, **options)


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a function that only compiled code calls, and that becomes part of its caller."""
    return Deferred(lambda: _dispatcher(njit_callee, function, {"forceinline": True}), function)


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Apply `numba.extending.intrinsic` on first use. `definition` must import Numba in its own body."""
    return Deferred(lambda: imported("numba.extending").intrinsic(definition))


def c_function(name: str, result: str, *parameters: str) -> Any:
    """Declare a function of Python's stable C API, by Numba's names for types. A pointer is an "intp"."""

    def declare() -> Any:
        kinds = imported("numba").types
        returned, *taken = (getattr(kinds, kind) for kind in (result, *parameters))
        return kinds.ExternalFunction(name, returned(*taken))

    return Deferred(declare)


@functools.cache
def portable_name() -> str:
    """Return LLVM's name for a class of processors that includes this one and most others in use."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return "generic"
    features = imported("llvmlite.binding").get_host_cpu_features()
    return "x86-64-v3" if all(features.get(name) for name in _X86_64_V3) else "x86-64"


@functools.cache
def targets() -> list[tuple[str, str, str]]:
    """Return LLVM's (triple, processor, features) for this process, then for portable code, without Numba."""
    llvm = imported("llvmlite.binding")
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    triple = llvm.get_process_triple()
    return [(triple, name, os.environ.get("NUMBA_CPU_FEATURES", features)), (triple, portable_name(), "")]


@contextlib.contextmanager
def _unless_moved() -> Iterator[None]:
    """Skip the rest of the block, and stop caching, if Numba's private names have changed."""
    global why_uncached
    try:
        yield
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        why_uncached = f"the private names of Numba {imported('numba').__version__} have moved: {error}"


def _globals_of(function: Any) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def _dispatcher(njit: Callable[..., Any], function: Any, options: dict[str, Any]) -> Any:
    """Apply `njit` to a copy of `function`, whose globals have the Numba forms of what it calls."""
    used = _globals_of(function).items()
    scope = function.__globals__ | {n: v.for_numba() for n, v in used if isinstance(v, Compiled | Deferred)}
    linked = types.FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    linked.__qualname__ = function.__qualname__
    with _unless_moved():
        return njit(linked, **options)
    return numba_internals.njit(linked, **options)


def _dependencies(function: Any) -> Iterator[Any]:
    """Yield the constants that are compiled into `function`, and the source digests of what it calls."""
    for value in _globals_of(function).values():
        if isinstance(value, Compiled):
            yield value.sources
        if isinstance(value, Compiled | Deferred) and value.function:
            yield from _dependencies(value.function)
        elif isinstance(value, np.ndarray):
            yield hashlib.sha256(value.tobytes()).digest()
        elif isinstance(value, int | float | str | bytes | tuple | np.generic):
            yield value


@shielded
def _load_or_compile(source: Compiled, compile: Callable[[Any], Any], signature: Any) -> Any:
    """Replace a dispatcher's `compile`, which Numba calls for each new signature, with a cached one."""
    dispatcher, function = source.dispatcher, source.function
    tools = (imported("llvmlite").__version__, np.__version__, imported("numba").config.BOUNDSCHECK)
    name = (function.__module__, function.__qualname__, source.options, str(signature))
    key = repr((name, source.sources, *_dependencies(function), tools))  # the cache adds Numba's version
    if signature not in dispatcher.overloads and not _load(dispatcher, key):
        announce_wait()
        # The background process takes no lock, since nobody should wait for it at its low priority.
        with contextlib.nullcontext() if filling_cache else cache.turn(key):
            if not _load(dispatcher, key):
                compile(signature)
                with _unless_moved():
                    if not why_uncached and (code := numba_internals.machine_code(dispatcher, signature)):
                        cache.store(f"{key}{numba_internals.target(dispatcher)}", code)
    return dispatcher.overloads[signature].entry_point


def _load(dispatcher: Any, key: str) -> bool:
    """Install cached code for this processor or, failing that, portable code. Return False on a miss."""
    with _unless_moved():
        for target in (numba_internals.target(dispatcher), *([] if filling_cache else targets()[1:])):
            if not why_uncached and (code := cache.load(f"{key}{target}")):
                numba_internals.install(dispatcher, code)
                return True
    return False
