"""Parquet as an input."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dnatok.files import batch, header
from hf_dnatok.files.source import FormatError


@contextlib.contextmanager
def opened(path: Path) -> Iterator[pq.ParquetFile]:
    """The file, set to read a page at a time instead of a row group."""
    with pa.OSFile(str(path)) as raw:
        try:
            yield pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise FormatError(f"{path}: the file is not Parquet, or is damaged ({error})") from error


def read(path: Path, column: str | None, others: bool) -> Iterator[batch.Rows]:
    """The sequence and name columns, and with `others` the rest."""
    with opened(path) as file:
        names = file.schema_arrow.names
        if header.sequence_column(names, column) is None:
            raise FormatError(f"{path}: {header.no_sequence_column(names, column)}")
        wanted = None if others else header.needed(names, column)
        done = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = min(batch.BASES * group.num_rows // max(group.total_byte_size, 1) + 1, batch.RECORDS)
            for run in file.iter_batches(rows, [index], wanted, use_threads=False):
                places = range(done + 1, done + 1 + len(run))
                done += len(run)
                yield batch.Rows(pa.table(run), places, done / file.metadata.num_rows)
