"""The separator, title and header of a text table, from its first lines."""

import importlib.util
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hf_dnatok.files import alphabet
from hf_dnatok.files.formats import format_suffix
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.source import FormatError

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL")

_TAG = re.compile("|".join(alphabet.TAGS.values()))
_LONG_RUN = re.compile(r"(?<![A-Za-z])([A-Za-z]{1000})[A-Za-z]+")
_WORDS = re.compile(r"[A-Za-z.*? -]*")
_BASES_OUT = str.maketrans("", "", "ACGTUNacgtun-.")
_LONGEST_NAME = 30

Grid = list[list[str]]


def _own_csv_module() -> Any:
    """The csv module refuses cells over 131,072 characters, and only an instance of it has its own limit."""
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2**31 - 1)
    return module


csv = _own_csv_module()


def reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


class Layout(NamedTuple):
    """The rows start after `skipped` lines. A column with no name is "" in `names`."""

    separator: str
    skipped: int
    names: list[str]
    place: int | None = None
    """The index of the sequence column, where no name says which it is."""


def _is_bases(cell: str) -> bool:
    """Whether `cell` is nucleotides, perhaps with spaces, tags or a few other letters."""
    text = _TAG.sub("", cell)[:1000] if cell not in MISSING else ""
    mostly = all(len(word.translate(_BASES_OUT)) <= len(word) // 8 for word in text.split())
    return mostly and bool(_WORDS.fullmatch(text)) and any(map(str.isalpha, text))


def _is_sequence(column: list[str]) -> bool:
    """Whether the first cell of `column` is sequence, as opposed to its name."""
    first, second = column[0], column[:2][-1]
    if not any(map(_is_bases, column)):  # Protein, if anything.
        return all(cell.isupper() and cell.strip("*").isalpha() for cell in (first, second))
    if len(first) < 8 and not first.isupper():  # Columns are called `nt` and `tag`, too.
        return _is_bases(first) and not (second.isupper() or len(second) > _LONGEST_NAME)
    return _is_bases(first) or (len(first) > _LONGEST_NAME and first.isalpha())


def _columns(rows: Grid) -> Grid:
    """The top of each column that the first of `rows` has."""
    rows = [cells for cells in rows if any(cells)][:20]
    return [[cells[i] for cells in rows if i < len(cells)] for i in range(len(rows[0]))]


def _by_name(rows: Grid, separator: str, wanted: Wanted) -> Layout | None:
    """The layout of a table whose header names the wanted columns."""
    for index, cells in enumerate(rows):
        if wanted.is_header is not None:
            found = any(cells) and wanted.is_header(cells)
        elif found := bool(name := wanted.named(cells)):
            # pandas numbers the columns that have no name. In any other row, a number is a value.
            found = not str(name).isdecimal() or all(cell.isdecimal() for cell in cells if cell)
            found &= not any(len(c[0]) > 3 and all(map(_is_bases, c[:2])) for c in _columns(rows[index:]))
        if found:
            return Layout(separator, index + 1, cells)
    return None


def _after_title(rows: Grid) -> int:
    """The first row that is as wide as the table and no comment, or that holds bases."""
    filled = [index for index, cells in enumerate(rows) if any(cells)]
    width = len(rows[filled[len(filled) // 2]])
    for index in filled:
        cells = rows[index]
        wide = len(cells) >= width and sum(map(bool, cells)) >= min(width, 2)
        if (wide and not cells[0].startswith("#")) or any(map(_is_bases, cells)):
            return index
    return filled[0]


def _by_content(path: Path, rows: Grid, separator: str, wanted: Wanted) -> Layout | None:
    """The layout of a table whose sequence column is known by its number, or by what it holds."""
    start = _after_title(rows)
    first, columns = rows[start], _columns(rows[start:])
    if wanted.place is not None:
        places = [wanted.place] if 0 <= wanted.place < len(first) else []
    elif wanted.column is not None:
        places = [first.index(wanted.column)] if wanted.column in first else []
    else:
        places = [i for i, column in enumerate(columns) if 2 * sum(map(_is_bases, column)) >= len(column)]
        places = [0] if len(first) == 1 else places
    if places and all(_is_sequence(columns[place]) for place in places):
        if len(places) > 1:
            raise FormatError(
                f"{path}, line {start + 1}: the table has no header, and columns {places[0] + 1} and "
                f"{places[1] + 1} both hold sequence. Choose one by its number, with --column"
            )
        return Layout(separator, start, [""] * len(first), places[0])
    if places and wanted.place is not None:
        name, *below = columns[wanted.place]
        if name not in MISSING and len(name) <= _LONGEST_NAME and below and _is_sequence(below):
            return Layout(separator, start + 1, first, wanted.place)
    return None


def find_layout(path: Path, lines: list[str], wanted: Wanted) -> Layout:
    """The layout of the table that starts with `lines`, which are not all blank."""
    separators = {".csv": ",\t;|", ".tsv": "\t,;|"}.get(format_suffix(path), "\t,;| ")
    lines = [_LONG_RUN.sub(r"\1", line) for line in lines]  # A cell may be a chromosome.
    grids = {s: [[cell.strip() for cell in next(reader([line], s))] for line in lines] for s in separators}
    grids = {separator: rows for separator, rows in grids.items() if any(map(any, rows))}
    named = [found for separator, rows in grids.items() if (found := _by_name(rows, separator, wanted))]
    # With spaces for a separator, a title that has the word "sequence" looks like a header.
    named.sort(key=lambda found: (found.separator == " ", found.skipped, -len(found.names)))
    if named and named[0].separator != " ":
        return named[0]
    for separator, rows in grids.items() if wanted.is_header is None else ():
        if found := _by_content(path, rows, separator, wanted):
            return found
    if named and all(len(cells) == len(named[0].names) for cells in grids[" "][named[0].skipped :][:1]):
        return named[0]
    tops = [(rows[index := _after_title(rows)], index) for s, rows in grids.items() if s != " "]
    cells, index = max(tops, key=lambda top: len(top[0]), default=([], 0))
    raise wanted.refusal(cells, f"{path}, line {index + 1}")
