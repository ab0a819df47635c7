"""Runs of N, and the windows that hold few enough of them.

Positions here run through all the contigs, laid end to end.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.files.batch import offsets_of
from hf_dnatok.genome import identity
from hf_dnatok.genome.genome import Genome
from hf_dnatok.kernels.fields import CASE_BIT

_BLOCK = 1 << 19  # small enough for the CPU's cache


def _scan(genome: Genome) -> np.ndarray:
    """The start and end of each run, in turn. A run may end where the next starts."""
    contigs = genome._contigs
    origins, edges = offsets_of(contigs.lengths), [np.zeros(0, np.int64)]
    with identity.progress(f"finding N in {genome.path.name}", int(origins[-1]), delay=2) as bar:
        for first in range(0, origins[-1], _BLOCK):
            stop = min(first + _BLOCK, origins[-1])
            numbers = np.arange(origins.searchsorted(first, "right") - 1, origins.searchsorted(stop))
            starts, ends = (
                (edge - origins[numbers]).clip(0, contigs.lengths[numbers]) for edge in (first, stop)
            )
            bases, _ = contigs.read(numbers, starts, ends)
            bases |= CASE_BIT
            if (is_n := bases == ord("n")).any():
                edges.append(first + np.flatnonzero(np.diff(is_n, prepend=False, append=False)))
            bar.update(int(stop - first))
    return np.concatenate(edges)


def _edges(genome: Genome) -> np.ndarray:
    return np.frombuffer(identity.remembered("gaps", genome.path, lambda: _scan(genome).tobytes()), np.int64)


class Gaps:
    def __init__(self, genomes: Sequence[Genome], scan: bool) -> None:
        """Without `scan`, there are taken to be none."""
        origins = offsets_of([genome._contigs.lengths.sum() for genome in genomes])
        self._size = int(origins[-1])
        runs = [_edges(genome) + origin for genome, origin in zip(genomes, origins, strict=False) if scan]
        self._edges = np.concatenate([[0, 0], *runs])
        self._before = offsets_of(self._edges[1::2] - self._edges[::2])

    def _below(self, places: np.ndarray) -> np.ndarray:
        """The number of N before each place."""
        run = self._edges[::2].searchsorted(places, "right") - 1
        return np.minimum(self._before[run] + places - self._edges[2 * run], self._before[run + 1])

    def count(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self._below(ends) - self._below(starts)

    def clean_starts(self, length: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Half-open ranges, some empty, of the starts of the windows that hold at most `most` N."""
        # Between these cuts, each step to the right adds 1, 0 or -1 to a window's count.
        cuts = np.sort(np.concatenate([self._edges, self._edges - length, [self._size]]).clip(0))
        firsts, stops = cuts[:-1], cuts[1:]
        spare = most - self.count(firsts, firsts + length)
        slope = self.count(firsts + 1, firsts + 1 + length) - (most - spare)
        lows = np.where(spare >= 0, firsts, np.where(slope < 0, firsts - spare, stops))
        highs = np.where(slope > 0, np.minimum(firsts + spare + 1, stops), stops)
        return lows, highs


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
