"""Where windows may start, given the regions, `exclude` and `max_n`, in memory that does not grow with them.

Positions here count through all contigs of all genomes, as if those were joined into one sequence.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.engines.cpu import for_cpu
from hf_dnatok.files.batch import offsets_of
from hf_dnatok.genome.genome import Genome
from hf_dnatok.genome.identity import progress
from hf_dnatok.kernels.fields import CASE_BIT, bisect, int64, ix
from hf_dnatok.kernels.masking import random_bits
from hf_dnatok.runtime.jit import jit

Ranges = tuple[NDArray, NDArray]  # starts and ends, half-open
_BLOCK = 1 << 19  # Bases scanned at a time, which fit in the CPU's cache.
_bisect, _random_bits = for_cpu(bisect), for_cpu(random_bits)


def _find_n_runs(genome: Genome) -> bytes:
    """Return the start and end of each run of N, in turn, as int64. A run may end where the next starts."""
    contigs, unknown = genome.contigs, ord("x" if genome.protein else "n")
    origins, edges = offsets_of(contigs.lengths), [np.zeros(0, np.int64)]
    with progress(f"finding N in {genome.path.name}", int(origins[-1]), delay=2) as bar:
        for first in range(0, origins[-1], _BLOCK):
            stop = min(first + _BLOCK, origins[-1])
            numbers = np.arange(origins.searchsorted(first, "right") - 1, origins.searchsorted(stop))
            starts, ends = ((at - origins[numbers]).clip(0, contigs.lengths[numbers]) for at in (first, stop))
            bases, _ = contigs.read(numbers, starts, ends)
            bases |= CASE_BIT
            if (is_n := bases == unknown).any():
                edges.append(first + np.flatnonzero(np.diff(is_n, prepend=False, append=False)))
            bar.update(int(stop - first))
    return np.concatenate(edges).tobytes()


class NRuns:
    """The runs of N in `genomes`, which count the N in any range. Without `scan`, the list is left empty.

    In proteins, where N is asparagine, they are the runs of X.
    """

    def __init__(self, genomes: Sequence[Genome], scan: bool) -> None:
        edges, self._size = [np.zeros(2, np.int64)], 0
        for genome in genomes:
            if scan:
                found = genome.file.cached(
                    "X runs" if genome.protein else "N runs", functools.partial(_find_n_runs, genome)
                )
                edges.append(self._size + np.frombuffer(found, np.int64))
            self._size += int(genome.contigs.lengths.sum())
        self._edges = np.concatenate(edges)
        self._before = offsets_of(self._edges[1::2] - self._edges[::2])  # the N before each run

    def _count_before(self, places: NDArray) -> NDArray:
        """Return the number of N before each position."""
        run = self._edges[::2].searchsorted(places, "right") - 1
        return np.minimum(self._before[run] + places - self._edges[2 * run], self._before[run + 1])

    def count(self, starts: NDArray, ends: NDArray) -> NDArray:
        return self._count_before(ends) - self._count_before(starts)

    def clean_starts(self, length: int, most: int) -> Ranges:
        """Return the ranges, some of them empty, in which a window with at most `most` N can start."""
        # Between two cuts, moving a window right by one base always changes its count by the same 1, 0 or -1.
        cuts = np.sort(np.concatenate([self._edges, self._edges - length, [self._size]]).clip(0))
        firsts, stops = cuts[:-1], cuts[1:]
        spare = most - self.count(firsts, firsts + length)
        slope = self.count(firsts + 1, firsts + 1 + length) - (most - spare)
        lows = np.where(spare >= 0, firsts, np.where(slope < 0, firsts - spare, stops))
        highs = np.where(slope > 0, np.minimum(firsts + spare + 1, stops), stops)
        return lows, highs


class WindowSeries(NamedTuple):
    """Series `i` has `counts[i]` evenly spaced windows from `firsts[i]`, and none runs past `limits[i]`."""

    firsts: NDArray
    counts: NDArray
    limits: NDArray


@jit
def locate_windows(
    numbers: NDArray,
    series: NDArray,
    origins: NDArray,
    shares: NDArray,
    edges: NDArray,
    sizes: tuple[int, int, int],
    out: NDArray,
) -> None:
    """Write the contig, start and end of the windows with these `numbers` to the three rows of `out`.

    The rows of `series` are its `firsts`, its `limits`, and the number of windows before each. `origins` is
    where each contig starts. For random windows, `shares` is the running sum of the chances of some groups of
    windows, and `edges` the number of windows before each group. For tiles they are empty.
    """
    (length, step, key), firsts, limits, before = sizes, series[0], series[1], series[2]
    for row, number in enumerate(numbers):
        if len(shares):
            group = np.searchsorted(shares, (_random_bits(~key, number) >> ix(11)) / 2**53, side="right")
            number = edges[group] + int64(_random_bits(key, number) % ix(edges[group + 1] - edges[group]))
        which = _bisect(before, 0, len(before), number)
        start = firsts[which] + (number - before[which]) * step
        contig = _bisect(origins, 0, len(origins), start)
        out[0, row], out[1, row] = contig, start - origins[contig]
        out[2, row] = min(start + length, limits[which]) - origins[contig]


def most_n(max_n: float, lengths: Any) -> Any:
    """Return how many N a window of each length may hold."""
    return np.int64(max_n * lengths + 1e-6)  # 0.29 * 100 is just under 29


def _union(starts: NDArray, ends: NDArray) -> Ranges:
    """Return the union of the ranges, as sorted ranges that do not touch."""
    filled = starts < ends
    starts, ends = np.sort(starts[filled]), np.sort(ends[filled])
    opens = np.concatenate([[True], starts[1:] > ends[:-1]])[: len(starts)]
    return starts[opens], ends[np.roll(opens, -1)]


def _intersection(ranges: Ranges, allowed: Ranges) -> tuple[NDArray, NDArray, NDArray]:
    """Cut `ranges` down to the sorted ones that are `allowed`. Return each part as `without` does."""
    lows, highs = allowed
    firsts = highs.searchsorted(ranges[0], "right")
    counts = (lows.searchsorted(ranges[1]) - firsts).clip(0) * (ranges[0] < ranges[1])
    rows = np.repeat(np.arange(len(counts)), counts)
    parts = np.arange(len(rows)) + (firsts - offsets_of(counts)[:-1])[rows]
    return rows, np.maximum(ranges[0][rows], lows[parts]), np.minimum(ranges[1][rows], highs[parts])


def without(ranges: Ranges, excluded: Ranges) -> tuple[NDArray, NDArray, NDArray]:
    """Take `excluded` out of `ranges`. Return each part that is left as (range index, start, end)."""
    starts, ends = _union(*excluded)
    return _intersection(ranges, (np.append(-1, ends), np.append(starts, np.iinfo(np.int64).max)))


def _clean_parts(ranges: Ranges, length: int, runs: NRuns, max_n: float) -> tuple[NDArray, NDArray, NDArray]:
    """Cut `ranges` down to the starts that meet `max_n`, as `_intersection` does."""
    return _intersection(ranges, _union(*runs.clean_starts(length, most_n(max_n, length))))


def every_start(starts: NDArray, ends: NDArray, length: int, runs: NRuns, max_n: float) -> WindowSeries:
    """Return every window that lies within a region and meets `max_n`, each once, one base apart."""
    _, firsts, stops = _clean_parts(_union(starts, ends - length + 1), length, runs, max_n)
    return WindowSeries(firsts, stops - firsts, stops + length)


def tiles(starts: NDArray, ends: NDArray, length: int, step: int, runs: NRuns, max_n: float) -> WindowSeries:
    """Return the windows that meet `max_n` among those that tile each region, `step` bases apart."""
    rows, lows, highs = _clean_parts((starts, ends - length + 1), length, runs, max_n)
    firsts = lows + (starts[rows] - lows) % step
    # A region's last tile may be short. It then has its own limit of N, and is a series of one.
    lasts = starts + -((starts + length - ends) // step).clip(max=0) * step
    short = (lasts + length > ends) & (lasts < ends)
    short = np.flatnonzero(short & (runs.count(lasts, ends) <= most_n(max_n, ends - lasts)))
    rows, firsts = np.concatenate([rows, short]), np.concatenate([firsts, lasts[short]])
    counts = np.concatenate([-((firsts[: len(highs)] - highs) // step), np.ones_like(short)])
    order = np.argsort(rows, kind="stable")
    return WindowSeries(firsts[order], counts[order], ends[rows[order]])
