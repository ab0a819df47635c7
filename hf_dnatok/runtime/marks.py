"""Empty cache entries that say which kernels are cached or checked, so that finding out needs no Numba."""

import numpy as np

from hf_dnatok.compiler.program import Program
from hf_dnatok.runtime import cache
from hf_dnatok.runtime.processors import Target, targets
from hf_dnatok.runtime.tables import structure
from hf_dnatok.runtime.threads import imported

ANY, LISTS = "any tokenizer", "pad and decode"
_SOURCES = cache.source_digest(*(cache.PACKAGE / layer for layer in ("compiler", "passes", "core")))


def of(program: Program) -> str:
    """The mark of all tokenizers that need the same kernels as this one."""
    return structure(program)


def _key(mark: str, target: Target) -> str:
    return repr((mark, _SOURCES, np.__version__, target))


def has(mark: str) -> bool:
    return any(cache.load(_key(mark, target)) is not None for target in targets())


def put(*marks: str) -> None:
    """Mark kernels that this process has just run."""
    if not imported("hf_dnatok.runtime.dispatchers").uncached:
        for key in (_key(mark, targets()[0]) for mark in marks):
            if cache.load(key) is None:
                cache.store(key, b"")
