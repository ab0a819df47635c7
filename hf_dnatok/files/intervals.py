"""Intervals, from a BED file or a table with named columns."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import bed, column_types, coordinates
from hf_dnatok.files.coordinates import Place, among, as_text
from hf_dnatok.files.source import FormatError


class Intervals(NamedTuple):
    """From 0, half-open, in the order of their source."""

    names: pa.LargeStringArray
    starts: np.ndarray
    ends: np.ndarray
    minus: np.ndarray
    columns: pa.Table | None
    place: Place


def _minus(cells: pa.ChunkedArray, place: Place) -> np.ndarray:
    strands = pc.ascii_trim_whitespace(as_text(cells))
    if (row := coordinates.first_row(pc.invert(among(strands, [*bed.STRANDS, "*", "1", "+1", "-1"])))) >= 0:
        raise FormatError(f"{place(row)}: the strand must be + or - or . and not {strands[row].as_py()!r}")
    return among(strands, ["-", "-1"]).to_numpy(zero_copy_only=False)


def _counts_from_one(table: pa.Table, sizes: np.ndarray) -> bool:
    """Whether the table is Bioconductor's ranges, which their names and widths give away."""
    return {"seqnames", "width"} <= set(table.column_names) and as_text(table["width"]) == as_text(sizes + 1)


def from_table(table: pa.Table, place: Place, source: str) -> Intervals:
    """The intervals of a table with named columns. `source` and `place` are for errors."""
    found = coordinates.require_columns(table.column_names, bed.SPELLINGS, bed.NEEDED, source)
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


def _other_columns(path: Path, parts: list[Intervals]) -> pa.Table | None:
    """Those of all the parts, with one set of types. A name stays text, and BED's own two are marked."""
    schema = column_types.schema_of(path, [part.columns for part in parts if part.columns is not None])
    if not schema.names:
        return None
    schema = pa.schema(field.with_type(pa.string()) if field.name == "name" else field for field in schema)
    table = pa.concat_tables(
        column_types.conform(path, part.columns, len(part.starts), schema) for part in parts
    )
    if (index := schema.get_field_index("name")) >= 0:
        table = table.set_column(index, "name", table["name"].fill_null(""))
    marked = {name: f"bed_{name}" for name in ("name", "score") if f"bed_{name}" not in schema.names}
    return table.rename_columns([marked.get(name, name) for name in schema.names])


def read_intervals(path: Path) -> Intervals:
    """Read BED3 or wider, separated by tabs or spaces; or any table that names its chrom, start and end."""
    parts, numbers = [], []
    for table, places, _, unit in bed.read(path):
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
