"""From the rows of a table, in any format, to records."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import alphabet, batch, delimited, header, jsonl, parquet
from hf_dnatok.files.fastx import copy_bases
from hf_dnatok.files.source import FormatError, format_suffix

Reader = Callable[[Path, str | None, bool], Iterator[batch.Rows]]
READERS: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".tab"], delimited.read),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], jsonl.read),
    **dict.fromkeys([".parquet", ".pq"], parquet.read),
}


class _BadRow(Exception):
    """Carries the index of a row in its run, and the reason."""


def _text(table: pa.Table, name: str) -> pa.LargeStringArray:
    try:
        return table[name].cast(pa.large_string()).combine_chunks()
    except pa.ArrowException as error:
        raise _BadRow(0, f"column {name!r} holds {table[name].type}, not text") from error


def _sequences(cells: pa.LargeStringArray, letters: np.ndarray, tidied: bool = False) -> pa.LargeStringArray:
    """Check and copy the cells, without white space around them or line breaks in them."""
    data, offsets = batch.buffers(cells)
    text, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    bases = np.empty(len(text), np.uint8)
    copied = copy_bases(text, 0, letters, bases, 0)
    if copied == len(text):
        return batch.strings(bases, offsets)
    if tidied:
        # A space inside is not dropped: it may separate overlapping k-mers.
        raise _BadRow(np.searchsorted(offsets, copied, "right") - 1, alphabet.refusal(text[copied]))
    return _sequences(
        pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"[\r\n]", ""), letters, True
    )


def _records(table: pa.Table, column: str | None, letters: np.ndarray, first: int) -> batch.Batch:
    names = table.column_names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise _BadRow(0, f"two columns are called {repeated[0]!r}")
    if header.sequence_column(names, column) is None:
        raise _BadRow(0, header.no_sequence_column(names, column))
    sequence, *name = used = header.needed(names, column)
    cells = _text(table, sequence)
    if cells.null_count:
        raise _BadRow(pc.index(cells.is_null(), True).as_py(), f"{sequence!r} has no value")
    if name:
        labels = pc.utf8_trim_whitespace(_text(table, name[0]).fill_null(""))
    else:
        labels = pa.array(np.arange(first, first + len(table))).cast(pa.large_string())
    others = table.drop_columns(used)
    return batch.Batch(labels, _sequences(cells, letters), others if others.num_columns else None)


def read(path: Path, column: str | None, letters: np.ndarray, others: bool) -> Iterator[batch.Batch]:
    """The rows of a table. Without a name column, a row is named by its index."""
    reader, first = READERS[format_suffix(path)], 0
    for table, places, progress in reader(path, column, others):
        try:
            yield _records(table, column, letters, first)._replace(progress=progress)
        except _BadRow as error:
            row, reason = error.args
            unit = "row" if reader is parquet.read else "line"
            raise FormatError(f"{path}, {unit} {places[row]}: {reason}") from None
        first += len(table)
