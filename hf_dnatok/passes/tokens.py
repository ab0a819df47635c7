"""The tokens of some rows, as the chunks left them."""

from dataclasses import dataclass, replace

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.formats import Array


@dataclass(slots=True)
class Tokens:
    """Chunk `c` has `before[c + 1] - before[c]` tokens, from `ids[slots[c]]`. Gaps lie between them.

    Where a slot is negative, they are the `codes` of the bytes from `text[~slots[c]]`.
    """

    ids: Array
    spans: Array  # the start and end in its row of each token, or empty
    slots: Array
    before: Array
    row_chunks: Array  # the first chunk of each row, and one more
    counts: Array  # of each row, on the host
    flags: int  # of all tokens, or-ed
    refused: list[int]  # the rows whose tokens are not to be used
    text: Array = None
    codes: Array = None  # on the host


def no_tokens(engine: Engine, rows: int) -> Tokens:
    """That many rows, all refused."""
    none, counts = engine.empty(0, np.int32), np.zeros(rows, np.int64)
    slots, before, row_chunks = engine.upload_all(counts, np.zeros(rows + 1, np.int64), np.arange(rows + 1))
    return Tokens(none, none, slots, before, row_chunks, counts, 0, [*range(rows)])


def splice(
    engine: Engine, tokens: Tokens, rows: list[int], ids: list[list[int]], spans: list[list]
) -> Tokens:
    """Give `rows` the ids and spans that were found elsewhere."""
    sizes = np.array([len(row) for row in ids], np.int64)
    row_chunks = engine.download(tokens.row_chunks)
    slots, counts = engine.download(tokens.slots).copy(), np.diff(engine.download(tokens.before))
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
        slots=engine.upload(slots),
        before=engine.upload(before),
        counts=np.diff(before[row_chunks]),
        refused=[],
    )
