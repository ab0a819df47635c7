"""`hf-dnatok encode` against a plain loop of dnaio, the stock tokenizer and Parquet.

    python -m scripts.bench.corpus [--size BASES] [--scratch FOLDER]

The command is timed as a new process, start-up included. The loop is timed on the first 20 Mbp, after
loading, and the command's ids must equal its ids there. The scratch folder needs 3 bytes a base.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import dnaio
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
from transformers import AutoTokenizer

from hf_dnatok.files import read_sequences

SHARED = Path(os.environ.get("HF_DNATOK_SHARED", Path(__file__).parents[3] / "shared"))
SAMPLE, MAX_LENGTH, LINE, READ = 20_000_000, 512, 60, 150
CHROMOSOMES = np.linspace(2, 0.4, 20) / 24  # Shares of the genome: at 3 Gbp, from 250 to 50 Mbp.

# Linux counts a parent's memory into its child's peak, so a small process stands between the two.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def stretches(source: np.ndarray, size: int, step: int, seed: int) -> Iterator[np.ndarray]:
    """`size` bases, rounded up to rows of `step`, as matrices cut from random places in `source`."""
    rng, rows = np.random.default_rng(seed), -(-size // step)
    for first in range(0, rows, 2000):
        start = rng.integers(len(source) - 2000 * step)
        yield source[start : start + min(2000, rows - first) * step].reshape(-1, step)


def write_fasta(path: Path, source: np.ndarray, sizes: list[int]) -> None:
    with path.open("wb") as file:
        for number, size in enumerate(sizes, 1):
            file.write(b">chr%d\n" % number)
            for lines in stretches(source, size, LINE, number):
                file.write(np.pad(lines, [(0, 0), (0, 1)], constant_values=ord("\n")).data)


def write_fastq(path: Path, source: np.ndarray, size: int) -> None:
    record = b"@A00123:45:HXXXXDSXX:1:1101:%d 1:N:0:ATCACG\n%b\n+\n" + b"F" * READ + b"\n"
    reads = itertools.chain.from_iterable(stretches(source, size, READ, 0))
    with path.open("wb") as file:
        file.writelines(record % (number, read.tobytes().upper()) for number, read in enumerate(reads))


def plain_loop(model: Path, path: Path, output: Path) -> float:
    """Bases a second."""
    tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    schema = pa.schema({"name": pa.string(), "input_ids": pa.list_(pa.int32())})
    bases, start = 0, time.perf_counter()
    with dnaio.open(path) as reader, pq.ParquetWriter(output, schema) as writer:
        stream = iter(reader)
        while records := list(itertools.islice(stream, 1000)):
            texts = [record.sequence.upper() for record in records]
            rows = tokenizer(texts, truncation=True, max_length=MAX_LENGTH, return_overflowing_tokens=True)
            names = [records[i].id for i in rows["overflow_to_sample_mapping"]]
            writer.write_table(pa.table([names, rows["input_ids"]], schema=schema))
            bases += sum(map(len, texts))
    return bases / (time.perf_counter() - start)


def command(model: Path, path: Path, output: Path) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    encode = [sys.executable, "-m", "hf_dnatok_cli", "encode", model, path, "-o", output, "--no-progress"]
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", MEASURE, *encode, f"--max-length={MAX_LENGTH}"])
    return time.perf_counter() - start, int(peak)


def compare(label: str, target: int, model: Path, sample: Path, whole: Path, bases: int) -> str:
    plain, fast = sample.with_suffix(".parquet"), whole.with_suffix(".out")
    plain_rate = plain_loop(model, sample, plain)
    command(model, sample, sample.with_suffix(".out"))  # Fills the cache of compiled code.
    seconds, peak = command(model, whole, fast)
    wanted = pq.read_table(plain)[:-2]  # The sample ends inside a chromosome.
    found = pyarrow.dataset.dataset(fast).head(len(wanted), columns=wanted.column_names)
    if not found.equals(wanted):
        raise SystemExit(f"{label}: the ids differ from those of the stock tokenizer")
    rate = bases / seconds
    cells = [label, f"{bases / 1e6:,.0f}", f"{plain_rate / 1e6:.2f}", f"{rate / 1e6:.0f}", f"{seconds:.1f}"]
    return "| " + " | ".join([*cells, f"{peak / 1e9:.2f}", f"{rate / plain_rate:.0f}x", f"{target}x"]) + " |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size", type=float, default=3e9, help="bases in each generated file")
    parser.add_argument("--scratch", type=Path, help="where to put the generated files")
    parser.add_argument("--model", type=Path, default=SHARED / "tokenizers/dnabert2")
    parser.add_argument("--genome", type=Path, default=SHARED / "genomes/human_hg38_chr2_softmasked.fa.gz")
    options = parser.parse_args(arguments)
    source = np.frombuffer(next(read_sequences(options.genome)).sequence.encode(), np.uint8)
    sizes, reads = [int(share * options.size) for share in CHROMOSOMES], int(options.size)

    print("| Input | Mbp | Plain loop, Mbp/s | `encode`, Mbp/s | Seconds | Peak GB | Ratio | Target |")
    print("| --- |" + " ---: |" * 7)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        write_fasta(sample := Path(scratch, "sample.fa"), source, [min(SAMPLE, sizes[0])])
        write_fasta(whole := Path(scratch, "whole.fa"), source, sizes)
        print(compare("Wrapped FASTA", 100, options.model, sample, whole, sum(sizes)), flush=True)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        write_fastq(sample := Path(scratch, "sample.fq"), source, min(SAMPLE, reads))
        write_fastq(whole := Path(scratch, "whole.fq"), source, reads)
        print(compare("150 bp FASTQ", 30, options.model, sample, whole, reads))


if __name__ == "__main__":
    main()
