"""Writes a Parquet shard. pyarrow encodes every column but the ids, whose pages are packed here.

That is ten times as fast: pyarrow takes 5 to 10 ns for each id in a list, whatever the encoding. A page has
indices into a dictionary of the ids in use, in Parquet's RLE/bit-packed hybrid. A run starts with a varint,
which is `2 * length` before a repeated value, or `2 * groups + 1` before groups of 8 packed values.
"""

import io
import struct
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_dnatok.corpus import thrift
from hf_dnatok.corpus.thrift import I32, I64, LIST, STRUCT, Struct
from hf_dnatok.files.batch import flattened
from hf_dnatok.runtime.jit import inlined, jit

_MAGIC = b"PAR1"
_FEW_IDS = 1 << 16  # For fewer, a dictionary does not pay, and neither does loading compiled code.
_MOST_IDS = 1 << 29  # A page's size must fit in 31 bits.
_MOST_DISTINCT_IDS = 1 << 16  # Four indices must fit in 64 bits.
_RUN = 64  # The values in a packed run, and the fewest equal ones that get a run of their own.

# Constants and field numbers from `parquet.thrift` in the format's specification.
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8  # Encoding
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_HEADER, _DICTIONARY_HEADER = 0, 2, 5, 7  # PageType, PageHeader
_FILE_ROWS, _GROUPS = 3, 4  # FileMetaData
_CHUNKS, _GROUP_BYTES, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_STORED = 1, 2, 3, 5, 6  # RowGroup
_CHUNK_OFFSET, _COLUMN = 2, 3  # ColumnChunk
_TYPE, _ENCODINGS, _PATH, _CODEC, _VALUES, _BYTES, _STORED = range(1, 8)  # ColumnMetaData
_DATA_OFFSET, _DICTIONARY_OFFSET = 9, 11
_PRESENT = 3  # The definition level of an item in a list, where both may be null.

Page = list[Any]  # Buffers, to be written one after another.


@inlined
def _put_varint(out: np.ndarray, at: int, number: int) -> int:
    while number >= 128:
        out[at] = number & 127 | 128
        at, number = at + 1, number >> 7
    out[at] = number
    return at + 1


@inlined
def _put_word(out: np.ndarray, at: int, word: int) -> None:
    for byte in range(8):  # This compiles to one store.
        out[np.uint64(at) + np.uint64(byte)] = word >> (8 * byte) & 255


@inlined
def _pack_four(ids: np.ndarray, at: int, indices: np.ndarray, width: int) -> int:
    word = 0
    for i in range(4):
        word |= int(np.int64(indices[ids[np.uint64(at) + np.uint64(i)]])) << (i * width)
    return word


@jit
def _mark_used(ids: np.ndarray, used: np.ndarray) -> None:
    for i in range(len(ids)):
        used[ids[i]] = True


@jit
def _put_indices(ids: np.ndarray, indices: np.ndarray, width: int, out: np.ndarray) -> int:
    """Write `indices[ids]` as runs of `width` bits a value, and return the number of bytes."""
    i = at = 0
    while i + 8 <= len(ids):
        equal = i + 1
        if i + _RUN <= len(ids) and ids[i] == ids[i + 8] == ids[i + 32] == ids[i + _RUN - 1]:
            while equal < len(ids) and ids[equal] == ids[i]:
                equal += 1
        if equal - i >= _RUN:
            at = _put_varint(out, at, (equal - i) << 1)
            _put_word(out, at, int(np.int64(indices[ids[i]])))
            i, at = equal, at + (width + 7) // 8
            continue
        groups = min(_RUN, len(ids) - i) // 8
        at = _put_varint(out, at, groups << 1 | 1)
        for _ in range(groups):
            low, high = _pack_four(ids, i, indices, width), _pack_four(ids, i + 4, indices, width)
            _put_word(out, at, low)
            _put_word(out, at + (width >> 1), high << 4 | low >> (4 * width - 4) if width & 1 else high)
            i, at = i + 8, at + width
    for last in range(i, len(ids)):
        out[at] = 1 << 1
        _put_word(out, at + 1, int(np.int64(indices[ids[last]])))
        at += 1 + (width + 7) // 8
    return at


@jit
def _put_repetition_levels(lengths: np.ndarray, out: np.ndarray) -> int:
    """Write level 0 for the first id of each row and 1 for the rest, and return the number of bytes."""
    at = 0
    for length in lengths:
        out[at], out[at + 1] = 1 << 1, 0
        at += 2
        if length > 1:
            at = _put_varint(out, at, (length - 1) << 1)
            out[at] = 1
            at += 1
    return at


def _encode_with_pyarrow(table: pa.Table) -> tuple[pa.Buffer, Struct]:
    """Return `table` as a Parquet file of one row group, and the parsed footer of that file."""
    deltas = ["start", "end", "input_ids.list.element"]
    others = [name for name in table.column_names if name not in ("start", "end", "input_ids")]
    leaves = [*others, "soft_mask.list.element", "token_mask.list.element"]
    pq.write_table(
        table,
        sink := pa.BufferOutputStream(),
        row_group_size=len(table),
        column_encoding=dict.fromkeys(deltas, "DELTA_BINARY_PACKED"),
        use_dictionary=leaves,
        dictionary_pagesize_limit=1 << 16,  # Gives up early on read names, which never repeat.
        compression=dict.fromkeys(leaves, "snappy"),
        write_statistics=["start", "end", *others],
        write_page_index=False,  # Its offsets would be wrong once the columns are copied.
    )
    data = sink.getvalue()
    (size,) = struct.unpack("<I", data[-8:-4])
    return data, thrift.read(STRUCT, io.BytesIO(data[-8 - size : -8]))


