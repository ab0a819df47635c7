"""Compare a tokenizer's kernels with its reference, and time both."""

import contextlib
import copy
import functools
import math
import re
import timeit
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

from hf_dnatok.core.probes import random_bases
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.errors import MismatchError, Unsupported
from hf_dnatok.files import read_batches
from hf_dnatok.hf.tokenizer import DNATokenizerFast

_PIECE = 1 << 20  # Rust needs hundreds of bytes for each base of a row
_SEEDS = 5
_SHORT, _SINGLE_CALLS = 10_000, 200  # rows of a batch that are also encoded alone
_SHIFT = 251  # between the rows that are timed

Named = tuple[list[str], list[str]]  # names and texts


def generated(tokenizer: DNATokenizerFast) -> Iterator[Named]:
    for seed in range(1, _SEEDS + 1):
        texts = tokenizer._encoder().reference.probes(20_000 * seed, seed)
        yield [f"the generated text {text[:40]!r}, of length {len(text):,}" for text in texts], texts


def from_files(paths: Iterable[Path], column: str | None) -> Iterator[Named]:
    """The records as they are written, long ones in pieces."""
    for path in paths:
        for batch in read_batches(path, column=column):
            names, texts, size = [], [], 0
            for name, sequence in zip(batch.names.to_pylist(), batch.sequences.to_pylist(), strict=True):
                for start in range(0, max(len(sequence), 1), _PIECE):
                    names.append(f"{path}, record {name!r}, from base {start:,}")
                    texts.append(sequence[start : start + _PIECE])
                    if (size := size + len(texts[-1])) >= _PIECE:
                        yield names, texts
                        names, texts, size = [], [], 0
            if texts:
                yield names, texts


def _calls(
    tokenizer: DNATokenizerFast, texts: list[str]
) -> Iterator[tuple[Sequence[int], Callable[..., Any]]]:
    """Calls that between them take every driver, each with the rows that it is for."""
    tensors = "np" if tokenizer.device == "cpu" else "pt"
    cut = {"truncation": True, "max_length": 64, "padding": tokenizer.pad_token is not None}
    yield range(len(texts)), functools.partial(tokenizer.encode_flat, return_tensors=tensors)
    yield (
        range(len(texts)),
        functools.partial(tokenizer, return_tensors=tensors if cut["padding"] else None, **cut),
    )
    for row in [row for row, text in enumerate(texts) if len(text) < _SHORT][:_SINGLE_CALLS]:
        yield [row], functools.partial(tokenizer, verbose=False)


def compare(tokenizer: DNATokenizerFast, batches: Iterable[Named]) -> int:
    """Raise `MismatchError` at the first difference. Returns how many characters were compared."""
    checked, total = copy.copy(tokenizer), 0
    checked.__dict__.update(_tracker=tokenizer._tracker, _validate=1.0, _gpu_threshold=0, _quiet=True)
    for names, texts in batches:
        texts = list(map(checked._encoder().reference.cutter.acceptable, texts))
        for rows, call in _calls(checked, texts):
            try:
                call([texts[row] for row in rows])
            except MismatchError as error:
                row = re.match(r"row (\d+)", str(error))
                raise MismatchError(
                    names[rows[int(row[1])]] + str(error)[row.end() :] if row else error
                ) from None
            with contextlib.suppress(Unsupported):
                for fault in checked._encoder().routes.faults.values():  # which the next route made up for
                    raise MismatchError(fault)
        total += sum(map(len, texts))
    return total


def rates(tokenizer: DNATokenizerFast, rows: int, length: int) -> dict[str, float]:
    """Bases a second from random rows to padded arrays: on a GPU if there is one, on the CPU, and in Rust."""
    bases = random_bases(Random(0), length + rows * _SHIFT)
    reference = tokenizer._encoder().reference
    texts = [reference.cutter.acceptable(bases[row * _SHIFT : row * _SHIFT + length]) for row in range(rows)]
    device, padding = tokenizer.device, tokenizer.pad_token is not None
    options = {"padding": padding, "return_tensors": "np" if device == "cpu" else "pt", "verbose": False}

    def rate(call: Callable[..., Any], texts: list[str], repeat: int) -> float:
        def run() -> None:
            call(texts, **options)
            if device != "cpu":
                torch_module().cuda.synchronize(device)

        return len(texts) * length / min(timeit.repeat(run, number=1, repeat=repeat))

    found = {}
    for name, threshold in {device: 0, "cpu": math.inf}.items():
        twin = copy.copy(tokenizer)
        twin.__dict__.update(_tracker=tokenizer._tracker, _gpu_threshold=threshold, _quiet=True)
        found[name] = rate(twin, texts, 10)
    with reference.borrow() as backend:
        stock = tokenizer._stock_twin(backend)
        return found | {"Rust": rate(lambda rows, **kw: stock(reference.prepare(rows), **kw), texts[:256], 2)}
