"""The tokens of some rows, as the chunks left them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import for_cpu
from hf_dnatok.kernels.fields import SINGLE_BYTES, Array
from hf_dnatok.kernels.seams import find
from hf_dnatok.runtime.jit import jit

SHORT_SPANS = 2**31 - 2**11  # the spans in a row of fewer bytes are int32
_find = for_cpu(find)


@dataclass(slots=True)
class Tokens:
    """Chunk `c` has `before[c + 1] - before[c]` tokens, from `ids[slots[c]]`. Gaps lie between them.

    Where a slot is negative, they are the `codes` of the bytes from `text[~slots[c]]`.
    """

    ids: Array
    spans: Array  # the start and end in its row of each token, but for SINGLE_BYTES; or empty
    slots: Array
    before: Array
    row_chunks: Array  # the first chunk of each row, and one more
    counts: Array  # of each row, on the host
    flags: int  # of all tokens, or-ed
    refused: list[int]  # the rows whose tokens are not to be used
    text: Array  # of the rows, as the engine read them
    starts: Array  # of each row in that, on the host
    codes: Array = None  # on the host
    gap_id: int = -1  # the token of a collapsed run


def no_tokens(engine: Engine, rows: int) -> Tokens:
    """That many rows, all refused."""
    none, counts = engine.empty(0, np.int32), np.zeros(rows, np.int64)
    slots, before, row_chunks = engine.upload_all(counts, np.zeros(rows + 1, np.int64), np.arange(rows + 1))
    return Tokens(none, none, slots, before, row_chunks, counts, 0, [*range(rows)], none, counts)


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


class Omissions(NamedTuple):
    """What was left out of some rows before they were encoded. Row `r` has the entries from `bounds[r]`.

    From `places[i]` in the shortened row on, `totals[i]` characters are missing. A row's first place is 0.
    """

    bounds: Array
    places: Array
    totals: Array

    @classmethod
    def at_start(cls, totals: Array) -> "Omissions":
        return cls(np.arange(len(totals) + 1), np.zeros_like(totals), totals)


@jit
def _restore(
    spans: Array, slots: Array, before: Array, row_chunks: Array, bounds: Array, places: Array, totals: Array
) -> None:
    for row in range(len(bounds) - 1):
        low, high = bounds[row], bounds[row + 1]
        for c in range(row_chunks[row], row_chunks[row + 1] if totals[high - 1] else 0):
            own = spans[2 * slots[c] : 2 * (slots[c] + before[c + 1] - before[c])]
            single = len(own) > 0 and own[1] == SINGLE_BYTES
            for i in range(1 if single else len(own)):  # an end goes with the character before it
                own[i] += totals[_find(places, low, high, own[i] - (i & 1)) if high - low > 1 else low]


def restore_spans(tokens: Tokens, omissions: Omissions) -> None:
    """Make the spans, which are on the host, count the rows as they were before the `omissions`."""
    _restore(tokens.spans, tokens.slots, tokens.before, tokens.row_chunks, *omissions)
