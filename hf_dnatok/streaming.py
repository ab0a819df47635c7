"""Batches that are read and tokenized while the caller works on the one before."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from transformers import BatchEncoding

from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.prefetching import ahead


class _SideStream:
    """Makes batches on a CUDA stream of their own, and hands them over to the caller's."""

    def __init__(self, device: str) -> None:
        self._cuda = torch_module().cuda
        self._stream = self._cuda.Stream(device)

    def make(self, encode: Callable[[], BatchEncoding]) -> tuple[BatchEncoding, Any]:
        with self._cuda.stream(self._stream):
            return encode(), self._stream.record_event()

    def hand_over(self, batch: BatchEncoding, ready: Any) -> None:
        current = self._cuda.current_stream(self._stream.device)
        current.wait_event(ready)
        for tensor in batch.values():
            if getattr(tensor, "is_cuda", False):
                tensor.record_stream(current)  # or its memory could be reused while the model still reads it


def stream(
    tokenizer: DNATokenizerFast,
    sequences: Iterable[Any],
    batch_size: int = 256,
    *,
    prefetch: int = 2,
    **call_kwargs: Any,
) -> Iterator[BatchEncoding]:
    """Yield `tokenizer(batch, **call_kwargs)` for each `batch_size` items, in order, up to `prefetch` ahead.

    Items are strings, pairs of them, or the records of `read_sequences`; they are read on another thread.
    Unless `call_kwargs` says otherwise, batches are torch tensors on the tokenizer's device, padded if it
    has a pad token. An error is raised in place of the batch that caused it.
    """
    if isinstance(sequences, str | bytes):
        raise TypeError("sequences must be an iterable of strings, not one string")
    if batch_size < 1 or prefetch < 1:
        raise ValueError(f"batch_size and prefetch must be at least 1, not {batch_size} and {prefetch}")
    options = {"return_tensors": "pt", "padding": tokenizer.pad_token is not None} | call_kwargs
    return _prefetched(tokenizer, iter(sequences), batch_size, prefetch, options)


def _prefetched(
    tokenizer: DNATokenizerFast, items: Iterator[Any], batch_size: int, prefetch: int, options: dict[str, Any]
) -> Iterator[BatchEncoding]:
    on_gpu = options["return_tensors"] == "pt" and tokenizer.device != "cpu"
    side = _SideStream(tokenizer.device) if on_gpu else None

    def batches() -> Iterator[tuple[BatchEncoding, Any]]:
        while texts := list(itertools.islice(items, batch_size)):
            if hasattr(texts[0], "sequence"):
                texts = [record.sequence for record in texts]
            encode = functools.partial(tokenizer, texts, **options)
            yield side.make(encode) if side else (encode(), None)

    with contextlib.closing(ahead(batches(), prefetch)) as made:
        for batch, ready in made:
            if side:
                side.hand_over(batch, ready)
            yield batch
