"""Numba compilation, cached on disk. Importing this module imports Numba."""

import inspect
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from hf_dnatok import cache
from hf_dnatok.engines.jit import Compiled, Deferred

_SHARED_SOURCES = (Path(__file__).parent, Path(__file__).parents[1] / "kernels")


class _DiskCache(NullCache):
    """One checksummed file for each signature, keyed by all the source that the code may inline.

    Numba's own cache misses edits in other files, raises on a damaged index, and numbers its data
    files in a way that two processes can collide on.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._folder = Path(inspect.getfile(function)).parent

    def _key(self, signature: Any, context: Any) -> str:
        sources = cache.source_digest(self._folder, *_SHARED_SOURCES)
        tools = (sys.version, numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK)
        return repr((self._name, str(signature), sources, tools, context.codegen().magic_tuple()))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        stored = cache.load(self._key(sig, target_context))
        if stored is None:
            return None
        target_context.refresh()
        return CompileResult._rebuild(target_context, *pickle.loads(stored))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:
            cache.store(self._key(sig, cres.target_context), serialize.dumps(cres._reduce()))


def _linked(function: Any) -> Any:
    """A copy of `function` whose globals are the Numba forms of what it calls."""
    scope = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(scope.get(name), Compiled | Deferred):
            scope[name] = scope[name].for_numba()
    linked = types.FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    linked.__qualname__ = function.__qualname__
    return linked


def entry_point(function: Any, options: dict[str, Any]) -> Any:
    dispatcher = numba.njit(no_cfunc_wrapper=True, **options)(_linked(function))
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def callee(function: Any, options: dict[str, Any]) -> Any:
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(_linked(function))


def c_function(name: str, result: str, parameters: tuple[str, ...]) -> Any:
    returned, *taken = (getattr(numba.types, kind) for kind in (result, *parameters))
    return numba.types.ExternalFunction(name, returned(*taken))
