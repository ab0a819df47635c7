"""Tables of variants: which columns hold them, and notations such as `1-17-G-A` and `G10A`."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, column_types, coordinates, delimited, tables
from hf_dnatok.files.coordinates import among, find_columns, plain_name, trimmed
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.source import FormatError, NoSequenceError, refuse_pipe
from hf_dnatok.variants.alleles import UNCHANGED, AlleleBlock, name_beside, one_row_each, tidied

Roles = Mapping[str, str]  # from a role, such as "pos", to the name of its column

_USUAL_NAMES = {
    "chrom": (*coordinates.CONTIG, "protein", "proteinid", "uniprotid"),
    # Not "start", which counts from 0 as often as from 1.
    "pos": ("pos", "positionvcf", "position", "bp", "basepairlocation", "startposition"),
    "id": ("id", "variantid", "rsid", "snp", "snpid"),
    "ref": ("ref", "referenceallelevcf", "refallele", "referenceallele", "reference"),
    "alt": (
        *("alt", "alternateallelevcf", "altallele", "alternateallele", "alternativeallele"),
        *("alternate", "alternative", "tumorseqallele2"),
    ),
}
_REQUIRED = ("chrom", "pos", "ref", "alt")
_ADVICE = 'Name those of chrom, pos, ref and alt with read_variants(path, columns={"pos": ..., "ref": ...})'

# A column of one of these names may hold whole variants, in one of these notations.
_NOTATION_NAMES = ("mutant", "mutation", "variant", "variants", "markername", *_USUAL_NAMES["id"])
_CHANGE = r"[A-Z]\d{1,5}[A-Z*=-]"
_NOTATIONS = {
    "id": r"(?i)^(?P<chrom>[^\s,;]+?)[-:_](?P<pos>\d+)[-:_](?P<ref>[ACGTUN]+|-)[-:_/>](?P<alt>[A-Z*,]+|-)"
    r"(?:[-:_](?:b|hg|GRCh)\d+)?$",
    "mutant": rf"^{_CHANGE}(?:[:;,/+ ]{_CHANGE})*$",
}
_SPDI = r"^[A-Z]{2}_\d+\.\d+:\d+:\w*:\w*$"


def _known_names(columns: Roles) -> coordinates.ColumnNames:
    """Return the names that each role's column may have: the one in `columns`, or else the usual ones."""
    for role in columns.keys() - _USUAL_NAMES.keys():
        raise ValueError(f"the keys of columns must be among {list(_USUAL_NAMES)}, not {role!r}")
    return _USUAL_NAMES | {role: (str(name), plain_name(str(name))) for role, name in columns.items()}


def _notation_columns(header: list[str], columns: Roles) -> Iterable[str]:
    """Return the columns that may hold whole variants. There are none if the user named their parts."""
    names = _known_names(columns)["id"] if "id" in columns else _NOTATION_NAMES
    found = find_columns(header, {name: [name] for name in names})
    return found.values() if columns.keys() <= {"chrom", "id"} else ()


def find_roles(table: pa.Table, source: object, columns: Roles) -> Roles:
    """Return the columns of chrom, pos, ref and alt or, failing those, the `id` or `mutant` that has them."""
    header, known = table.column_names, _known_names(columns)
    found = coordinates.require_columns(header, known, list(columns), str(source))
    if found.keys() >= set(_REQUIRED):
        return found
    for name in _notation_columns(header, columns):
        for role, pattern in _NOTATIONS.items():
            matches = pc.match_substring_regex(trimmed(table[name][:1000]), pattern)
            if 2 * matches.true_count >= len(matches):
                beside = ("chrom", "id") if role == "mutant" else ()
                return {key: found[key] for key in beside if key in found} | {role: name}
    lacking = next(role for role in _REQUIRED if role not in found)
    raise FormatError(f"{source}: no column is called {lacking!r}; the columns are {header[:50]}. {_ADVICE}")


def _mutants(cells: pa.LargeStringArray) -> dict[str, pa.Array]:
    """Return the `pos`, `ref` and `alt` of mutants such as `G10A:T12S`, which has REF `G=T` and ALT `A=S`.

    Any other text, and a mutant that changes one residue twice, has the position -1.
    """
    sound = np.array(pc.match_substring_regex(cells, _NOTATIONS["mutant"]))
    text, offsets = batch.flat_bytes(cells.filter(sound))
    # Each change is a number with a letter on either side.
    is_digit = (text >= ord("0")) & (text <= ord("9"))
    starts, stops = (np.flatnonzero(np.diff(is_digit)) + 1).reshape(-1, 2).T
    digits = batch.strings(text[is_digit], batch.offsets_of(stops - starts))
    positions, first_changes = digits.cast(pa.int64()).to_numpy(), starts.searchsorted(offsets)
    firsts, sizes = np.full(len(cells), -1), np.zeros(len(cells), np.int64)
    firsts[sound] = np.minimum.reduceat(positions, first_changes[:-1])
    sizes[sound] = np.maximum.reduceat(positions, first_changes[:-1]) + 1 - firsts[sound]
    rows, bounds = np.flatnonzero(sound).repeat(np.diff(first_changes)), batch.offsets_of(sizes)
    places, alleles = (
        bounds[rows] + positions - firsts[rows],
        np.full((2, bounds[-1]), ord(UNCHANGED), np.uint8),
    )
    alleles[0, places], alleles[1, places] = text[starts - 1], text[stops]
    ordered = np.sort(places, kind="stable")
    firsts[rows[1:][ordered[1:] == ordered[:-1]]] = -1
    refs, alts = (batch.strings(letters, bounds) for letters in alleles)
    return {"pos": batch.numbers(firsts), "ref": refs, "alt": alts}


