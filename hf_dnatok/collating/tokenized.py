"""Rows that already have their ids: reading, truncating and flipping them."""

from typing import Any

import numpy as np

from hf_dnatok.collating.items import Items, joined
from hf_dnatok.collating.planes import Planes
from hf_dnatok.collating.targets import HAS_U, Targets
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import ATTENTION, IDS


def read_ids(items: Items, vocab_size: int) -> Planes:
    ids, bounds = joined(items.get(IDS), IDS)
    if ids.ndim != 1 or ids.dtype != np.int64:
        raise ValueError(f"each row's {IDS} must be integers in one dimension, not {ids.dtype} in {ids.ndim}")
    if ids.view(np.uint64).max(initial=0) >= vocab_size:
        cell = np.argmax(ids.view(np.uint64) >= vocab_size)
        raise ValueError(
            f"row {bounds.searchsorted(cell, 'right') - 1} has the id {ids[cell]}, but the vocabulary has "
            f"{vocab_size}: the rows must be from this tokenizer"
        )
    return Planes({IDS: ids.astype(np.int32)}, bounds)


def add_plane(planes: Planes, key: str, rows: Any) -> None:
    """Take up a column that has a value for each token."""
    planes.per_token[key], bounds = joined(rows, key)
    if not np.array_equal(bounds, planes.bounds):
        found, wanted = np.diff(bounds), np.diff(planes.bounds)
        row = np.argmax(found != wanted)
        raise ValueError(f"row {row} has {wanted[row]} {IDS} but {found[row]} values of {key}")


def unpad(planes: Planes, tokenizer: Any, attention: Any) -> None:
    """Drop the padding at each row's ends, as shown by its mask or by a pad token with no other role."""
    if attention is not None:
        add_plane(planes, ATTENTION, attention)
        real = planes.per_token[ATTENTION] != 0
    elif [*tokenizer.special_tokens_map.values()].count(tokenizer.pad_token) == 1:
        real = planes.per_token[IDS] != tokenizer.pad_token_id
    else:
        return
    if not real.all():
        lengths, seen = np.diff(planes.bounds), np.concatenate([[0], real.cumsum()])
        before, after = (np.repeat(seen[edges], lengths) for edges in (planes.bounds[:-1], planes.bounds[1:]))
        planes.least_width = int(lengths.max())
        planes.keep((seen[1:] > before) & (seen[:-1] < after))


def _contents(planes: Planes, tokenizer: Any) -> tuple[Array, Array]:
    """Where each row's own tokens start and stop, inside as much of the template as it has."""
    parts = tokenizer._encoder().reference.template(False, True).parts[:, 0].tolist()
    place = next(place for place, id in enumerate(parts) if id < 0)
    ids, starts, stops = planes.per_token[IDS], planes.bounds[:-1].copy(), planes.bounds[1:].copy()
    for id in parts[:place] if len(ids) else ():
        starts += (starts < stops) & (ids.take(starts, mode="clip") == id)
    # `encode` may end rows with the EOS where the template has none.
    for id in (parts[:place:-1] or [tokenizer.eos_token_id]) if len(ids) else ():
        stops -= (starts < stops) & (ids.take(stops - 1, mode="clip") == id)
    return starts, stops


def truncate(planes: Planes, tokenizer: Any, max_length: int) -> None:
    """Cut long rows on the tokenizer's side, and keep their special tokens."""
    planes.least_width = min(planes.least_width, max_length)
    excess = np.diff(planes.bounds) - max_length
    if excess.max() > 0:
        starts, stops = _contents(planes, tokenizer)
        cuts = starts if tokenizer.truncation_side == "left" else stops - excess
        kept = np.ones(planes.bounds[-1], bool)
        for cut, count in zip(cuts[excess > 0].tolist(), excess[excess > 0].tolist(), strict=True):
            kept[cut : cut + count] = False
        planes.keep(kept)


def _complements(tokenizer: Any, size: int) -> tuple[Array, Array]:
    """The complement of each id, in DNA and in RNA."""
    made = tokenizer._encoder().derived
    if _complements not in made:
        if (pairs := tokenizer.complement_map) is None:
            raise ValueError(
                "reverse_complement needs sequence, since this vocabulary's ids have no complements: "
                "name a sequence column with column=, or encode with --both-strands"
            )
        dna = np.arange(size, dtype=np.int32)
        dna[list(pairs)] = list(pairs.values())
        rna, vocab = dna.copy(), tokenizer.get_vocab()
        for uracil in vocab.keys() & {"U", "u"}:
            rna[pairs[vocab[uracil]]] = vocab[uracil]
        made[_complements] = dna, rna
    return made[_complements]


def flip(planes: Planes, tokenizer: Any, targets: Targets, reverse: Array) -> None:
    """Put the marked rows on their other strand, for a vocabulary of single bases."""
    dna, rna = _complements(tokenizer, len(targets.maskable))
    starts, stops = _contents(planes, tokenizer)
    planes.per_token = {key: plane.copy() for key, plane in planes.per_token.items()}  # not the caller's
    for start, stop in zip(starts[reverse].tolist(), stops[reverse].tolist(), strict=True):
        for plane in planes.per_token.values():
            plane[start:stop] = plane[start:stop][::-1]
        ids = planes.per_token[IDS][start:stop]
        is_rna = targets.t_or_u is not None and np.bitwise_or.reduce(targets.t_or_u.take(ids)) == HAS_U
        ids[:] = (rna if is_rna else dna).take(ids)
