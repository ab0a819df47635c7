"""Batches that are read and tokenized while the caller works on the one before."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import BatchEncoding

from hf_dnatok.collating.items import Items, is_labelled, joined
from hf_dnatok.collating.labels import LABELS, lengths_of, one_for_each, sizes_of, stacked, token_labels
from hf_dnatok.core.request import read_strands, strings_of
from hf_dnatok.engines.tensors import SideStream, to_tensors
from hf_dnatok.hf.arguments import REVERSE
from hf_dnatok.hf.flat import sequence_of
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.passes.outputs import OFFSETS, SAMPLES
from hf_dnatok.runtime.threads import ahead


def stream(
    tokenizer: DNATokenizerFast,
    sequences: Iterable[Any],
    batch_size: int = 256,
    *,
    prefetch: int = 2,
    column: str | None = None,
    kmers: str | None = None,
    base_labels: bool | None = None,
    **call_kwargs: Any,
) -> Iterator[BatchEncoding]:
    """Yield `tokenizer(batch, **call_kwargs)` for each `batch_size` items, in order, up to `prefetch` ahead.

    Strings and pairs of them are text, as in a plain call. Records, windows, dicts and `(sequence, label)`
    hold sequence, which is prepared as `DNACollator` does; their labels become `labels`, and their names the
    attribute `names`.

    `reverse_complement` may have a bool for each item. Unless `call_kwargs` says otherwise, batches are torch
    tensors on the tokenizer's device, padded if it has a pad token. Items are read on another thread, and an
    error is raised in place of the batch that caused it.
    """
    if isinstance(sequences, str | bytes):
        raise TypeError("sequences must be an iterable of strings, not one string")
    if batch_size < 1 or prefetch < 1:
        raise ValueError(f"batch_size and prefetch must be at least 1, not {batch_size} and {prefetch}")
    options = {"return_tensors": "pt", "padding": tokenizer.pad_token is not None} | call_kwargs
    strands = _listed(options.get(REVERSE))
    if isinstance(strands, Sized) and isinstance(sequences, Sized) and len(strands) != len(sequences):
        raise ValueError(f"{REVERSE} has {len(strands)} entries, but there are {len(sequences)} items")
    calls = _calls(iter(sequences), batch_size, options, strands)
    return _prefetched(_Tokenizing(tokenizer, column, kmers, base_labels), calls, prefetch, options)


def _calls(
    items: Iterator[Any], size: int, options: dict[str, Any], strands: Any
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """The items and the options of each batch. An iterator of strands may outlast the items."""
    flags, count = iter(strands) if isinstance(strands, Iterable) else None, 0
    while batch := list(itertools.islice(items, size)):
        if flags:
            options = options | {REVERSE: list(itertools.islice(flags, len(batch)))}
            if len(options[REVERSE]) < len(batch):
                raise ValueError(f"{REVERSE} has no entry for item {count + len(options[REVERSE])}")
        count += len(batch)
        yield batch, options
    if isinstance(strands, Sized) and len(strands) > count:
        raise ValueError(f"{REVERSE} has {len(strands)} entries, but there were {count} items")


@dataclass
class _Tokenizing:
    tokenizer: DNATokenizerFast
    column: str | None
    kmers: str | None
    base_labels: bool | None

    def __call__(self, rows: list[Any], options: dict[str, Any]) -> BatchEncoding:
        if not _holds_sequence(rows[0]):
            return self.tokenizer(rows, **options)
        tokenizer, items = self.tokenizer._for_sequence(self.kmers), Items(rows, self.column)
        texts, labels = strings_of(items.texts()), items.labels()
        per_base = labels is not None and one_for_each(
            sizes_of(labels), lengths_of(texts), self.base_labels, "base"
        )
        batch = tokenizer(list(texts), **options | ({"return_offsets_mapping": True} if per_base else {}))
        samples = np.array(_listed(batch.get(SAMPLES, range(len(rows)))))
        if per_base:
            offsets = batch[OFFSETS] if options.get("return_offsets_mapping") else batch.pop(OFFSETS)
            reverse = read_strands(options.get(REVERSE) is not None and options[REVERSE], len(rows), False)
            batch[LABELS] = self._deliver(_per_token(labels, offsets, reverse, samples), options)
        elif labels is not None:
            batch[LABELS] = self._deliver(stacked(labels)[samples], options)
        names = [row.get("name") if isinstance(row, Mapping) else getattr(row, "name", None) for row in rows]
        batch.names = [names[sample] for sample in samples.tolist()]  # not a key, which a model would refuse
        return batch

    def _deliver(self, labels: Any, options: dict[str, Any]) -> Any:
        """An array, or ragged rows, in the form of the batch's other keys."""
        if options["return_tensors"] is None:
            return [row.tolist() for row in labels]
        if options["return_tensors"] == "pt":
            return to_tensors([labels], self.tokenizer.device)[0]
        return labels


def _holds_sequence(item: Any) -> bool:
    """As opposed to being text, or a pair of texts."""
    if isinstance(item, Mapping) or (not isinstance(item, str) and sequence_of(item) is not None):
        return True
    return is_labelled(item) and not isinstance(item[1], str | None)


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _per_token(labels: Any, offsets: Any, reverse: Any, samples: Any) -> Any:
    """A matrix if the rows are equally long, and otherwise an array of rows."""
    offsets = offsets.numpy(force=True) if hasattr(offsets, "is_cuda") else offsets
    bounds = np.cumsum([0, *map(len, offsets)])
    pairs = np.concatenate([np.asarray(row, np.int64).reshape(-1, 2) for row in offsets])
    values = token_labels(*joined(labels, LABELS), pairs, bounds, reverse, samples)
    if np.ptp(np.diff(bounds)):
        return np.fromiter(np.split(values, bounds[1:-1]), object)
    return values.reshape(len(offsets), bounds[1], *values.shape[1:])


def _prefetched(
    tokenize: _Tokenizing,
    calls: Iterator[tuple[list[Any], dict[str, Any]]],
    prefetch: int,
    options: dict[str, Any],
) -> Iterator[BatchEncoding]:
    device = tokenize.tokenizer.device  # here, since torch's current GPU belongs to the caller's thread
    side = SideStream(device) if options["return_tensors"] == "pt" and device != "cpu" else None

    def batches() -> Iterator[tuple[BatchEncoding, Any]]:
        for call in calls:
            with side.current() if side else contextlib.nullcontext():
                batch = tokenize(*call)
            yield batch, side and side.mark()

    with contextlib.closing(ahead(batches(), prefetch)) as made:
        for batch, mark in made:
            if side:
                side.hand_over(batch.values(), mark)
            yield batch
