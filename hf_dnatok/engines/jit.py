"""Numba compilation, cached on disk."""

import inspect
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from hf_dnatok import cache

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


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` for the CPU on first call. It runs without the GIL unless `nogil=False`."""
    dispatcher = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(function)
    dispatcher._cache = _DiskCache(function)
    return dispatcher
