"""Intervals, from a BED file or from a table with named columns."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, column_types, coordinates, delimited, formats, tables
from hf_dnatok.files.coordinates import Place, among, nulls_where
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.source import FormatError, NoSequenceError, TextBlocks, open_bytes, refuse_pipe

_INTERVAL_COLUMNS = {
    "chrom": (*coordinates.CONTIG, "region", "sequencename", "name"),
    "start": ("start", "chromstart", "chrstart", "startpos", "startposition", "txstart", "begin"),
    "end": ("end", "chromend", "chrend", "endpos", "endposition", "txend", "stop"),
    "strand": ("strand", "orientation"),
}
_BED3 = ("chrom", "start", "end")
_BED_COLUMNS = (*_BED3, "name", "score", "strand")
_BED_STRANDS = ("+", "-", ".")
_PERHAPS_MINUS = ("-1", "-1.0", "\u2212", "\u2013", "minus", "rev", "reverse", "neg", "negative", "antisense")
_INTERVAL = re.compile(r"(?!#)[^\t]*(\t\d[\d.e+]*){2}(\t|$)")
# A line with tabs is cut at spaces too if only that gives it a start and an end, or a score and a strand.
_MIXED = re.compile(
    rb"(?![^\t]*+(?:\t *+\d\S*+ *+){2}(?:\t|\s*$))\s*+\S++\s++\d"
    rb"|(?!(?:[^\t]*+\t){5})(?:\S++\s++){4}[\d.]++\s++[-+](?!\S)"
)
# The headers of HOMER, SAF, MACS and MAF, whose positions count from 1.
_FROM_ONE = re.compile(
    r"(?i)(^|\t)(#?(Peak ?ID|name \(cmd).*\tchr\tstart\tend|Gene ?ID\tchr\tstart\tend\tstrand"
    r"|abs.summit|Tumor.Seq.Allele2)(\t|$)"
)
_SAF = {"GeneID", "Chr", "Start", "End", "Strand"}  # In another order, only this spelling shows it.
_OPENING_LINES = 1000
_NOTE = re.compile(r"#|(track|browser)(\s|$)")  # a comment, or a setting for a genome browser
_OTHER_FORMATS = {
    "VCF, not BED; read_variants reads it": re.compile(
        r"##fileformat=VCF|#CHROM\tPOS\tID\tREF|[^\t#]+\t\d+\t[^\t]+\t[ACGTN]+\t[ACGTN,]+(\t[^\t]+){3}"
    ),
    "GFF or GTF, not BED; convert it, since its positions count from 1": re.compile(
        r"##gff-version|[^\t#]+\t[^\t]*[^\t\d][^\t]*\t[^\t]+\t\d+\t\d+\t[^\t]+\t[-+.?]\t[012.](\t|\s*$)"
    ),
}


class Intervals(NamedTuple):
    """Intervals as columns, in the order of their source. Positions count from 0 and are half-open."""

    names: pa.LargeStringArray
    starts: np.ndarray
    ends: np.ndarray
    minus: np.ndarray
    columns: pa.Table | None
    place: Place
    narrow_peak: bool = False  # whether the name of their file says that it is narrowPeak


def _tabbed(line: bytes) -> bytes:
    """Return a line of BED with tabs between its cells. Where tabs alone separate them, they keep spaces."""
    return line if line.count(b"\t") > 1 and not _MIXED.match(line) else b"\t".join(line.split())


def _is_bed_header(cells: list[str]) -> bool:
    """Return whether `cells` name a contig, a start and an end, in that order."""
    found = coordinates.find_columns(cells, _INTERVAL_COLUMNS)
    in_order = cells[1:3] == [found.get("start"), found.get("end")]
    return in_order and (found.get("chrom", "name").lower() == "name" or found["chrom"] == cells[0])


def _names_intervals(cells: list[str]) -> bool:
    return coordinates.find_columns(cells, _INTERVAL_COLUMNS).keys() >= set(_BED3)


def _table_separator(line: str) -> str | None:
    """Return the separator if `line` is the header of a table that is not laid out as BED."""
    for separator in "\t,;|":
        if _names_intervals(cells := line.split(separator)):
            return None if separator == "\t" and _is_bed_header(cells) else separator
    return None


def _follows_row_name(header: list[str], cells: list[str]) -> bool:
    """Return whether an interval starts at the second of `cells`, as where R has written row names."""
    shifted = not header[0].startswith("#") and all(map(str.isdecimal, cells[2:4]))
    return shifted and int(cells[2]) <= int(cells[3]) and not cells[0].lower().startswith("chr")


def _bed_header(path: Path, opening: Iterable[bytes]) -> tuple[int, list[str], int] | None:
    """Return (line number of BED's header or 0, its cells, the number of cells in the first interval).

    Return None if the file is another kind of table.
    """
    header: list[str] = []
    header_line, separator = 0, None
    for number, raw in enumerate(opening, 1):
        delimited.require_text(path, raw, number)
        line, cells = raw.decode(), [cell.strip().strip('"') for cell in _tabbed(raw).decode().split("\t")]
        for name, pattern in _OTHER_FORMATS.items():
            if pattern.match(line):
                raise FormatError(f"{path}, line {number}: this is {name}")
        if header and len(cells) == len(header) + 1 and _follows_row_name(header, cells):
            return None
        if _INTERVAL.match("\t".join(cells)):
            # Column 6 is the strand, whatever a header calls it.
            if header[5:] and cells[5:6] in (["+"], ["-"], ["."]) and "strand" not in map(str.lower, header):
                header[5] = "strand"
            return None if separator and separator in line else (header_line, header, len(cells))
        if not separator and not (separator := _table_separator(line)) and _is_bed_header(cells):
            header_line, header = number, cells
    return None if separator else (header_line, header, 3)


def _column_name(index: int, header: list[str]) -> str:
    """Return the name of a column of BED: the header's, the standard one, or one such as `bed_7`."""
    if index >= 3 and header[index:] and header[index]:
        return header[index]
    standard = index < len(_BED_COLUMNS) and _BED_COLUMNS[index] not in map(str.lower, header[3:])
    return _BED_COLUMNS[index] if standard or index < 3 else f"bed_{index + 1}"


def _refuse_stray_strands(path: Path, columns: list[pa.Array], lines: np.ndarray) -> None:
    """Raise if a row of BED has no strand in column 6, but has what may be one there or elsewhere."""
    lacking = ~among(columns[5], _BED_STRANDS) if columns[5:] else np.ones(len(lines), bool)
    for number, cells in enumerate(columns[3:] if lacking.any() else (), 4):
        stray = among(pc.utf8_lower(cells), _PERHAPS_MINUS) if number == 6 else among(cells, "+-")
        for row in np.flatnonzero(lacking & stray):
            raise FormatError(
                f"{path}, line {lines[row]}: the strand belongs in column 6, as + or - or . but column "
                f"{number} has {cells[row].as_py()!r}. Add a header that names the columns"
            )


def _bed_runs(
    path: Path, blocks: Iterable[bytes], skipped: int, header: list[str], width: int, stranded: bool
) -> Iterator[batch.RowBlock]:
    """Yield the columns of BED that hold anything, under their names."""
    tabbed = (b"\n".join([*map(_tabbed, b.splitlines()), b""]) if b" " in b else b for b in blocks)
    for columns, _, lines in delimited.parse_tabbed(path, tabbed, skipped, width):
        columns = list(map(delimited.strip_cells, columns))
        start, end = (pc.ascii_is_decimal(pc.utf8_slice_codeunits(cells, 0, 1)) for cells in columns[1:3])
        if not (is_interval := np.array(pc.and_(start, end))).all():
            for row in np.flatnonzero(~is_interval):
                cells = [column[row].as_py() for column in columns]
                if not (_NOTE.match(found := "\t".join(cells).strip()) or _is_bed_header(cells)):
                    raise FormatError(
                        f"{path}, line {lines[row]}: expected a name, a start and an end, separated by tabs, "
                        f"or a header that names the columns chrom, start and end; found {found[:60]!r}"
                    )
            columns, lines = [cells.filter(is_interval) for cells in columns], lines[is_interval]
        names = [_column_name(index, header) for index in range(len(columns))]
        if stranded and not header[3:]:
            _refuse_stray_strands(path, columns, lines)
        if names[5:6] == ["strand"] and not header[5:]:  # Many files keep something else there.
            is_strand = among(columns[5], [*_BED_STRANDS, "*"])
            if not is_strand.all():
                columns[5:6] = nulls_where(~is_strand, columns[5]), nulls_where(is_strand, columns[5])
                names.insert(6, "bed_6")
        columns[4:] = [nulls_where(among(cells, [".", ""]), cells) for cells in columns[4:]]
        kept = [i for i, cells in enumerate(columns) if i < 3 or pc.max(pc.binary_length(cells)).as_py()]
        yield from batch.RowBlock(pa.table(columns, names).select(kept), lines, 0).split()


def _runs(path: Path, stranded: bool) -> Iterator[batch.RowBlock]:
    """Yield the cells of a BED file, or of any other table of intervals."""
    if formats.table_format(path).reader == "delimited":
        with open_bytes(path) as stream:
            text = TextBlocks(stream, batch.BASES // 4)
            if found := _bed_header(path, itertools.islice(text.top(), _OPENING_LINES)):
                yield from _bed_runs(path, text.blocks(found[0]), *found, stranded)
                return
    refuse_pipe(path)
    try:
        yield from tables.read_runs(path, Wanted(is_header=_names_intervals))
    except NoSequenceError as error:
        raise FormatError(f"{error}. They are chrom, start and end") from None


def _as_written(table: pa.Table, place: Place, source: str, stranded: bool) -> Intervals:
    """Return the intervals of a table with named columns, whose starts may still count from 1."""
    found = coordinates.require_columns(table.column_names, _INTERVAL_COLUMNS, _BED3, source)
    starts = coordinates.whole_numbers(table[found["start"]], "the start", place)
    ends = coordinates.whole_numbers(table[found["end"]], "the end", place)
    names, minus = coordinates.trimmed(table[found["chrom"]]), np.zeros(len(table), bool)
    for row in np.flatnonzero(among(names, [""])):
        raise FormatError(f"{place(row)}: the contig's name is missing")
    if stranded and "strand" in found:
        strands = coordinates.trimmed(table[found["strand"]])
        minus = among(strands, ["-", "-1"])
        for row in np.flatnonzero(~among(strands, [*_BED_STRANDS, "", "*", "1", "+1", "-1"])):
            raise FormatError(f"{place(row)}: the strand must be + or - or . and not '{strands[row]}'")
    others = table.drop_columns(list(found.values()))
    return Intervals(names, starts, ends, minus, others if others.num_columns else None, place)


def _counts_from_one(intervals: Intervals, header: list[str]) -> bool:
    """Return whether a column of lengths or, failing that, the header shows that starts count from 1."""
    others = intervals.columns or pa.table({})
    for name in coordinates.find_columns(others.column_names, {n: [n] for n in ("width", "length")}).values():
        surplus = coordinates.numbers_or_nan(others[name]) - (intervals.ends - intervals.starts)
        for first in (0, 1):
            if 2 * np.count_nonzero(surplus == first) > len(surplus):
                return bool(first)
    return set(header) >= _SAF or bool(_FROM_ONE.search("\t".join(header)))


def _from_zero(intervals: Intervals, header: list[str], one_based: bool | None) -> Intervals:
    """Return the intervals with starts that count from 0, and check their bounds."""
    first = int(_counts_from_one(intervals, header) if one_based is None else one_based)
    starts, ends = intervals.starts - first, intervals.ends
    for row in np.flatnonzero((starts < 0) | (starts > ends)):
        raise FormatError(
            f"{intervals.place(row)}: expected {first} <= start <= end, not {starts[row] + first} and "
            f"{ends[row]}" + ". If the table counts from 0, give one_based=False (--no-one-based)" * first
        )
    return intervals._replace(starts=starts)


def from_table(
    table: pa.Table, place: Place, source: str, *, one_based: bool | None = None, stranded: bool = True
) -> Intervals:
    """Return a table's intervals, as `read_intervals` would. `source` and `place` are for errors."""
    return _from_zero(_as_written(table, place, source, stranded), table.column_names, one_based)


def _other_columns(path: Path, parts: list[Intervals]) -> pa.Table | None:
    """Join the other columns of `parts` under one set of types. `name` and `score` get the prefix `bed_`."""
    schema = column_types.schema_of((path, part.columns) for part in parts if part.columns is not None)
    if not schema.names:
        return None
    schema = pa.schema(field.with_type(pa.string()) if field.name == "name" else field for field in schema)
    table = pa.concat_tables(column_types.conform(path, p.columns, len(p.starts), schema) for p in parts)
    if (index := schema.get_field_index("name")) >= 0:
        table = table.set_column(index, "name", table["name"].fill_null(""))
    marked = {name: f"bed_{name}" for name in ("name", "score") if f"bed_{name}" not in schema.names}
    return table.rename_columns([marked.get(name, name) for name in schema.names])


def read_intervals(path: Path, *, one_based: bool | None = None, stranded: bool = True) -> Intervals:
    """Read BED3 or wider, separated by tabs or spaces; or any table that names its chrom, start and end.

    `one_based` says whether starts count from 1 and ends are included. By default that is so only if the
    table shows it. Without `stranded`, strands are neither read nor checked.
    """
    parts, numbers = [], []
    for table, places, _, unit in _runs(path, stranded):
        numbers.append(np.array(places, np.int64))
        parts.append(_as_written(table, coordinates.numbered(path, numbers[-1], unit), str(path), stranded))
    if not parts:
        raise FormatError(f"{path}: there is no interval in it")
    names, *fields = zip(*(part[:4] for part in parts), strict=True)
    starts, ends, minus, lines = map(np.concatenate, (*fields, numbers))
    place = coordinates.numbered(path, lines, unit)
    columns, narrow_peak = _other_columns(path, parts), ".narrowpeak" in path.name.lower()
    joined = Intervals(pa.concat_arrays(names), starts, ends, minus, columns, place, narrow_peak)
    return _from_zero(joined, table.column_names, one_based)
