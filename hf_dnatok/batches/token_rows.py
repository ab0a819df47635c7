"""Rows that already have their ids: reading them, and taking off padding, truncating and flipping."""

from typing import Any

import numpy as np

from hf_dnatok.batches.items import Items
from hf_dnatok.core.flat import FlatBatch, flatten
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import ATTENTION, IDS


def read_ids(items: Items, vocab_size: int) -> FlatBatch:
    """Return the items' ids, which must all be in the vocabulary."""
    ids, bounds = flatten(items.get(IDS), IDS)
    if ids.ndim != 1 or ids.dtype != np.int64:
        raise ValueError(f"each row's {IDS} must be integers in one dimension, not {ids.dtype} in {ids.ndim}")
    if ids.view(np.uint64).max(initial=0) >= vocab_size:
        cell = np.argmax(ids.view(np.uint64) >= vocab_size)
        raise ValueError(
            f"row {bounds.searchsorted(cell, 'right') - 1} has the id {ids[cell]}, but the vocabulary has "
            f"{vocab_size}: the rows must be from this tokenizer"
        )
    return FlatBatch({IDS: ids.astype(np.int32)}, bounds)


def unpad(batch: FlatBatch, tokenizer: Any) -> int:
    """Drop the padding at each row's ends, and return the width that it made, or 0 if there was none.

    Padding shows in the attention mask, or else as a pad token that has no other role.
    """
    if ATTENTION in batch.per_token:
        real = batch.per_token[ATTENTION] != 0
    elif [*tokenizer.special_tokens_map.values()].count(tokenizer.pad_token) == 1:
        real = batch.per_token[IDS] != tokenizer.pad_token_id
    else:
        return 0
    if real.all():
        return 0
    lengths, seen = batch.lengths, np.concatenate([[0], real.cumsum()])
    at_start, at_end = (np.repeat(seen[edges], lengths) for edges in (batch.bounds[:-1], batch.bounds[1:]))
    batch.keep((seen[1:] > at_start) & (seen[:-1] < at_end))
    return int(lengths.max())


def content_spans(batch: FlatBatch, encoder: SequenceEncoder, eos_id: int | None) -> tuple[Array, Array]:
    """Return where each row's own tokens start and stop, inside those special tokens that it has."""
    parts = encoder.reference.template(False, True).parts[:, 0].tolist()
    place = next(place for place, id in enumerate(parts) if id < 0)
    ids, starts, stops = batch.per_token[IDS], batch.bounds[:-1].copy(), batch.bounds[1:].copy()
    if len(ids):
        for id in parts[:place]:
            starts += (starts < stops) & (ids.take(starts, mode="clip") == id)
        for id in parts[:place:-1] or [eos_id]:  # `encode` may end rows with the EOS where a call does not
            stops -= (starts < stops) & (ids.take(stops - 1, mode="clip") == id)
    return starts, stops


def truncate(batch: FlatBatch, spans: tuple[Array, Array], max_length: int, left: bool) -> None:
    """Cut long rows within their `content_spans`, so that they keep their special tokens."""
    excess = batch.lengths - max_length
    cuts, kept = spans[0] if left else spans[1] - excess, np.ones(batch.bounds[-1], bool)
    for cut, count in zip(cuts[excess > 0].tolist(), excess[excess > 0].tolist(), strict=True):
        kept[cut : cut + count] = False
    batch.keep(kept)


def flip(batch: FlatBatch, spans: tuple[Array, Array], encoder: SequenceEncoder, reverse: Array) -> None:
    """Put the rows that `reverse` marks on their other strand, within their `content_spans`."""
    if not encoder.has_complements:
        raise ValueError(
            "reverse_complement needs sequence, since this vocabulary's ids have no complements: "
            "name a sequence column with column=, or encode with --both-strands"
        )
    batch.per_token = {key: values.copy() for key, values in batch.per_token.items()}  # not the caller's
    for start, stop in zip(spans[0][reverse].tolist(), spans[1][reverse].tolist(), strict=True):
        for values in batch.per_token.values():
            values[start:stop] = values[start:stop][::-1]
        batch.per_token[IDS][start:stop] = encoder.complement(batch.per_token[IDS][start:stop])
