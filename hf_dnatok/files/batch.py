"""What every reader yields, and its view as NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

# A batch ends with the record that takes it to either limit.
BASES = 1 << 23
RECORDS = 1 << 16

K = TypeVar("K")
T = TypeVar("T")


class Batch(NamedTuple):
    """Whole records, in file order."""

    names: pa.LargeStringArray
    sequences: pa.LargeStringArray
    columns: pa.Table | None = None
    """A table's other columns, where they were asked for."""
    progress: float = 0.0
    """Roughly the share of the file that has been read, or 0 if that is unknown."""
    kmers: str | None = None
    """How the k-mers were cut, "adjacent" or "overlapping", if the cells were spaced k-mers."""
    tagged: bool = False
    """Whether the sequences hold tags."""


class Cells(NamedTuple):
    """A run of a table's rows, with the line or row number of each."""

    table: pa.Table
    places: Sequence[int]
    progress: float
    unit: str = "line"


def strings(data: np.ndarray, offsets: np.ndarray) -> pa.LargeStringArray:
    """Bytes and their int64 offsets as an Arrow array, without a copy or a check."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def buffers(array: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """The bytes and offsets of `array`, read-only and without a copy. Offsets need not start at 0."""
    _, offsets, data = array.buffers()
    return (
        np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8),
        np.frombuffer(memoryview(offsets).toreadonly(), np.int64, len(array) + 1, 8 * array.offset),
    )


def texts(cells: list[str]) -> pa.LargeStringArray:
    """`pa.array(cells)`, which would import pandas wherever that is installed."""
    joined = "".join(cells)
    sizes = map(len, cells if joined.isascii() else map(str.encode, cells))
    return strings(np.frombuffer(joined.encode(), np.uint8), offsets_of(np.fromiter(sizes, np.int64)))


def numbers(values: np.ndarray) -> pa.Array:
    """`pa.array(values)`, likewise."""
    kind, values = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def flattened(rows: pa.ListArray) -> tuple[np.ndarray, np.ndarray]:
    """The int32 items of `rows`, read-only and without a copy, and their offsets from 0."""
    _, offsets, _, items = rows.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(rows) + 1, 4 * rows.offset).astype(np.int64)
    data = np.frombuffer(memoryview(items or b"").toreadonly(), np.uint8)
    return data[4 * bounds[0] : 4 * bounds[-1]].view(np.int32), bounds - bounds[0]


def grouped(records: Iterable[tuple[K, int, T]]) -> Iterator[tuple[list[K], list[T]]]:
    """From the label, size and content of each record to the labels and contents of each batch."""
    # Keeping the triples instead would have the garbage collector take two thirds of a CSV's time.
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
    """The offsets of items of these sizes, laid end to end."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def runs(sizes: np.ndarray) -> Iterator[slice]:
    """Cut items of these sizes into runs that fit a batch. An item that fits none is a run of its own."""
    offsets, first = offsets_of(sizes), 0
    while first < len(sizes):
        fitting = int(np.searchsorted(offsets, offsets[first] + BASES, "right")) - 1
        stop = min(max(fitting, first + 1), first + RECORDS)
        yield slice(first, stop)
        first = stop
