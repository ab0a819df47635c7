"""VCF files: the header, the records, and the INFO fields of each alternate allele."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import coordinates, delimited
from hf_dnatok.files.coordinates import among, nulls_where
from hf_dnatok.files.source import FormatError
from hf_dnatok.variants.alleles import AlleleBlock, name_beside, one_row_each

_VCF_COLUMNS = ["chrom", "pos", "id", "ref", "alt", "qual", "filter", "info", "format"]
_NUMERALS = {
    "Integer": (pa.int64(), r"^-?\d{1,18}$"),
    "Float": (pa.float64(), r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"),
}


class _Field(NamedTuple):
    """The Number and Type of an INFO field."""

    number: str = "."
    type: str = "String"


# The specification fixes these. Files from before version 4.1 give AF and AC the Number "." instead of A.
_RESERVED = {"AF": _Field("A", "Float"), "AC": _Field("A", "Integer")}
_RESERVED |= dict.fromkeys(("AN", "DP", "END", "NS"), _Field("1", "Integer"))


def header_width(path: Path, notes: list[bytes], line: bytes) -> int | None:
    """Return the number of columns in a VCF's header `line`, or None if the file is another table."""
    if line.startswith(b"BCF\x02"):
        raise FormatError(f"{path}: this is BCF; convert it to VCF with bcftools view")
    declared = any(note.startswith(b"##fileformat=VCF") for note in notes)
    text = line.decode(errors="replace").lower().removeprefix("#").strip()
    # The name of a sample may have a space in it.
    names = text.split("\t") if text.count("\t") > 8 else text.split()
    if names[:5] == _VCF_COLUMNS[:5] and (declared or names[:9] in (_VCF_COLUMNS, _VCF_COLUMNS[:8])):
        return len(names)
    if declared:
        where = f"{path}, line {len(notes) + 1}"
        raise FormatError(f"{where}: expected the header #CHROM POS ID REF ALT; found {line[:60]!r}")
    return None


def _declared_fields(notes: list[bytes]) -> dict[str, _Field]:
    """Return the fields of the ##INFO lines, the reserved ones, QUAL and FILTER."""
    fields = dict(_RESERVED)
    for note in (note.decode(errors="replace") for note in notes if note.startswith(b"##INFO=")):
        # The first of each wins, since the description that follows may hold the same words.
        given = dict(reversed(re.findall(r"[<,] *(ID|Number|Type)=([^,>\s]+)", note)))
        key, number = given.get("ID", ""), given.get("Number", ".")
        number = fields[key].number if number == "." and key in _RESERVED else number
        fields[key] = _Field(number, given.get("Type", "String"))
    return fields | {"QUAL": _Field("1", "Float"), "FILTER": _Field("1")}


def _mended(width: int, line: bytes) -> bytes:
    """Return a record without trailing tabs, with tabs in place of spaces, and with an INFO cell."""
    cells = line.split(b"\t")
    if len(cells) < width:
        cells = max(cells, line.split(None, width - 1), key=len)
    elif not b"".join(cells[width:]).strip():
        cells = cells[:width]
    return b"\t".join(cells + [b"."] * (len(cells) + 1 == width == 8))


def _cells_of(key: str, entries: pa.ListArray) -> pa.Array:
    """Return each record's text for `key`: empty if it has no value, as a flag, and null if it is absent."""
    flat, prefix = entries.flatten(), key.encode() + b"="
    found = pc.indices_nonzero(pc.or_(pc.starts_with(flat, prefix), pc.equal(flat, key))).to_numpy()
    values = pc.binary_replace_slice(flat.take(found), 0, len(prefix), "")
    index = np.full(len(entries), -1)
    records = entries.offsets.to_numpy().searchsorted(found.astype(np.int64), "right") - 1
    index[records] = np.arange(len(found))
    return values.take(pa.array(index, mask=index < 0))


