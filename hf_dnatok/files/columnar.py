"""Parquet, Arrow files and streams, and the folders of `datasets.Dataset.save_to_disk`."""

import bisect
import functools
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dnatok.files import batch, formats, source
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.ranges import ByteRange
from hf_dnatok.files.source import FormatError

_Stored = Iterator[tuple[pa.RecordBatch, float]]  # rows as the file stores them, with the share read so far


def open_columnar(path: Path) -> pa.NativeFile:
    """Open a local or remote file for Arrow."""
    return pa.OSFile(str(path)) if isinstance(path, Path) else pa.PythonFile(path.open("rb"), "r")


def _groups(file: pq.ParquetFile, size: int, within: ByteRange | None) -> tuple[range, int]:
    """Return the row groups of a range, and the rows before them. Rows are taken to be of equal size."""
    firsts = batch.offsets_of([file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)])
    places = [first * size // max(file.metadata.num_rows, 1) for first in firsts[:-1].tolist()]
    start, stop = (bisect.bisect_left(places, place) for place in within or (0, size))
    return range(start, stop), int(firsts[start])


def rows_before(path: Path, within: ByteRange) -> int:
    """Count the rows of a Parquet file that come before a range."""
    with open_columnar(path) as raw:
        return _groups(pq.ParquetFile(raw), raw.size(), within)[1]


def _parquet(raw: pa.NativeFile, where: Path, wanted: Wanted, within: ByteRange | None) -> _Stored:
    file = pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)  # A page at a time, not a row group.
    names = wanted.among(file.schema_arrow.names, where)
    groups, done = _groups(file, raw.size(), within)
    for index in groups:
        group = file.metadata.row_group(index)
        rows = batch.rows_in_a_batch(group.num_rows, group.total_byte_size)
        for run in file.iter_batches(rows, [index], names, use_threads=False):
            done += len(run)
            yield run.select(names), done / file.metadata.num_rows


def _arrow(raw: pa.NativeFile, where: Path, wanted: Wanted) -> _Stored:
    magic = raw.read(6)
    raw.seek(0)
    if magic == b"ARROW1":
        file = pa.ipc.open_file(raw)
        count = file.num_record_batches
        stored = ((file.get_batch(index), (index + 1) / count) for index in range(count))
    else:
        file = pa.ipc.open_stream(raw)
        stored = ((run, raw.tell() / raw.size()) for run in file)
    names = wanted.among(file.schema.names, where)
    for run, progress in stored:
        run = run.select(names)
        rows = batch.rows_in_a_batch(len(run), run.nbytes)
        yield from ((run.slice(first, rows), progress) for first in range(0, len(run), rows))


def read(path: Path, wanted: Wanted, within: ByteRange | None = None) -> Iterator[batch.RowBlock]:
    """Yield the wanted columns of a Parquet file or a range of it, an Arrow file, or a saved dataset."""
    name = "Arrow" if formats.by_suffix(path) is formats.ARROW else "Parquet"
    runs = _arrow if name == "Arrow" else functools.partial(_parquet, within=within)
    files, done = source.members(path), 0
    for index, file in enumerate(files):
        with open_columnar(file) as raw:
            # `datasets` stores runs of 1,000 rows, which are joined: each batch has a fixed cost.
            least = batch.BASES // batch.RECORDS  # bytes that a row counts for
            sized = ((at, max(run.nbytes, len(run) * least), run) for run, at in runs(raw, path, wanted))
            try:
                for shares, group in batch.grouped(sized):
                    table = pa.Table.from_batches(group)
                    numbers, done = range(done + 1, done + 1 + len(table)), done + len(table)
                    yield batch.RowBlock(table, numbers, (index + shares[-1]) / len(files), "row")
            except source.UNREACHABLE:
                raise
            except (pa.ArrowException, OSError, KeyError) as error:
                raise FormatError(f"{file}: the file is not {name}, or is damaged ({error})") from error
