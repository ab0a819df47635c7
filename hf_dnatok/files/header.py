"""A table's header: which columns to read, and on which line a text table names them."""

import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hf_dnatok.files.alphabet import TAGS
from hf_dnatok.files.formats import format_suffix
from hf_dnatok.files.source import FormatError, NoSequenceError

NO_VALUE = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL")
_SEQUENCE_COLUMNS = ("sequence", "seq", "sequences", "text")
_SEPARATORS = {".csv": ",\t;|", ".tsv": "\t,;|"}
_LONGEST_NAME = 30
_ANY_TAG = re.compile("|".join(TAGS.values()))
_NUMERAL = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?%?")
_WITHOUT_BASES = str.maketrans("", "", "ACGTUNacgtun-.")


def find_column(header: Sequence[str], wanted: str) -> str | None:
    """Return the column called `wanted` or, failing that, the only one that differs from it just in case."""
    if wanted in header:
        return wanted
    similar = [name for name in header if name.strip().casefold() == wanted.casefold()]
    return similar[0] if len(similar) == 1 else None


class Wanted(NamedTuple):
    """The columns to read from a table: the sequences, their names and, with `others`, all the rest.

    A table of intervals or variants is read with `is_header`, which recognizes its column names.
    """

    column: str | None = None
    others: bool = False
    is_header: Callable[[list[str]], bool] | None = None

    @classmethod
    def of(cls, column: str | int | None, others: bool = False) -> "Wanted":
        return cls(None if column is None else str(column), others)

    @property
    def position(self) -> int | None:
        """The index of the sequence column, if the user gave its number from 1."""
        return int(self.column) - 1 if self.column is not None and self.column.isdecimal() else None

    def named(self, header: Sequence[str]) -> str | None:
        """Return the column that the user named or, by default, the first with a usual name for sequence."""
        names = _SEQUENCE_COLUMNS if self.column is None else [self.column]
        return next((found for name in names if (found := find_column(header, name)) is not None), None)

    def among(self, header: list[str], where: object) -> list[str]:
        """Return the columns of `header` to read, with the sequence column first."""
        if self.is_header is not None and self.is_header(header):
            return header
        sequence = None if self.is_header else self.named(header)
        if sequence is None and self.position is not None and 0 <= self.position < len(header):
            sequence = header[self.position]
        if sequence is None:
            raise self.not_found(header, where)
        rest = header if self.others else [find_column(header, "name")]
        return [sequence, *(name for name in rest if name is not None and name != sequence)]

    def not_found(self, header: Sequence[str], where: object) -> NoSequenceError:
        """Return the error for a header that lacks the wanted columns."""
        present = ", ".join(repr(name[:40]) for name in header[:30])
        if self.is_header is not None:
            return NoSequenceError(f"{where}: the columns that are needed are not among {present}")
        return NoSequenceError(
            f"{where}: no column is called {self.column or 'sequence'!r}; the columns are {present}. "
            "Name one with --column (column= in Python), or give its number from 1"
        )


class Header(NamedTuple):
    """The top of a text table. The records start after `lines` lines."""

    separator: str
    lines: int
    names: list[str]  # "" for a column that has none
    sequence: int | None = None  # the index of the sequence column, where its name does not give it


def _split(line: str, separator: str) -> list[str]:
    """Split a line into cells. The csv module limits a cell's size, by a setting of the whole process."""
    cell = rf'[{separator}] *+(?:"((?:[^"]++|"")*+)"?)?([^{separator}]*+)'
    return [(quoted.replace('""', '"') + bare).strip() for quoted, bare in re.findall(cell, separator + line)]


def _columns(rows: list[list[str]]) -> list[list[str]]:
    """Return the first cells of each column that the first of `rows` has."""
    rows = [cells for cells in rows if any(cells)][:20]
    return [[cells[i] for cells in rows if i < len(cells)] for i in range(len(rows[0]))]


