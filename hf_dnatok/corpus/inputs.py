"""All the inputs as one stream of records, cut into shards."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.corpus.job import Job
from hf_dnatok.files import Batch, bed, columns, read_batches
from hf_dnatok.files.batch import buffers, offsets_of
from hf_dnatok.files.reader import format_of


class Records(NamedTuple):
    """Whole records or BED intervals, as on the plus strand."""

    names: pa.LargeStringArray
    sequences: pa.LargeStringArray
    origins: np.ndarray
    """Where each sequence starts in the record that it is named after."""
    minus: np.ndarray
    columns: pa.Table | None

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(buffers(self.sequences)[1])

    def part(self, start: int, stop: int) -> "Records":
        return Records._make(None if field is None else field[start:stop] for field in self)


def _batches(job: Job, schema: pa.Schema) -> Iterator[Batch]:
    """The batches of every file, with their progress counted over all the files."""
    options, sizes = job.options, [path.stat().st_size for path in job.inputs]
    before, total = 0, max(sum(sizes), 1)
    for path, size in zip(job.inputs, sizes, strict=True):
        uppercase, others = not options.keep_case, len(schema) > 0
        batch = None
        for batch in read_batches(path, column=options.column, uppercase=uppercase, others=others):
            table = columns.conform(path, batch.columns, len(batch.names), schema)
            yield batch._replace(columns=table, progress=(before + size * batch.progress) / total)
        if batch is None and len(job.inputs) > 1:
            warnings.warn(f"there is no record in {path}", stacklevel=1)
        before += size


def read_records(job: Job, scratch: Path, expect: Callable[[int], None]) -> Iterator[Records]:
    """The records of `job`, in order. `expect` is told the latest estimate of the number of bases."""
    if job.bed is not None:
        intervals = bed.read_bed(job.bed)
        expect(int((intervals.rows["end"] - intervals.rows["start"]).sum()))
        for batch, rows in bed.extract(intervals, _batches(job, pa.schema([])), scratch):
            yield Records(
                batch.names, batch.sequences, rows["start"].copy(), rows["minus"] > 0, batch.columns
            )
        return
    has_columns = job.options.format == "parquet"
    schema = columns.common_schema(
        [p for p in job.inputs if has_columns and format_of(p).table], job.options.column
    )
    bases = 0
    for batch in _batches(job, schema):
        origins = np.zeros(len(batch.names), np.int64)
        records = Records(batch.names, batch.sequences, origins, origins > 0, batch.columns)
        bases += int(records.lengths.sum())
        expect(round(bases / batch.progress) if batch.progress else 0)
        yield records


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
