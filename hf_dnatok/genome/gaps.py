"""Runs of N, and the windows that hold few enough of them.

Positions here run through all the contigs, laid end to end.
"""

from collections.abc import Sequence

import numpy as np

from hf_dnatok.files.batch import offsets_of
from hf_dnatok.genome import once
from hf_dnatok.genome.genome import Genome
from hf_dnatok.kernels.fields import CASE_BIT

_BLOCK = 1 << 19  # small enough for the CPU's cache


def _scan(genome: Genome) -> np.ndarray:
    """The start and end of each run, in turn. A run may end where the next starts."""
    contigs = genome._contigs
    origins, edges = offsets_of(contigs.lengths), [np.zeros(0, np.int64)]
    with once.progress(f"finding N in {genome.path.name}", int(origins[-1]), delay=2) as bar:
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
    return np.frombuffer(once.remembered("gaps", genome.path, lambda: _scan(genome).tobytes()), np.int64)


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