def _mostly_bases(text: str) -> bool:
    return all(len(word.translate(_WITHOUT_BASES)) <= len(word) // 8 for word in text.split())


def _is_bases(cell: str) -> bool:
    """Return whether `cell` is nucleotides, perhaps with spaces, tags or a few other letters."""
    text = _ANY_TAG.sub("", cell)[:1000] if cell not in NO_VALUE else ""
    return bool(re.fullmatch(r"[.*? -]*[A-Za-z][A-Za-z.*? -]*", text)) and _mostly_bases(text)


def _is_sequence(cell: str) -> bool:
    """Return whether `cell` could be nucleotides or protein."""
    letters = cell not in NO_VALUE and cell.strip("*").isalpha()
    return _is_bases(cell) or (letters and (cell.isupper() or len(cell) > _LONGEST_NAME))


def _starts_with_header(columns: list[list[str]], sequence: int) -> bool | None:
    """Return whether the first row is a header or a record, or None if it could be either."""
    cell, *below = columns[sequence]
    if len(cell) > _LONGEST_NAME or (len(cell) >= 8 and _mostly_bases(cell)):
        return False
    if not _is_sequence(cell) or (not cell.isupper() and below and all(map(str.isupper, below))):
        return cell not in NO_VALUE
    for top, *values in columns:  # A word above numbers, as in `TAG,count`.
        numeric = {bool(_NUMERAL.fullmatch(value)) for value in values if value not in NO_VALUE} == {True}
        if numeric and top not in NO_VALUE and not _NUMERAL.fullmatch(top) and any(map(str.isalpha, top)):
            return True
    if _is_bases(cell):  # Columns are called TAG and AA, and a motif such as GATA may head longer cells.
        return False if len(cell) > 3 and len(cell) >= min(map(len, below), default=0) else None
    # A short word above nucleotides is a name, such as DNA. A longer one may be full of IUPAC codes.
    return True if len(cell) < 6 and below and all(map(_is_bases, below)) else None


def _has_row_names(header: list[str], below: list[list[str]], wanted: Wanted) -> bool:
    """Return whether each row starts with a name that the header has no cell for, as R writes a table."""
    rows = [cells for cells in below if any(cells)]
    if {len(cells) for cells in rows} != {len(header) + 1} or not any(cells[-1] for cells in rows):
        return False
    columns = _columns(rows)
    if len(set(columns[0])) < len(columns[0]):
        return False
    # The cell that is too many could also be the last, so the columns must not fit the header as they are.
    if wanted.is_header is not None:
        return not any(re.fullmatch(r"(?i)chr\w+", cell) for cell in columns[0])
    index = header.index(wanted.named(header) or "")
    return all(map(_is_sequence, columns[index + 1])) and not all(map(_is_sequence, columns[index]))


def _by_name(rows: list[list[str]], separator: str, wanted: Wanted) -> Header | None:
    """Return the first row that names the wanted columns."""
    for index, cells in enumerate(rows):
        if wanted.is_header is not None:
            found = any(cells) and wanted.is_header(cells)
        elif found := bool(name := wanted.named(cells)):
            # pandas numbers the columns that have no name. In any other row, a number is a value.
            found = not str(name).isdecimal() or all(cell.isdecimal() for cell in cells if cell)
            # A row with bases above more bases is a record, even if it holds a word such as "text".
            tops = [column for column in _columns(rows[index:]) if all(map(_is_bases, column[:2]))]
            found &= not any(len(top) > (5 if top == name else 3) for top, *_ in tops)
        if found:
            return Header(
                separator, index + 1, [""] * _has_row_names(cells, rows[index + 1 :], wanted) + cells
            )
    return None


def _width(rows: list[list[str]]) -> int:
    """Return the number of cells in a typical row."""
    filled = [cells for cells in rows if any(cells)]
    filled = [cells for cells in filled if not cells[0].startswith("##")] or filled
    return len(filled[len(filled) // 2])


def _after_title(rows: list[list[str]]) -> int:
    """Return the index of the first row that holds bases, or is as wide as the table and no comment."""
    filled, width = [index for index, cells in enumerate(rows) if any(cells)], _width(rows)
    for index in filled:
        cells = rows[index]
        wide = len(cells) >= width and sum(map(bool, cells)) >= min(width, 2)
        if (wide and not cells[0].startswith("#")) or (any(map(_is_bases, cells)) and cells[0][:2] != "##"):
            return index
    return filled[0]


def _by_content(path: Path, rows: list[list[str]], separator: str, wanted: Wanted) -> Header | None:
    """Find the sequence column by its number or by what it holds, and decide whether it has a header."""
    start = _after_title(rows)
    first, columns, where = rows[start], _columns(rows[start:]), f"{path}, line {start + 1}"
    if wanted.column is None and len(first) > 1:
        found = [i for i, column in enumerate(columns) if 2 * sum(map(_is_bases, column)) >= len(column)]
    else:
        chosen = 0 if wanted.column is None else wanted.position
        if chosen is None and wanted.column in first:  # The user took the first record for a header.
            chosen = first.index(wanted.column)
        found = [i for i, column in enumerate(columns) if i == chosen and any(map(_is_sequence, column[:2]))]
    verdicts = [_starts_with_header(columns, i) for i in found]
    if not found or any(verdicts):
        return Header(separator, start + 1, first, found[0]) if found and wanted.column else None
    if len(found) > 1:
        raise FormatError(
            f"{where}: the table has no header, and columns {found[0] + 1} and {found[1] + 1} both hold "
            "sequence. Choose one by its number, with --column (column= in Python)"
        )
    if verdicts == [None]:
        cell = first[found[0]]
        doubt = f"{where}: {cell!r} could be a header or a sequence. If it is a header, give --column {cell}"
        if wanted.column is None:
            raise FormatError(f"{doubt}; if not, give --column {found[0] + 1} (column= in Python)")
        warnings.warn(f"{doubt}. With the column given by number, it is read as a sequence", stacklevel=1)
    return Header(separator, start, [""] * len(first), found[0])


def find_header(path: Path, lines: list[str], wanted: Wanted) -> Header:
    """Find the separator and header of the text table that starts with `lines`, which are not all blank."""
    separators = _SEPARATORS.get(format_suffix(path), "\t,;| ")
    grids = {separator: [_split(line, separator) for line in lines] for separator in separators}
    grids = {separator: rows for separator, rows in grids.items() if any(map(any, rows))}
    named = [found for separator, rows in grids.items() if (found := _by_name(rows, separator, wanted))]
    # Split at spaces, a title with the word "sequence" in it looks like a header, so spaces come last.
    named.sort(key=lambda found: (found.separator == " ", found.lines, -len(found.names)))
    if named and (named[0].separator != " " or not named[0].names[0]):  # No title has row names under it.
        return named[0]
    for separator, rows in grids.items() if wanted.is_header is None else ():
        if found := _by_content(path, rows, separator, wanted):
            return found
    if named and all(len(cells) == len(named[0].names) for cells in grids[" "][named[0].lines :][:1]):
        return named[0]
    rows = max(grids.values(), key=lambda rows: (_width(rows) > 1, rows is not grids.get(" "), _width(rows)))
    index = _after_title(rows)
    if index and rows[index - 1][0].startswith("#") and len(rows[index - 1]) == len(rows[index]) > 1:
        index -= 1  # The header is a comment, as in ClinVar's tables.
    raise wanted.not_found(rows[index], f"{path}, line {index + 1}")
