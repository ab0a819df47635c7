"""Rows cut into chunks, and the tokens that the chunks' records come to describe."""

import math

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.kernels.fields import (
    CHUNK_FIELDS,
    FIRST_CHUNK,
    FIRST_SLOT,
    FLAGS,
    REFUSE,
    ROW_CUT,
    ROW_FIELDS,
    ROW_START,
    ROW_STOP,
    SUSPECT,
    WRONG_ENTRY,
    WRONG_STEP,
    Array,
)
from hf_dnatok.kernels.seams import count_tokens, plan_chunks
from hf_dnatok.kernels.text import gather_rows
from hf_dnatok.passes.rows import NO_COMPLEMENTS, Rows
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.runtime.jit import jit


@jit
def _measure_rows(
    starts: Array, cuts: Array, stops: Array, size: int, growth: int, packed: bool, table: Array
) -> tuple[int, int, int, int]:
    """Fill in the table of rows, as they will lie end to end if `packed`.

    Returns how many chunks, slots and bytes they take, and the bytes before the furthest cut.
    """
    chunks = slots = total = longest = 0
    for row in range(len(starts)):
        start, length = total if packed else starts[row], cuts[row] - starts[row]
        table[ROW_START, row] = start
        table[ROW_CUT, row] = start + length
        table[ROW_STOP, row] = start + stops[row] - starts[row]
        table[FIRST_CHUNK, row] = chunks
        table[FIRST_SLOT, row] = slots
        chunks += 1 if length <= size else (length + size - 1) // size
        slots += length * growth
        total += stops[row] - starts[row]
        longest = max(longest, length)
    table[ROW_START, len(starts)] = total
    table[FIRST_CHUNK, len(starts)] = chunks
    return chunks, slots, total, longest


def _upload(engine: Engine, table: Array, rows: Rows, size: int) -> tuple[Array, Array]:
    """The table of packed rows, and their text, in one copy."""
    head, block = table.nbytes, CPU.geometry.block
    staged = engine.staging(head + size)
    np.ndarray(table.shape, np.int64, staged)[...] = table
    arguments = (rows.starts, table[ROW_START], NO_COMPLEMENTS, staged[head:], np.zeros(len(rows), np.uint8))
    CPU.run(gather_rows, -(-size // block), size // 2, block, rows.text, *arguments)
    sent = engine.upload(staged)
    return sent[:head].view(np.int64).reshape(table.shape), sent[head:]


class Chunks:
    """Chunks of `size` bytes that may read `warm` further, with `growth` slots for each byte.

    `text` is that of the rows, where the engine can read it.
    """

    def __init__(
        self, engine: Engine, rows: Rows, cuts: Array, size: int, warm: int, growth: int, dirty: bool
    ) -> None:
        self.engine, self._table = engine, np.empty((ROW_FIELDS, len(rows) + 1), np.int64)
        packed = not engine.on_host and rows.on_host
        self.count, self.slots, total, self.longest_row = _measure_rows(
            rows.starts, cuts, rows.stops, size, growth, packed, self._table
        )
        table, self.text = (
            _upload(engine, self._table, rows, total) if packed else (engine.upload(self._table), rows.text)
        )
        self.row_chunks = table[FIRST_CHUNK]
        self.records = engine.matrix(self.count, CHUNK_FIELDS, np.int64)
        arguments = (table, self.row_chunks, size, warm, growth, int(dirty), self.records)
        engine.run(plan_chunks, self.count, 16 * self.count, *arguments)

    def tokens(self, ids: Array, spans: Array) -> tuple[Tokens, int]:
        """The tokens so far, and which guesses the last check found wrong. This waits for the device."""
        engine, count, rows = self.engine, self.count, self._table.shape[1] - 1
        # On a GPU, an item's own chunks should take about as long as adding up the items before it.
        size = count + 1 if engine.on_host else max(16, math.isqrt(count // 32))
        items = -(-count // size) or 1
        block = engine.empty(2 * count + rows + 3 + 2 * items, np.int64)
        ids_at, before = block[:count], block[count : 2 * count + 1]
        summary, sums = block[2 * count + 1 : -2 * items], block[-2 * items :]
        arguments = (self.records, self.row_chunks, size, sums, ids_at, before, summary)
        if items > 1:
            engine.run(count_tokens, items, count, *arguments, 0)
        engine.run(count_tokens, items, count, *arguments, 1)
        summary = engine.download(summary)
        counts, flags = summary[1:-1] - summary[:-2], int(summary[-1])
        refused = self._refused() if flags & REFUSE else []
        found = (ids, spans, ids_at, before, self.row_chunks, counts, flags & SUSPECT, refused)
        tokens = Tokens(*found, self.text, self._table[ROW_START, :-1])
        return tokens, flags & (WRONG_STEP | WRONG_ENTRY)

    def _refused(self) -> list[int]:
        at = np.flatnonzero(self.engine.download(self.records[:, FLAGS]) & REFUSE)
        return np.unique(self._table[FIRST_CHUNK].searchsorted(at, "right") - 1).tolist()
