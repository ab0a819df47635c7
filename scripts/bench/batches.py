"""Whole training batches from a `DataLoader` in one process, against the usual pipeline."""

import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyfaidx
import torch
from torch.utils.data import DataLoader
from transformers import DataCollatorForLanguageModeling

from hf_dnatok import DNACollator, GenomeWindows
from scripts.bench.common import genome, pair_of, require_equal, table, times

# The model, the rows and bases of a batch, and its max_length.
CASES = [("dnabert2", 64, 2400, 512), ("nt-v2", 64, 6000, None), ("plantcaduceus", 32, 8192, None)]
SAMPLES = 1_000_000
_COMPLEMENTS = str.maketrans("ACGT", "TGCA")


class Usual:
    """A window from pyfaidx, upper-cased, perhaps flipped, and tokenized."""

    def __init__(self, path: Path, tokenizer: Any, length: int, max_length: int | None) -> None:
        self.contig, self.tokenizer, self.length = (
            pyfaidx.Fasta(str(path), as_raw=True)["chr"],
            tokenizer,
            length,
        )
        self.options = {"truncation": bool(max_length), "max_length": max_length}

    def __len__(self) -> int:
        return SAMPLES

    def item(self, start: int, flip: bool) -> Any:
        sequence = self.contig[start : start + self.length].upper()
        return self.tokenizer(sequence.translate(_COMPLEMENTS)[::-1] if flip else sequence, **self.options)

    def __getitem__(self, index: int) -> Any:
        return self.item(random.randrange(len(self.contig) - self.length), random.random() < 0.5)


def _milliseconds(*loaders: Iterable[Any], rounds: int = 5, turn: float = 0.1) -> list[float]:
    """The median time of each loader's batches. They take turns, after one batch to warm up."""
    streams: list[Iterator[Any]] = [iter(loader) for loader in loaders]
    taken: list[list[float]] = [[] for _ in loaders]
    for batches in streams:
        next(batches)
    for _ in range(rounds):
        for batches, spent in zip(streams, taken, strict=True):
            now = began = time.perf_counter()
            while now - began < turn:
                next(batches)
                spent.append(-now + (now := time.perf_counter()))
    return [1e3 * statistics.median(spent) for spent in taken]


def _loader(rows: Any, size: int, collator: Callable[[Any], Any]) -> DataLoader:
    order = torch.utils.data.RandomSampler(rows, replacement=True, num_samples=100 * SAMPLES)
    return DataLoader(rows, size, sampler=order, collate_fn=collator)


def _unmasked(batch: Any) -> list[list[int]]:
    ids = torch.where(batch["labels"] == -100, batch["input_ids"], batch["labels"])
    return [row[kept].tolist() for row, kept in zip(ids, batch["attention_mask"].bool(), strict=True)]


def _from_genome(path: Path, name: str, size: int, length: int, max_length: int | None) -> list[str]:
    ours, stock = pair_of(name)
    usual, windows = Usual(path, stock, length, max_length), GenomeWindows(path, length, SAMPLES)
    options = {"max_length": max_length, "reverse_complement": 0.5}
    plain, weighted = (DNACollator(ours, "mlm", repeat_weight=weight, **options) for weight in (None, 0.1))
    for window, ids in zip(windows[:8], _unmasked(plain(windows[:8])), strict=True):
        require_equal(ids in [usual.item(window.start, flip)["input_ids"] for flip in (False, True)], True)
    theirs, mine, with_weights = _milliseconds(
        _loader(usual, size, DataCollatorForLanguageModeling(stock)),
        _loader(windows, size, plain),
        _loader(windows, size, weighted),
    )
    ratios = [with_weights / mine]
    for label_of in (lambda bases: (bases >= ord("a")).view(np.int8), lambda bases: bases % 5):
        rows = [
            {
                "sequence": window.sequence,
                "labels": label_of(np.frombuffer(window.sequence.encode(), np.int8)),
            }
            for window in windows[: 16 * size]
        ]
        with warnings.catch_warnings(action="ignore"):  # of features that share a token
            unlabelled, labelled = _milliseconds(
                _loader(rows, size, plain), _loader(rows, size, DNACollator(ours, **options))
            )
        ratios.append(labelled / unlabelled)
    costs = (f"{ratio:.2f}x" for ratio in ratios)
    return [f"{name}, {size} x {length:,}", f"{theirs:.0f}", f"{mine:.2f}", times(theirs / mine), *costs]


def _from_ids(path: Path, name: str, size: int, length: int, max_length: int | None) -> list[str]:
    ours, stock = pair_of(name)
    sequences = [window.sequence.upper() for window in GenomeWindows(path, length, 4 * size)]
    lists = ours(sequences, truncation=bool(max_length), max_length=max_length)["input_ids"]
    collator, cells = DNACollator(ours, "mlm"), []
    for form in (list, np.array, torch.tensor):
        rows = [{"input_ids": form(ids)} for ids in lists]
        require_equal(_unmasked(collator(rows[:size])), lists[:size])
        loaders = (_loader(rows, size, each) for each in (DataCollatorForLanguageModeling(stock), collator))
        theirs, mine = _milliseconds(*loaders, rounds=3)
        cells.append(f"{times(theirs / mine)} ({mine:.2f} ms)")
    return [f"{name}, {size} x {max(map(len, lists)):,}", *cells]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, bases = Path(folder, "genome.fa"), genome("soft-masked")
        path.write_text(">chr\n" + "".join(f"{bases[i : i + 60]}\n" for i in range(0, len(bases), 60)))
        table(
            "Masked-LM batches from a FASTA file, with strands flipped",
            [
                "Rows x bases",
                "Usual, ms",
                "Ours, ms",
                "Gain",
                "Cost with repeat weights",
                "With repeats as labels",
                "With each base as its label",
            ],
            (_from_genome(path, *case) for case in CASES),
        )
        table(
            "Masked-LM batches from tokenized rows, against `DataCollatorForLanguageModeling`",
            ["Rows x tokens", "Lists", "NumPy", "torch"],
            (_from_ids(path, *case) for case in CASES),
        )
