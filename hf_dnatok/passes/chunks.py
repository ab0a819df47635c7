"""Rows cut into chunks, and the tokens that the chunks' records come to describe."""

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.jit import jit
from hf_dnatok.kernels.formats import CHUNK_FIELDS, COUNT, FLAGS, LOWER, REFUSE, Array
from hf_dnatok.kernels.seams import plan_chunks
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import Tokens, collect


@jit
def _measure(starts: Array, cuts: Array, size: int, growth: int) -> tuple[Array, Array, int]:
    """The first chunk and the first slot of each row, each with one more, and the longest row's bytes."""
    row_chunks, row_slots = np.zeros(len(starts) + 1, np.int64), np.zeros(len(starts) + 1, np.int64)
    longest = 0
    for row in range(len(starts)):
        length = cuts[row] - starts[row]
        longest = max(longest, length)
        row_chunks[row + 1] = row_chunks[row] + (1 if length <= size else (length + size - 1) // size)
        row_slots[row + 1] = row_slots[row] + length * growth
    return row_chunks, row_slots, longest


class Chunks:
    """Chunks of `size` bytes that may read `warm` further, with `growth` slots for each byte."""

    def __init__(
        self, engine: Engine, rows: Rows, cuts: Array, size: int, warm: int, growth: int, dirty: bool
    ) -> None:
        upload = engine.upload
        row_chunks, row_slots, self.longest_row = _measure(rows.starts, cuts, size, growth)
        self.engine, self.row_chunks = engine, upload(row_chunks)
        self.count, self.slots = int(row_chunks[-1]), int(row_slots[-1])
        self.records = engine.empty(self.count * CHUNK_FIELDS, np.int64).reshape(self.count, CHUNK_FIELDS)
        engine.run(
            plan_chunks,
            self.count,
            self.count * 16,
            upload(rows.starts),
            upload(cuts),
            upload(rows.stops),
            self.row_chunks,
            upload(row_slots),
            size,
            warm,
            growth,
            int(dirty),
            self.records,
        )

    def tokens(self, ids: Array, spans: Array, slots: Array) -> Tokens:
        engine, flags = self.engine, self.records[:, FLAGS] & (REFUSE | LOWER)
        seen, refused = 0, []
        if engine.xp.count_nonzero(flags):
            seen = LOWER * bool((flags & LOWER).any())
            at = engine.download(engine.xp.flatnonzero(flags & REFUSE))
            if len(at):
                refused = np.unique(engine.download(self.row_chunks).searchsorted(at, "right") - 1).tolist()
        return collect(engine, ids, spans, slots, self.records[:, COUNT], self.row_chunks, seen, refused)
