"""From the rows of a table in any format to records: plain sequence, spaced k-mers, or tagged text."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.engines.cpu import CPU
from hf_dnatok.files import alphabet, batch, formats
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.header import Wanted, find_column
from hf_dnatok.files.ranges import ByteRange
from hf_dnatok.files.source import FormatError, share_read
from hf_dnatok.runtime.threads import imported

_HINTS = {" ": " (spaced k-mers are for a vocabulary that expects them)"} | dict.fromkeys(
    "|#@", " (tags, which have a bar on each side or are # or @, are for a vocabulary that has those marks)"
)


class _CellError(Exception):
    """A fault in a row. The arguments are the index of the row in its run, and the reason."""


def first_row(flags: pa.Array) -> int:
    """Return the index of the first flag that is set or null, or -1."""
    rows = pc.indices_nonzero(pc.or_kleene(flags, flags.is_null()))
    return rows[0].as_py() if len(rows) else -1


def _checked(cells: pa.LargeStringArray, letters: np.ndarray) -> pa.LargeStringArray:
    """Return a copy of `cells` through the table `letters`, or raise at a byte that is not sequence."""
    text, offsets = batch.flat_bytes(cells)
    bases = CPU.empty(len(text), np.uint8)
    if (copied := alphabet.copy_all(text, letters, bases)) < len(text):
        hint = _HINTS.get(chr(text[copied]), "")
        raise _CellError(np.searchsorted(offsets, copied, "right") - 1, alphabet.refusal(text[copied]) + hint)
    return batch.strings(bases, offsets)


def _joined(cells: pa.LargeStringArray, k: int) -> tuple[pa.LargeStringArray, str | None]:
    """Join spaced k-mers into bases. Also return whether they were "adjacent" or "overlapping"."""
    cells = pc.replace_substring_regex(cells, r"\s\s+|[\t\r\n]", " ")
    well_formed = pc.match_substring_regex(cells, rf"^([!-~]{{{k}}} )*[!-~]{{0,{k}}}$")
    if (row := first_row(pc.invert(well_formed))) >= 0:
        raise _CellError(row, f"the vocabulary has {k}-mers, but this cell has words of another length")
    cells = pc.replace_substring(cells, " ", "")
    data, offsets = batch.buffers(cells)
    if k == 1:
        return cells, None
    if (offsets % k).any():
        return cells, "adjacent"
    kmers, firsts = data[: offsets[-1]].reshape(-1, k), offsets // k
    opens = np.zeros(len(kmers) + 1, bool)
    opens[firsts] = True
    if not ((kmers[1:, :-1] == kmers[:-1, 1:]).all(1) | opens[1:-1]).all():
        return cells, "adjacent"
    new = opens[:-1, None] | (np.arange(k) == k - 1)
    sizes = np.diff(firsts)
    return batch.strings(kmers[new], batch.offsets_of(sizes + (k - 1) * (sizes > 0))), "overlapping"


def _read_cells(
    names: pa.LargeStringArray, cells: pa.LargeStringArray, letters: np.ndarray, spelling: Spelling
) -> batch.Batch:
    """Check and copy sequence cells, dropping white space around them and line breaks in them."""
    try:
        return batch.Batch(names, _checked(cells, letters))
    except _CellError:
        written, cells = cells, pc.utf8_trim_whitespace(cells)
    if spelling.k and first_row(pc.match_substring(cells, " ")) >= 0:
        bases, kmers = _joined(cells, spelling.k)
        return batch.Batch(names, _checked(bases, letters), kmers=kmers)
    cells = pc.replace_substring_regex(cells, r"[\r\n]", "")
    if not spelling.marks:
        return batch.Batch(names, _checked(cells, letters))
    if "<" in spelling.marks:  # the text around Carbon's regions stays as it was written
        cells = pc.if_else(pc.match_substring(written, "<dna>"), written, cells)
        if (row := first_row(pc.invert(pc.string_is_ascii(cells)))) >= 0:
            raise _CellError(row, "a sequence and the text around it must be ASCII")
    untagged = pc.replace_substring_regex(cells, spelling.tags, "")
    bases = _checked(untagged, letters)
    return batch.Batch(names, bases) if untagged.equals(cells) else batch.Batch(names, cells, tagged=True)


def _text(table: pa.Table, name: str) -> pa.LargeStringArray:
    try:
        return batch.unchunked(table[name].cast(pa.large_string()))
    except pa.ArrowException as error:
        raise _CellError(0, f"column {name!r} holds {table[name].type}, not text") from error


def _records(table: pa.Table, letters: np.ndarray, spelling: Spelling, first: int) -> batch.Batch:
    """Convert rows whose first column is the sequence. Without a name column, rows count from `first`."""
    sequence, *others = names = table.column_names
    if len(set(names)) < len(names):
        raise _CellError(0, f"two columns are called {max(names, key=names.count)!r}")
    cells = _text(table, sequence)
    if cells.null_count:
        raise _CellError(first_row(cells.is_null()), f"{sequence!r} has no value")
    if name := find_column(others, "name"):
        labels = pc.utf8_trim_whitespace(pc.coalesce(_text(table, name), batch.texts([""])[0]))
        others.remove(name)
    else:
        labels = batch.numbers(np.arange(first, first + len(table))).cast(pa.large_string())
    records = _read_cells(labels, cells, letters, spelling)
    return records._replace(columns=table.select(others) if others else None, numbered=not name)


def _batches(
    path: Path, runs: Iterable[batch.RowBlock], uppercase: bool, spelling: Spelling
) -> Iterator[batch.Batch]:
    letters, first = alphabet.letters(uppercase), 0
    for table, numbers, progress, unit in runs:
        try:
            yield _records(table, letters, spelling, first)._replace(progress=progress)
        except _CellError as error:
            row, reason = error.args
            raise FormatError(f"{path}, {unit} {numbers[row]}: {reason}") from None
        first += len(table)


def read_runs(path: Path, wanted: Wanted, within: ByteRange | None = None) -> Iterator[batch.RowBlock]:
    """Yield the wanted columns of a table in any format. JSON Lines and Parquet can be read by range."""
    reader = imported(f"hf_dnatok.files.{formats.table_format(path).reader}")
    return reader.read(path, wanted, within) if within else reader.read(path, wanted)


def read(
    path: Path, wanted: Wanted, uppercase: bool, spelling: Spelling, within: ByteRange | None = None
) -> Iterator[batch.Batch]:
    """Yield the records of a table."""
    return _batches(path, read_runs(path, wanted, within), uppercase, spelling)


def from_pairs(
    path: Path, stream: BinaryIO, pairs: Iterable[tuple[str, str | bytes]], uppercase: bool
) -> Iterator[batch.Batch]:
    """Check and batch the (name, sequence) pairs that another library reads from `path`."""

    def runs() -> Iterator[batch.RowBlock]:
        done = 0
        for names, cells in batch.grouped((name, len(cell), cell) for name, cell in pairs):
            table = pa.table({"sequence": pa.array(cells, pa.large_string()), "name": names})
            yield batch.RowBlock(table, range(done + 1, done + 1 + len(names)), share_read(stream), "record")
            done += len(names)

    return _batches(path, runs(), uppercase, Spelling())
