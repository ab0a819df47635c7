"""JSON Lines, a block at a time, or one whole array.

`pyarrow.json` parses the blocks. The json module takes what Arrow cannot: an array, a row of over 1 MB
(pyarrow 27 refuses it), a column of mixed types, and a malformed line, whose number Arrow does not give.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.json import ReadOptions, read_json

from hf_dnatok.engines.cpu import CPU
from hf_dnatok.files import batch, source
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.ranges import ByteRange, can_split, open_range
from hf_dnatok.files.source import FormatError, NoSequenceError, require_utf8, share_read

_JSON_FORMS = "expected one JSON object a line, or one array of objects or strings"


def _loads(path: Path, text: bytes, line: int) -> Any:
    try:
        return json.loads(text.decode())
    except (json.JSONDecodeError, RecursionError) as error:
        line += text.decode().rstrip().count("\n", 0, getattr(error, "pos", 0))
        raise FormatError(f"{path}, line {line}: {_JSON_FORMS} ({getattr(error, 'msg', error)})") from error


def _column(values: list[Any]) -> pa.Array:
    """Convert values to Arrow. Mixed types, such as chromosomes 1 and "X", become text, and so do objects."""
    with contextlib.suppress(pa.ArrowException, OverflowError):
        if "struct<" not in str((array := pa.array(values)).type):
            return array
    return pa.array([v if isinstance(v, str | None) else json.dumps(v, ensure_ascii=False) for v in values])


def _is_exact(cells: pa.ChunkedArray) -> bool:
    """Return whether Arrow kept the values as written. It makes timestamps of dates, and rounds big ids."""
    if cells.type == pa.float64():
        return (pc.max(pc.abs(cells)).as_py() or 0) < 2**53
    return cells.type in (pa.string(), pa.int64(), pa.bool_(), pa.null())


def _count_lines(block: bytes) -> int:
    """Count line feeds, four times as fast as `bytes.count`. Pooled memory costs no page faults."""
    text = np.frombuffer(block, np.uint8)
    return int(np.count_nonzero(np.equal(text, ord("\n"), out=CPU.empty(len(text), bool))))


def count_rows(path: Path, within: ByteRange) -> int:
    """Count the rows in a range of JSON Lines."""
    with open_range(path, within) as stream:
        blocks = source.TextBlocks(stream, batch.BASES).blocks(0)
        return sum(bool(line.strip()) for block in blocks for line in block.splitlines())


def read(path: Path, wanted: Wanted, within: ByteRange | None = None) -> Iterator[batch.RowBlock]:
    """Yield the wanted columns of a JSON file, or of a range of it. A key that a row lacks is null."""
    keys: dict[str, Any] = {}  # those of all rows so far, in order

    def from_values(rows: list[Any], numbers: Sequence[int], unit: str) -> Iterator[batch.RowBlock]:
        for i, row in enumerate(rows):
            if not isinstance(row, dict):
                if not isinstance(row, str | None):
                    raise FormatError(f"{path}, {unit} {numbers[i]}: {_JSON_FORMS}")
                row = rows[i] = {"sequence": row}
            keys.update(row)
        names = wanted.among(list(keys), f"{path}, {unit} {numbers[0]}") if rows else []
        table = pa.table({name: _column([row.get(name) for row in rows]) for name in names})
        return batch.RowBlock(table, numbers, share_read(stream), unit).split()

    if within and within.start and can_split(path):  # Every range must choose the same columns.
        with source.open_bytes(path) as stream:
            top = next(line for line in source.TextBlocks(stream, 1 << 16).top() if not line.isspace())
            keys.update(dict.fromkeys(_loads(path, top, 1)))
    with open_range(path, within) as stream:
        text = source.TextBlocks(stream, batch.BASES)
        line, top = next((pair for pair in enumerate(text.top(), 1) if not pair[1].isspace()), (1, b""))
        if top.strip() == b"{":
            raise NoSequenceError(f"{path}, line {line}: {_JSON_FORMS}")
        if top.lstrip().startswith(b"["):
            require_utf8(path, block := b"".join(text.blocks(line - 1)), line)
            rows = _loads(path, block, line)
            yield from from_values(rows, range(1, len(rows) + 1), "item")
            return
        for block in text.blocks(line - 1):
            require_utf8(path, block, line)
            table = pa.Table.from_arrays([], [])
            with contextlib.suppress(pa.ArrowException, OverflowError):
                table = read_json(pa.BufferReader(block), ReadOptions(False, len(block) + 1))
            if 0 < len(table) == _count_lines(block):
                keys.update(dict.fromkeys(table.column_names))
                names = wanted.among(list(keys), f"{path}, line {line}")
                if all(name in table.column_names and _is_exact(table[name]) for name in names):
                    numbers = range(line, line := line + len(table))
                    yield from batch.RowBlock(table.select(names), numbers, share_read(stream)).split()
                    continue
            lines = block.splitlines()
            filled = [number for number, row in enumerate(lines, line) if row.strip()]
            yield from from_values([_loads(path, lines[n - line], n) for n in filled], filled, "line")
            line += len(lines)