def _page(kind: int, field: int, details: list[int], parts: Page) -> Page:
    """Put a PageHeader before `parts`. `details` are the first fields of the struct in its `field`."""
    size = I32, sum(map(len, parts))
    own = STRUCT, {number: (I32, value) for number, value in enumerate(details, 1)}
    return [thrift.encode(STRUCT, {1: (I32, kind), 2: size, 3: size, field: own}), *parts]


def _id_pages(rows: pa.ListArray) -> tuple[Page, Page] | None:
    """Return the dictionary page and the data page for `rows`, or None to leave them to pyarrow."""
    ids, bounds = flattened(rows)
    lengths = np.diff(bounds)
    if not _FEW_IDS <= len(ids) <= _MOST_IDS or not lengths.all():
        return None
    _mark_used(ids.view(np.uint32), used := np.zeros(int(ids.max()) + 1, bool))
    if len(dictionary := np.flatnonzero(used).astype("<i4")) > _MOST_DISTINCT_IDS:
        return None
    indices, width = (used.cumsum() - 1).astype(np.uint16), max((len(dictionary) - 1).bit_length(), 1)
    repetition = np.empty(8 * len(lengths), np.uint8)
    repetition = repetition[: _put_repetition_levels(lengths, repetition)]
    definition = thrift.varint(len(ids) << 1) + bytes([_PRESENT])
    packed = np.empty(len(ids) * (width + 1) // 8 + 64, np.uint8)
    packed = packed[: _put_indices(ids.view(np.uint32), indices, width, packed)]
    parts = [struct.pack("<I", len(repetition)), repetition, struct.pack("<I", len(definition)), definition]
    parts += [bytes([width]), packed]
    return (
        _page(_DICTIONARY_PAGE, _DICTIONARY_HEADER, [len(dictionary), _PLAIN], [dictionary.tobytes()]),
        _page(_DATA_PAGE, _DATA_HEADER, [len(ids), _RLE_DICTIONARY, _RLE, _RLE], parts),
    )


def _write_ids(file: IO[bytes], column: Struct, count: int, dictionary: Page, data: Page) -> Struct:
    """Write the two pages in place of pyarrow's `column`, and return their ColumnMetaData."""
    start, middle = file.tell(), file.tell() + sum(map(len, dictionary))
    file.writelines(dictionary + data)
    size = I64, file.tell() - start
    return {
        _TYPE: column[_TYPE],
        _ENCODINGS: (LIST, (I32, [_PLAIN, _RLE, _RLE_DICTIONARY])),
        _PATH: column[_PATH],
        _CODEC: (I32, 0),
        _VALUES: (I64, count),
        _BYTES: size,
        _STORED: size,
        _DATA_OFFSET: (I64, middle),
        _DICTIONARY_OFFSET: (I64, start),
    }


def _copy_column(file: IO[bytes], column: Struct, data: pa.Buffer) -> Struct:
    """Copy `column` out of `data`, and return its ColumnMetaData with the new offsets."""
    offsets = {field: column[field][1] for field in (_DATA_OFFSET, _DICTIONARY_OFFSET) if field in column}
    start, place = min(offsets.values()), file.tell()
    file.write(data[start : start + column[_STORED][1]])
    return column | {field: (I64, offset - start + place) for field, offset in offsets.items()}


def _write_group(file: IO[bytes], table: pa.Table) -> Struct:
    """Write `table` as a row group, and return the footer of a file with that group alone."""
    place = table.column_names.index("input_ids")  # No column before it is nested.
    (rows,) = table[place].chunks
    if pages := _id_pages(rows):
        table = table.set_column(place, "input_ids", pa.nulls(len(table), rows.type))
    data, footer = _encode_with_pyarrow(table)
    (group,) = footer[_GROUPS][1][1]
    start, columns = file.tell(), [chunk[_COLUMN][1] for chunk in group[_CHUNKS][1][1]]
    for index, column in enumerate(columns):
        if pages and index == place:
            columns[index] = _write_ids(file, column, len(rows.flatten()), *pages)
        else:
            columns[index] = _copy_column(file, column, data)
    written = {
        _CHUNKS: (LIST, (STRUCT, [{_CHUNK_OFFSET: (I64, 0), _COLUMN: (STRUCT, one)} for one in columns])),
        _GROUP_BYTES: (I64, sum(column[_BYTES][1] for column in columns)),
        _GROUP_ROWS: (I64, len(table)),
        _GROUP_OFFSET: (I64, start),
        _GROUP_STORED: (I64, file.tell() - start),
    }
    return footer | {_GROUPS: (LIST, (STRUCT, [written]))}


def write_parquet(tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    """Write each of `tables`, which share a schema, as a row group. With no table, nothing is written."""
    groups: list[Struct] = []
    for table in tables:
        file.write(_MAGIC * (not groups))
        footer = _write_group(file, table)
        groups += footer[_GROUPS][1][1]
    if groups:
        rows = sum(group[_GROUP_ROWS][1] for group in groups)
        ending = thrift.encode(STRUCT, footer | {_FILE_ROWS: (I64, rows), _GROUPS: (LIST, (STRUCT, groups))})
        file.writelines([ending, struct.pack("<I", len(ending)), _MAGIC])
