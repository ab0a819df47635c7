"""`read_variants`: from a VCF file, or a table with the same columns, to one row for each allele."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, column_types, coordinates, delimited, formats
from hf_dnatok.files.coordinates import Place
from hf_dnatok.files.source import FormatError, TextBlocks, open_bytes
from hf_dnatok.variants.sites import REQUIRED_COLUMNS, VARIANT_COLUMNS, not_plain

_TEXT = pa.large_string()
SCHEMA = pa.schema(
    {"chrom": _TEXT, "pos": pa.int64(), "id": _TEXT, "ref": _TEXT, "alt": _TEXT, "record": pa.int64()}
)
_VCF_COLUMNS = ["chrom", "pos", "id", "ref", "alt", "qual", "filter", "info", "format"]
# The kinds of allele that are left out, by the name that the warning gives them. Any other is an error.
_KINDS = {
    "symbolic": r"^<.+>$",
    "breakend": r"[\[\]]|^\.[A-Z]+$|^[A-Z]+\.$|^[A-Z]*<.+>[A-Z]*$",
    "*": r"^\*$",
    "missing": r"^[.-]$",
    "with ambiguity codes": r"^[ACGTUNRYKMSWBDHV]+$",
}


def _tidied(cells: pa.ChunkedArray) -> pa.Array:
    return pc.ascii_upper(pc.ascii_trim_whitespace(coordinates.as_text(cells)))


def _alleles(table: pa.Table, place: Place, left_out: Counter[str]) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """Return the pairs of REF and ALT that are plain sequence, and the row of each. Count the others."""
    refs, lists = _tidied(table["ref"]), pc.split_pattern(_tidied(table["alt"]), ",")
    alts, rows = pc.ascii_trim_whitespace(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
    refs = refs.take(rows) if len(rows) > len(refs) else refs
    odd_refs = not_plain(refs)
    if not (odd := odd_refs | not_plain(alts)).any():
        return refs, alts, rows
    alleles, unnamed = pc.if_else(odd_refs, refs, alts), np.flatnonzero(odd)
    for kind, pattern in _KINDS.items():
        matches = np.array(pc.match_substring_regex(alleles.take(unnamed), pattern))
        left_out[kind], unnamed = left_out[kind] + int(matches.sum()), unnamed[~matches]
    for index in unnamed:
        what = "REF" if odd_refs[index] else "ALT"
        raise FormatError(f"{place(rows[index])}: {what} is not an allele: {alleles[index].as_py()[:40]!r}")
    return refs.filter(~odd), alts.filter(~odd), rows[~odd]


def _variants(table: pa.Table, place: Place, first: int, left_out: Counter[str]) -> pa.Table:
    """Expand records, whose first five columns are those of a VCF, to alleles. They count from `first`."""
    names = coordinates.trimmed(table["chrom"])
    for row in np.flatnonzero(coordinates.among(names, [""])):
        raise FormatError(f"{place(row)}: the contig's name is missing")
    positions = coordinates.whole_numbers(table["pos"], "the position", place)
    for row in np.flatnonzero(positions < 0):
        raise FormatError(f"{place(row)}: the position is negative")
    ids = pc.ascii_trim_whitespace(coordinates.as_text(table["id"]))
    ids = pc.if_else(coordinates.among(ids, [".", ""]), None, ids)
    refs, alts, rows = _alleles(table, place, left_out)
    columns = [names, positions, ids, *table.columns[5:]]
    if not np.array_equal(rows, np.arange(len(table))):
        columns = [cells.take(rows) for cells in columns]
    columns[3:3] = refs, alts, first + rows
    return pa.table(columns, SCHEMA.names + table.column_names[5:])


def _split(path: Path, table: pa.Table) -> tuple[dict[str, pa.Array], pa.Table]:
    """Split a table into a VCF's first five columns and the others."""
    found = coordinates.require_columns(table.column_names, VARIANT_COLUMNS, REQUIRED_COLUMNS, str(path))
    own = {role: table[found[role]] if role in found else pa.nulls(len(table)) for role in VARIANT_COLUMNS}
    for role in ("ref", "alt"):  # R and ClinVar write NA where there is no allele.
        own[role] = pc.if_else(pc.equal(cells := _tidied(own[role]), "NA"), pa.scalar(".", _TEXT), cells)
    others = table.drop_columns(list(found.values()))
    names = [f"source_{name}" if name in SCHEMA.names else name for name in others.column_names]
    return own, others.rename_columns(names)


