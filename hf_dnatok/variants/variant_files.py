"""`read_variants`: from a VCF file, a table or a list, to one row for each alternate allele."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dnatok.core.vocabulary import DNA, PROTEIN, RNA
from hf_dnatok.files import batch, formats
from hf_dnatok.files.source import FormatError, TextBlocks, open_bytes
from hf_dnatok.variants import variant_tables, vcf
from hf_dnatok.variants.alleles import VARIANT_SCHEMA, AlleleBlock, LeftOut


def _top_of(path: Path, text: TextBlocks) -> tuple[list[bytes], bytes]:
    """Return the lines that are blank or start with ##, and the first other."""
    notes: list[bytes] = []
    for line in text.top():
        if not (line.startswith(b"##") or line.isspace()):
            return notes, line
        notes.append(line)
    raise FormatError(f"{path}: there is neither a header nor a variant in it")


def _blocks(
    path: Path, columns: Mapping[str, str], info: list[str], protein: bool | None, left_out: LeftOut
) -> Iterator[AlleleBlock]:
    """Yield the alleles of a file of any kind. A VCF and a list are read once, so may come through a pipe."""
    if formats.table_format(path).reader == "delimited":
        with open_bytes(path) as stream:
            notes, line = _top_of(path, text := TextBlocks(stream, batch.BASES // 2))
            if width := vcf.header_width(path, notes, line):
                if columns:
                    raise ValueError(f"{path}: columns= is for tables, and this is a VCF")
                blocks = vcf.read(path, text.blocks(len(notes) + 1), notes, width, info, left_out.unread)
                yield from (block._replace(protein=bool(protein)) for block in blocks)
                return
            if not info and (notation := variant_tables.notation_of(line)):
                yield from variant_tables.read_list(path, text.blocks(len(notes)), len(notes), notation)
                return
    if info:
        raise ValueError(f"{path}: info= is for a VCF. This is a table, whose columns are all kept")
    yield from variant_tables.read_table(path, columns, protein)


def _in_batches(runs: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    waiting = None
    for run in runs:
        waiting = pa.concat_tables([waiting, run]) if waiting else run
        while len(waiting) >= size:
            yield waiting[:size]
            waiting = waiting[size:]
    if waiting:
        yield waiting


def read_variants(
    path: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    info: str | Sequence[str] = (),
    molecule: str | None = None,
    batch_size: int | None = None,
) -> Any:
    r"""Read a VCF file or a table of variants, with a row for each alternate allele.

    Alleles that have no position or are not plain sequence, such as `<DEL>`, are left out, with one warning
    that counts them. If most have no position or are malformed, that is a `ValueError`.

    Args:
        path: A VCF file, plain or compressed; or a CSV, TSV, JSON, Parquet or Arrow table that has columns
            for the chromosome, the position from 1, REF and ALT, or one of variants such as `1-17-G-A` or
            `G10A`.
        columns: A table's columns for `chrom`, `pos`, `id`, `ref` or `alt`, where their names are not usual.
        info: The INFO fields of a VCF to read, each with its declared type. `QUAL` and `FILTER` count too.
        molecule: "dna", "rna" or "protein". By default alleles are bases, unless a table shows otherwise.
        batch_size: Read this many rows at a time, so that memory does not grow with the file.

    Returns:
        An Arrow table with `chrom`, `pos`, `id`, `ref`, `alt`, `record` (the index of the source's record),
        and `info` or a table's other columns. With `batch_size`, an iterator of such tables.

    Example:
        >>> _ = Path("calls.csv").write_text('chrom,pos,A1,A2\nchr1,17,G,"A,GTT"\n')
        >>> variants = hf_dnatok.read_variants("calls.csv", columns={"ref": "A1", "alt": "A2"})
        >>> variants.select(["pos", "alt", "record"]).to_pydict()
        {'pos': [17, 17], 'alt': ['A', 'GTT'], 'record': [0, 0]}
    """
    if molecule not in (None, DNA, RNA, PROTEIN):
        raise ValueError(f'molecule must be "dna", "rna" or "protein", not {molecule!r}')
    if batch_size is not None and (not isinstance(batch_size, int | np.integer) or batch_size < 1):
        raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}")
    file, keys = Path(path).expanduser(), [info] if isinstance(info, str) else list(dict.fromkeys(info))

    def runs() -> Iterator[pa.Table]:
        left_out, protein = LeftOut(file), None if molecule is None else molecule == PROTEIN
        yield from map(left_out.usable, _blocks(file, columns or {}, keys, protein, left_out))
        left_out.report()

    if batch_size is None:
        return pa.concat_tables(list(runs()) or [VARIANT_SCHEMA.empty_table()])
    return _in_batches(runs(), batch_size)
