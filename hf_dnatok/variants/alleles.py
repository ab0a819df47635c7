"""Which alleles are plain sequence, and the count of those that a file's reader leaves out."""

import warnings
from collections import Counter
from pathlib import Path
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import coordinates
from hf_dnatok.files.batch import flat_bytes
from hf_dnatok.files.coordinates import Place, among, nulls_where
from hf_dnatok.files.source import FormatError

_TEXT = pa.large_string()
VARIANT_SCHEMA = pa.schema(
    {"chrom": _TEXT, "pos": pa.int64(), "id": _TEXT, "ref": _TEXT, "alt": _TEXT, "record": pa.int64()}
)
EMPTY_ALLELE = "-"  # as in MAF
UNCHANGED = "="  # in a protein's allele, the residue that the protein has there

# Tables for `bytes.translate`, which give 1 for a byte that a plain allele cannot hold.
_NOT_BASE = bytes(chr(byte) not in "ACGTUNacgtun" for byte in range(256))
_NOT_RESIDUE = bytes(chr(byte) not in ascii_letters + UNCHANGED for byte in range(256))
# The alleles that a sound file may have besides plain sequence, by the name that the warning gives them.
_KINDS = {
    "symbolic": r"^<.+>$",
    "breakend": r"[\[\]]|^\.[A-Z]+$|^[A-Z]+\.$|^[A-Z]*<.+>[A-Z]*$",
    "*": r"^\*$",
    "missing": r"^[.-]$",
    "with ambiguity codes": r"^[ACGTUNRYKMSWBDHV]+$",
}
_UNPLACED, _MALFORMED = "with no position", "malformed"


def not_plain(alleles: tuple[np.ndarray, np.ndarray], protein: bool) -> np.ndarray:
    """Return whether each allele is anything but one or more bases, or residues. They are `flat_bytes`."""
    data, offsets = alleles
    found = offsets[1:] == offsets[:-1]
    if 1 in (flags := data.tobytes().translate(_NOT_RESIDUE if protein else _NOT_BASE)):
        found[offsets.searchsorted(np.frombuffer(flags, bool).nonzero()[0], "right") - 1] = True
    return found


def tidied(values: Any) -> pa.LargeStringArray:
    """Convert a column of alleles to upper-case text."""
    return pc.ascii_upper(coordinates.trimmed(values))


def name_beside(name: str) -> str:
    """Return the name under which a column of the source stands beside those of `read_variants`."""
    return f"source_{name}" if name in VARIANT_SCHEMA.names else name


def one_row_each(records: pa.Table) -> tuple[pa.Table, np.ndarray]:
    """Repeat each record for each allele in its `alt`. Also return the record of each row."""
    lists = pc.split_pattern(coordinates.as_text(records["alt"]), ",")
    rows = pc.list_parent_indices(lists).to_numpy()
    table = records.drop_columns("alt")
    return (table.take(rows) if len(rows) > len(table) else table).add_column(4, "alt", lists.flatten()), rows


class AlleleBlock(NamedTuple):
    """Rows of a file as it has them, one for each alternate allele. The first five columns are a VCF's."""

    table: pa.Table
    records: np.ndarray  # the record of each row, counted from the block's first
    place: Place  # names such a record
    protein: bool = False
    has_empty_alleles: bool = False


class LeftOut:
    """Takes the rows that cannot be used out of a file's blocks, and reports them once."""

    def __init__(self, path: Path) -> None:
        self._path, self._rows, self._records, self._first_fault = path, 0, 0, ""
        self._kinds: Counter[str] = Counter()
        self.unread: Counter[str] = Counter()  # by INFO field, the values that do not fit its declaration

    def usable(self, block: AlleleBlock) -> pa.Table:
        """Return the rows of `block` that have a place and plain alleles, in the form of `read_variants`."""
        table = block.table
        names, ids = coordinates.trimmed(table["chrom"]), coordinates.trimmed(table["id"])
        refs, alts = tidied(table["ref"]), tidied(table["alt"])
        positions, nameless = coordinates.numbers_or_nan(table["pos"]), among(names, [""])
        unplaced = ~(positions >= 0) | (nameless & (not block.protein))  # A mutant names no protein.
        odd_refs, odd_alts = (not_plain(flat_bytes(cells), block.protein) for cells in (refs, alts))
        if block.has_empty_alleles and (odd_refs | odd_alts).any():
            inserted = among(refs, [EMPTY_ALLELE])
            odd_refs, odd_alts = odd_refs & ~inserted, odd_alts & (inserted | ~among(alts, [EMPTY_ALLELE]))
        columns = [
            nulls_where(nameless, names),
            np.where(unplaced, 0, positions).astype(np.int64),
            nulls_where(among(ids, [".", ""]), ids),
            *(refs, alts, self._records + block.records, *table.columns[5:]),
        ]
        table = pa.table(columns, VARIANT_SCHEMA.names + table.column_names[5:])
        self._rows += len(table)
        self._records += int(block.records.max(initial=-1)) + 1
        if not (odd := unplaced | odd_refs | odd_alts).any():
            return table
        self._count(block, unplaced, odd, pc.if_else(odd_refs, refs, alts))
        return table.filter(~odd)

    def _count(self, block: AlleleBlock, unplaced: np.ndarray, odd: np.ndarray, alleles: pa.Array) -> None:
        rows = np.flatnonzero(odd & ~unplaced)
        for kind, pattern in _KINDS.items():
            matches = np.array(pc.match_substring_regex(alleles.take(rows), pattern), bool)
            self._kinds[kind] += int(matches.sum())
            rows = rows[~matches]
        self._kinds.update({_MALFORMED: len(rows), _UNPLACED: int(unplaced.sum())})
        if len(faulty := np.union1d(rows, np.flatnonzero(unplaced))) and not self._first_fault:
            (row,) = block.table.slice(faulty[0], 1).to_pylist()
            names = (
                name for name in (*VARIANT_SCHEMA.names[:5], "mutant") if row.get(name) not in (None, "")
            )
            shown = ", ".join(f"{name} {str(row[name])[:30]!r}" for name in names)
            self._first_fault = f". The first fault is in {block.place(block.records[faulty[0]])}: {shown}"

    def report(self) -> None:
        """Warn of what was left out or, if most rows were faulty, raise."""
        kinds = ", ".join(f"{count} {kind}" for kind, count in self._kinds.items() if count)
        details = f"({kinds}){self._first_fault}"
        if 10 * (self._kinds[_MALFORMED] + self._kinds["with ambiguity codes"]) > self._rows:
            details += '. For amino acids, give molecule="protein"'
        if 2 * (self._kinds[_MALFORMED] + self._kinds[_UNPLACED]) > self._rows:
            raise FormatError(f"{self._path}: most of its {self._rows} alleles cannot be used {details}")
        notes = [f"left out {self._kinds.total()} alleles that cannot be used {details}"] * bool(kinds)
        notes += [f"{n} values of {key} do not fit its type or number" for key, n in self.unread.items() if n]
        if notes:
            warnings.warn(f"{self._path}: {'; '.join(notes)}", stacklevel=4)
