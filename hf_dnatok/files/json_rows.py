"""JSON Lines, or one array. Arrow's own reader would turn text that looks like a date into a timestamp."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dnatok.files import batch
from hf_dnatok.files.header import Wanted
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


def read(path: Path, wanted: Wanted) -> Iterator[batch.Cells]:
    keys: Row = {}
    with open_text(path) as stream:
        lines = ((number, line) for number, line in enumerate(stream, 1) if not line.isspace())
        number, line = next(lines, (1, "[]"))
        if line.strip() == "{":
            raise NoSequenceError(f"{path}, line {number}: {_EXPECTED}")
        if line.lstrip().startswith("["):
            unit, rows = "item", _items(path, line + stream.read(), number)
        else:
            every = itertools.chain([(number, line)], lines)
            unit, rows = "line", ((number, len(line), _parsed(path, line, number)) for number, line in every)
        for places, run in batch.grouped(_objects(path, unit, rows)):
            for row in run:
                keys.update(row)
            names = wanted.among(list(keys), f"{path}, {unit} {places[0]}")
            table = pa.table({name: _array([row.get(name) for row in run]) for name in names})
            yield batch.Cells(table, places, share_read(stream), unit)
