"""`read_variants`: from a VCF file or a table to one row for each allele."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import column_types, coordinates
from hf_dnatok.files.coordinates import Place
from hf_dnatok.files.source import FormatError, open_bytes
from hf_dnatok.variants import vcf
from hf_dnatok.variants.sites import NEEDED, SPELLINGS, not_plain

_TEXT = pa.large_string()
SCHEMA = pa.schema(
    {"chrom": _TEXT, "pos": pa.int64(), "id": _TEXT, "ref": _TEXT, "alt": _TEXT, "record": pa.int64()}
)
# The alleles that are left out, by the name that the warning gives them. Any other is a fault.
_KINDS = {
    "symbolic": r"^<.+>$",
    "breakend": r"[\[\]]|^\.[A-Z]+$|^[A-Z]+\.$|^[A-Z]*<.+>[A-Z]*$",
    "*": r"^\*$",
    "missing": r"^[.-]$",
    "with ambiguity codes": r"^[ACGTUNRYKMSWBDHV]+$",
}


def _count_kinds(
    alleles: pa.Array, rows: np.ndarray, what: str, place: Place, left_out: Counter[str]
) -> None:
    """Count `alleles`, which are those of `rows` and are not plain, by kind."""
    for kind, pattern in _KINDS.items():
        other = ~pc.match_substring_regex(alleles, pattern).to_numpy(zero_copy_only=False)
        left_out[kind] += len(other) - int(other.sum())
        alleles, rows = alleles.filter(other), rows[other]
    if len(rows):
        raise FormatError(f"{place(rows[0])}: {what} is not an allele: {alleles[0].as_py()[:40]!r}")


def _tidied(cells: pa.ChunkedArray) -> pa.Array:
    return pc.ascii_upper(pc.ascii_trim_whitespace(coordinates.without_nulls(coordinates.as_text(cells))))


def _alleles(table: pa.Table, place: Place, left_out: Counter[str]) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """The plain pairs of REF and ALT, and the row that each is from."""
    refs, lists = _tidied(table["ref"]), pc.split_pattern(_tidied(table["alt"]), ",")
    alts, rows = pc.ascii_trim_whitespace(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
    refs = refs.take(rows) if len(rows) > len(refs) else refs
    odd_refs, odd_alts = not_plain(refs), not_plain(alts)
    if (odd := odd_refs | odd_alts).any():
        _count_kinds(refs.filter(odd_refs), rows[odd_refs], "REF", place, left_out)
        odd_alts &= ~odd_refs
        _count_kinds(alts.filter(odd_alts), rows[odd_alts], "ALT", place, left_out)
        refs, alts, rows = refs.filter(~odd), alts.filter(~odd), rows[~odd]
    return refs, alts, rows


def _variants(table: pa.Table, place: Place, first: int, left_out: Counter[str]) -> pa.Table:
    """The variants of records whose first columns are those of a VCF, and of which `first` came before."""
    names = coordinates.contig_names(table["chrom"], place)
    positions = coordinates.whole_numbers(table["pos"], "the position", place)
    if positions.min(initial=0) < 0:
        raise FormatError(f"{place(int((positions < 0).argmax()))}: the position is negative")
    ids = pc.ascii_trim_whitespace(coordinates.as_text(table["id"]))
    ids = pc.if_else(pc.or_(pc.equal(ids, "."), pc.equal(ids, "")), None, ids)
    refs, alts, rows = _alleles(table, place, left_out)
    records = pa.table(
        [names, positions, ids, *table.columns[5:]], [*SCHEMA.names[:3], *table.column_names[5:]]
    )
    if not np.array_equal(rows, np.arange(len(table))):
        records = records.take(rows)
    return (
        records.add_column(3, "ref", refs)
        .add_column(4, "alt", alts)
        .add_column(5, "record", pa.array(first + rows))
    )


def _split(path: Path, table: pa.Table) -> tuple[dict[str, pa.Array], pa.Table]:
    """The five columns that a VCF has, and the others."""
    found = coordinates.require_columns(table.column_names, SPELLINGS, NEEDED, str(path))
    own = {role: table[found[role]] if role in found else pa.nulls(len(table), _TEXT) for role in SPELLINGS}
    for role in ("ref", "alt"):  # R and ClinVar write NA where there is no allele.
        cells = _tidied(own[role])
        own[role] = pc.if_else(pc.equal(cells, "NA"), pa.scalar(".", _TEXT), cells)
    others = table.drop_columns(list(found.values()))
    names = [f"source_{name}" if name in SCHEMA.names else name for name in others.column_names]
    return own, others.rename_columns(names)


def _other_columns(path: Path) -> Iterator[pa.Table]:
    for table, _, _, unit in coordinates.read_table(path, SPELLINGS, NEEDED):
        yield _split(path, table)[1]
        if unit == "row":  # Parquet and Arrow state their types.
            return


def _table_records(path: Path) -> Iterator[tuple[pa.Table, Place]]:
    """The table is read twice, so that every batch has the same types."""
    schema = column_types.schema_of(path, _other_columns(path))
    for table, numbers, _, unit in coordinates.read_table(path, SPELLINGS, NEEDED):
        own, others = _split(path, table)
        if typed := column_types.conform(path, others, len(table), schema):
            own |= zip(schema.names, typed.columns, strict=True)
        yield pa.table(own), coordinates.numbered(path, numbers, unit)


def _records(path: Path) -> Iterator[tuple[pa.Table, Place]]:
    if coordinates.is_delimited(path):
        with open_bytes(path) as stream:
            if header := vcf.read_header(path, stream):
                for table, numbers in vcf.read_records(path, stream, *header):
                    yield table, coordinates.numbered(path, numbers, "line")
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
    """The variants of a VCF file, plain or compressed, or of a table that names its chrom, pos, ref and alt.

    There is a row for each alternate allele, with `chrom`, `pos` (from 1), `id`, `ref`, `alt`, `record`
    (the source's record, from 0) and a table's other columns. Alleles that are not plain sequence are left
    out, with one warning. With `batch_size`, the result is an iterator of tables of that many rows.
    """
    runs = _runs(Path(path).expanduser())
    if batch_size is None:
        return pa.concat_tables(list(runs) or [SCHEMA.empty_table()])
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
    return _in_batches(runs, batch_size)
