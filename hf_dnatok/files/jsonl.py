"""JSON Lines. Arrow's own reader would turn text that looks like a date into a timestamp."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dnatok.files import batch, header
from hf_dnatok.files.source import FormatError, open_text, share_read


def _objects(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """The line number, size and content of each row."""
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            raise FormatError(
                f"{path}, line {number}: expected one JSON object a line ({error.msg})"
            ) from error
        if not isinstance(row, dict):
            raise FormatError(f"{path}, line {number}: expected one JSON object a line")
        yield number, len(line), row


def _array(values: list[Any]) -> pa.Array:
    """Mixed types, such as chromosomes 1 and "X", become text. So do objects, whose keys vary by row."""
    with contextlib.suppress(pa.ArrowException, OverflowError):
        array = pa.array(values)
        if "struct<" not in str(array.type):
            return array
    return pa.array(
        [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    )


def read(path: Path, column: str | None, others: bool) -> Iterator[batch.Rows]:
    """The sequence and name columns, and with `others` the rest."""
    keys: dict[str, Any] = {}
    with open_text(path) as lines:
        for places, rows in batch.grouped(_objects(path, lines)):
            for row in rows:
                keys.update(row)
            wanted = list(keys)
            if not others and header.sequence_column(wanted, column) is not None:
                wanted = header.needed(wanted, column)
            table = pa.table({key: _array([row.get(key) for row in rows]) for key in wanted})
            yield batch.Rows(table, places, share_read(lines))
