"""`hf-dnatok encode` on ranks, on Ray and on awkward inputs, and `load_shards` against datasets.

    python -m scripts.bench.scaling [--scratch FOLDER] [--prepare] [MEASURE...]

Commands are timed as new processes, start-up included, with DNABERT-2 and `--max-length 512`. The runs that
are compared must give the same ids, and their first rows must have those of the stock tokenizer. Large
corpora repeat 20 files through hard links. It needs Linux, two cores, and 6 GB in the scratch folder.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil
import pyarrow.dataset
from isal import igzip

from hf_dnatok import DNACollator, load_shards, read_sequences
from hf_dnatok.corpus import Job, Options, encode_corpus
from scripts.bench import common
from scripts.bench.corpus import LINE, MAX_LENGTH, write_fasta

MODEL, DISTINCT, RECORD = "dnabert2", 20, 20_000
Row = list[str]  # the comparison, what was measured, the target, and the result

# The command with its tasks left out: all that a rank does besides its own work.
PLAN_ONLY = """
import sys
from hf_dnatok.corpus import Counts, pipeline
from hf_dnatok_cli import app
pipeline.run_here = lambda *arguments: Counts()
app(sys.argv[1:])
"""


def records(count: int, seed: int) -> list[str]:
    return common.rows_from(common.genome("soft-masked"), count, RECORD)(seed)


def as_fasta(rows: list[str]) -> bytes:
    wrapped = ("\n".join(row[i : i + LINE] for i in range(0, len(row), LINE)) for row in rows)
    return "".join(f">r{number}\n{row}\n" for number, row in enumerate(wrapped)).encode()


def as_jsonl(rows: list[str]) -> bytes:
    return "".join(json.dumps({"record": f"r{n}", "text": row}) + "\n" for n, row in enumerate(rows)).encode()


def linked(folder: Path, suffix: str, count: int, content: Callable[[int], bytes]) -> None:
    for number in range(count):
        path = folder / f"{number:07d}{suffix}"
        if number < DISTINCT:
            path.write_bytes(content(number))
        else:
            path.hardlink_to(folder / f"{number % DISTINCT:07d}{suffix}")


def gzip_files(suffix: str, count: int, spell: Callable[[list[str]], bytes], folder: Path) -> None:
    linked(folder, suffix, count, lambda seed: igzip.compress(spell(records(150, seed))))


def small_files(folder: Path) -> None:
    for number, row in enumerate(records(3000, 0)):
        (folder / f"{number:07d}.fa").write_bytes(as_fasta([row]))


INPUTS: dict[str, Callable[[Path], object]] = {
    "600 gzip": functools.partial(gzip_files, ".fa.gz", 600, as_fasta),
    "200 gzip": functools.partial(gzip_files, ".fa.gz", 200, as_fasta),
    "200 jsonl": functools.partial(gzip_files, ".jsonl.gz", 200, as_jsonl),
    "3,000 small": small_files,
    "3,000 joined": lambda folder: (folder / "all.fa").write_bytes(as_fasta(records(3000, 0))),
    "genome": lambda folder: write_fasta(folder / "genome.fa", 3_000_000_000),
    "million": lambda folder: linked(folder, ".fa", 1_000_000, lambda seed: as_fasta(records(1, seed))),
}


class Bench:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.out = scratch, scratch / "out"

    def input(self, name: str) -> Path:
        if not (folder := self.scratch / name).exists():
            draft = Path(tempfile.mkdtemp(dir=self.scratch))
            INPUTS[name](draft)
            draft.rename(folder)
        return folder

    def start(self, name: str, *options: str, core: int | None = None, script: str = "") -> subprocess.Popen:
        command = [sys.executable, *(["-c", script] if script else ["-m", "hf_dnatok_cli"]), "encode"]
        command += [common.folder(MODEL), str(self.input(name)), "-o", str(self.out), *options]
        pinned = [] if core is None else ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[core])]
        command = [*pinned, *command, "--no-progress", f"--max-length={MAX_LENGTH}"]
        return subprocess.Popen(command, env=os.environ | {"HF_DNATOK_WAIT": "1"}, stdout=subprocess.DEVNULL)

    def timed(self, *starts: Callable[[], subprocess.Popen], watch: bool = False) -> tuple[float, int]:
        """Return the seconds of commands that run together and, if `watch`, the peak memory of the first."""
        shutil.rmtree(self.out, ignore_errors=True)
        began, processes, peak = time.perf_counter(), [start() for start in starts], 0
        while watch and processes[0].poll() is None:
            with contextlib.suppress(psutil.Error):  # Pages that processes share are counted once.
                family = [parent := psutil.Process(processes[0].pid), *parent.children()]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.05)
        if any([process.wait() for process in processes]):  # noqa: C419 (all must end)
            raise SystemExit("the command failed")
        return time.perf_counter() - began, peak

    def best(self, name: str, *options: str, runs: int = 2) -> float:
        return min(self.timed(lambda: self.start(name, *options))[0] for _ in range(runs))

    def ids(self, name: str) -> str:
        """Check the output's first row against the stock tokenizer, and return a hash of all its ids."""
        digest, shards = hashlib.sha256(), pyarrow.dataset.dataset(self.out)
        text = next(read_sequences(min(self.input(name).iterdir()))).sequence[:RECORD].upper()
        wanted = common.pair_of(MODEL)[1](text, truncation=True, max_length=MAX_LENGTH)["input_ids"]
        common.require_equal(shards.head(1)["input_ids"][0].as_py(), wanted)
        for batch in shards.to_batches(columns=["input_ids"]):
            digest.update(batch[0].flatten().to_numpy())
        return digest.hexdigest()

    def ranks(self) -> Iterator[Row]:
        name = "600 gzip"
        self.timed(lambda: self.start("3,000 joined"))  # It may have to compile.
        one, ids = self.timed(lambda: self.start(name, core=0))[0], self.ids(name)
        starts = (
            functools.partial(self.start, name, f"--rank={r}", "--world-size=2", core=r) for r in (0, 1)
        )
        two = self.timed(*starts)[0]
        common.require_equal(self.ids(name), ids)
        label = "Two ranks on a core each, over one on one core; 1.8 Gbp in 600 gzip files"
        yield [label, f"{two:.1f} s, {one:.1f} s", "1.8x", f"{one / two:.2f}x"]

    def ray(self) -> Iterator[Row]:
        from tests.corpus import ray_cluster

        def cpu_seconds() -> dict[int, float]:
            found = {}
            for process in psutil.Process(head).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    found[process.pid] = sum(process.cpu_times()[:2])
            return found

        def on_ray(name: str) -> tuple[float, float]:
            """Return the CPU seconds of the driver and of the cluster."""
            shutil.rmtree(self.out, ignore_errors=True)
            used, before = cpu_seconds(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            idle, driver = sum(used.values()), self.start(name, "--ray", address)
            while driver.returncode is None:  # Workers end with their driver, so they are sampled meanwhile.
                used |= cpu_seconds()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    driver.wait(0.2)
            common.require_equal(driver.returncode, 0)
            own = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            return own, sum(used.values()) - idle

        # The start-up is the time of the same command on 60 Mbp.
        small, large = "3,000 joined", "600 gzip"
        here = -self.best(small) + self.best(large)  # in this order, to leave the large output
        ids = self.ids(large)
        with ray_cluster.started() as (address, head):
            on_ray(small)  # It may have to compile.
            seconds = self.best(large, "--ray", address, runs=1) - self.best(small, "--ray", address, runs=1)
            start_up, whole = on_ray(small), on_ray(large)
        common.require_equal(self.ids(large), ids)
        driver, cluster = (total - first for total, first in zip(whole, start_up, strict=True))
        shares = f"{driver / (driver + cluster):.1%}; {whole[0] / sum(whole):.0%}"
        label = "The Ray driver's share of the CPU time, on 1.8 Gbp: after its start-up; with it"
        yield [label, f"{whole[0]:.1f} s of {sum(whole):.1f} s", "3%", shares]
        label = "Ray against the default, both after their start-up"
        yield [label, f"{seconds:.1f} s, {here:.1f} s", "1.15x", f"{seconds / here:.2f}x"]

    def genome(self) -> Iterator[Row]:
        seconds = self.best("genome")
        peak = self.timed(lambda: self.start("genome"), watch=True)[1]
        self.ids("genome")
        yield ["One FASTA file of 3 Gbp", f"{seconds:.1f} s", "1 GB", f"{peak / 1e9:.2f} GB"]

    def _against(self, name: str, other: str) -> tuple[str, float, float]:
        """Return the seconds of two forms of the same records, their ratio, and that of the shards' bytes."""
        found = []
        for one in (name, other):
            seconds = self.best(one, runs=3)
            found.append(
                (seconds, sum(file.stat().st_size for file in self.out.glob("part-*")), self.ids(one))
            )
        (ours, size, ids), (theirs, other_size, other_ids) = found
        common.require_equal(ids, other_ids)
        return f"{ours:.2f} s, {theirs:.2f} s", ours / theirs, size / other_size

    def small(self) -> Iterator[Row]:
        seconds, ratio, size = self._against("3,000 small", "3,000 joined")
        label = "3,000 files of 20 kb, against one file: time; bytes"
        yield [label, seconds, "1.5x; 1.1x", f"{ratio:.2f}x; {size:.2f}x"]

    def jsonl(self) -> Iterator[Row]:
        seconds, ratio, _ = self._against("200 jsonl", "200 gzip")
        yield ["`jsonl.gz` against `fa.gz`; 600 Mbp in 200 files", seconds, "1.25x", f"{ratio:.2f}x"]

    def plan(self) -> Iterator[Row]:
        rank = functools.partial(self.start, "million", "--rank=7", "--world-size=64")
        seconds, peak = self.timed(functools.partial(rank, script=PLAN_ONLY), watch=True)
        yield ["Planning a million files", "", "30 s; 1 GB", f"{seconds:.1f} s; {peak / 1e9:.2f} GB"]

    def batches(self) -> Iterator[Row]:
        import datasets

        def rate(batches: Iterable[Any]) -> float:
            began = time.perf_counter()
            return sum(batch["input_ids"].numel() for batch in batches) / (time.perf_counter() - began)

        for name, size, length in ((MODEL, 64, 512), ("evo2-bionemo", 16, 8192)):
            job = Job(
                common.folder(name), sorted(self.input("200 gzip").iterdir())[:40], Options(max_length=length)
            )
            encode_corpus(job, out := self.scratch / f"shards-{name}")
            collator = DNACollator(common.pair_of(name)[0], "causal")
            stream = datasets.load_dataset(str(out), split="train", streaming=True, columns=["input_ids"])
            stream = stream.shuffle(seed=0).with_format("numpy")
            rows = (ids for batch in load_shards(out, dict, size) for ids in batch["input_ids"])
            stored = pyarrow.dataset.dataset(out).to_table(["input_ids"])[0].to_numpy()
            common.require_equal(*(sorted(hash(ids.tobytes()) for ids in side) for side in (rows, stored)))
            del stored
            theirs = rate(map(collator, stream.iter(size)))
            ours = max(rate(load_shards(out, collator, size)) for _ in range(2))
            label = f"Shards to batches against `load_dataset(streaming=True)`; {name}, {size} x {length:,}"
            yield [
                label,
                f"{ours / 1e6:.0f}, {theirs / 1e6:.0f} million ids/s",
                "5x",
                f"{ours / theirs:.1f}x",
            ]


MEASURES = ("ranks", "ray", "genome", "small", "jsonl", "plan", "batches")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"any of {', '.join(MEASURES)}")
    parser.add_argument("--scratch", type=Path, help="where to keep the generated files for later runs")
    parser.add_argument("--prepare", action="store_true", help="only generate the files")
    options = parser.parse_args(arguments)
    with (
        contextlib.nullcontext(options.scratch)
        if options.scratch
        else tempfile.TemporaryDirectory() as scratch
    ):
        bench = Bench(Path(scratch))
        for name in INPUTS:
            bench.input(name)
        if not options.prepare:
            rows = (row for name in options.measures or MEASURES for row in getattr(bench, name)())
            common.table("Corpora", ["Comparison", "Measured", "Target", "Result"], rows)


if __name__ == "__main__":
    main()
