"""What a process that fills the cache does."""

import contextlib
from collections.abc import Iterable

import filelock

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.runtime import cache, dispatchers, marks
from hf_dnatok.runtime.background import BUSY, LOCK
from hf_dnatok.runtime.tables import build_tables, stored_tables
from hf_dnatok.runtime.threads import imported
from hf_dnatok.runtime.warmup.tokenizer_calls import encode_all_ways, pad_and_decode, sample_definitions


def _require_cache() -> None:
    if dispatchers.uncached:
        raise RuntimeError(f"nothing can be cached, as {dispatchers.uncached}")


def fill(definitions: Iterable[tuple[str, int]], *, everything: bool) -> None:
    """Cache the tables and kernels of each definition and overlap. Each is marked as soon as it is ready."""
    cache.write(LOCK, b"")  # to fail now, and with a reason
    _require_cache()
    samples = [(definition, 0) for definition in sample_definitions()] if everything else []
    for text, overlap in [*definitions, *samples]:
        definition = Definition(text)
        tables = stored_tables(definition, overlap) or build_tables(definition, overlap, keep=True)
        if not isinstance(tables, str):
            encode_all_ways(text, overlap)
            marks.put(marks.ANY, marks.of(tables))
    pad_and_decode()
    marks.put(marks.LISTS)
    if everything:
        imported("hf_dnatok.runtime.warmup.feature_calls").use_everything()
    _require_cache()


def run(definitions: Iterable[tuple[str, int]], *, everything: bool) -> int:
    """`fill`, in a process of its own. Returns its exit status."""
    dispatchers.filling = True
    try:
        # The time-out outlasts another process's look at the lock.
        with contextlib.nullcontext() if everything else cache.lock(LOCK).acquire(timeout=0.2):
            fill(definitions, everything=everything)
    except filelock.Timeout:
        return BUSY
    return 0
