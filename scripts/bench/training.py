"""Time `hf-dnatok train` and `train_new_from_iterator` against Rust's trainer, each in a fresh process.

The code is that of the installed packages. The DNA is new sequence, not copies: a Markov chain fitted to a
real genome, with families of diverged repeats and microsatellites laid over it.
Peak memory is read from /proc, so this needs Linux.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from hf_dnatok.files import read_sequences
from scripts.bench.common import SHARED, table, times
from scripts.bench.text import GPT2

GENOME = Path(__file__).parents[3] / "shared/genomes/human_hg38_chr2_softmasked.fa.gz"
ORDER = 8
CHUNK = 1_000_000
ROW = 1000

PEAK = """
import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""
OURS = "from hf_dnatok_cli import app\napp()"
RUST_IMPORTS = "import sys\nfrom tokenizers import Tokenizer, models, trainers\n"
RUST = f"""{RUST_IMPORTS}
special = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
trainer = trainers.BpeTrainer(vocab_size=int(sys.argv[2]), special_tokens=special, show_progress=False)
tokenizer = Tokenizer(models.BPE())
tokenizer.train_from_iterator((line.strip() for line in open(sys.argv[1]) if line[0] != ">"), trainer)
tokenizer.save(sys.argv[3])
"""
# Prints the seconds of the call and its peak memory, above that of the tokenizer and the texts.
FROM_ITERATOR = """
import pathlib, re, sys, sysconfig, time
from transformers import PreTrainedTokenizerFast
from hf_dnatok import DNATokenizerFast

side, model, megabytes, output = sys.argv[1:]
tokenizer = (DNATokenizerFast if side == "ours" else PreTrainedTokenizerFast).from_pretrained(model)
texts, size = [], 0
for path in sorted(pathlib.Path(sysconfig.get_path("purelib")).rglob("*.py")):
    if size < 1e6 * int(megabytes):
        texts.append(path.read_text("utf-8", "replace"))
        size += path.stat().st_size
tokenizer.train_new_from_iterator(texts[:9], 300, show_progress=False)  # loads the kernels
memory = lambda name: 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
before, start = memory("VmRSS"), time.perf_counter()
trained = tokenizer.train_new_from_iterator(texts, 32_000, show_progress=False)
print(time.perf_counter() - start, memory("VmHWM") - before)
trained.backend_tokenizer.save(output)
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


@numba.njit
def _walk(thresholds: np.ndarray, draws: np.ndarray) -> np.ndarray:
    bases, context = np.empty(len(draws), np.uint8), 0
    for at, draw in enumerate(draws):
        row = thresholds[context]
        bases[at] = base = int(draw > row[0]) + int(draw > row[1]) + int(draw > row[2])
        context = (4 * context + base) % len(thresholds)
    return bases


def _chunks(genome: Path, count: int) -> Iterator[np.ndarray]:
    """Yield `count` megabases, as the numbers 0 to 3."""
    text = "".join(record.sequence for record in read_sequences(genome)).upper()
    real = np.frombuffer(text.encode().translate(bytes.maketrans(b"ACGT", bytes(range(4)))), np.uint8)
    real = real[real < 4]
    kmers = np.convolve(real, 4 ** np.arange(ORDER + 1), "valid")
    counts = np.bincount(kmers, minlength=4 ** (ORDER + 1)).reshape(-1, 4) + 0.25
    thresholds = (counts / counts.sum(1, keepdims=True)).cumsum(1)
    rng = np.random.default_rng(0)
    families = [real[start : start + 300] for start in rng.integers(len(real) - 300, size=200)]
    for _ in range(count):
        chunk = _walk(thresholds, rng.random(CHUNK))
        for start in rng.integers(CHUNK - 300, size=800):  # a fifth of the bases; one family has over a third
            copy = families[rng.zipf(1.5) % len(families)]
            chunk[start : start + 300] = np.where(rng.random(300) < 0.15, rng.integers(4, size=300), copy)
        for start in rng.integers(CHUNK - 300, size=300):
            repeat = np.tile(rng.integers(4, size=rng.integers(1, 6)), rng.integers(5, 25))
            chunk[start : start + len(repeat)] = repeat
        yield chunk


def write_corpus(path: Path, genome: Path, megabases: int, *, rows: bool) -> str:
    """Write FASTA in 1 kb records, or as one. Return the most frequent pair of bases."""
    pairs = np.zeros(16, np.int64)
    with path.open("wb") as file:
        file.write(b"" if rows else b">chromosome\n")
        for chunk in _chunks(genome, megabases):
            lines = chunk.reshape(-1, ROW)
            pairs += np.bincount((4 * lines[:, :-1] + lines[:, 1:]).ravel(), minlength=16)
            for line in np.frombuffer(b"ACGT", np.uint8)[lines]:
                file.write(b">row\n" * rows + line.tobytes() + b"\n")
    return "".join("ACGT"[base] for base in divmod(pairs.argmax(), 4))


def _run(program: str, *arguments: object) -> Cost:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", PEAK + program, *map(str, arguments)])
    return Cost(time.perf_counter() - start, 1024 * int(output))


def _model(path: Path) -> tuple[dict[str, int], list[list[str]]]:
    model = json.loads(path.read_text())["model"]
    return model["vocab"], model["merges"]


def measure(scratch: Path, genome: Path, small: int, large: int) -> Iterator[list[str]]:
    corpus, folder, reference = (scratch / name for name in ("corpus.fa", "ours", "rust.json"))

    def train(tokens: int) -> Cost:
        return _run(OURS, "train", corpus, "--vocab-size", tokens, "-o", folder, "--overwrite", "--quiet")

    write_corpus(corpus, genome, 5, rows=True)
    train(4096)  # compiles the kernels
    corpus.write_text(">a\n" + "GATTACA" * 10_000)
    idle, rust_idle = train(12), _run(RUST_IMPORTS)
    yield ["Start-up", "", f"{idle.seconds:.1f}", "", "", f"{rust_idle.seconds:.1f}", "", ""]
    for megabases, rows in [(small, True), (large, True), (small, False), (large, False)]:
        first_merge = write_corpus(corpus, genome, megabases, rows=rows)
        name = f"{megabases} Mb, {'1 kb rows' if rows else 'one word'}"
        for tokens in (4096, 32_000) if rows else (4096,):
            cost = train(tokens)
            vocab, merges = result = _model(folder / "tokenizer.json")
            if len(vocab) != tokens or "".join(merges[0]) != first_merge:
                raise SystemExit(f"wrong vocabulary from {megabases} Mb")
            compared = ["", "", ""]
            if rows and megabases == small:  # Rust has no room for more, and is quadratic in a word
                rust = _run(RUST, corpus, tokens, reference)
                if result != _model(reference):
                    raise SystemExit(f"the {tokens} tokens differ from Rust's")
                memory = (rust.peak_bytes - rust_idle.peak_bytes) / (megabases * CHUNK)
                compared = [f"{rust.seconds:.1f}", f"{memory:.0f}", times(rust.seconds / cost.seconds)]
            memory = (cost.peak_bytes - idle.peak_bytes) / (megabases * CHUNK)
            rate = megabases / cost.seconds
            yield [name, f"{tokens:,}", f"{cost.seconds:.1f}", f"{rate:.0f}", f"{memory:.1f}", *compared]


def measure_byte_level(scratch: Path, megabytes: int) -> Iterator[list[str]]:
    def train(side: str, model: object) -> Cost:
        arguments = map(str, (side, model, megabytes, scratch / f"{side}.json"))
        seconds, peak = subprocess.check_output([sys.executable, "-c", FROM_ITERATOR, *arguments]).split()
        return Cost(float(seconds), int(peak))

    for name, model in {"GPT-2": GPT2, "Qwen3": SHARED / "more-models/qwen3"}.items():
        ours, rust = train("ours", model), train("rust", model)
        if _model(scratch / "ours.json") != _model(scratch / "rust.json"):
            raise SystemExit(f"the tokens for {name} differ from Rust's")
        costs = [f"{cost.seconds:.2f} s, {cost.peak_bytes / 1e6:.0f} MB" for cost in (ours, rust)]
        yield [name, *costs, times(rust.seconds / ours.seconds)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabases", type=int, default=50, help="size of the corpus that Rust gets too")
    parser.add_argument("--scale", type=int, default=10, help="how many times larger the large corpus is")
    parser.add_argument("--genome", type=Path, default=GENOME, help="real sequence to imitate")
    parser.add_argument("--code", type=int, default=25, help="megabytes of code for byte-level BPE")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        title = f"`train_new_from_iterator`: 32,000 tokens from {options.code} MB of Python, and peak memory"
        table(
            title, ["Pipeline", "Ours", "Rust", "Speed-up"], measure_byte_level(Path(scratch), options.code)
        )
        table(
            "`hf-dnatok train`: times include start-up, and memory is the peak above it",
            [
                "Corpus",
                "Tokens",
                "Seconds",
                "Mb/s",
                "Bytes/base",
                "Rust seconds",
                "Rust bytes/base",
                "Speed-up",
            ],
            measure(Path(scratch), options.genome, options.megabases, options.megabases * options.scale),
        )


if __name__ == "__main__":
    main()
