"""The bases that each window of tokens covers, from its ids alone. Offsets double the cost of tokenizing.

A token covers at least the bases that it spells, and an unknown token or a gap at least one. So if those of
a text add up to its length, each covers just that.
"""

from typing import Any

import numpy as np

from hf_dnatok.passes.outputs import BOUNDS, IDS, SAMPLES
from hf_dnatok.runtime.jit import allocating

_SPELLS_NOTHING = 1 << 31  # No sum with this in it fits a text that is cut this way.


def _sizes(prepared: Any) -> np.ndarray:
    known = prepared._encoder().derived
    if _sizes not in known:
        known[_sizes] = np.array([len(bases) or _SPELLS_NOTHING for bases in prepared._bases()], np.uint32)
    return known[_sizes]


def is_dense(prepared: Any) -> bool:
    """Whether there is a token for each base."""
    return bool(prepared._overlap or np.isin(_sizes(prepared), (1, _SPELLS_NOTHING)).all())


@allocating
def _sums(ids: np.ndarray, starts: np.ndarray, stops: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        tokens, total = ids[starts[row] : stops[row]], 0
        for i in range(len(tokens)):
            total += int(np.int64(values[tokens[i]]))
        sums[row] = total
    return sums


def sums(ids: np.ndarray, starts: np.ndarray, stops: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each range of `ids`, the sum of their uint32 `values`."""
    ids = ids.view(np.uint32)
    ids.flags.writeable = False
    return _sums(ids, starts, stops, values)


def ranges(
    prepared: Any, planes: dict[str, np.ndarray], lengths: np.ndarray, added: tuple[int, int], overlap: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Where each window starts and ends in its text, or None if only offsets can tell.

    The texts have these `lengths`. A window has `added` special tokens before and after its own.
    """
    sources = planes[SAMPLES]
    if len(sources) == len(lengths):
        return np.zeros_like(lengths), lengths
    firsts, stops = planes[BOUNDS][:-1] + added[0], planes[BOUNDS][1:] - added[1]
    opens = np.diff(sources, prepend=-1) > 0
    closes, news = np.roll(opens, -1), firsts + overlap * ~opens
    if k := prepared._overlap:  # Each k-mer but the first adds one base.
        shared, own = (overlap + k - 1) * ~opens, stops - news + (k - 1) * opens
    else:
        shared, own = (sums(planes[IDS], *ends, _sizes(prepared)) for ends in ((firsts, news), (news, stops)))
    own = np.where(opens & closes, lengths[sources], own)
    ends = own.cumsum() - (lengths.cumsum() - lengths)[sources]
    return (ends - own - shared, ends) if np.array_equal(ends[closes], lengths) else None
