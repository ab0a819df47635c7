"""`hf-dnatok encode` against a plain loop of dnaio, the stock tokenizer and Parquet.

    python -m scripts.bench.corpus [--size BASES] [--scratch FOLDER]

The command is timed as a new process; its start-up is the time of the same command on 4 Mbp. The loop is
timed on those 4 Mbp, after loading, and the command's ids must equal its ids there. The scratch folder
needs 2 bytes a base.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dnaio
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from scripts.bench import common

SAMPLE, MAX_LENGTH, LINE, READ = 4_000_000, 512, 60, 150
CHROMOSOMES = np.linspace(2, 0.4, 20) / 24  # Shares of the genome: at 3 Gbp, from 250 to 50 Mbp.
GAP = 0.05  # Of each chromosome, as one run of N in its middle.

# Linux counts a parent's memory into its child's peak, so a small process stands between the two.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def stretches(size: int, step: int, seed: int) -> Iterator[np.ndarray]:
    """`size` bases, rounded up to rows of `step`, as matrices cut from random places in human sequence."""
    source = np.frombuffer(common.genome("soft-masked").encode(), np.uint8)
    rng, rows = np.random.default_rng(seed), -(-size // step)
    for first in range(0, rows, 2000):
        start = rng.integers(len(source) - 2000 * step)
        yield source[start : start + min(2000, rows - first) * step].reshape(-1, step)


def write_fasta(path: Path, size: int) -> None:
    with path.open("wb") as file:
        for number, share in enumerate(CHROMOSOMES if size > SAMPLE else [1], 1):
            file.write(b">chr%d\n" % number)
            done, length = 0, int(share * size)
            for lines in stretches(length, LINE, number):
                in_gap = size > SAMPLE and 0 <= done / length - 0.5 < GAP
                lines, done = np.full_like(lines, ord("N")) if in_gap else lines, done + lines.size
                file.write(np.pad(lines, [(0, 0), (0, 1)], constant_values=ord("\n")).data)


def write_fastq(path: Path, size: int) -> None:
    record = b"@A00123:45:HXXXXDSXX:1:1101:%d 1:N:0:ATCACG\n%b\n+\n" + b"F" * READ + b"\n"
    reads = itertools.chain.from_iterable(stretches(size, READ, 0))
    with path.open("wb") as file:
        file.writelines(record % (number, read.tobytes().upper()) for number, read in enumerate(reads))


def plain_loop(name: str, path: Path, output: Path) -> float:
    """Bases a second."""
    tokenizer = common.pair_of(name)[1]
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


def command(name: str, path: Path, output: Path) -> tuple[float, int]:
    """Seconds, and peak resident bytes."""
    shutil.rmtree(output, ignore_errors=True)
    encode = [sys.executable, "-m", "hf_dnatok_cli", "encode", common.folder(name), path, "-o", output]
    options = ["--no-progress", f"--max-length={MAX_LENGTH}"]
    environment, start = os.environ | {"HF_DNATOK_WAIT": "1"}, time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", MEASURE, *encode, *options], env=environment)
    return time.perf_counter() - start, int(peak)


def compare(name: str, sample: Path, whole: Path, bases: int) -> list[str]:
    plain, output = sample.with_suffix(".parquet"), sample.with_suffix(".out")
    plain_rate = plain_loop(name, sample, plain)
    start_up = min(command(name, sample, output)[0] for _ in range(2))  # The first may have to compile.
    seconds, peak = command(name, whole, output)
    wanted = pq.read_table(plain)[:-2]  # The sample ends inside a chromosome.
    if not pyarrow.dataset.dataset(output).head(len(wanted), columns=wanted.column_names).equals(wanted):
        raise SystemExit(f"{name}: the ids differ from those of the stock tokenizer")
    stored = sum(file.stat().st_size for file in output.glob("part-*"))
    return [
        f"{plain_rate / 1e6:.2f}",
        f"{bases / seconds / 1e6:.0f}",
        common.times(bases / seconds / plain_rate),
        f"{(bases - SAMPLE) / (seconds - start_up) / 1e6:.0f}",
        f"{peak / 1e9:.2f}",
        f"{stored / bases:.2f}",
    ]


def rows(size: int, scratch: Path | None) -> Iterator[list[str]]:
    cases: list[tuple[str, Callable[[Path, int], None], str, int, list[str]]] = [
        ("Wrapped FASTA", write_fasta, ".fa", size, ["dnabert2", "hyenadna"]),
        ("150 bp FASTQ", write_fastq, ".fq", size // 4, ["dnabert2"]),
    ]
    for label, write, suffix, bases, names in cases:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            write(sample := Path(folder, f"sample{suffix}"), SAMPLE)
            write(whole := Path(folder, f"whole{suffix}"), bases)
            for name in names:
                yield [f"{name}, {label}", f"{bases / 1e6:,.0f}", *compare(name, sample, whole, bases)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--size", type=float, default=3e9, help="bases in the genome, from 2e8")
    parser.add_argument("--scratch", type=Path, help="where to put the generated files")
    options = parser.parse_args(arguments)
    header = ["Input", "Mbp", "Plain loop, Mbp/s", "`encode`, Mbp/s", "Ratio", "After start-up, Mbp/s"]
    common.table(
        f"`hf-dnatok encode --max-length {MAX_LENGTH}`",
        [*header, "Peak GB", "Shard bytes a base"],
        rows(int(options.size), options.scratch),
    )


if __name__ == "__main__":
    main()