def _table_records(path: Path) -> Iterator[tuple[pa.Table, Place]]:
    """Yield the records of a table. It is read twice, so that every batch has the same types."""
    sample = column_types.sample(coordinates.read_table(path, VARIANT_COLUMNS, REQUIRED_COLUMNS))
    schema = column_types.schema_of((path, _split(path, table)[1]) for table in sample)
    for table, numbers, _, unit in coordinates.read_table(path, VARIANT_COLUMNS, REQUIRED_COLUMNS):
        own, others = _split(path, table)
        if typed := column_types.conform(path, others, len(table), schema):
            own |= zip(schema.names, typed.columns, strict=True)
        yield pa.table(own), coordinates.numbered(path, numbers, unit)


def _vcf_header(path: Path, lines: Iterable[bytes]) -> tuple[int, int] | None:
    """Return the line number and the width of a VCF's header, or None if the file is another table."""
    declared = False
    for number, line in enumerate(lines, 1):
        if line.startswith(b"BCF\x02"):
            raise FormatError(f"{path}: this is BCF; convert it to VCF with bcftools view")
        declared = declared or line.startswith(b"##fileformat=VCF")
        if line.startswith(b"##") or line.isspace():
            continue
        names = [name.strip() for name in line.decode(errors="replace").lower().removeprefix("#").split("\t")]
        if names[:5] == _VCF_COLUMNS[:5] and (declared or names[:9] in (_VCF_COLUMNS, _VCF_COLUMNS[:8])):
            return number, len(names)
        if not declared:
            return None
        raise FormatError(
            f"{path}, line {number}: expected the header #CHROM POS ID REF ALT, separated by tabs; "
            f"found {line[:60]!r}"
        )
    raise FormatError(f"{path}: there is neither a header nor a variant in it")


def _records(path: Path) -> Iterator[tuple[pa.Table, Place]]:
    """Yield the records of a table, or the first five columns of a VCF's as text."""
    if formats.table_format(path).reader == "delimited":
        with open_bytes(path) as stream:
            text = TextBlocks(stream, batch.BASES // 2)
            if header := _vcf_header(path, text.top()):
                line, width = header
                for columns, widths, lines in delimited.parse_tabbed(path, text.blocks(line), line, width, 5):
                    for row in np.flatnonzero(widths != width):
                        raise FormatError(
                            f"{path}, line {lines[row]}: the header has {width} columns, separated by tabs, "
                            f"but this line has {widths[row]}"
                        )
                    yield pa.table(columns, _VCF_COLUMNS[:5]), coordinates.numbered(path, lines, "line")
                return
    yield from _table_records(path)


def _runs(path: Path) -> Iterator[pa.Table]:
    left_out: Counter[str] = Counter()
    first = 0
    for table, place in _records(path):
        yield _variants(table, place, first, left_out)
        first += len(table)
    if left_out.total():
        kinds = ", ".join(f"{count} {kind}" for kind, count in left_out.items() if count)
        warnings.warn(
            f"{path}: left out {left_out.total()} alleles that are not plain sequence ({kinds})", stacklevel=3
        )


def _in_batches(runs: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    waiting = None
    for run in runs:
        waiting = pa.concat_tables([waiting, run]) if waiting else run
        while len(waiting) >= size:
            yield waiting[:size]
            waiting = waiting[size:]
    if waiting:
        yield waiting


@overload
def read_variants(path: str | os.PathLike[str]) -> pa.Table: ...
@overload
def read_variants(path: str | os.PathLike[str], *, batch_size: int) -> Iterator[pa.Table]: ...
def read_variants(
    path: str | os.PathLike[str], *, batch_size: int | None = None
) -> pa.Table | Iterator[pa.Table]:
    r"""Read a VCF file or a table of variants, with a row for each alternate allele.

    Alleles that are not plain sequence, such as `<DEL>`, are left out, with one warning that counts them.

    Args:
        path: A VCF file, plain or compressed; or a CSV, TSV, JSON, Parquet or Arrow table that has columns
            for the chromosome, the position from 1, REF and ALT.
        batch_size: Read this many rows at a time, so that memory does not grow with the file.

    Returns:
        An Arrow table with `chrom`, `pos`, `id`, `ref`, `alt`, `record` (the index of the source's record)
        and a table's other columns. With `batch_size`, an iterator of such tables.

    Example:
        >>> _ = Path("calls.csv").write_text('chrom,pos,ref,alt\nchr1,17,G,"A,GTT"\n')
        >>> hf_dnatok.read_variants("calls.csv").select(["pos", "alt", "record"]).to_pydict()
        {'pos': [17, 17], 'alt': ['A', 'GTT'], 'record': [0, 0]}
    """
    runs = _runs(Path(path).expanduser())
    if batch_size is None:
        return pa.concat_tables(list(runs) or [SCHEMA.empty_table()])
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
    return _in_batches(runs, batch_size)
