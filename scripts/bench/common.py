"""Inputs, timing and tables for the benchmarks."""

import functools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from hf_dnatok import DNATokenizerFast, read_sequences
from hf_dnatok.hf.conversion import stock_copy
from hf_dnatok.hf.python_classes import FAMILY_KEY

SHARED = Path(os.environ.get("HF_DNATOK_SHARED", Path(__file__).parents[3] / "shared"))
KINDS = ("dnabert2", "gena-lm", "nt-v2", "plantcaduceus")
HUMAN, ECOLI, CENTROMERE = (
    "human_hg38_chr2_softmasked.fa.gz",
    "ecoli_k12_mg1655.fa.gz",
    "human_grch37_chrX_centromere.fa.gz",
)
PADDED = {"padding": True, "return_tensors": "pt"}

Call = Callable[[Any], Any]
Draw = Callable[[int], Any]  # from a seed to an input that no other seed gives


@functools.cache
def records(file: str) -> list[str]:
    return [record.sequence for record in read_sequences(SHARED / "genomes" / file)]


@functools.cache
def genome(name: str) -> str:
    """ "human" and "ecoli" are upper-cased; "soft-masked" is the human file as it is."""
    return (
        records(HUMAN)[0]
        if name == "soft-masked"
        else records({"human": HUMAN, "ecoli": ECOLI}[name])[0].upper()
    )


def rows_from(source: str, count: int | None, length: int) -> Draw:
    """Rows from random places in `source`, or one string if `count` is None."""
    source *= -(-2 * length // len(source))

    def draw(seed: int) -> Any:
        starts = np.random.default_rng(seed).integers(len(source) - length, size=count or 1).tolist()
        rows = [source[start : start + length] for start in starts]
        return rows if count else rows[0]

    return draw


def bases(batch: Any) -> int:
    return len(batch) if isinstance(batch, str) else sum(map(len, batch))


def folder(name: str) -> str:
    return str(SHARED / "tokenizers" / name)


@functools.cache
def pair_of(name: str, device: str = "cpu") -> tuple[DNATokenizerFast, Any]:
    """Our tokenizer and the stock one. A family that is custom code has its Rust form for a stock one."""
    ours = DNATokenizerFast.from_pretrained(folder(name), device=device, model_max_length=10**30)
    if ours.init_kwargs.get(FAMILY_KEY) in (None, "EsmTokenizer"):
        return ours, AutoTokenizer.from_pretrained(
            folder(name), trust_remote_code=False, model_max_length=10**30
        )
    if ours.pad_token is None:
        ours.pad_token = "X"
    return ours, rust_form(ours)


def rust_form(ours: DNATokenizerFast) -> Any:
    return stock_copy(ours)


def seconds(call: Call, draw: Draw, budget: float = 0.15) -> float:
    """The median time of a call, freeing its result included, each on a new input. The first warms up."""
    times: list[float] = []
    began = time.perf_counter()
    while (
        len(times) < 2 or (len(times) < 6 and sum(times[1:]) < budget) or time.perf_counter() - began < budget
    ):
        group = [draw(len(times) + 1)]
        if times and times[-1] < 2e-4:  # drawing would disturb so short a call
            group += [draw(len(times) + 2 + i) for i in range(50)]
        for item in group:
            start = time.perf_counter()
            call(item)
            times.append(time.perf_counter() - start)
        if len(times) == 1 and times[0] < budget:
            began = time.perf_counter()
    return statistics.median(times[1:])


def plain(value: Any) -> Any:
    if hasattr(value, "items"):
        return {key: plain(item) for key, item in value.items()}
    if getattr(value, "dtype", None) == np.dtype(object):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def require_equal(found: Any, expected: Any) -> None:
    if plain(found) != plain(expected):
        raise SystemExit("the result that was to be timed differs from the reference")


def race(ours: Call, stock: Call, draw: Draw) -> tuple[float, float]:
    """The seconds of both, once they have given the same result."""
    require_equal(ours(draw(0)), stock(draw(0)))
    rounds = [(seconds(ours, draw), seconds(stock, draw))]
    if rounds[0][1] < 1:  # taking turns evens out a busy machine
        rounds += [(seconds(ours, draw), seconds(stock, draw)) for _ in range(2)]
    mine, theirs = map(statistics.median, zip(*rounds, strict=True))
    return mine, theirs


def race_call(name: str, draw: Draw, **options: Any) -> tuple[float, float]:
    """`race` for `__call__`, which must stay on the kernels."""
    ours, stock = pair_of(name)
    in_rust = ours.explain().rust_rows
    times = race(lambda batch: ours(batch, **options), lambda batch: stock(batch, **options), draw)
    if ours.explain().rust_rows > in_rust:
        raise SystemExit(f"rows went to Rust:\n{ours.explain()}")
    return times


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n| --- |{' ---: |' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
