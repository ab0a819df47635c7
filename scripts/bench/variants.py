"""Reading and tokenizing variants, beside cyvcf2, pyfaidx and the stock tokenizer."""

import functools
import gzip
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cyvcf2
import numpy as np
import psutil
import pyarrow as pa
import pyfaidx

from hf_dnatok import Genome, read_variants, tokenize_variants
from scripts.bench.common import PADDED, Draw, genome, pair_of, race, require_equal, seconds, table, times
from scripts.bench.genome import write_genome

_WINDOW = 512
_SHORT_INFO = "CLNSIG=Benign;AF={}"
_LONG_INFO = "".join(f"FIELD{number}=some_annotation_{number};" for number in range(11)) + _SHORT_INFO


def _snvs(count: int) -> Draw:
    bases = np.frombuffer(genome("human").encode(), "S1")
    others = {b"A": "CGT", b"C": "AGT", b"G": "ACT", b"T": "ACG"}

    def draw(seed: int) -> pa.Table:
        random = np.random.default_rng(seed)
        places = random.integers(11_000, len(bases) - 1000, size=count)  # past the telomere's gap
        refs = bases[places].tolist()
        alts = [others[ref][choice] for ref, choice in zip(refs, random.integers(3, size=count), strict=True)]
        return pa.table(
            {"chrom": ["chr1"] * count, "pos": places + 1, "ref": pa.array(refs, pa.string()), "alt": alts}
        )

    return draw


def _stock_spans(ref: list[int], alt: list[int]) -> tuple[list[int], list[int]]:
    shorter, prefix, suffix = min(len(ref), len(alt)), 0, 0
    while prefix < shorter and ref[prefix] == alt[prefix]:
        prefix += 1
    while prefix + suffix < shorter and ref[-1 - suffix] == alt[-1 - suffix]:
        suffix += 1
    return [prefix, len(ref) - suffix], [prefix, len(alt) - suffix]


def _tokenizing_row(name: str, count: int, path: Path) -> list[str]:
    (tok, stock), ours, theirs = pair_of(name), Genome(path), pyfaidx.Fasta(path, as_raw=True)
    half = _WINDOW // 2

    def mine(variants: pa.Table) -> dict[str, Any]:
        batch = tokenize_variants(tok, ours, variants, _WINDOW)
        return {"ref": batch.ref, "alt": batch.alt, "ref_span": batch.ref_span, "alt_span": batch.alt_span}

    def usual(variants: pa.Table) -> dict[str, Any]:
        names, positions, _, alleles = variants.to_pydict().values()
        refs = [theirs[n][p - 1 - half : p - 1 + half].upper() for n, p in zip(names, positions, strict=True)]
        alts = [ref[:half] + allele + ref[half + 1 :] for ref, allele in zip(refs, alleles, strict=True)]
        ref, alt, pad = stock(refs, **PADDED), stock(alts, **PADDED), stock.pad_token_id
        rows = [[row[: len(row) - row.count(pad)] for row in side.input_ids.tolist()] for side in (ref, alt)]
        ref_span, alt_span = map(list, zip(*map(_stock_spans, *rows), strict=True))
        return {"ref": ref, "alt": alt, "ref_span": ref_span, "alt_span": alt_span}

    in_rust = tok.explain().rust_rows
    fast, slow = race(mine, usual, _snvs(count))
    require_equal(tok.explain().rust_rows, in_rust)
    return [f"{name}, {count:,}", f"{fast * 1e3:.2f}", f"{slow * 1e3:.0f}", times(slow / fast)]


def _write_vcf(path: Path, count: int, info: str) -> None:
    keys = [field.split("=")[0] for field in info.split(";")]
    with gzip.open(path, "wt", 1) if path.suffix == ".gz" else path.open("w") as file:
        file.write("##fileformat=VCFv4.2\n##contig=<ID=chr1>\n")
        for key in keys:
            kind = "Number=A,Type=Float" if key == "AF" else "Number=.,Type=String"
            file.write(f'##INFO=<ID={key},{kind},Description="">\n')
        file.write("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n")
        for number, row in enumerate(zip(*_snvs(count)(0).to_pydict().values(), strict=True)):
            chrom, pos, ref, alt = row
            alt += f",{ref}TG" * (number % 20 == 0)
            shares = f"{number % 64 / 64}" + ",0.25" * (number % 20 == 0)  # exact in htslib's 32 bits
            file.write(f"{chrom}\t{pos}\trs{number}\t{ref}\t{alt}\t.\tPASS\t{info.format(shares)}\n")


