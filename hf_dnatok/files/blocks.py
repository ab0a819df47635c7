"""Text a block of lines at a time.

Arrow reads a regular block ten times as fast as Python. Any other block, and every error, is left to a
format's own reading of each line.
"""

import io
from collections.abc import Iterable, Iterator
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hf_dnatok.files import batch

_MOST_BYTES = 2**31 - 2  # in one of Arrow's blocks


def blocks(opening: Iterable[str], stream: TextIO, size: int) -> Iterator[str]:
    """The `opening` lines and the rest of `stream`, as whole lines of about `size` characters."""
    block = "".join(opening)
    while block := block + stream.read(max(size - len(block), 0)):
        yield block if block.endswith("\n") else block + stream.readline()
        block = ""


def lines_of(block: str) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(block.encode()), "utf-8", newline="")


def for_arrow(block: str) -> pa.Buffer:
    """Raises `ArrowInvalid` if the block is too large, or starts with a mark that Arrow would drop."""
    if len(data := block.encode()) > _MOST_BYTES or block.startswith("\ufeff"):
        raise pa.ArrowInvalid
    return pa.py_buffer(data)


def split(block: str, separator: str, width: int) -> list[pa.Array] | None:
    """The columns of `block`, with quotes left in. None unless each line has `width` cells, or is empty."""
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            data := for_arrow(block),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(delimiter=separator, quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns]


def holds(cells: pa.Array, character: str) -> bool:
    data, offsets = batch.buffers(cells)
    return bool((data[offsets[0] : offsets[-1]] == ord(character)).any())


def any_among(cells: pa.Array, values: Iterable[str]) -> bool:
    return bool(pc.any(pc.is_in(cells, batch.texts(list(values)))).as_py())


def in_runs(table: pa.Table, first: int, progress: float) -> Iterator[batch.Cells]:
    """The rows of a block whose first line is number `first`."""
    for start in range(0, len(table), batch.RECORDS):
        run = table.slice(start, batch.RECORDS)
        yield batch.Cells(run, range(first + start, first + start + len(run)), progress)