def variant_columns(table: pa.Table, roles: Roles) -> dict[str, Any]:
    """Return the `chrom`, `pos`, `id`, `ref` and `alt` of a table. One that it lacks is null."""
    absent = pa.nulls(len(table), pa.large_string())
    own = {role: table.column(roles[role]) if role in roles else absent for role in _USUAL_NAMES}
    if "mutant" in roles:
        own |= _mutants(trimmed(table[roles["mutant"]]))
    elif "pos" not in roles:
        ids = trimmed(own["id"])
        for spdi in ids.filter(pc.match_substring_regex(ids, _SPDI))[:1]:
            raise FormatError(
                f"the id {spdi.as_py()!r} may be SPDI, which counts from 0 where others count from 1. Give "
                "the columns chrom, pos (from 1), ref and alt, or write ids that count from 1 with dashes"
            )
        parts = pc.extract_regex(ids, _NOTATIONS["id"])
        own |= {role: pc.struct_field(parts, role).fill_null("-1" * (role == "pos")) for role in _REQUIRED}
    elif plain_name(roles["alt"]) == "tumorseqallele2":
        # MAF lists both of the tumour's alleles, and the second may be the reference.
        for first in find_columns(table.column_names, {"first": ["tumorseqallele1"]}).values():
            alts = tidied(own["alt"])
            own["alt"] = pc.if_else(pc.equal(alts, tidied(own["ref"])), tidied(table[first]), alts)
    return own


def _has_residues(own: dict[str, Any]) -> bool:
    """Return whether over 5% of the alleles are E, L, P or Q, which are a quarter of a protein's residues."""
    return any(20 * among(tidied(own[role]), "ELPQ").sum() > len(own[role]) for role in ("ref", "alt"))


def _other_columns(table: pa.Table, roles: Roles) -> pa.Table:
    others = table.drop_columns(list({name for role, name in roles.items() if role != "mutant"}))
    return others.rename_columns(list(map(name_beside, others.column_names)))


def _first_reading(
    path: Path, columns: Roles
) -> tuple[Wanted, list[batch.RowBlock], Iterator[batch.RowBlock]]:
    """Find the table's header. Return the rule that found it, the first run of rows if any, and the rest."""
    known, errors = _known_names(columns), []
    for is_header in (
        lambda header: find_columns(header, known).keys() >= set(_REQUIRED),
        # This comes second, since a title may be called Variants too.
        lambda header: bool(_notation_columns(header, columns)),
    ):
        runs = tables.read_runs(path, wanted := Wanted(is_header=is_header))
        try:
            return wanted, list(itertools.islice(runs, 1)), runs
        except NoSequenceError as error:
            errors.append(error)
    raise FormatError(f"{errors[0]}. {_ADVICE}")


def _blocks(
    path: Path, runs: Iterable[batch.RowBlock], roles: Roles, schema: pa.Schema, protein: bool
) -> Iterator[AlleleBlock]:
    for table, numbers, _, unit in runs:
        own = variant_columns(table, roles)
        for role in roles.keys() & {"ref", "alt"}:  # R, pandas and ClinVar write these for no allele.
            cells = tidied(own[role])
            own[role] = pc.if_else(among(cells, ["NA", "NAN"]), pa.scalar(".", cells.type), cells)
        if typed := column_types.conform(path, _other_columns(table, roles), len(table), schema):
            own |= zip(schema.names, typed.columns, strict=True)
        place = coordinates.numbered(path, numbers, unit)
        yield AlleleBlock(*one_row_each(pa.table(own)), place, protein, has_empty_alleles=True)


def read_table(path: Path, columns: Roles, protein: bool | None) -> Iterator[AlleleBlock]:
    """Yield the alleles of a table. It is read twice, so that every block has the same types."""
    refuse_pipe(path)
    wanted, first, rest = _first_reading(path, columns)
    if not first:
        return
    roles = find_roles(first[0].table, path, columns)
    if protein is None:
        protein = "mutant" in roles or _has_residues(variant_columns(first[0].table[:1000], roles))
    sample = column_types.sample(itertools.chain(first, rest))
    schema = column_types.schema_of((path, _other_columns(table, roles)) for table in sample)
    yield from _blocks(path, tables.read_runs(path, wanted), roles, schema, protein)


def notation_of(line: bytes) -> str | None:
    """Return "id" or "mutant" if `line` is nothing but a variant in that notation."""
    text = line.decode(errors="replace").strip().strip('"')
    return next((role for role, pattern in _NOTATIONS.items() if re.match(pattern, text)), None)


def read_list(path: Path, blocks: Iterable[bytes], skipped: int, notation: str) -> Iterator[AlleleBlock]:
    """Yield the alleles of a file that has no header, and a variant in `notation` on each line."""
    runs = (
        batch.RowBlock(pa.table({"id": delimited.strip_cells(cells)}), lines, 0)
        for (cells,), _, lines in delimited.parse_tabbed(path, blocks, skipped, 1, kept=1)
    )
    return _blocks(path, runs, {"id": "id", notation: "id"}, pa.schema([]), notation == "mutant")
