"""JSON Lines, or one array. Arrow reads only plain columns: it makes a timestamp of text like a date."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.json import ReadOptions, read_json

from hf_dnatok.files import batch, blocks
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.scanning import CR, LF
from hf_dnatok.files.source import FormatError, NoSequenceError, open_text, share_read

Row = dict[str, Any]
_EXPECTED = "expected one JSON object a line, or one array of objects or strings"


def _parsed(path: Path, text: str, number: int) -> Any:
    try:
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        number += text.rstrip().count("\n", 0, getattr(error, "pos", 0))
        raise FormatError(f"{path}, line {number}: {_EXPECTED} ({getattr(error, 'msg', error)})") from error


def _objects(path: Path, unit: str, rows: Iterable[tuple[int, int, Any]]) -> Iterator[tuple[int, int, Row]]:
    """The number, size and content of each row."""
    for number, size, row in rows:
        if row is None or isinstance(row, str):
            row = {"sequence": row}
        elif not isinstance(row, dict):
            raise FormatError(f"{path}, {unit} {number}: {_EXPECTED}")
        yield number, size, row


def _items(path: Path, text: str, number: int) -> Iterator[tuple[int, int, Any]]:
    items = _parsed(path, text, number)
    return zip(itertools.count(1), itertools.repeat(len(text) // max(len(items), 1)), items)


def _array(values: list[Any]) -> pa.Array:
    """Mixed types, such as chromosomes 1 and "X", become text. So do objects, whose keys vary by row."""
    with contextlib.suppress(pa.ArrowException, OverflowError):
        array = pa.array(values)
        if "struct<" not in str(array.type):
            return array
    return pa.array(
        [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    )


def _regular(block: str, wanted: Wanted, keys: Row, where: str) -> pa.Table | None:
    """The wanted columns of a block that has an object on each line, if Arrow types them as `_array` does."""
    try:
        data = blocks.for_arrow(block)
        table = read_json(pa.BufferReader(data), ReadOptions(use_threads=False, block_size=len(data) + 1))
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if len(table) != _closed_lines(np.frombuffer(data, np.uint8)):
        return None
    keys.update(dict.fromkeys(table.column_names))
    names = wanted.among(list(keys), where)
    if not set(names) <= set(table.column_names):
        return None
    table = table.select(names)
    return table if all(map(_is_plain, table.columns)) else None


def _closed_lines(text: np.ndarray) -> int | None:
    """The number of lines, if each ends with a brace."""
    lasts = np.append(np.flatnonzero(text[:-1] == LF), len(text) - (text[-1] == LF)) - 1
    lasts -= text[lasts] == CR
    return len(lasts) if lasts[0] >= 0 and (text[lasts] == ord("}")).all() else None


def _is_plain(cells: pa.ChunkedArray) -> bool:
    if cells.type == pa.float64():  # Which Arrow also makes of an integer that is too large.
        return (pc.max(pc.abs(cells)).as_py() or 0) < 2**53
    return cells.type in (pa.string(), pa.int64(), pa.bool_(), pa.null())


def read(path: Path, wanted: Wanted) -> Iterator[batch.Cells]:
    keys: Row = {}

    def runs(unit: str, rows: Iterable[tuple[int, int, Any]]) -> Iterator[batch.Cells]:
        for places, run in batch.grouped(_objects(path, unit, rows)):
            for row in run:
                keys.update(row)
            names = wanted.among(list(keys), f"{path}, {unit} {places[0]}")
            table = pa.table({name: _array([row.get(name) for row in run]) for name in names})
            yield batch.Cells(table, places, share_read(stream), unit)

    with open_text(path) as stream:
        number, line = next((pair for pair in enumerate(stream, 1) if not pair[1].isspace()), (1, "[]"))
        if line.strip() == "{":
            raise NoSequenceError(f"{path}, line {number}: {_EXPECTED}")
        if line.lstrip().startswith("["):
            yield from runs("item", _items(path, line + stream.read(), number))
            return
        for block in blocks.blocks([line], stream, batch.BASES):
            if table := _regular(block, wanted, keys, f"{path}, line {number}"):
                yield from blocks.in_runs(table, number, share_read(stream))
                number += len(table)
                continue
            lines = list(enumerate(blocks.lines_of(block), number))
            yield from runs("line", ((n, len(s), _parsed(path, s, n)) for n, s in lines if not s.isspace()))
            number += len(lines)
