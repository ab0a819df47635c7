"""All the windows that regions and `max_n` allow, in space that does not grow with their number.

Positions here run through all the contigs, laid end to end.
"""

from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.files.batch import offsets_of
from hf_dnatok.genome.gaps import Gaps

Ranges = tuple[np.ndarray, np.ndarray]  # half-open


class Stretches(NamedTuple):
    """Each is `counts` windows that start a step apart from `firsts` on, and are cut off at `limits`."""

    firsts: np.ndarray
    counts: np.ndarray
    limits: np.ndarray


def _most_n(max_n: float, lengths: Any) -> Any:
    return np.int64(max_n * lengths + 1e-6)  # 0.29 * 100 is just under 29


def _merged(starts: np.ndarray, ends: np.ndarray) -> Ranges:
    """The union, as ranges that are in order and apart."""
    filled = starts < ends
    starts, ends = np.sort(starts[filled]), np.sort(ends[filled])
    opens = np.concatenate([[True], starts[1:] > ends[:-1]])[: len(starts)]
    return starts[opens], ends[np.roll(opens, -1)]


def _clean_parts(
    ranges: Ranges, length: int, gaps: Gaps, max_n: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parts of `ranges` where windows with few enough N start: the range of each, and its bounds."""
    lows, highs = _merged(*gaps.clean_starts(length, _most_n(max_n, length)))
    firsts = highs.searchsorted(ranges[0], "right")
    counts = (lows.searchsorted(ranges[1]) - firsts).clip(0) * (ranges[0] < ranges[1])
    rows = np.repeat(np.arange(len(counts)), counts)
    parts = np.arange(len(rows)) + (firsts - offsets_of(counts)[:-1])[rows]
    return rows, np.maximum(ranges[0][rows], lows[parts]), np.minimum(ranges[1][rows], highs[parts])


def every_start(starts: np.ndarray, ends: np.ndarray, length: int, gaps: Gaps, max_n: float) -> Stretches:
    """Each window that lies within a region, once. The step is 1."""
    _, firsts, stops = _clean_parts(_merged(starts, ends - length + 1), length, gaps, max_n)
    return Stretches(firsts, stops - firsts, stops + length)


def tiles(
    starts: np.ndarray, ends: np.ndarray, length: int, step: int, gaps: Gaps, max_n: float
) -> Stretches:
    """Windows from the start of each region, until one reaches its end."""
    rows, lows, highs = _clean_parts((starts, ends - length + 1), length, gaps, max_n)
    firsts = lows + (starts[rows] - lows) % step
    lasts = starts + -((starts + length - ends) // step).clip(max=0) * step
    short = (lasts + length > ends) & (lasts < ends)
    short = np.flatnonzero(short & (gaps.count(lasts, ends) <= _most_n(max_n, ends - lasts)))
    rows, firsts = np.concatenate([rows, short]), np.concatenate([firsts, lasts[short]])
    counts = np.concatenate([-((firsts[: len(highs)] - highs) // step), np.ones_like(short)])
    order = np.argsort(rows, kind="stable")
    return Stretches(firsts[order], counts[order], ends[rows[order]])
