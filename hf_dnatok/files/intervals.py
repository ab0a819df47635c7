"""Intervals, from a BED file or a table with named columns."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, columns, coordinates
from hf_dnatok.files.coordinates import Place, as_text
from hf_dnatok.files.source import FormatError, open_text

_SPELLINGS = {
    "chrom": (*coordinates.CONTIG, "region", "sequencename", "name"),
    "start": ("start", "chromstart", "chrstart", "startpos", "startposition", "txstart", "begin"),
    "end": ("end", "chromend", "chrend", "endpos", "endposition", "txend", "stop"),
    "strand": ("strand", "orientation"),
}
_NEEDED = ("chrom", "start", "end")
_BED_COLUMNS = (*_NEEDED, "name", "score", "strand")
_STRANDS = ("+", "-", ".", "")
_OPENING_LINES = 1000
_OTHER_FORMATS = {
    "VCF, not BED; read_variants reads it": re.compile(
        r"##fileformat=VCF|#CHROM\tPOS\tID\tREF|[^\t#]+\t\d+\t[^\t]+\t[ACGTN]+\t[ACGTN,]+(\t[^\t]+){3}"
    ),
    "GFF or GTF, not BED; convert it, since its positions count from 1": re.compile(
        r"##gff-version|[^\t#]+\t[^\t]*[^\t\d][^\t]*\t[^\t]+\t\d+\t\d+\t[^\t]+\t[-+.?]\t[012.](\t|\s*$)"
    ),
}


class Intervals(NamedTuple):
    """From 0, half-open, in the order of their source."""

    names: pa.LargeStringArray
    starts: np.ndarray
    ends: np.ndarray
    minus: np.ndarray
    columns: pa.Table | None
    place: Place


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
    found = coordinates.find_columns(cells, _SPELLINGS)
    in_order = cells[1:3] == [found.get("start"), found.get("end")]
    return in_order and (found.get("chrom", "name").lower() == "name" or found["chrom"] == cells[0])


def _table_separator(line: str) -> str | None:
    """The separator, if `line` is the header of a table that is not laid out as BED."""
    for separator in "\t,;|":
        cells = line.split(separator)
        if set(_NEEDED) <= set(coordinates.find_columns(cells, _SPELLINGS)):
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


def _bed_rows(
    path: Path, lines: Iterable[str], header_line: int
) -> Iterator[tuple[int, int, tuple[str, ...]]]:
    """The line number, size and cells of each interval."""
    for number, line in enumerate(itertools.islice(lines, header_line, None), header_line + 1):
        if not _is_interval(cells := _cells(line)):
            if _is_note(cells) or _is_bed_header(cells):
                continue
            raise FormatError(
                f"{path}, line {number}: expected a name, a start and an end, separated by tabs, or a header "
                f"that names the columns chrom, start and end; found {line.strip()[:60]!r}"
            )
        if not header_line and len(cells) > 3:
            # Reading past a misplaced strand would silently give the wrong sequence.
            strand = cells[5] if len(cells) > 5 else ""
            if strand not in _STRANDS or (not strand and {"+", "-"} & set(cells[3:5])):
                raise FormatError(
                    f"{path}, line {number}: the strand belongs in column 6, as + or - or . "
                    "For another order, add a header that names the columns"
                )
        yield number, len(line), tuple(cells)


def _bed_name(index: int, header: list[str]) -> str:
    if index >= 3 and header[index:] and header[index]:
        return header[index]
    standard = index < len(_BED_COLUMNS) and _BED_COLUMNS[index] not in map(str.lower, header[3:])
    return _BED_COLUMNS[index] if standard or index < 3 else f"bed_{index + 1}"


def _bed_runs(path: Path, lines: Iterable[str], header_line: int, header: list[str]) -> Iterator[batch.Cells]:
    """The columns that hold anything. Past the name, a dot is a missing value."""
    for numbers, rows in batch.grouped(_bed_rows(path, lines, header_line)):
        arrays, names = [], []
        for index, cells in enumerate(itertools.zip_longest(*rows, fillvalue="")):
            array = pa.array(cells, pa.large_string())
            if index > 3:
                array = pc.if_else(_among(array, [".", ""]), None, array)
            if index < 3 or not pc.all(_among(array, [""])).as_py():
                arrays.append(array)
                names.append(_bed_name(index, header))
        yield batch.Cells(pa.table(arrays, names), numbers, 0)


def _among(cells: pa.Array, values: Sequence[str]) -> pa.Array:
    return pc.is_in(cells.fill_null(""), pa.array(values, pa.large_string()))


def _minus(cells: pa.ChunkedArray, place: Place) -> np.ndarray:
    strands = pc.ascii_trim_whitespace(as_text(cells))
    if (row := coordinates.first_row(pc.invert(_among(strands, [*_STRANDS, "*", "1", "+1", "-1"])))) >= 0:
        raise FormatError(f"{place(row)}: the strand must be + or - or . and not {strands[row].as_py()!r}")
    return _among(strands, ["-", "-1"]).to_numpy(zero_copy_only=False)


def _counts_from_one(table: pa.Table, sizes: np.ndarray) -> bool:
    """Whether the table is Bioconductor's ranges, which their names and widths give away."""
    return {"seqnames", "width"} <= set(table.column_names) and as_text(table["width"]) == as_text(sizes + 1)


