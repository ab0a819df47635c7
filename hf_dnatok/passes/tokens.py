"""The tokens of some rows before layout, and the edits that the core makes to them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import for_cpu
from hf_dnatok.kernels.fields import SINGLE_BYTES, Array, TokenIndex, bisect
from hf_dnatok.runtime.jit import jit

SHORT_SPANS = 2**31 - 2**11  # rows shorter than this have int32 spans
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
    text: Array  # the text that the kernels read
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


@jit
def _restore(spans: Array, index: TokenIndex, omissions: Omissions) -> None:
    (row_chunks, before, slots), (bounds, places, totals) = index, omissions
    for row in range(len(bounds) - 1):
        low, high = bounds[row], bounds[row + 1]
        for c in range(row_chunks[row], row_chunks[row + 1] if totals[high - 1] else 0):
            own = spans[2 * slots[c] : 2 * (slots[c] + before[c + 1] - before[c])]
            single = len(own) > 0 and own[1] == SINGLE_BYTES
            for i in range(1 if single else len(own)):  # an end moves with the character before it
                own[i] += totals[_bisect(places, low, high, own[i] - (i & 1)) if high - low > 1 else low]


def restore_spans(tokens: Tokens, omissions: Omissions) -> None:
    """Shift the spans in place, so that they index the original rows. They must be on the host."""
    _restore(tokens.spans, tokens.index, omissions)