def _typed(cells: pa.Array, kind: str) -> tuple[pa.Array, int]:
    """Convert text to the Type `kind`. Also return how many cells did not fit, which become null."""
    cells = nulls_where(among(cells, [".", ""] if kind in _NUMERALS else ["."]), cells)
    if kind not in _NUMERALS:
        return cells, 0
    arrow_type, form = _NUMERALS[kind]
    try:
        return cells.cast(arrow_type), 0
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(cells, form), cells, None).cast(arrow_type)
        return numbers, numbers.null_count - cells.null_count


def _texts(keys: list[str], columns: list[pa.Array]) -> Iterator[pa.Array]:
    """Yield a column of text for each of `keys`. A file may lack QUAL, FILTER and INFO, which are null."""
    absent = pa.nulls(len(columns[0]), pa.large_string())
    quality, filters, info = [*columns[5:], absent, absent, absent][:3]
    entries = pc.split_pattern(coordinates.trimmed(info), ";")
    for key in keys:
        yield quality if key == "QUAL" else filters if key == "FILTER" else _cells_of(key, entries)


def _values(cells: pa.Array, field: _Field, records: np.ndarray) -> tuple[pa.Array, int]:
    """Return a field's value for each allele, and how many did not fit. `records` maps alleles to cells."""
    if field.type == "Flag":
        return cells.is_valid().take(records), 0
    # Text of no fixed number stays whole, since ClinVar has commas within such values.
    if field.number == "1" or (field.type not in _NUMERALS and field.number not in ("A", "R")):
        return _typed(cells.take(records), field.type)
    lists = pc.split_pattern(nulls_where(among(cells, ["."]), cells), ",")
    (values, misfits), offsets = _typed(lists.flatten(), field.type), lists.offsets.to_numpy()
    if field.number not in ("A", "R"):
        return pa.ListArray.from_arrays(offsets, values, mask=lists.is_null()).take(records), misfits
    alts, sizes, first = np.bincount(records), np.diff(offsets), int(field.number == "R")
    # An allele's value is at its record's offset plus its rank in the record. With R, REF's comes first.
    index = (offsets[:-1] + first - (alts.cumsum() - alts))[records] + np.arange(len(records))
    wrong = sizes != alts + first
    return values.take(pa.array(index, mask=wrong[records])), misfits + int(wrong[sizes > 0].sum())


def read(
    path: Path, blocks: Iterable[bytes], notes: list[bytes], width: int, keys: list[str], unread: Counter[str]
) -> Iterator[AlleleBlock]:
    """Yield the alleles of the records, with the fields `keys`. Count values that do not fit in `unread`."""
    fields, mend = _declared_fields(notes) if keys else {}, functools.partial(_mended, width)
    unknown, kept = [key for key in keys if key not in fields], 8 if keys else 5
    # The blank line makes a file with no records yield its columns.
    rows = delimited.parse_tabbed(path, itertools.chain(blocks, [b"\n"]), len(notes) + 1, width, kept, mend)
    for columns, widths, lines in rows:
        for row in np.flatnonzero(widths != width):
            reason = f"the header has {width} columns, but this line has {widths[row]}"
            raise FormatError(f"{path}, line {lines[row]}: {reason}")
        table, records = one_row_each(pa.table(columns[:5], _VCF_COLUMNS[:5]))
        for key, cells in zip(keys, _texts(keys, columns), strict=False):
            values, misfits = _values(cells, fields.get(key, _Field()), records)
            unread[key] += misfits
            unknown = [other for other in unknown if other != key or cells.null_count == len(cells)]
            table = table.append_column(name_beside(key), values)
        yield AlleleBlock(table, records, coordinates.numbered(path, lines, "line"))
    if unknown:
        declared = sorted(fields.keys() - _RESERVED.keys())[:50]
        raise FormatError(f"{path}: it has no INFO field {unknown[0]!r}; among those it has are {declared}")
