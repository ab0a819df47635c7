"""Windows of genomes as a map-style dataset."""

import itertools
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.files.batch import offsets_of, strings
from hf_dnatok.genome.contigs import Contigs
from hf_dnatok.genome.genome import Genome
from hf_dnatok.genome.regions import Regions, read_regions
from hf_dnatok.genome.window_starts import NRuns, WindowSeries, every_start, tiles
from hf_dnatok.kernels.masking import splitmix

_ITERATED_BASES = 1 << 20  # read at a time when the dataset is iterated


class Window(NamedTuple):
    """An item of `GenomeWindows`.

    Attributes:
        name: The contig.
        start: The first position, from 0.
        end: The position after the last.
        sequence: The bases of the plus strand, in the file's case.
        genome: The index of the genome in the dataset's list.

    Example:
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACA\\n")
        >>> hf_dnatok.GenomeWindows("genome.fa", length=4)[1]
        Window(name='chr1', start=4, end=7, sequence='ACA', genome=0)
    """

    name: str
    start: int
    end: int
    sequence: str
    genome: int = 0


class WindowBatch(Sequence[Window]):
    """A batch that makes each `Window` only on access. Row `r` is `bases[offsets[r]:offsets[r + 1]]`."""

    def __init__(self, source: Contigs, regions: Regions) -> None:
        self._source, self._regions = source, regions
        self.bases, self.offsets = source.read(*regions)

    @property
    def sequences(self) -> pa.LargeStringArray:
        """The bases of each window, as an Arrow array."""
        return strings(self.bases, self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def _windows(self, first: int, stop: int) -> Iterator[Window]:
        contigs, starts, ends = (field[first:stop] for field in self._regions)
        names, genomes = map(self._source.names.__getitem__, contigs.tolist()), self._source.file_of(contigs)
        text, bounds = self.bases.data, itertools.pairwise(self.offsets[first : stop + 1].tolist())
        sequences = [str(text[a:b], "ascii") for a, b in bounds]
        return map(Window, names, starts.tolist(), ends.tolist(), sequences, genomes.tolist())

    def __iter__(self) -> Iterator[Window]:
        return self._windows(0, len(self))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        row = range(len(self))[index]
        return next(self._windows(row, row + 1))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a list, so that a worker which returns a batch does not send the genome too."""
        return list, (list(self),)


def _random(key: Any, indices: np.ndarray) -> np.ndarray:
    """Return the outputs of SplitMix64 at `indices`. Unlike NumPy's generators, it will never change."""
    bits = splitmix(key, indices)
    return bits ^ bits >> np.uint64(31)


def whole_number(name: str, value: Any, least: int, most: int = 2**62) -> int:
    """Return the argument `name` as an int, or raise unless it is an integer from `least` to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return operator.index(value)


class GenomeWindows:
    """A dataset of random or tiled windows, for a `DataLoader` or `Trainer`. Each item is a `Window`.

    Args:
        genome: A `Genome` or a path, or a list of them.
        length: The number of bases in a window. The last tile of a region may be shorter.
        samples: The number of random windows, drawn evenly from all that lie within a region and meet
            `max_n`. Without it, the windows tile each region in order.
        regions: A BED file, a table of intervals, a list of contig names, or a list with one of these for
            each genome. By default, every contig.
        max_n: The largest share of `N` in a window, from 0 to 1. None allows any.
        seed: Random window `i` depends only on this and on `i`.
        overlap: The number of bases that neighbouring tiles share.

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
        max_n: float | None = 0.1,
        seed: int = 0,
        *,
        overlap: int = 0,
    ) -> None:
        given = [genome] if isinstance(genome, Genome | str | os.PathLike) else genome
        self.genomes = [each if isinstance(each, Genome) else Genome(each) for each in given]
        self.length = whole_number("length", length, 1, 2**40)
        self.samples = None if samples is None else whole_number("samples", samples, 1)
        overlap = whole_number("overlap", overlap, 0, self.length - 1)
        self._step = self.length - overlap if samples is None else 1
        seed = whole_number("seed", seed, -(2**63), 2**64 - 1)
        self._key = _random(np.uint64(seed % 2**64), np.ones(1, np.int64))
        if not self.genomes:
            raise ValueError("there must be at least one genome")
        if samples is not None and overlap:
            raise ValueError("overlap is for windows that tile the regions, so it does not go with samples")
        if max_n is not None and not 0 <= max_n <= 1:
            raise ValueError(f"max_n is a share from 0 to 1, such as 0.1, not {max_n}")
        for each in self.genomes:
            each.file.intact()
        self._join_contigs()
        regions = read_regions(self._contigs, [each.contigs for each in self.genomes], regions)
        self._series = self._allowed_windows(regions, 1 if max_n is None else max_n)
        self._before = offsets_of(self._series.counts)  # the windows before each series

    def _join_contigs(self) -> None:
        self._contigs = Contigs([file for genome in self.genomes for file in genome.contigs.files])
        self._origins = offsets_of(self._contigs.lengths)  # where each contig starts, were they all joined

    def _allowed_windows(self, regions: Regions, max_n: float) -> WindowSeries:
        starts, ends = (self._origins[regions.contigs] + edge for edge in (regions.starts, regions.ends))
        longest = (ends - starts).max(initial=0)
        if longest < (1 if self.samples is None else self.length):
            raise ValueError(f"no window of {self.length} bases fits: the longest region has {longest}")
        runs = NRuns(self.genomes, scan=max_n < 1)
        if self.samples is None:
            series = tiles(starts, ends, self.length, self._step, runs, max_n)
        else:
            series = every_start(starts, ends, self.length, runs, max_n)
        if not series.counts.any():
            raise ValueError(f"every window of {self.length} bases has more N than max_n={max_n} allows")
        return series

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_contigs", "_origins")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._join_contigs()

    def __len__(self) -> int:
        return self.samples or int(self._before[-1])

    def _checked_indices(self, indices: Sequence[int]) -> np.ndarray:
        numbers, size = np.asarray(indices), len(self)
        if len(numbers) and numbers.dtype.kind not in "iu":
            raise TypeError(f"the indices of windows must be integers, not {numbers.dtype}")
        numbers = numbers.astype(np.int64, copy=False)
        if numbers.view(np.uint64).max(initial=0) >= size:  # As unsigned, a negative index is large too.
            if (outside := (numbers < -size) | (numbers >= size)).any():
                raise IndexError(f"there is no window {numbers[outside][0]} among {size}")
            return numbers % size
        return numbers

    def __getitems__(self, indices: Sequence[int]) -> WindowBatch:
        """Read the windows at `indices` together. A `DataLoader` calls this for each batch."""
        numbers = self._checked_indices(indices)
        if self.samples is not None:
            numbers = (_random(self._key, numbers) % np.uint64(self._before[-1])).view(np.int64)
        which = self._before.searchsorted(numbers, "right") - 1
        starts = self._series.firsts[which] + (numbers - self._before[which]) * self._step
        ends = np.minimum(starts + self.length, self._series.limits[which])
        contigs = self._origins.searchsorted(starts, "right") - 1
        origins = self._origins[contigs]
        return WindowBatch(self._contigs, Regions(contigs, starts - origins, ends - origins))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(np.arange(*index.indices(len(self))))  # type: ignore[arg-type]
        return self.__getitems__([operator.index(index)])[0]

    def __iter__(self) -> Iterator[Window]:
        size = min(_ITERATED_BASES // self.length + 1, 4096)
        for first in range(0, len(self), size):
            yield from self[first : first + size]
