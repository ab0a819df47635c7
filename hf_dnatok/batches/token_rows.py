"""Rows that already have their ids: reading them, and taking off padding, truncating and flipping."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from hf_dnatok.batches.items import Items
from hf_dnatok.compiler.definition import Template
from hf_dnatok.core.flat import FlatBatch, flatten
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import ATTENTION, IDS, TYPES
from hf_dnatok.passes.plan import Shape, allowances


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


def strip_padding(batch: FlatBatch, tokenizer: Any) -> int:
    """Remove the padding at the ends of the rows. Return the width that they had, or 0 if there was none.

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
    batch.keep((seen[1:] > at_start) & (seen[:-1] < at_end))  # from each row's first real token to its last
    return int(lengths.max())


def _partners(batch: FlatBatch, template: Template) -> Iterator[tuple[int, list[int]]]:
    """Yield each row that is a pair as `template` writes one, with the start and stop of its two texts."""
    ids, bounds = batch.per_token[IDS], batch.bounds
    specials = template.parts[template.parts[:, 0] >= 0, 0]
    before, between, after = map(len, np.split(specials, template.added_before))
    if between:
        seams = np.flatnonzero(ids == specials[before])
    else:  # so only the type ids can show where the second text starts
        seams = np.flatnonzero(np.diff(batch.per_token.get(TYPES, ids[:1])) > 0) + 1
    rows = bounds.searchsorted(seams, "right") - 1
    inner = (seams >= bounds[rows] + before) & (seams + between <= bounds[rows + 1] - after)
    rows, firsts = np.unique(rows[inner], return_index=True)
    for row, seam in zip(rows.tolist(), seams[inner][firsts].tolist(), strict=True):
        start, stop = bounds[row : row + 2].tolist()
        places = np.r_[start : start + before, seam : seam + between, stop - after : stop]
        # A row with more of these tokens holds several sequences, as a packed one does.
        if (ids[places] == specials).all() and np.isin(ids[start:stop], specials).sum() == len(places):
            yield row, [start + before, seam, seam + between, stop - after]


def content_spans(batch: FlatBatch, encoder: SequenceEncoder, eos_id: int | None) -> Array:
    """Return the start and stop of each row's text, and of its second if it is a pair, in the flat ids."""
    parts = encoder.reference.template(False, True).parts[:, 0].tolist()
    place = next(place for place, id in enumerate(parts) if id < 0)
    ids, starts, stops = batch.per_token[IDS], batch.bounds[:-1].copy(), batch.bounds[1:].copy()
    if len(ids):
        for id in parts[:place]:
            starts += (starts < stops) & (ids.take(starts, mode="clip") == id)
        for id in parts[:place:-1] or [eos_id]:  # `encode` may end rows with the EOS where a call does not
            stops -= (starts < stops) & (ids.take(stops - 1, mode="clip") == id)
    spans = np.stack([starts, stops, stops, stops], 1)
    with contextlib.suppress(Unsupported):  # the tokenizer makes no pairs
        for row, edges in _partners(batch, encoder.reference.template(True, True)):
            spans[row] = edges
    return spans.reshape(-1, 2, 2)


def truncate(batch: FlatBatch, spans: Array, shape: Shape) -> None:
    """Cut long rows within their `content_spans`, as a call of that `shape` would have."""
    sizes, excess = spans[..., 1] - spans[..., 0], np.maximum(batch.lengths - shape.max_length, 0)
    keeps = np.column_stack([sizes[:, 0] - excess, sizes[:, 1]])  # for a single text that is long enough
    for row in np.flatnonzero((excess > 0) & ((keeps[:, 0] <= 0) | (sizes[:, 1] > 0))).tolist():
        first, second = sizes[row].tolist()
        budget = first + second - int(excess[row])
        keeps[row] = kept = allowances(first, second, second > 0, budget, shape.strategy, shape.dialect)
        if min(kept) < 0 or sum(kept) > budget:
            raise ValueError(f"row {row} cannot be truncated to {shape.max_length} tokens by this strategy")
    cuts = spans.copy()  # the part of each text that goes
    if shape.truncate_left:
        cuts[..., 1] -= keeps
    else:
        cuts[..., 0] += keeps
    runs = np.diff(cuts.ravel(), prepend=0, append=batch.bounds[-1])  # kept and dropped in turn
    batch.keep(np.repeat(np.arange(len(runs)) % 2 == 0, runs))


def flip(batch: FlatBatch, spans: Array, encoder: SequenceEncoder, reverse: Array) -> None:
    """Put the rows that `reverse` marks on their other strand, within their `content_spans`."""
    if not encoder.has_complements:
        raise ValueError(
            "reverse_complement needs sequence, since this vocabulary's ids have no complements: "
            "name a sequence column with column=, or encode with --both-strands"
        )
    batch.per_token = {key: values.copy() for key, values in batch.per_token.items()}  # not the caller's
    for start, stop in spans[reverse[:, None] & (spans[..., 0] < spans[..., 1])].tolist():
        for values in batch.per_token.values():
            values[start:stop] = values[start:stop][::-1]
        batch.per_token[IDS][start:stop] = encoder.complement(batch.per_token[IDS][start:stop])
