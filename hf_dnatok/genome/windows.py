"""Windows of genomes as a map-style dataset."""

import operator
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from hf_dnatok.files.batch import offsets_of
from hf_dnatok.files.intervals import Intervals
from hf_dnatok.genome.contigs import AliasSource, Contigs
from hf_dnatok.genome.genome import Genome
from hf_dnatok.genome.peaks import CENTERS, Peaks, centred_starts, read_labels
from hf_dnatok.genome.regions import Regions, joined, read_regions
from hf_dnatok.genome.window_batch import Window, WindowBatch
from hf_dnatok.genome.window_starts import (
    NRuns,
    Ranges,
    WindowSeries,
    every_start,
    locate_windows,
    most_n,
    tiles,
    without,
)
from hf_dnatok.kernels.masking import random_bits

_ITERATED_BASES = 1 << 20  # read at a time when the dataset is iterated


def whole_number(name: str, value: Any, least: int, most: int = 2**62) -> int:
    """Return the argument `name` as an int, or raise unless it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return operator.index(value)


class GenomeWindows:
    """A dataset of random, tiled or centred windows, for a `DataLoader` or `Trainer`. Items are `Window`s.

    Args:
        genome: A `Genome` or a path, or a list of them.
        length: The number of bases in a window. The last tile of a region may be shorter.
        samples: The number of random windows, drawn evenly from all that lie within a region and meet
            `max_n`. Without it, the windows tile each region in order.
        regions: A BED file, a table of intervals, a list of contig names, or a list with one of these for
            each genome. By default, every contig.
        max_n: The largest share of `N` in a window, from 0 to 1. None allows any. By default it is 0.1, or
            with `center` any.
        seed: Random window `i` depends only on this and on `i`.
        overlap: The number of bases that neighbouring tiles share.
        center: Give one window for each interval of `regions`, on its strand, around its summit or else its
            middle. "middle" and "summit" say which, as they must for a file of ten columns that is not called
            `.narrowPeak`. Items then also have `strand` and `label`.
        label: With `center`, the column of the intervals that is the label, or a list of columns.
        classes: The names in that column, in the order of their numbers.
        exclude: Intervals or contigs, in any form of `regions`, that no window touches.
        weights: With `samples`, each genome's share of them. By default that follows its size.
        one_based: Whether intervals count from 1 and include their end. By default they count from 0, as in
            BED, unless a table's header or its column of lengths shows otherwise.
        aliases: Other names of the contigs, as for `Genome`, for the genomes that are given as paths.

    Example:
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAggctt\\n>chr2\\nNNNNACGT\\n")
        >>> [window.sequence for window in hf_dnatok.GenomeWindows("genome.fa", length=4)]
        ['GATT', 'ACAg', 'gctt', 'ACGT']
        >>> len(hf_dnatok.GenomeWindows("genome.fa", length=8, samples=1000, regions=["chr1"]))
        1000
    """

    def __init__(
        self,
        genome: Genome | str | os.PathLike[str] | Sequence[Genome | str | os.PathLike[str]],
        length: int,
        samples: int | None = None,
        regions: Any = None,
        max_n: float | Literal["auto"] | None = "auto",
        seed: int = 0,
        *,
        overlap: int = 0,
        center: bool | str = False,
        label: str | Sequence[str] | None = None,
        classes: Sequence[Any] | None = None,
        exclude: Any = None,
        weights: Sequence[float] | None = None,
        one_based: bool | None = None,
        aliases: AliasSource = None,
    ) -> None:
        given = [genome] if isinstance(genome, Genome | str | os.PathLike) else genome
        self.genomes = [each if isinstance(each, Genome) else Genome(each, aliases=aliases) for each in given]
        self.length = whole_number("length", length, 1, 2**40)
        self.samples = None if samples is None else whole_number("samples", samples, 1)
        overlap = whole_number("overlap", overlap, 0, self.length - 1)
        seed = whole_number("seed", seed, -(2**63), 2**64 - 1)
        key = random_bits(np.uint64(seed % 2**64), np.ones(1, np.int64)).view(np.int64).item()
        step = self.length - overlap if samples is None else 1
        if not self.genomes:
            raise ValueError("there must be at least one genome")
        if samples is not None and overlap:
            raise ValueError("overlap is for windows that tile the regions, so it does not go with samples")
        if center not in CENTERS:
            raise ValueError(f"center must be one of {CENTERS}, not {center!r}")
        if center and (samples or overlap):
            raise ValueError("center gives one window for each interval, so it takes no samples or overlap")
        if (label is not None and not center) or (classes is not None and label is None):
            raise ValueError("label needs center=True, and classes needs label")
        if weights is not None and not samples:
            raise ValueError("weights are for random windows, so they need samples")
        max_n = 1 if max_n is None else (1 if center else 0.1) if max_n == "auto" else max_n
        if not 0 <= max_n <= 1:
            raise ValueError(f"max_n is a share from 0 to 1, such as 0.1, not {max_n}")
        for each in self.genomes:
            each.file.intact()
        self._join_contigs()
        known = self._contigs, [each.contigs for each in self.genomes]
        parts = read_regions(*known, regions, one_based=one_based, stranded=bool(center))
        excluded = self._ranges(
            joined(read_regions(*known, exclude, True, one_based=one_based, stranded=False))
        )
        self._peaks: Peaks | None = None
        if center:
            self._peaks = self._allowed_peaks(self._centred(parts, center, label, classes), excluded, max_n)
            self._count = len(self._peaks.starts)
            return
        if samples:
            self._report_short([intervals for _, intervals in parts if intervals])
        series = self._allowed_windows(self._ranges(joined(parts)), excluded, max_n, step)
        before = offsets_of(series.counts)  # the number of windows before each series
        self._count, self._sizes = self.samples or int(before[-1]), (self.length, step, key)
        self._series = np.stack([series.firsts, series.limits, before[:-1]])
        if weights is not None:
            self._groups = self._weigh(weights, series, before)
        else:  # Random windows are all one group, and tiles are not drawn.
            self._groups = np.ones(int(samples is not None)), before[[0, -1]]

    def _join_contigs(self) -> None:
        files = [file for genome in self.genomes for file in genome.contigs.files]
        self._contigs = Contigs(files, [genome.aliases for genome in self.genomes])
        self._origins = offsets_of(self._contigs.lengths)  # where each contig starts, were they all joined

    def _ranges(self, regions: Regions) -> Ranges:
        return self._origins[regions.contigs] + regions.starts, self._origins[regions.contigs] + regions.ends

    def _report_short(self, tables: list[Intervals]) -> None:
        """Raise or warn if intervals are too short to hold a random window."""
        total = sum(len(table.starts) for table in tables)
        if short := sum(int((table.ends - table.starts < self.length).sum()) for table in tables):
            message = (
                f"{short:,} of the {total:,} intervals are shorter than {self.length} bases, so no window "
                "comes from them. center=True, without samples, gives one window around each"
            )
            if 2 * short > total:
                raise ValueError(message)
            warnings.warn(message, stacklevel=3)

    def _allowed_windows(self, ranges: Ranges, excluded: Ranges, max_n: float, step: int) -> WindowSeries:
        _, starts, ends = without(ranges, excluded)
        longest = (ends - starts).max(initial=0)
        if longest < (1 if self.samples is None else self.length):
            raise ValueError(f"no window of {self.length} bases fits: the longest region has {longest}")
        runs = NRuns(self.genomes, scan=max_n < 1)
        if self.samples is None:
            series = tiles(starts, ends, self.length, step, runs, max_n)
        else:
            series = every_start(starts, ends, self.length, runs, max_n)
        if not series.counts.any():
            raise ValueError(f"every window of {self.length} bases has more N than max_n={max_n} allows")
        return series

    def _weigh(
        self, weights: Sequence[float], series: WindowSeries, before: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the running sum of the genomes' shares, and the number of windows before each genome."""
        shares = np.array(weights, float)
        if shares.shape != (len(self.genomes),) or not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
            raise ValueError(f"weights must be a share from 0 for each genome, not {weights!r}")
        origins = self._origins[self._contigs.first_of_file]
        last = (series.firsts.searchsorted(origins) - 1).clip(0)  # the last series before each genome
        before = before[last] + (origins - series.firsts[last]).clip(0, series.counts[last])
        for number in np.flatnonzero((shares > 0) & (np.diff(before) == 0)):
            raise ValueError(f"{self.genomes[number].path} has a weight, but no window that is allowed")
        return shares.cumsum() / shares.cumsum()[-1], before

    def _centred(self, parts: list[Any], center: bool | str, label: Any, classes: Any) -> Peaks:
        tables = [intervals for _, intervals in parts]
        if None in tables:
            raise ValueError("center needs regions to be a file or table of intervals, for every genome")
        starts = np.concatenate([centred_starts(table, self.length, center) for table in tables])
        minus = np.concatenate([table.minus for table in tables])
        labels = None if label is None else np.concatenate([read_labels(t, label, classes) for t in tables])
        peaks = Peaks(joined(parts).contigs, starts, starts + self.length, minus, labels)
        if not any(genome.protein for genome in self.genomes):
            return peaks
        if minus.any():
            raise ValueError("an interval is on the minus strand, but a protein has no reverse complement")
        return Peaks(*self._clipped(peaks), minus, labels)  # since N, with which DNA is filled, is a residue

    def _clipped(self, peaks: Peaks) -> Regions:
        lengths = self._contigs.lengths[peaks.contigs]
        return Regions(peaks.contigs, peaks.starts.clip(0, lengths), peaks.ends.clip(0, lengths))

    def _allowed_peaks(self, peaks: Peaks, excluded: Ranges, max_n: float) -> Peaks:
        starts, ends = self._ranges(self._clipped(peaks))
        rows, lows, highs = without((starts, ends), excluded)
        untouched = np.bincount(rows, highs - lows, len(starts)) == ends - starts
        known = ends - starts - NRuns(self.genomes, scan=max_n < 1).count(starts, ends)
        kept = untouched & (peaks.ends - peaks.starts - known <= most_n(max_n, peaks.ends - peaks.starts))
        if not kept.any():
            raise ValueError("no interval is left whose window meets exclude and max_n")
        return peaks.take(kept)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_contigs", "_origins")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._join_contigs()

    def __len__(self) -> int:
        return self._count

    def _checked_indices(self, indices: Sequence[int]) -> np.ndarray:
        numbers, size = np.asarray(indices), len(self)
        if len(numbers) and numbers.dtype.kind not in "iu":
            raise TypeError(f"the indices of windows must be integers, not {numbers.dtype}")
        numbers = numbers.astype(np.int64)
        if np.count_nonzero(numbers.view(np.uint64) >= size):  # As unsigned, a negative index is large too.
            if (outside := (numbers < -size) | (numbers >= size)).any():
                raise IndexError(f"there is no window {numbers[outside][0]} among {size}")
            return numbers % size
        return numbers

    def _locate(self, numbers: np.ndarray) -> np.ndarray:
        """Return the contigs, starts and ends of random windows or tiles, as the rows of a matrix."""
        found = np.empty((3, len(numbers)), np.int64)
        locate_windows(numbers, self._series, self._origins, *self._groups, self._sizes, found)
        return found

    def __getitems__(self, indices: Sequence[int]) -> WindowBatch:
        """Read the windows at `indices` together. A `DataLoader` calls this for each batch."""
        numbers = self._checked_indices(indices)
        regions = self._peaks.take(numbers) if self._peaks else Regions._make(self._locate(numbers))
        return WindowBatch(self._contigs, regions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(np.arange(*index.indices(len(self))))  # type: ignore[arg-type]
        index, contigs = operator.index(index), self._contigs
        if self._peaks or not 0 <= index < self._count:
            return self.__getitems__([index])[0]
        # A batch of one would take three times as long.
        (contig,), (start,), (end,) = self._locate(np.array([index])).tolist()
        genome = int(contigs.file_of(contig)) if len(self.genomes) > 1 else 0
        return Window(contigs.names[contig], start, end, contigs.read_one(contig, start, end), genome)

    def __iter__(self) -> Iterator[Window]:
        size = min(_ITERATED_BASES // self.length + 1, 4096)
        for first in range(0, len(self), size):
            yield from self[first : first + size]