def _with_cyvcf2(path: Path) -> dict[str, list[Any]]:
    chroms, positions, ids, refs, alts = columns = [], [], [], [], []
    for record in cyvcf2.VCF(str(path)):
        for alt in record.ALT:
            chroms.append(record.CHROM)
            positions.append(record.POS)
            ids.append(record.ID)
            refs.append(record.REF)
            alts.append(alt)
    return dict(zip(("chrom", "pos", "id", "ref", "alt"), columns, strict=True))


def _labels_with_cyvcf2(path: Path) -> dict[str, list[Any]]:
    chroms, positions, ids, refs, alts, labels, shares = columns = [], [], [], [], [], [], []
    for record in cyvcf2.VCF(str(path)):
        label, share = record.INFO.get("CLNSIG"), record.INFO.get("AF")
        for number, alt in enumerate(record.ALT):
            chroms.append(record.CHROM)
            positions.append(record.POS)
            ids.append(record.ID)
            refs.append(record.REF)
            alts.append(alt)
            labels.append(label)
            shares.append(share[number] if isinstance(share, tuple) else share)
    return dict(zip(("chrom", "pos", "id", "ref", "alt", "CLNSIG", "AF"), columns, strict=True))


def _reading_rows(label: str, path: Path, info: str, count: int = 300_000) -> Iterator[list[str]]:
    _write_vcf(path, count, info)
    for keys, theirs in (([], _with_cyvcf2), (["CLNSIG", "AF"], _labels_with_cyvcf2)):
        mine = functools.partial(read_variants, info=keys)
        require_equal(mine(path).drop_columns("record").to_pydict(), theirs(path))
        fast, slow = (seconds(read, lambda _: path, 1) for read in (mine, theirs))
        rates = (f"{count / taken / 1e6:.2f}" for taken in (fast, slow))
        yield [label, str(len(keys)), *rates, times(slow / fast)]


def _streaming_row(count: int, path: Path, fasta: Path) -> list[str]:
    _write_vcf(path, count, _SHORT_INFO)
    tok, ours, process = pair_of("dnabert2")[0], Genome(fasta), psutil.Process()
    before = most = process.memory_info().rss
    rows, start = 0, time.perf_counter()
    for variants in read_variants(path, batch_size=1024):
        rows += len(tokenize_variants(tok, ours, variants, _WINDOW))
        most = max(most, process.memory_info().rss)
    taken = time.perf_counter() - start
    require_equal(rows, count + count // 20)
    return [f"{count:,}", f"{taken:.2f}", f"{rows / taken:,.0f}", f"{(most - before) / 1e6:.0f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, fasta = Path(name), Path(name, "genome.fa")
        write_genome(fasta, 1, 1)
        cases = [
            ("dnabert2", 1024),
            ("dnabert2", 32),
            ("gena-lm", 1024),
            ("nt-v2", 1024),
            ("plantcaduceus", 1024),
        ]
        table(
            f"SNVs in {_WINDOW} bases to padded tensors and spans, in ms",
            ["Tokenizer, variants", "tokenize_variants", "pyfaidx and two stock calls", "Ratio"],
            (_tokenizing_row(*case, fasta) for case in cases),
        )
        files = [
            ("Short INFO", folder / "short.vcf", _SHORT_INFO),
            ("Short INFO, gzip", folder / "short.vcf.gz", _SHORT_INFO),
            ("300 bytes of INFO", folder / "long.vcf", _LONG_INFO),
        ]
        table(
            "A sites-only VCF to columns, in millions of records a second",
            ["File", "INFO fields read", "read_variants", "cyvcf2", "Ratio"],
            (row for file in files for row in _reading_rows(*file)),
        )
        table(
            "From a VCF to DNABERT-2 tensors, in batches of 1,024",
            ["Records", "Seconds", "Variants a second", "Growth in memory, MB"],
            (_streaming_row(count, folder / "many.vcf", fasta) for count in (10_000, 100_000, 1_000_000)),
        )