def from_table(table: pa.Table, place: Place, source: str) -> Intervals:
    """The intervals of a table with named columns. `source` and `place` are for errors."""
    found = coordinates.require_columns(table.column_names, _SPELLINGS, _NEEDED, source)
    starts = coordinates.whole_numbers(table[found["start"]], "the start", place)
    ends = coordinates.whole_numbers(table[found["end"]], "the end", place)
    starts -= _counts_from_one(table, ends - starts)
    if (wrong := (starts < 0) | (starts > ends)).any():
        row = int(wrong.argmax())
        raise FormatError(f"{place(row)}: expected 0 <= start <= end, not {starts[row]} and {ends[row]}")
    names = coordinates.contig_names(table[found["chrom"]], place)
    minus = _minus(table[found["strand"]], place) if "strand" in found else np.zeros(len(table), bool)
    others = table.drop_columns(list(found.values()))
    return Intervals(names, starts, ends, minus, others if others.num_columns else None, place)


def _runs(path: Path) -> Iterator[batch.Cells]:
    if coordinates.is_delimited(path):
        with open_text(path) as lines:
            opening = list(itertools.islice(lines, _OPENING_LINES))
            if (header := _bed_header(path, opening)) is not None:
                yield from _bed_runs(path, itertools.chain(opening, lines), *header)
                return
    yield from coordinates.read_table(path, _SPELLINGS, _NEEDED)


def _other_columns(path: Path, parts: list[Intervals]) -> pa.Table | None:
    """Those of all the parts, with one set of types. A name stays text, and BED's own two are marked."""
    schema = columns.schema_of(path, [part.columns for part in parts if part.columns is not None])
    if not schema.names:
        return None
    schema = pa.schema(field.with_type(pa.string()) if field.name == "name" else field for field in schema)
    table = pa.concat_tables(columns.conform(path, part.columns, len(part.starts), schema) for part in parts)
    if (index := schema.get_field_index("name")) >= 0:
        table = table.set_column(index, "name", table["name"].fill_null(""))
    marked = {name: f"bed_{name}" for name in ("name", "score") if f"bed_{name}" not in schema.names}
    return table.rename_columns([marked.get(name, name) for name in schema.names])


def read_intervals(path: Path) -> Intervals:
    """Read BED3 or wider, separated by tabs or spaces; or any table that names its chrom, start and end."""
    parts, numbers = [], []
    for table, places, _, unit in _runs(path):
        numbers.append(np.array(places, np.int64))
        parts.append(from_table(table, coordinates.numbered(path, numbers[-1], unit), str(path)))
    if not parts:
        raise FormatError(f"{path}: there is no interval in it")
    names, starts, ends, minus, _, _ = zip(*parts, strict=True)
    return Intervals(
        pa.concat_arrays(names),
        np.concatenate(starts),
        np.concatenate(ends),
        np.concatenate(minus),
        _other_columns(path, parts),
        coordinates.numbered(path, np.concatenate(numbers), unit),
    )
