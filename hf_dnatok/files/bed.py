"""BED, and telling it from a table with named columns or from a format that only looks like it."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, blocks, coordinates
from hf_dnatok.files.coordinates import among
from hf_dnatok.files.source import FormatError, open_text

SPELLINGS = {
    "chrom": (*coordinates.CONTIG, "region", "sequencename", "name"),
    "start": ("start", "chromstart", "chrstart", "startpos", "startposition", "txstart", "begin"),
    "end": ("end", "chromend", "chrend", "endpos", "endposition", "txend", "stop"),
    "strand": ("strand", "orientation"),
}
NEEDED = ("chrom", "start", "end")
_BED_COLUMNS = (*NEEDED, "name", "score", "strand")
STRANDS = ("+", "-", ".", "")
BLOCK = 1 << 20  # Small, since one comment has all of it read line by line.
_OPENING_LINES = 1000
_OTHER_FORMATS = {
    "VCF, not BED; read_variants reads it": re.compile(
        r"##fileformat=VCF|#CHROM\tPOS\tID\tREF|[^\t#]+\t\d+\t[^\t]+\t[ACGTN]+\t[ACGTN,]+(\t[^\t]+){3}"
    ),
    "GFF or GTF, not BED; convert it, since its positions count from 1": re.compile(
        r"##gff-version|[^\t#]+\t[^\t]*[^\t\d][^\t]*\t[^\t]+\t\d+\t\d+\t[^\t]+\t[-+.?]\t[012.](\t|\s*$)"
    ),
}


def _cells(line: str) -> list[str]:
    """The cells of a line of BED, separated by tabs or else spaces."""
    cells = line.rstrip("\r\n").split("\t") if line.count("\t") > 1 else line.split()
    return [cell.strip().strip('"') for cell in cells] if " " in line or '"' in line else cells


def _is_interval(cells: list[str]) -> bool:
    return len(cells) > 2 and cells[1][:1].isdecimal() and cells[2][:1].isdecimal() and cells[0][:1] != "#"


def _is_note(cells: list[str]) -> bool:
    """Whether a line that is no interval is blank, a comment, or a setting for a genome browser."""
    words = " ".join(cells).split()
    return not words or words[0][0] == "#" or words[0] in ("track", "browser")


def _is_bed_header(cells: list[str]) -> bool:
    found = coordinates.find_columns(cells, SPELLINGS)
    in_order = cells[1:3] == [found.get("start"), found.get("end")]
    return in_order and (found.get("chrom", "name").lower() == "name" or found["chrom"] == cells[0])


def _table_separator(line: str) -> str | None:
    """The separator, if `line` is the header of a table that is not laid out as BED."""
    for separator in "\t,;|":
        cells = line.split(separator)
        if set(NEEDED) <= set(coordinates.find_columns(cells, SPELLINGS)):
            return None if separator == "\t" and _is_bed_header(cells) else separator
    return None


def _bed_header(path: Path, opening: list[str]) -> tuple[int, list[str]] | None:
    """The number and cells of the line that names BED's columns, or 0 and none. None for another table."""
    found: tuple[int, list[str]] = (0, [])
    separator = None
    for number, line in enumerate(opening, 1):
        for name, pattern in _OTHER_FORMATS.items():
            if pattern.match(line):
                raise FormatError(f"{path}, line {number}: this is {name}")
        if _is_interval(cells := _cells(line)) and re.fullmatch(r"[\d.e+]+", cells[1] + cells[2]):
            header = found[1]
            # Column 6 is the strand, whatever a header calls it.
            if header[5:] and cells[5:6] in (["+"], ["-"], ["."]) and "strand" not in map(str.lower, header):
                header[5] = "strand"
            return None if separator and separator in line else found
        if not separator and not (separator := _table_separator(line)) and _is_bed_header(cells):
            found = (number, cells)
    return None if separator else found


def _rows(
    path: Path, lines: Iterable[str], first: int, named: bool
) -> Iterator[tuple[int, int, tuple[str, ...]]]:
    """The line number, size and cells of each interval. `named` says that a header gives their order."""
    for number, line in enumerate(lines, first):
        if not _is_interval(cells := _cells(line)):
            if _is_note(cells) or _is_bed_header(cells):
                continue
            raise FormatError(
                f"{path}, line {number}: expected a name, a start and an end, separated by tabs, or a header "
                f"that names the columns chrom, start and end; found {line.strip()[:60]!r}"
            )
        if not named and len(cells) > 3:
            # Reading past a misplaced strand would silently give the wrong sequence.
            strand = cells[5] if len(cells) > 5 else ""
            if strand not in STRANDS or (not strand and {"+", "-"} & set(cells[3:5])):
                raise FormatError(
                    f"{path}, line {number}: the strand belongs in column 6, as + or - or . "
                    "For another order, add a header that names the columns"
                )
        yield number, len(line), tuple(cells)


def _column_name(index: int, header: list[str]) -> str:
    if index >= 3 and header[index:] and header[index]:
        return header[index]
    standard = index < len(_BED_COLUMNS) and _BED_COLUMNS[index] not in map(str.lower, header[3:])
    return _BED_COLUMNS[index] if standard or index < 3 else f"bed_{index + 1}"


def _regular(block: str, named: bool) -> list[pa.Array] | None:
    """The columns of a block in which `_rows` would find an interval on every line, and change no cell."""
    width = block.partition("\n")[0].count("\t") + 1
    if width < 3 or " " in block or '"' in block or not (columns := blocks.split(block, "\t", width)):
        return None
    if "#" in block or not all(pc.all(pc.ascii_is_decimal(cells)).as_py() for cells in columns[1:3]):
        return None
    if not named and width > 3:
        strands = set(columns[5].unique().to_pylist()) if width > 5 else {""}
        misplaced = "" in strands and any(blocks.any_among(cells, "+-") for cells in columns[3:5])
        if misplaced or not strands <= set(STRANDS):
            return None
    return columns


def _filled(columns: list[pa.Array], header: list[str]) -> pa.Table:
    """The columns that hold anything. Past the name, a dot is a missing value."""
    arrays, names = [], []
    for index, array in enumerate(columns):
        if index > 3:
            array = pc.if_else(among(array, [".", ""]), None, array)
        if index < 3 or not pc.all(among(array, [""])).as_py():
            arrays.append(array)
            names.append(_column_name(index, header))
    return pa.table(arrays, names)


def _runs(path: Path, text: Iterable[str], header_line: int, header: list[str]) -> Iterator[batch.Cells]:
    number = header_line + 1
    for block in text:
        if columns := _regular(block, header_line > 0):
            yield from blocks.in_runs(_filled(columns, header), number, 0)
            number += len(columns[0])
            continue
        lines = list(blocks.lines_of(block))
        for numbers, rows in batch.grouped(_rows(path, lines, number, header_line > 0)):
            columns = [batch.texts(list(cells)) for cells in itertools.zip_longest(*rows, fillvalue="")]
            yield batch.Cells(_filled(columns, header), numbers, 0)
        number += len(lines)


def read(path: Path) -> Iterator[batch.Cells]:
    """The cells of BED or of a table of intervals, under the names of their columns."""
    if coordinates.is_delimited(path):
        with open_text(path) as lines:
            opening = list(itertools.islice(lines, _OPENING_LINES))
            if (header := _bed_header(path, opening)) is not None:
                yield from _runs(path, blocks.blocks(opening[header[0] :], lines, BLOCK), *header)
                return
    yield from coordinates.read_table(path, SPELLINGS, NEEDED)
