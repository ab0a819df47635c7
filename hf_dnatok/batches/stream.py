"""Batches that are read and tokenized while the caller works on the one before."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from transformers import BatchEncoding

from hf_dnatok.batches.items import Items, LabelOptions, holds_sequence
from hf_dnatok.core.containers import refuse_table
from hf_dnatok.core.flat import FlatColumn, to_numpy
from hf_dnatok.core.labels import LABELS, UNPOOLED
from hf_dnatok.core.request import read_strands, strings_of
from hf_dnatok.core.results import convert
from hf_dnatok.engines.tensors import SideStream
from hf_dnatok.hf.arguments import REVERSE
from hf_dnatok.hf.calls import call_on_sequence, sequence_encoder
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.passes.outputs import SAMPLES
from hf_dnatok.runtime.threads import ahead


def stream(
    tokenizer: DNATokenizerFast,
    sequences: Iterable[Any],
    batch_size: int = 256,
    *,
    prefetch: int = 2,
    column: str | None = None,
    kmers: str | None = None,
    molecule: str | None = None,
    base_labels: bool | None = None,
    pooling: str | None = None,
    vector_labels: str | None = None,
    **call_kwargs: Any,
) -> Iterator[BatchEncoding]:
    """Read and tokenize batches on another thread, while the caller works on the one before.

    Args:
        tokenizer: The model's tokenizer.
        sequences: Strings or pairs of them, which are text. Or records, windows, dicts or `(sequence,
            label)`, which hold sequence, and are prepared as by `DNACollator`.
        batch_size: How many items go in a batch.
        prefetch: How many batches may be made ahead.
        column: The key of the sequence in a dict.
        kmers: As for `DNACollator`.
        molecule: As for `DNACollator`.
        base_labels: As for `DNACollator`.
        pooling: As for `DNACollator`.
        vector_labels: As for `DNACollator`.
        call_kwargs: The arguments of a call. `reverse_complement` may have a bool for each item.

    Returns:
        The batches in order. Unless `call_kwargs` says otherwise, they are torch tensors on the tokenizer's
        device, padded if it has a pad token. The items' labels are in `labels`, and their names in the
        attribute `names`. An error is raised in place of the batch that caused it.

    Example:
        >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL)
        >>> items = [("gattaca", 1), ("ACGT", 0), ("TTT", 1)]
        >>> [batch["labels"].tolist() for batch in hf_dnatok.stream(tok, items, batch_size=2)]
        [[1, 0], [1]]
    """
    if isinstance(sequences, str | bytes):
        raise TypeError("sequences must be an iterable of strings, not one string")
    refuse_table(sequences)
    if batch_size < 1 or prefetch < 1:
        raise ValueError(f"batch_size and prefetch must be at least 1, not {batch_size} and {prefetch}")
    options = {"return_tensors": "pt", "padding": tokenizer.pad_token is not None} | call_kwargs
    label_options = LabelOptions(base_labels, pooling, vector_labels)
    truncation = options.get("truncation", None if options["padding"] else options.get("max_length"))
    label_options.require_whole_rows(truncation and truncation != "do_not_truncate")
    if pooling == UNPOOLED:
        options["return_base_to_token"] = True
    strands = options.get(REVERSE)
    strands = strands.tolist() if hasattr(strands, "tolist") else strands
    if isinstance(strands, Sized) and isinstance(sequences, Sized) and len(strands) != len(sequences):
        raise ValueError(f"{REVERSE} has {len(strands)} entries, but there are {len(sequences)} items")

    def tokenize(rows: list[Any], options: dict[str, Any]) -> BatchEncoding:
        if not holds_sequence(rows[0]):
            return tokenizer(rows, **options)
        items, encoder = Items(rows, column), sequence_encoder(tokenizer, kmers, molecule)
        texts = strings_of(items.sequences())
        labels = items.labels(texts, label_options)
        label_options.flip_bins(labels, read_strands(options.get(REVERSE, False), len(texts)))
        per_base = {LABELS: labels} if isinstance(labels, FlatColumn) else None
        batch = call_on_sequence(tokenizer, encoder, texts, dict(options), labels=per_base, pooling=pooling)
        samples = np.asarray(to_numpy(batch.get(SAMPLES, range(len(rows)))))
        if isinstance(labels, np.ndarray):
            batch[LABELS] = convert([labels[samples]], options["return_tensors"], tokenizer.device)[0]
        names = [row.get("name") if isinstance(row, Mapping) else getattr(row, "name", None) for row in rows]
        batch.names = [names[sample] for sample in samples.tolist()]  # not a key, which a model would refuse
        return batch

    calls = (
        functools.partial(tokenize, *call) for call in _calls(iter(sequences), batch_size, options, strands)
    )
    return _prefetched(tokenizer, calls, prefetch, options["return_tensors"] == "pt")


def _calls(
    items: Iterator[Any], size: int, options: dict[str, Any], strands: Any
) -> Iterator[tuple[list[Any], dict[str, Any]]]:
    """Yield the items and the options of each batch. An iterator of strands may outlast the items."""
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


def _prefetched(
    tokenizer: DNATokenizerFast, calls: Iterator[Callable[[], Any]], prefetch: int, tensors: bool
) -> Iterator[BatchEncoding]:
    """Yield the results of `calls`, which run on another thread and, on a GPU, on another CUDA stream."""
    device = tokenizer.device  # read here, since torch's current GPU belongs to the caller's thread
    side = SideStream(device) if tensors and device != "cpu" else None

    def with_events() -> Iterator[tuple[BatchEncoding, Any]]:
        for call in calls:
            with side.current() if side else contextlib.nullcontext():
                batch = call()
            yield batch, side and side.mark()

    with contextlib.closing(ahead(with_events(), prefetch)) as made:
        for batch, event in made:
            if side:
                side.hand_over(batch.values(), event)
            yield batch
