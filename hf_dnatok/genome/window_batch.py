"""The items of `GenomeWindows`, and the batch that reads them together."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.core.strands import DNA_COMPLEMENTS
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.files.batch import strings
from hf_dnatok.genome.contigs import Contigs
from hf_dnatok.genome.peaks import Peaks
from hf_dnatok.genome.regions import Regions
from hf_dnatok.passes.rows import from_ranges, gather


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


class IntervalWindow(NamedTuple):
    """An item of `GenomeWindows` with `center`: a `Window` whose `sequence` is on `strand`, and its label."""

    name: str
    start: int
    end: int
    sequence: str
    genome: int
    strand: str
    label: Any


class WindowBatch(Sequence[Window]):
    """A batch that makes each `Window` only on access. Row `r` is `bases[offsets[r]:offsets[r + 1]]`."""

    def __init__(self, source: Contigs, regions: Regions | Peaks) -> None:
        self._source, self._regions = source, regions
        self.bases, self.offsets = source.read(*regions[:3])
        self.labels = regions.labels if isinstance(regions, Peaks) else None
        if isinstance(regions, Peaks) and regions.minus.any():
            rows = from_ranges(self.bases, self.offsets[:-1], self.offsets[1:])
            self.bases = gather(CPU, rows, DNA_COMPLEMENTS, regions.minus)[0]

    @property
    def sequences(self) -> pa.LargeStringArray:
        """The bases of each window, as an Arrow array."""
        return strings(self.bases, self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def _windows(self, first: int, stop: int) -> Iterator[Any]:
        contigs, starts, ends = (field[first:stop] for field in self._regions[:3])
        names, genomes = map(self._source.names.__getitem__, contigs.tolist()), self._source.file_of(contigs)
        text, bounds = self.bases.data, itertools.pairwise(self.offsets[first : stop + 1].tolist())
        sequences = [str(text[a:b], "ascii") for a, b in bounds]
        fields = names, starts.tolist(), ends.tolist(), sequences, genomes.tolist()
        if not isinstance(self._regions, Peaks):
            return map(Window, *fields)
        strands = np.where(self._regions.minus[first:stop], "-", "+").tolist()
        labels = [None] * len(strands) if self.labels is None else self.labels[first:stop].tolist()
        return map(IntervalWindow, *fields, strands, labels)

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
