"""The batch of records that every reader yields, and conversions between Arrow and NumPy."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

# A batch ends with the record that takes it to either limit.
BASES = 1 << 23
RECORDS = 1 << 16

Label = TypeVar("Label")
Content = TypeVar("Content")


class Batch(NamedTuple):
    """Whole records, in file order."""

    names: pa.LargeStringArray
    sequences: pa.LargeStringArray
    columns: pa.Table | None = None  # a table's other columns, if they were asked for
    progress: float = 0.0  # roughly the share of the file that has been read, or 0 if that is unknown
    kmers: str | None = None  # "adjacent" or "overlapping", if the cells were spaced k-mers
    tagged: bool = False  # whether the sequences hold tags
    numbered: bool = False  # whether the names are the indices of a table's rows


class RowBlock(NamedTuple):
    """Consecutive rows of a table. Errors name a row by its `unit` and number, as in "line 7"."""

    table: pa.Table
    numbers: Sequence[int] | np.ndarray
    progress: float
    unit: str = "line"

    def split(self) -> Iterator["RowBlock"]:
        """Cut the rows into runs of at most about two batches' bytes, so that a block of text stays whole."""
        size = rows_in_a_batch(len(self.table), self.table.nbytes // 2)
        for start in range(0, len(self.table), size):
            rows = slice(start, start + size)
            yield self._replace(table=self.table[rows], numbers=self.numbers[rows])


def rows_in_a_batch(rows: int, size: int) -> int:
    """Return how many rows fit a batch, if `rows` of them take `size` bytes."""
    return min(BASES * rows // max(size, 1) + 1, RECORDS)


def strings(data: np.ndarray, offsets: np.ndarray) -> pa.LargeStringArray:
    """Wrap bytes and their int64 offsets as an Arrow array, without a copy or a check."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def buffers(array: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes and offsets of `array`, read-only and without a copy. Offsets need not start at 0."""
    _, offsets, data = array.buffers()
    return (
        np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8),
        np.frombuffer(memoryview(offsets).toreadonly(), np.int64, len(array) + 1, 8 * array.offset),
    )


def flat_bytes(array: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Return only the bytes that `array` covers, and offsets into them from 0."""
    data, offsets = buffers(array)
    return data[offsets[0] : offsets[-1]], offsets - offsets[0]


def unchunked(cells: pa.ChunkedArray) -> pa.Array:
    """Return `cells` as one array. `combine_chunks` would copy even a single chunk."""
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def texts(cells: list[str]) -> pa.LargeStringArray:
    """Convert strings to Arrow. `pa.array` would import pandas, which takes longer than a small file."""
    joined = "".join(cells)
    sizes = map(len, cells if joined.isascii() else map(str.encode, cells))
    return strings(np.frombuffer(joined.encode(), np.uint8), offsets_of(np.fromiter(sizes, np.int64)))


def numbers(values: np.ndarray) -> pa.Array:
    """Convert a NumPy array to Arrow without importing pandas."""
    kind, values = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def flattened(rows: pa.ListArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 items of `rows`, read-only and without a copy, and their offsets from 0."""
    _, offsets, _, items = rows.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(rows) + 1, 4 * rows.offset).astype(np.int64)
    data = np.frombuffer(memoryview(items or b"").toreadonly(), np.uint8)
    return data[4 * bounds[0] : 4 * bounds[-1]].view(np.int32), bounds - bounds[0]


def grouped(records: Iterable[tuple[Label, int, Content]]) -> Iterator[tuple[list[Label], list[Content]]]:
    """Group (label, size, content) records into batches, and yield the labels and contents of each."""
    labels, contents, total = [], [], 0
    for label, size, content in records:
        labels.append(label)
        contents.append(content)
        total += size
        if total >= BASES or len(labels) == RECORDS:
            yield labels, contents
            labels, contents, total = [], [], 0
    if labels:
        yield labels, contents


def offsets_of(sizes: np.ndarray | list[int]) -> np.ndarray:
    """Return the offsets of items of these sizes, laid end to end."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def runs(sizes: np.ndarray) -> Iterator[slice]:
    """Cut items of these sizes into slices that fit a batch. An item that is too large stands alone."""
    offsets, first = offsets_of(sizes), 0
    while first < len(sizes):
        fitting = int(np.searchsorted(offsets, offsets[first] + BASES, "right")) - 1
        stop = min(max(fitting, first + 1), first + RECORDS)
        yield slice(first, stop)
        first = stop
