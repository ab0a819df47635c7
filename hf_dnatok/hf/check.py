"""The work of `hf-dnatok check`: comparing a tokenizer's kernels with its reference, and timing both."""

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

from hf_dnatok.compiler.class_rules import CLOSE_TAG, OPEN_TAG
from hf_dnatok.core import drivers
from hf_dnatok.core.checks import probes, random_bases
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.errors import MismatchError, Unsupported
from hf_dnatok.files import read_batches
from hf_dnatok.hf.calls import call_request, text_encoder
from hf_dnatok.hf.conversion import stock_copy
from hf_dnatok.hf.tokenizer import DNATokenizerFast

_PIECE = 1 << 20  # Rust needs hundreds of bytes for each base of a row
_SEEDS = 5
_SHORT, _SINGLE_CALLS = 10_000, 200  # up to this many rows shorter than that are also encoded alone
_SHIFT = 251  # bases from the start of one timed row to that of the next

Named = tuple[list[str], list[str]]  # names and texts


def generated(tokenizer: DNATokenizerFast) -> Iterator[Named]:
    """Yield batches of generated text."""
    for seed in range(1, _SEEDS + 1):
        texts = probes(text_encoder(tokenizer).reference, 20_000 * seed, seed)
        yield [f"the generated text {text[:40]!r}, of length {len(text):,}" for text in texts], texts


def from_files(tokenizer: DNATokenizerFast, paths: Iterable[Path], column: str | None) -> Iterator[Named]:
    """Yield batches of the records as they are written, long ones in pieces, and for Carbon after its tag."""
    opening = OPEN_TAG * bool(text_encoder(tokenizer).reference.regions)
    for path in paths:
        for batch in read_batches(path, column=column):
            names, texts, size = [], [], 0
            for name, sequence in zip(batch.names.to_pylist(), batch.sequences.to_pylist(), strict=True):
                for start in range(0, max(len(sequence), 1), _PIECE):
                    names.append(f"{path}, record {name!r}, from base {start:,}")
                    texts.append(opening + sequence[start : start + _PIECE])
                    if (size := size + len(texts[-1])) >= _PIECE:
                        yield names, texts
                        names, texts, size = [], [], 0
            if texts:
                yield names, texts


def _calls(
    tokenizer: DNATokenizerFast, texts: list[str]
) -> Iterator[tuple[Sequence[int], Callable[..., Any]]]:
    """Yield calls that between them take every driver, each with the rows that it is for."""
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
    """Raise `MismatchError` at the first difference. Return how many characters were compared."""
    checked, total = copy.copy(tokenizer), 0
    checked._validate, checked._gpu_threshold = 1.0, 0
    for names, texts in batches:
        texts = list(map(text_encoder(checked).reference.cutter.acceptable, texts))
        for rows, call in _calls(checked, texts):
            try:
                call([texts[row] for row in rows])
            except MismatchError as error:
                row = re.match(r"row (\d+)", str(error))
                raise MismatchError(
                    names[rows[int(row[1])]] + str(error)[row.end() :] if row else error
                ) from None
            with contextlib.suppress(Unsupported):
                for fault in text_encoder(checked).routes.faults.values():  # the next route made up for it
                    raise MismatchError(fault)
        total += sum(map(len, texts))
    return total


def reference_name(tokenizer: DNATokenizerFast) -> str:
    """Say what `compare` compares with."""
    if text_encoder(tokenizer).reference.reader:
        return "the class's rule in plain Python"
    return "Rust" if tokenizer._backend.own_class(tokenizer) is None else "Rust and the model's own class"


def rates(tokenizer: DNATokenizerFast, rows: int, length: int) -> dict[str, float]:
    """Measure bases a second to padded arrays: on a GPU if there is one, on the CPU, and in Rust."""
    bases = random_bases(Random(0), length + rows * _SHIFT)
    reference = text_encoder(tokenizer).reference
    texts = [reference.cutter.acceptable(bases[row * _SHIFT : row * _SHIFT + length]) for row in range(rows)]
    texts = [OPEN_TAG + text + CLOSE_TAG for text in texts] if reference.regions else texts
    device, padding = tokenizer.device, tokenizer.pad_token is not None
    options = {"padding": padding, "return_tensors": "np" if device == "cpu" else "pt", "verbose": False}

    def rate(call: Callable[..., Any], texts: list[str], repeat: int) -> float:
        def run() -> None:
            call(texts, **options)
            if device != "cpu":
                torch_module().cuda.synchronize(device)

        return len(texts) * length / min(timeit.repeat(run, number=1, repeat=repeat))

    found, timed, stock = {}, copy.copy(tokenizer), stock_copy(tokenizer)
    for name, threshold in {device: 0, "cpu": math.inf}.items():
        timed._gpu_threshold = threshold
        found[name] = rate(timed, texts, 10)

    def in_rust(rows: list[str], **options: Any) -> Any:
        if reference.reader:  # which no stock tokenizer can stand in for
            return drivers.in_rust(
                reference, tuple(rows), call_request(tokenizer, len(rows), **options), "cpu"
            )
        return stock(reference.cut_kmers(rows), **options)

    return found | {"Rust": rate(in_rust, texts[:256], 2)}
