"""The tokens of some rows, as the chunks left them."""

from dataclasses import dataclass

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.formats import Array


@dataclass(slots=True)
class Tokens:
    """Chunk `c` has `before[c + 1] - before[c]` tokens, from `ids[slots[c]]`. Gaps lie between them."""

    ids: Array
    spans: Array  # the start and end in its row of each token, or empty
    slots: Array
    before: Array
    row_chunks: Array  # the first chunk of each row, and one more
    counts: Array  # of each row, on the host
    flags: int  # of all tokens, or-ed
    refused: list[int]  # the rows whose tokens are not to be used


def collect(
    engine: Engine,
    ids: Array,
    spans: Array,
    slots: Array,
    counts: Array,
    row_chunks: Array,
    flags: int,
    refused: list[int],
) -> Tokens:
    before = engine.xp.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=before[1:])
    bounds = engine.download(before[row_chunks])
    return Tokens(ids, spans, slots, before, row_chunks, bounds[1:] - bounds[:-1], flags, refused)


def no_tokens(engine: Engine, rows: int) -> Tokens:
    """That many rows, all refused."""
    xp = engine.xp
    none = xp.zeros(rows, np.int64)
    return collect(
        engine,
        xp.empty(0, np.int32),
        xp.empty(0, np.int32),
        none,
        none,
        xp.arange(rows + 1),
        0,
        [*range(rows)],
    )


def splice(
    engine: Engine, tokens: Tokens, rows: list[int], ids: list[list[int]], spans: list[list]
) -> Tokens:
    """Give `rows` the ids and spans that were found elsewhere."""
    xp, upload = engine.xp, engine.upload
    sizes = np.array([len(row) for row in ids], np.int64)
    row_chunks = engine.download(tokens.row_chunks)
    slots, counts = engine.download(tokens.slots).copy(), np.diff(engine.download(tokens.before))
    replaced = np.zeros(len(tokens.counts), bool)
    replaced[rows] = True
    counts[np.repeat(replaced, np.diff(row_chunks))] = 0
    counts[row_chunks[rows]] = sizes
    slots[row_chunks[rows]] = len(tokens.ids) + sizes.cumsum() - sizes

    def extended(array: Array, lists: list[list]) -> Array:
        return xp.concatenate(
            [array, upload(np.concatenate([np.array(x, array.dtype).ravel() for x in lists]))]
        )

    all_spans = extended(tokens.spans, spans) if spans else tokens.spans
    return collect(
        engine,
        extended(tokens.ids, ids),
        all_spans,
        upload(slots),
        upload(counts),
        tokens.row_chunks,
        tokens.flags,
        [],
    )
