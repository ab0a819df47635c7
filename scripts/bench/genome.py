"""Reading a genome, beside pyfaidx."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyfaidx

from hf_dnatok import Genome, GenomeWindows
from scripts.bench.common import Draw, genome, race, require_equal, seconds, table, times

_WIDTH = 60
_OPENING = """
import sys, time
from hf_dnatok import Genome, GenomeWindows
start = time.perf_counter()
genome = Genome(sys.argv[1])
opened = time.perf_counter()
GenomeWindows(genome, 2400, 10_000_000)[0]
print(opened - start, time.perf_counter() - opened)
"""


def write_genome(path: Path, contigs: int, copies: int) -> None:
    """Write FASTA in lines of 60, with no index. Each contig is `copies` of the soft-masked sample."""
    sample = np.frombuffer(genome("soft-masked").encode(), np.uint8)
    lines = np.full((len(sample) // _WIDTH, _WIDTH + 1), ord("\n"), np.uint8)
    lines[:, :_WIDTH] = sample[: len(lines) * _WIDTH].reshape(-1, _WIDTH)
    with path.open("wb") as file:
        for contig in range(1, contigs + 1):
            file.write(b">chr%d\n" % contig)
            for _ in range(copies):
                file.write(lines.data)


def _regions(ours: Genome, count: int, length: int) -> Draw:
    names = np.array(list(ours.lengths), object)

    def draw(seed: int) -> Any:
        random = np.random.default_rng(seed)
        starts = random.integers(min(ours.lengths.values()) - length, size=count)
        return random.choice(names, count).tolist(), starts, starts + length

    return draw


def _fetch_row(ours: Genome, theirs: Any, count: int, length: int) -> list[str]:
    def one_by_one(regions: Any) -> list[str]:
        names, starts, ends = regions
        return [theirs[n][s:e] for n, s, e in zip(names, starts.tolist(), ends.tolist(), strict=True)]

    mine, other = race(lambda regions: ours.fetch(*regions), one_by_one, _regions(ours, count, length))
    return [f"{count:,} x {length:,}", f"{count / mine:,.0f}", f"{count / other:,.0f}", times(other / mine)]


def _windows_row(ours: Genome, theirs: Any, count: int, length: int) -> list[str]:
    windows = GenomeWindows(ours, length, 10_000_000)

    def draw(seed: int) -> list[int]:
        return np.random.default_rng(seed).integers(len(windows), size=count).tolist()

    batch = windows.__getitems__(draw(0))
    require_equal(batch.sequences, [theirs[w.name][w.start : w.end] for w in batch])
    require_equal([windows[index] for index in draw(0)], list(batch))
    calls = (
        windows.__getitems__,
        lambda indices: list(windows.__getitems__(indices)),
        lambda indices: [windows[index] for index in indices],
    )
    return [f"{count} x {length:,}", *(f"{seconds(call, draw) * 1e6:.0f}" for call in calls)]


def _opening_row(label: str, path: Path) -> list[str]:
    done = subprocess.run([sys.executable, "-c", _OPENING, path], capture_output=True, check=True, text=True)
    return [label, *(f"{float(part):.3f}" for part in done.stdout.split())]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.fa"), Path(folder, "large.fa")
        write_genome(small, 1, 1)
        write_genome(large, 24, 18)
        _opening_row("", small)  # compiles
        opening = [_opening_row("No index, first time", large), _opening_row("No index, again", large)]
        pyfaidx.Faidx(large)
        large.touch()  # so that nothing is in the cache
        Path(f"{large}.fai").touch()
        opening += [_opening_row("Indexed, first time", large), _opening_row("Indexed, again", large)]
        table(
            "Opening a FASTA file of 1 Gbp in a new process, in seconds",
            ["File", "Genome", "GenomeWindows and its first item"],
            opening,
        )
        for label, path in (("2.3 Mbp", small), ("1 Gbp", large)):
            ours, theirs = Genome(path), pyfaidx.Fasta(path, as_raw=True)
            for name, length in ours.lengths.items():  # A long run has touched every page.
                ours.fetch(name, 0, length)
            table(
                f"Random windows a second from a FASTA file of {label}, on one thread",
                ["Windows in a call", "fetch", "pyfaidx", "Ratio"],
                (_fetch_row(ours, theirs, *size) for size in ((64, 1000), (4096, 1000), (1024, 8192))),
            )
        table(
            "A batch from GenomeWindows on the same file, in microseconds",
            ["Batch", "As a DataLoader takes it", "As Trainer takes it", "One item at a time"],
            (_windows_row(ours, theirs, *size) for size in ((64, 2400), (64, 6000), (32, 8192))),
        )
