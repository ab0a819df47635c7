"""All the inputs as one stream of records, cut into shards."""

import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.corpus.job import Job
from hf_dnatok.files import source
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.batch import Batch, buffers, offsets_of
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.reader import format_of, read_file
from hf_dnatok.runtime.threads import imported


class Records(NamedTuple):
    """Whole records or BED intervals, as on the plus strand and in the case of their file."""

    names: pa.LargeStringArray
    sequences: pa.LargeStringArray
    origins: np.ndarray
    """Where each sequence starts in the record that it is named after."""
    minus: np.ndarray
    columns: pa.Table | None
    kmers: str | None = None
    tagged: bool = False

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(buffers(self.sequences)[1])

    def part(self, start: int, stop: int) -> "Records":
        sliced = (None if field is None else field[start:stop] for field in self[:5])
        return Records._make([*sliced, self.kmers, self.tagged])


class Inputs:
    """Iterating gives the records of a job, in order."""

    def __init__(self, job: Job, spelling: Spelling, scratch: Path) -> None:
        self._job, self._spelling, self._scratch = job, spelling, scratch
        self._wanted = Wanted.of(job.options.column)
        self.expected = 0
        """The latest estimate of the number of bases, or 0."""
        self.skipped = 0

    def __iter__(self) -> Iterator[Records]:
        return self._whole() if self._job.bed is None else self._intervals(self._job.bed)

    def _intervals(self, bed: Path) -> Iterator[Records]:
        found = imported("hf_dnatok.genome.regions").BedSequences(
            bed,
            self._job.inputs,
            lambda path: read_file(path, self._wanted),
            self._scratch,
            self._job.options.skip_missing,
        )
        self.expected, self.skipped = found.bases, sum(found.missing.values())
        if found.missing:
            names = ", ".join(list(found.missing)[:5]) + ", ..." * (len(found.missing) > 5)
            warnings.warn(f"intervals are skipped on contigs that the inputs lack: {names}", stacklevel=1)
        for batch, starts, minus in found:
            yield Records(batch.names, batch.sequences, starts, minus, batch.columns)

    def _whole(self) -> Iterator[Records]:
        paths = self._job.inputs
        tables = [path for path in paths if self._job.options.format == "parquet" and format_of(path).table]
        # Importing this takes a tenth of the time of a run on a small FASTA file.
        columns = imported("hf_dnatok.files.column_types") if tables else None
        schema = columns and columns.common_schema(tables, self._wanted)
        sizes = [sum(file.stat().st_size for file in source.members(path)) for path in paths]
        before = bases = 0
        for path, size in zip(paths, sizes, strict=True):
            for batch in self._batches(path, bool(schema)):
                count, done = len(batch.names), before + size * batch.progress
                others = columns.conform(path, batch.columns, count, schema) if columns else None
                origins = np.zeros(count, np.int64)
                records = Records(*batch[:2], origins, origins > 0, others, batch.kmers, batch.tagged)
                bases += int(records.lengths.sum())
                self.expected = round(bases * sum(sizes) / done) if done else 0
                yield records
            before += size

    def _batches(self, path: Path, others: bool) -> Iterator[Batch]:
        batch = None
        for batch in read_file(path, self._wanted._replace(others=others), spelling=self._spelling):
            if batch.tagged and self._job.options.both_strands:
                raise ValueError(
                    f"{path} holds tags, which have no reverse complement; leave out --both-strands"
                )
            yield batch
        if batch is None and len(self._job.inputs) > 1:
            warnings.warn(f"there is no record in {path}", stacklevel=1)


def in_shards(stream: Iterable[Records], shard_size: int) -> Iterator[tuple[int, Records]]:
    """Number the records by shard. A shard ends with the record that takes it to `shard_size` bases."""
    shard, room = 0, shard_size
    for records in stream:
        offsets, first = offsets_of(np.maximum(records.lengths, 1)), 0
        while first < len(records.names):
            stop = min(int(np.searchsorted(offsets, offsets[first] + room)), len(records.names))
            yield shard, records.part(first, stop)
            room -= offsets[stop] - offsets[first]
            first = stop
            if room <= 0:
                shard, room = shard + 1, shard_size
