"""Cut rows into chunks for the kernels, and collect the tokens that the chunks produce."""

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
    TokenBuffers,
    TokenIndex,
)
from hf_dnatok.kernels.gather import gather_rows
from hf_dnatok.kernels.seams import count_tokens, plan_chunks
from hf_dnatok.passes.rows import NO_COMPLEMENTS, Rows
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.runtime.jit import jit


@jit
def _measure_rows(
    starts: Array, cuts: Array, stops: Array, size: int, growth: int, packed: bool, table: Array
) -> tuple[int, int, int, int]:
    """Fill in the row table. If `packed`, positions are those of the rows once copied end to end.

    Return (chunks, slots, bytes of text, the greatest distance from a row's start to its cut).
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
    """Send the row table and the packed text to the device in one copy. Return both."""
    head, block = table.nbytes, CPU.geometry.block
    staged = engine.staging(head + size)
    np.ndarray(table.shape, np.int64, staged)[...] = table
    arguments = (rows.starts, table[ROW_START], NO_COMPLEMENTS, staged[head:], np.zeros(len(rows), np.uint8))
    CPU.run(gather_rows, -(-size // block), size // 2, block, rows.text, *arguments)
    sent = engine.upload(staged)
    return sent[:head].view(np.int64).reshape(table.shape), sent[head:]


class Chunks:
    """The chunk table (`records`) of some rows, and their `text`, both where the engine can read them.

    The sizes are those of `plan_chunks`. `dirty` sends every chunk straight to the automaton.
    """

    def __init__(
        self,
        engine: Engine,
        rows: Rows,
        cuts: Array,
        size: int,
        *,
        warm: int,
        growth: int = 1,
        dirty: bool = True,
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

    def tokens(self, buffers: TokenBuffers) -> tuple[Tokens, int]:
        """Wait for the device. Return the tokens so far, and the WRONG_ bits of the last check of seams."""
        engine, count, rows = self.engine, self.count, self._table.shape[1] - 1
        # On a GPU, an item's own chunks should take about as long as adding up the items before it.
        size = count + 1 if engine.on_host else max(16, math.isqrt(count // 32))
        items = -(-count // size) or 1
        block = engine.empty(2 * count + rows + 3 + 2 * items, np.int64)
        index = TokenIndex(self.row_chunks, block[: count + 1], block[count + 1 : 2 * count + 1])
        summary, sums = block[2 * count + 1 : -2 * items], block[-2 * items :]
        arguments = (size, self.records, sums, index, summary)
        if items > 1:
            engine.run(count_tokens, items, count, *arguments, 0)
        engine.run(count_tokens, items, count, *arguments, 1)
        summary = engine.download(summary)
        counts, flags = summary[1:-1] - summary[:-2], int(summary[-1])
        refused = self._refused() if flags & REFUSE else []
        starts = self._table[ROW_START, :-1]
        tokens = Tokens(
            buffers.ids, buffers.spans, index, counts, flags & SUSPECT, refused, self.text, starts
        )
        return tokens, flags & (WRONG_STEP | WRONG_ENTRY)

    def _refused(self) -> list[int]:
        at = np.flatnonzero(self.engine.download(self.records[:, FLAGS]) & REFUSE)
        return np.unique(self._table[FIRST_CHUNK].searchsorted(at, "right") - 1).tolist()
