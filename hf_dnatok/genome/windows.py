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
from hf_dnatok.genome.regions import Regions, resolve
from hf_dnatok.genome.window_starts import Gaps, Stretches, every_start, tiles
from hf_dnatok.kernels.masking import splitmix

_BASES_AT_ONCE = 1 << 20


class Window(NamedTuple):
    """Bases `start` to `end` of the contig `name`: from 0, half-open, in the file's case."""

    name: str
    start: int
    end: int
    sequence: str
    genome: int = 0
    """Which of the dataset's genomes it is from."""


class WindowBatch(Sequence[Window]):
    """Windows that become Python objects only if asked. Row `r` is `bases[offsets[r]:offsets[r + 1]]`."""

    def __init__(self, source: Contigs, regions: Regions) -> None:
        self._source, self._regions = source, regions
        self.bases, self.offsets = source.read(*regions)

    @property
    def sequences(self) -> pa.LargeStringArray:
        return strings(self.bases, self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def _windows(self, first: int, stop: int) -> Iterator[Window]:
        contigs, starts, ends = (field[first:stop] for field in self._regions)
        names, text = map(self._source.names.__getitem__, contigs.tolist()), self.bases.data
        sequences = [
            str(text[a:b], "ascii") for a, b in itertools.pairwise(self.offsets[first : stop + 1].tolist())
        ]
        return map(
            Window, names, starts.tolist(), ends.tolist(), sequences, self._source.owners(contigs).tolist()
        )

    def __iter__(self) -> Iterator[Window]:
        return self._windows(0, len(self))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        row = range(len(self))[index]
        return next(self._windows(row, row + 1))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that hands over a batch uncollated sends the windows, not the genome."""
        return list, (list(self),)


def _random(key: Any, indices: np.ndarray) -> np.ndarray:
    """The outputs of SplitMix64 at `indices`. NumPy's generators could change a sample with any release."""
    bits = splitmix(key, indices)
    return bits ^ bits >> np.uint64(31)


def whole_number(name: str, value: Any, least: int, most: int = 2**62) -> int:
    """The argument `name`, checked."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {value}")
    return operator.index(value)


class GenomeWindows:
    """Windows of `length` bases from one genome or several, for a `DataLoader` or `Trainer`.

    With `samples`, item `i` is a random window that depends only on `seed` and `i`. Each start is equally
    likely whose window lies within a region and has no more than the share `max_n` of N. Without `samples`,
    the windows tile each region in order, sharing `overlap` bases, and the last of a region may be short.

    `regions` is a BED file, a table of intervals, a list of contig names, or one of these for each genome.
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
        self._open()
        self._stretches = self._plan(resolve(self._contigs, regions), 1 if max_n is None else max_n)
        self._before = offsets_of(self._stretches.counts)

    def _open(self) -> None:
        self._contigs = Contigs([store for genome in self.genomes for store in genome._contigs.stores])
        self._origins = offsets_of(self._contigs.lengths)

    def _plan(self, regions: Regions, max_n: float) -> Stretches:
        starts, ends = (self._origins[regions.contigs] + edge for edge in (regions.starts, regions.ends))
        longest = (ends - starts).max(initial=0)
        if longest < (1 if self.samples is None else self.length):
            raise ValueError(f"no window of {self.length} bases fits: the longest region has {longest}")
        gaps = Gaps(self.genomes, scan=max_n < 1)
        if self.samples is None:
            stretches = tiles(starts, ends, self.length, self._step, gaps, max_n)
        else:
            stretches = every_start(starts, ends, self.length, gaps, max_n)
        if not stretches.counts.any():
            raise ValueError(f"every window of {self.length} bases has more N than max_n={max_n} allows")
        return stretches

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_contigs", "_origins")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __len__(self) -> int:
        return self.samples or int(self._before[-1])

    def _indices(self, indices: Sequence[int]) -> np.ndarray:
        numbers, size = np.asarray(indices), len(self)
        if len(numbers) and numbers.dtype.kind not in "iu":
            raise TypeError(f"the indices of windows must be integers, not {numbers.dtype}")
        numbers = numbers.astype(np.int64, copy=False)
        if numbers.view(np.uint64).max(initial=0) >= size:
            if (outside := (numbers < -size) | (numbers >= size)).any():
                raise IndexError(f"there is no window {numbers[outside][0]} among {size}")
            return numbers % size
        return numbers

    def __getitems__(self, indices: Sequence[int]) -> WindowBatch:
        """The windows at `indices`, read at once. A `DataLoader` calls this for each batch."""
        numbers = self._indices(indices)
        if self.samples is not None:
            numbers = (_random(self._key, numbers) % np.uint64(self._before[-1])).view(np.int64)
        stretch = self._before.searchsorted(numbers, "right") - 1
        starts = self._stretches.firsts[stretch] + (numbers - self._before[stretch]) * self._step
        ends = np.minimum(starts + self.length, self._stretches.limits[stretch])
        contigs = self._origins.searchsorted(starts, "right") - 1
        origins = self._origins[contigs]
        return WindowBatch(self._contigs, Regions(contigs, starts - origins, ends - origins))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(np.arange(*index.indices(len(self))))  # type: ignore[arg-type]
        return self.__getitems__([operator.index(index)])[0]

    def __iter__(self) -> Iterator[Window]:
        size = min(_BASES_AT_ONCE // self.length + 1, 4096)
        for first in range(0, len(self), size):
            yield from self[first : first + size]
