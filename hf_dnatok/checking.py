"""Compare a tokenizer's kernels with its Rust reference, and time both."""

import timeit
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from hf_dnatok.core.probes import probes, random_bases, require_same
from hf_dnatok.engines.devices import engine_for
from hf_dnatok.errors import MismatchError
from hf_dnatok.files import read_batches
from hf_dnatok.hf.tokenizer import DNATokenizerFast

_PIECE = 1 << 20  # Rust needs hundreds of bytes for each base of a row
_SEEDS = 5

Named = tuple[list[str], list[str]]  # names and texts


def generated(tokenizer: DNATokenizerFast) -> Iterator[Named]:
    for seed in range(1, _SEEDS + 1):
        texts = probes(sorted(tokenizer.get_added_vocab()), 20_000 * seed, seed)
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


def _in_rust(tokenizer: DNATokenizerFast, texts: list[str], **options: Any) -> Any:
    reference = tokenizer._encoder().reference
    with reference.borrow() as backend:
        return tokenizer._stock_twin(backend)(reference.prepare(texts), verbose=False, **options)


def compare(tokenizer: DNATokenizerFast, batches: Iterable[Named]) -> int:
    """Raise `MismatchError` at the first difference. Returns how many characters were compared."""
    encoder, engine = tokenizer._encoder(), engine_for(tokenizer.device)
    if encoder.program and (reason := encoder.objection(engine)):
        raise MismatchError(reason)
    total = 0
    for names, texts in batches:
        ids, offsets = (
            part.tolist()
            for part in tokenizer.encode_flat(texts, return_tensors="np" if engine.name == "cpu" else "pt")
        )
        whole = [ids[offsets[row] : offsets[row + 1]] for row in range(len(texts))]
        cut = {"truncation": True, "max_length": 64, "padding": tokenizer.pad_token is not None}
        for found, options in ((whole, {}), (tokenizer(texts, **cut)["input_ids"], cut)):
            for name, ours, theirs in zip(
                names, found, _in_rust(tokenizer, texts, **options)["input_ids"], strict=True
            ):
                require_same(ours, theirs, name + ", truncated" * bool(options))
        total += sum(map(len, texts))
    return total


def rates(tokenizer: DNATokenizerFast) -> tuple[float, float]:
    """Bases a second from 1,024 random rows of 1 kb to NumPy arrays: the tokenizer's, and Rust's."""
    generator = Random(0)
    texts = [random_bases(generator, 1000) for _ in range(1024)]
    options = {"padding": tokenizer.pad_token is not None, "return_tensors": "np"}
    ours = min(timeit.repeat(lambda: tokenizer(texts, verbose=False, **options), number=1, repeat=10))
    theirs = min(timeit.repeat(lambda: _in_rust(tokenizer, texts, **options), number=1, repeat=2))
    return 1024_000 / ours, 1024_000 / theirs
