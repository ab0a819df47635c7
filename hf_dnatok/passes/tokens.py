"""Cut rows into chunks for the kernels, collect the chunks' tokens, and edit those before layout."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU, for_cpu
from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.fields import REFUSE, SINGLE_BYTES, SUSPECT, Array, TokenBuffers, TokenIndex, bisect
from hf_dnatok.kernels.layout import gather_rows
from hf_dnatok.passes.rows import NO_COMPLEMENTS, Rows
from hf_dnatok.runtime.jit import jit

SHORT_SPANS = 2**31 - 2**11  # rows shorter than this have int32 spans
UPLOAD_SLICE = 2 << 20  # bytes; a shorter copy would not fill the bus
_bisect = for_cpu(bisect)


@dataclass(slots=True)
class Tokens:
    """Tokens as the chunks wrote them. Arrays are on the engine's device unless a comment says otherwise."""

    ids: Array
    spans: Array  # as in `TokenBuffers`
    index: TokenIndex
    counts: Array  # the number of tokens in each row; on the host
    flags: int  # the flags of all tokens, or-ed
    refused: list[int]  # the rows that Rust must encode, whose tokens here are not valid
    text: Array  # the text that the kernels read, or None if they read it in parts
    starts: Array  # where each row starts in `text`; on the host
    codes: Array = None  # the id of each byte, if some ids are to be read from `text`; on the host
    gap_id: int = -1  # the token that stands for a collapsed run


def no_tokens(engine: Engine, rows: int) -> Tokens:
    """Return the tokens of `rows` rows that are all refused."""
    none, counts = engine.nothing(np.int32), np.zeros(rows, np.int64)
    index = TokenIndex(*engine.upload_all(np.arange(rows + 1), np.zeros(rows + 1, np.int64), counts))
    return Tokens(none, none, index, counts, 0, [*range(rows)], none, counts)


def splice(
    engine: Engine, tokens: Tokens, rows: list[int], ids: list[list[int]], spans: list[list]
) -> Tokens:
    """Return `tokens` with the ids and spans of `rows` replaced. `spans` is empty if none are wanted."""
    sizes = np.array([len(row) for row in ids], np.int64)
    row_chunks, before, slots = map(engine.download, tokens.index)
    slots, counts = slots.copy(), np.diff(before)
    replaced = np.zeros(len(tokens.counts), bool)
    replaced[rows] = True
    counts[np.repeat(replaced, np.diff(row_chunks))] = 0
    counts[row_chunks[rows]] = sizes
    slots[row_chunks[rows]] = len(tokens.ids) + sizes.cumsum() - sizes
    before = np.concatenate([[0], counts.cumsum()])

    def extended(array: Array, lists: list[list]) -> Array:
        more = np.concatenate([np.array(values, array.dtype).ravel() for values in lists])
        return engine.xp.concatenate([array, engine.upload(more)])

    return replace(
        tokens,
        ids=extended(tokens.ids, ids),
        spans=extended(tokens.spans, spans) if spans else tokens.spans,
        index=tokens.index._replace(before=engine.upload(before), slots=engine.upload(slots)),
        counts=np.diff(before[row_chunks]),
        refused=[],
    )


