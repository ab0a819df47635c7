"""From the rows of a table, in any format, to records."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import alphabet, batch, formats, header
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.source import FormatError
from hf_dnatok.files.spelling import BadCell, read_cells
from hf_dnatok.runtime.threads import imported


def read_runs(path: Path, wanted: header.Wanted) -> Iterator[batch.Cells]:
    """The wanted columns of a table. An unknown suffix means text."""
    format = formats.by_suffix(path) if formats.is_table(path) else None
    return imported(f"hf_dnatok.files.{(format or formats.TEXT).reader}").read(path, wanted)


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[batch.Cells]:
    """Every column of a table whose column names satisfy `is_header`."""
    return read_runs(path, header.Wanted(is_header=is_header))


def _text(table: pa.Table, name: str) -> pa.LargeStringArray:
    try:
        return table[name].cast(pa.large_string()).combine_chunks()
    except pa.ArrowException as error:
        raise BadCell(0, f"column {name!r} holds {table[name].type}, not text") from error


def _records(table: pa.Table, letters: np.ndarray, spelling: Spelling, first: int) -> batch.Batch:
    sequence, *others = names = table.column_names
    if len(set(names)) < len(names):
        raise BadCell(0, f"two columns are called {max(names, key=names.count)!r}")
    cells = _text(table, sequence)
    if cells.null_count:
        raise BadCell(pc.index(cells.is_null(), True).as_py(), f"{sequence!r} has no value")
    if name := header.find(others, "name"):
        labels = pc.utf8_trim_whitespace(pc.coalesce(_text(table, name), batch.texts([""])[0]))
        others.remove(name)
    else:
        labels = batch.numbers(np.arange(first, first + len(table))).cast(pa.large_string())
    return read_cells(labels, cells, letters, spelling)._replace(
        columns=table.select(others) if others else None
    )


def _batches(
    path: Path, runs: Iterable[batch.Cells], uppercase: bool, spelling: Spelling
) -> Iterator[batch.Batch]:
    letters, first = alphabet.letters(uppercase), 0
    for table, places, progress, unit in runs:
        try:
            yield _records(table, letters, spelling, first)._replace(progress=progress)
        except BadCell as error:
            row, reason = error.args
            raise FormatError(f"{path}, {unit} {places[row]}: {reason}") from None
        first += len(table)


def read(path: Path, wanted: header.Wanted, uppercase: bool, spelling: Spelling) -> Iterator[batch.Batch]:
    """The rows of a table. Without a name column, a row is named by its index."""
    return _batches(path, read_runs(path, wanted), uppercase, spelling)


def from_pairs(
    path: Path, pairs: Iterable[tuple[str, str | bytes]], uppercase: bool
) -> Iterator[batch.Batch]:
    """The names and sequences that a library reads from `path`, checked as the cells of a table are."""

    def runs() -> Iterator[batch.Cells]:
        done = 0
        for names, cells in batch.grouped((name, len(cell), cell) for name, cell in pairs):
            table = pa.table({"sequence": pa.array(cells, pa.large_string()), "name": names})
            yield batch.Cells(table, range(done + 1, done + 1 + len(names)), 0.0, "record")
            done += len(names)

    return _batches(path, runs(), uppercase, Spelling())
