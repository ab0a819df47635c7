"""The first five columns of a VCF file, a block of lines at a time."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hf_dnatok.files.source import FormatError

BLOCK = 1 << 22
_KEPT = ["chrom", "pos", "id", "ref", "alt"]
_FIXED = [*_KEPT, "qual", "filter", "info", "format"]


def read_header(path: Path, stream: BinaryIO) -> tuple[int, int] | None:
    """Read the header, and give the number of its lines and columns; or None if this is no VCF."""
    declared, number, line = False, 0, b"\n"
    while line.startswith(b"##") or line.isspace():
        number += 1
        line = stream.readline().removeprefix(codecs.BOM_UTF8)
        if line.startswith(b"BCF\x02"):
            raise FormatError(f"{path}: this is BCF; convert it to VCF with bcftools view")
        declared = declared or line.startswith(b"##fileformat=VCF")
    names = [name.strip() for name in line.decode(errors="replace").lower().removeprefix("#").split("\t")]
    if names[:5] == _KEPT and (declared or names[:9] in (_FIXED, _FIXED[:8])):
        return number, len(names)
    if not line and not declared:
        raise FormatError(f"{path}: there is neither a header nor a variant in it")
    if declared:
        raise FormatError(
            f"{path}, line {number}: expected the header #CHROM POS ID REF ALT, separated by tabs; "
            f"found {line[:60]!r}"
        )
    return None


def _parse(path: Path, block: bytes, before: int, width: int) -> tuple[pa.Table, np.ndarray, int]:
    """The rows of `block` with their line numbers, and the number of its last line."""
    notes: list[int] = []
    fault = "the line is not UTF-8 text"  # unless `ragged` finds another

    def ragged(row: csv.InvalidRow) -> str:
        nonlocal fault
        if row.text.isspace() or row.text.startswith("#"):
            notes.append(row.number - 1)
            return "skip"
        fault = f"the header has {width} columns, separated by tabs, but this line has {row.actual_columns}"
        return "error"

    names = [*_KEPT, *[""] * (width - len(_KEPT))]
    try:
        table = csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            csv.ParseOptions(
                delimiter="\t", quote_char=False, ignore_empty_lines=False, invalid_row_handler=ragged
            ),
            csv.ConvertOptions(include_columns=_KEPT, column_types=dict.fromkeys(_KEPT, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        row = re.search(r"Row #(\d+)", str(error))
        raise FormatError(
            f"{path}, line {before + int(row[1])}: {fault}" if row else f"{path}: {error}"
        ) from None
    lines = len(table) + len(notes)
    return table, before + 1 + np.delete(np.arange(lines), notes), before + lines


def read_records(
    path: Path, stream: BinaryIO, before: int, width: int
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """The records after the header, as text, with their line numbers."""
    while block := stream.read(BLOCK):
        table, numbers, before = _parse(path, block + stream.readline(), before, width)
        blank = pc.equal(pc.add(pc.binary_length(table["chrom"]), pc.binary_length(table["pos"])), 0)
        # Files that were joined repeat their header.
        if pc.any(passed := pc.or_(blank, pc.starts_with(table["chrom"], "#"))).as_py():
            table, numbers = table.filter(pc.invert(passed)), numbers[~passed.to_numpy()]
        yield table, numbers
