"""The sequences of a file of intervals, from any inputs: the work behind `--bed`."""

import collections
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dnatok.files import batch
from hf_dnatok.files.intervals import read_intervals
from hf_dnatok.files.source import Mapped
from hf_dnatok.genome.contigs import MISSING, Contigs, Store, bare_name, open_in_place
from hf_dnatok.genome.regions import locate
from hf_dnatok.genome.unpacking import open_copy, write_copy

Read = Callable[[Path], Iterable[batch.Batch]]


class Extraction:
    """Iterating gives plus-strand sequences in the order of `bed`, with their starts and minus flags.

    Of inputs that cannot be read in place, the records in use go to a nameless file in `scratch`.
    """

    def __init__(
        self,
        bed: Path,
        inputs: Sequence[Path],
        read: Read,
        scratch: Path,
        skip_missing: bool = False,
    ) -> None:
        self._intervals = read_intervals(bed)
        self._examples: list[str] = []
        self._contigs = Contigs(self._stores(inputs, read, scratch))
        advice = "" if skip_missing else ". --skip-missing passes over contigs that the inputs lack"
        self._numbers = locate(self._intervals, self._contigs, skip_missing, self._examples, advice)
        self._rows = np.flatnonzero(self._numbers != MISSING)
        self._sizes = (self._intervals.ends - self._intervals.starts)[self._rows]
        self.bases = int(self._sizes.sum())
        self.missing = dict(
            collections.Counter(self._intervals.names.filter(self._numbers == MISSING).to_pylist())
        )
        """The number of intervals that were passed over, for each name."""

    def _stores(self, inputs: Sequence[Path], read: Read, scratch: Path) -> list[Store]:
        opened = [open_in_place(path) for path in inputs]
        stores = [store for store in opened if store]
        self._examples += stores[0].names[:3] if stores else []
        if others := [path for path, store in zip(inputs, opened, strict=True) if not store]:
            with tempfile.TemporaryFile(dir=scratch) as file:
                write_copy(self._in_use(records for path in others for records in read(path)), file)
                data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            stores.append(open_copy(Mapped(scratch, data)))
        return stores

    def _in_use(self, batches: Iterable[batch.Batch]) -> Iterator[batch.Batch]:
        wanted = set(map(bare_name, self._intervals.names.unique().to_pylist()))
        for records in batches:
            names = records.names.to_pylist()
            self._examples += names[: max(3 - len(self._examples), 0)]
            used = [bare_name(name) in wanted for name in names]
            if all(used):
                yield records
            elif any(used):
                yield batch.Batch(records.names.filter(used), records.sequences.filter(used))

    def __iter__(self) -> Iterator[tuple[batch.Batch, np.ndarray, np.ndarray]]:
        names, intervals = pa.array(self._contigs.names, pa.large_string()), self._intervals
        for run in batch.runs(self._sizes):
            rows = self._rows[run]
            contigs, starts = self._numbers[rows], intervals.starts[rows]
            sequences = self._contigs.sequences(contigs, starts, intervals.ends[rows])
            columns = None if intervals.columns is None else _take(intervals.columns, rows)
            yield batch.Batch(names.take(contigs), sequences, columns), starts, intervals.minus[rows]


def _take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """`take` joins all the chunks of a table first, so it gets only those that hold `rows`."""
    return table[rows[0] : rows[-1] + 1].take(rows - rows[0])