class Omissions(NamedTuple):
    """The characters that were removed from rows before encoding. Row `r` has the entries from `bounds[r]`.

    Position `places[i]` of the shortened row has `totals[i]` characters missing before it. Places start at 0.
    """

    bounds: Array
    places: Array
    totals: Array

    @classmethod
    def at_start(cls, totals: Array) -> "Omissions":
        """Describe rows that each lost only their first `totals[r]` characters."""
        return cls(np.arange(len(totals) + 1), np.zeros_like(totals), totals)

    def restored(self, row: int, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Do as `restore_spans` for the spans of one row, with no compiled code."""
        places, totals = (field[self.bounds[row] : self.bounds[row + 1]] for field in self[1:])
        edges = np.array(spans, np.int64).reshape(-1, 2)
        anchors = np.maximum(edges - (0, 1), edges[:, :1])
        return list(map(tuple, (edges + totals[places.searchsorted(anchors, "right") - 1]).tolist()))


@jit
def _restore(spans: Array, index: TokenIndex, omissions: Omissions) -> None:
    (row_chunks, before, slots), (bounds, places, totals) = index, omissions
    for row in range(len(bounds) - 1):
        low, high = bounds[row], bounds[row + 1]
        for c in range(row_chunks[row], row_chunks[row + 1] if totals[high - 1] else 0):
            own = spans[2 * slots[c] : 2 * (slots[c] + before[c + 1] - before[c])]
            single = len(own) > 0 and own[1] == SINGLE_BYTES
            for i in range(0 if single else len(own) - 1, -1, -1):
                # An end moves with the character before it, unless its span is empty.
                anchor = max(own[i] - 1, own[i - 1]) if i & 1 else own[i]
                own[i] += totals[_bisect(places, low, high, anchor) if high - low > 1 else low]


def restore_spans(tokens: Tokens, omissions: Omissions) -> None:
    """Shift the spans in place, so that they index the original rows. They must be on the host."""
    _restore(tokens.spans, tokens.index, omissions)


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
        table[chunk.ROW_START, row] = start
        table[chunk.ROW_CUT, row] = start + length
        table[chunk.ROW_STOP, row] = start + stops[row] - starts[row]
        table[chunk.FIRST_CHUNK, row] = chunks
        table[chunk.FIRST_SLOT, row] = slots
        chunks += 1 if length <= size else (length + size - 1) // size
        slots += length * growth
        total += stops[row] - starts[row]
        longest = max(longest, length)
    table[chunk.ROW_START, len(starts)] = total
    table[chunk.FIRST_CHUNK, len(starts)] = chunks
    return chunks, slots, total, longest


def _upload(engine: Engine, table: Array, rows: Rows, staged: Array) -> tuple[Array, Array]:
    """Send the row table and the packed text through `staged`. Return both, on the device.

    A long text goes in slices, so that each is packed while the one before it travels.
    """
    head, block, size = table.nbytes, CPU.geometry.block, len(staged) - table.nbytes
    sent, marks = engine.empty(len(staged), np.uint8), np.zeros(len(rows), np.uint8)
    np.ndarray(table.shape, np.int64, staged)[...] = table
    step = max(UPLOAD_SLICE, -(-size // 16))
    for start in range(0, size or 1, step):
        text, bounds = staged[head + start :][:step], table[chunk.ROW_START] - start
        arguments = (block, rows.text, rows.starts, bounds, NO_COMPLEMENTS, text, marks)
        CPU.run(gather_rows, -(-len(text) // block), len(text) // 2, *arguments)
        part = slice(start and head + start, head + start + step)
        engine.send(staged[part], sent[part])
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
        warm: int,
        growth: int = 1,
        dirty: bool = True,
    ) -> None:
        self.engine, self._table = engine, np.empty((chunk.ROW_FIELDS, len(rows) + 1), np.int64)
        packed = not engine.on_host and rows.on_host
        self.count, self.slots, total, self.longest_row = _measure_rows(
            rows.starts, cuts, rows.stops, size, growth, packed, self._table
        )
        if packed:
            self._staged = engine.staging(
                self._table.nbytes + total
            )  # the copy reads it until `tokens` waits
            table, self.text = _upload(engine, self._table, rows, self._staged)
        else:
            table, self.text = engine.upload(self._table), rows.text
        self.row_chunks = table[chunk.FIRST_CHUNK]
        self.records = engine.matrix(self.count, chunk.CHUNK_FIELDS, np.int64)
        arguments = (table, self.row_chunks, size, warm, growth, int(dirty), self.records)
        engine.run(chunk.plan_chunks, self.count, 16 * self.count, *arguments)

    def tokens(self, buffers: TokenBuffers) -> tuple[Tokens, int]:
        """Wait for the device. Return the tokens so far, and the FLAGS and PENDING of all chunks, or-ed."""
        engine, count, rows = self.engine, self.count, self._table.shape[1] - 1
        # On a GPU, an item's own chunks should take about as long as adding up the items before it.
        size = count + 1 if engine.on_host else max(16, math.isqrt(count // 32))
        items = -(-count // size) or 1
        block = engine.empty(2 * count + rows + 3 + 2 * items, np.int64)
        index = TokenIndex(self.row_chunks, block[: count + 1], block[count + 1 : 2 * count + 1])
        summary, sums = block[2 * count + 1 : -2 * items], block[-2 * items :]
        arguments = (size, self.records, sums, index, summary)
        if items > 1:
            engine.run(chunk.count_tokens, items, count, *arguments, 0)
        engine.run(chunk.count_tokens, items, count, *arguments, 1)
        summary = engine.download(summary)
        counts, flags = summary[1:-1] - summary[:-2], int(summary[-1])
        refused = self.rows_with(REFUSE) if flags & REFUSE else []
        starts = self._table[chunk.ROW_START, :-1]
        tokens = Tokens(
            buffers.ids, buffers.spans, index, counts, flags & SUSPECT, refused, self.text, starts
        )
        return tokens, flags

    def rows_with(self, flag: int) -> list[int]:
        at = np.flatnonzero(self.engine.download(self.records[:, chunk.FLAGS]) & flag)
        return np.unique(self._table[chunk.FIRST_CHUNK].searchsorted(at, "right") - 1).tolist()
