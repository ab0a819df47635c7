"""A Parquet shard. pyarrow encodes each row group but for its ids, which `pages` encodes ten times faster.

pyarrow takes 5 to 10 ns for an id in a list, whatever the encoding, and 3 of them for its levels alone.
Field numbers and constants are those of `parquet.thrift` in the format's specification.
"""

import io
import struct
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_dnatok.corpus import pages, thrift
from hf_dnatok.corpus.thrift import I32, I64, LIST, STRUCT, Struct
from hf_dnatok.files.batch import flattened

_MAGIC = b"PAR1"
_FEW_IDS = 1 << 16  # For fewer, a dictionary does not pay, and neither does loading compiled code.
_MOST_IDS = 1 << 29  # A page's size must fit in 31 bits.

_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8  # Encoding
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_HEADER, _DICTIONARY_HEADER = 0, 2, 5, 7  # PageType, PageHeader
_FILE_ROWS, _GROUPS = 3, 4  # FileMetaData
_CHUNKS, _GROUP_BYTES, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_STORED = 1, 2, 3, 5, 6  # RowGroup
_CHUNK_OFFSET, _COLUMN = 2, 3  # ColumnChunk
_TYPE, _ENCODINGS, _PATH, _CODEC, _VALUES, _BYTES, _STORED = range(1, 8)  # ColumnMetaData
_DATA_OFFSET, _DICTIONARY_OFFSET = 9, 11
_PRESENT = 3  # The definition level of an item in a list, where both may be null.

Chunk = list[Any]  # Buffers


def _by_pyarrow(table: pa.Table) -> tuple[pa.Buffer, Struct]:
    """A file of one row group, and its footer."""
    deltas = ["start", "end", "input_ids.list.element"]
    others = [name for name in table.column_names if name not in ("start", "end", "input_ids")]
    leaves = [*others, "soft_mask.list.element"]
    pq.write_table(
        table,
        sink := pa.BufferOutputStream(),
        row_group_size=len(table),
        column_encoding=dict.fromkeys(deltas, "DELTA_BINARY_PACKED"),
        use_dictionary=leaves,
        dictionary_pagesize_limit=1 << 16,  # Gives up early on read names, which never repeat.
        compression=dict.fromkeys(leaves, "snappy"),
        write_statistics=["start", "end", *others],
        write_page_index=False,  # It would hold offsets that are not moved.
    )
    data = sink.getvalue()
    (size,) = struct.unpack("<I", data[-8:-4])
    return data, thrift.read(STRUCT, io.BytesIO(data[-8 - size : -8]))


def _page(kind: int, field: int, details: list[int], parts: Chunk) -> Chunk:
    size = I32, sum(map(len, parts))
    own = STRUCT, {number: (I32, value) for number, value in enumerate(details, 1)}
    return [thrift.encode(STRUCT, {1: (I32, kind), 2: size, 3: size, field: own}), *parts]


def _id_pages(rows: pa.ListArray) -> tuple[Chunk, Chunk] | None:
    """The dictionary page and the data page, or None where pyarrow is to write the ids."""
    ids, bounds = flattened(rows)
    lengths = np.diff(bounds)
    if not _FEW_IDS <= len(ids) <= _MOST_IDS or not lengths.all():
        return None
    if len(dictionary := pages.used_ids(ids)) > pages.MOST_IDS:
        return None
    levels = [pages.repetition_levels(lengths).data, thrift.varint(len(ids) << 1) + bytes([_PRESENT])]
    parts = [
        *(part for one in levels for part in (struct.pack("<I", len(one)), one)),
        pages.packed(ids, dictionary),
    ]
    return (
        _page(_DICTIONARY_PAGE, _DICTIONARY_HEADER, [len(dictionary), _PLAIN], [dictionary.tobytes()]),
        _page(_DATA_PAGE, _DATA_HEADER, [len(ids), _RLE_DICTIONARY, _RLE, _RLE], parts),
    )


def _write_ids(file: IO[bytes], column: Struct, count: int, dictionary: Chunk, data: Chunk) -> Struct:
    """Write the two pages in place of `column`, and return what describes them."""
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


def _copy(file: IO[bytes], column: Struct, data: pa.Buffer) -> Struct:
    """Copy `column` out of `data`, and return what describes it in its new place."""
    offsets = {field: column[field][1] for field in (_DATA_OFFSET, _DICTIONARY_OFFSET) if field in column}
    start, place = min(offsets.values()), file.tell()
    file.write(data[start : start + column[_STORED][1]])
    return column | {field: (I64, offset - start + place) for field, offset in offsets.items()}


def _write_group(file: IO[bytes], table: pa.Table) -> Struct:
    """Write `table` as a row group, and return the footer of a file with that group alone."""
    place = table.column_names.index("input_ids")  # No column before it is nested.
    (rows,) = table[place].chunks
    if own := _id_pages(rows):
        table = table.set_column(place, "input_ids", pa.nulls(len(table), rows.type))
    data, footer = _by_pyarrow(table)
    (group,) = footer[_GROUPS][1][1]
    start, columns = file.tell(), [chunk[_COLUMN][1] for chunk in group[_CHUNKS][1][1]]
    for index, column in enumerate(columns):
        if own and index == place:
            columns[index] = _write_ids(file, column, len(rows.flatten()), *own)
        else:
            columns[index] = _copy(file, column, data)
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
