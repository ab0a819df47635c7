"""What a call on a tokenizer with regions of DNA needs beyond the drivers' work.

That is `token_mask`, dropping the template's tags where a row has its own, and positions on the other strand.
All work on flat NumPy arrays, so they are the same after every driver.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hf_dnatok.compiler.class_rules import CLOSE_TAG, OPEN_TAG, DnaRegions, unmarked
from hf_dnatok.core.flat import FlatBatch, FlatColumn, rounded_up
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, strings_of
from hf_dnatok.core.results import Result, redeliver
from hf_dnatok.core.strands import RegionStrands
from hf_dnatok.core.token_masks import ON_TEXT, TokenMasks
from hf_dnatok.engines.devices import resolve_device
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import (
    ATTENTION,
    BASE_TO_TOKEN,
    IDS,
    OUTPUTS,
    RANGES,
    SAMPLES,
    SOFT_MASK,
    SPECIAL,
    TOKEN_MASK,
    TYPES,
)
from hf_dnatok.passes.plan import LONGEST, NO_PADDING, Shape
from hf_dnatok.passes.rows import Rows, all_letters


def own_tags(texts: Texts) -> dict[int, str]:
    """Return the rows of sequence that have tags of their own, by number."""
    if isinstance(texts, Rows) and texts.on_host and all_letters(texts):
        return {}
    found = {row: text for row, text in enumerate(strings_of(texts)) if isinstance(text, str) and "<" in text}
    for row, text in found.items():
        if OPEN_TAG not in text and CLOSE_TAG not in text:
            raise ValueError(
                f"row {row} has a '<' but no {OPEN_TAG}, so it is unclear which part is sequence: put that "
                f"between {OPEN_TAG} and {CLOSE_TAG}"
            )
    return found


def _drop_spare_tags(result: Result, rule: DnaRegions, masks: TokenMasks, shape: Shape) -> None:
    """Keep the template's tags only where the tokens beside them lie in a region of DNA, and pad again."""
    batch, plan = result.flat_batch(), result.plan
    ids, kept = batch.per_token[IDS], batch.per_token[ATTENTION] > 0
    special = np.flatnonzero(batch.per_token[SPECIAL])
    for tag, inwards in ((rule.open_id, 1), (rule.close_id, -1)):
        cells = special[ids[special] == tag]
        beside = ids.take(cells + inwards, mode="clip")
        kept[cells[(masks.of(beside) == ON_TEXT) | (beside == tag)]] = False
    batch.keep(kept)
    bounds, lengths = batch.bounds, batch.lengths
    gaps = np.zeros_like(lengths)  # the padding before each row
    if shape.pad_to != NO_PADDING:
        width = rounded_up(int(lengths.max()), shape.pad_multiple) if shape.pad_to == LONGEST else plan.widest
        fills = {IDS: shape.pad_id, TYPES: shape.pad_type}
        matrices = FlatBatch(batch.per_token, bounds).padded(width, shape.pad_left, fills)
        planes = {key: np.concatenate(rows, dtype=OUTPUTS[key].dtype) for key, rows in matrices.items()}
        batch, gaps = FlatBatch(planes, width * np.arange(len(bounds))), (width - lengths) * shape.pad_left
    if (tokens := result.data.get(BASE_TO_TOKEN)) is not None:
        rows = np.repeat(np.arange(len(batch)), np.diff(plan.base_bounds))
        moved = (kept.cumsum() - 1)[plan.bounds[rows] + tokens] - bounds[rows] + gaps[rows]
        np.copyto(tokens, moved, where=tokens >= 0)
    result.data |= batch.per_token
    widest = int(batch.lengths.max())
    result.plan = replace(plan, bounds=batch.bounds, rectangular=batch.lengths.min() == widest, widest=widest)
    result.reference = None  # whose encodings would have the tags


def _flips(reference: Reference, texts: dict[int, str], request: Request) -> dict[int, tuple[Array, Array]]:
    """For each of these rows that is flipped, return `RegionStrands.origins`."""
    strands, reverse = RegionStrands(reference.vocabulary, reference.region_mode(request)), request.reverse
    flipped = (row for row in texts if (reverse if isinstance(reverse, bool) else reverse[row]))
    return {row: strands.origins(texts[row]) for row in flipped}


def _mixed_rows(reference: Reference, texts: Texts) -> dict[int, str]:
    """Return the rows that may hold more than DNA, by number."""
    return own_tags(texts) if reference.tags_sequence else dict(enumerate(strings_of(texts)))


def mirrored_labels(reference: Reference, texts: Texts, request: Request, labels: FlatColumn) -> FlatColumn:
    """Return labels for each base which, read backwards, follow rows whose DNA alone was flipped."""
    values, bounds = labels.values.copy(), labels.bounds
    for row, (origins, _) in _flips(reference, _mixed_rows(reference, texts), request).items():
        values[bounds[row] : bounds[row + 1]] = labels.values[bounds[row] + origins[::-1]]
    return FlatColumn(values, bounds)


def _mirror_regions(
    result: Result, texts: Texts, request: Request, flips: dict[int, tuple[Array, Array]]
) -> None:
    """Correct the positions in rows whose DNA alone was flipped. Callers take whole rows to be mirrored."""
    data, half = result.data, len(texts) // 2
    for number, sample in enumerate(data[SAMPLES].tolist()):
        if RANGES in data and sample in flips:  # a window's range becomes that of its DNA, if it has any
            (origins, in_dna), covered = flips[sample], slice(*data[RANGES][number])
            places = origins[covered][in_dna[covered]] if in_dna[covered].any() else origins[covered]
            if len(places):
                data[RANGES][number] = len(origins) - places.max() - 1, len(origins) - places.min()
        if BASE_TO_TOKEN in data:
            tokens = data[BASE_TO_TOKEN][result.plan.base_bounds[number] :]
            for row in (sample, sample + half)[: 1 + request.pair]:
                size = len(texts[row] if isinstance(texts, tuple) else texts.string(row))
                if row in flips:
                    tokens[:size] = tokens[size - 1 - flips[row][0]]
                tokens = tokens[size:]


def encode_regions(
    encode: Callable[[Texts, Request], Result],
    reference: Reference,
    masks: TokenMasks,
    texts: Texts,
    request: Request,
) -> Result:
    """Carry out a request with `encode`, and do what that leaves."""
    assert reference.regions
    keys, flipped = set(request.keys), request.reverse is not False
    placed = flipped and not keys.isdisjoint((BASE_TO_TOKEN, RANGES))
    mixed = _mixed_rows(reference, texts) if placed or reference.tags_sequence else {}
    spare_tags = bool(mixed) and reference.tags_sequence and request.add_special_tokens
    if not (spare_tags or (placed and mixed)) and keys.isdisjoint((TOKEN_MASK, SOFT_MASK)):
        return encode(texts, request)

    needed = [key for key in request.keys if key != TOKEN_MASK]
    needed += [SAMPLES, ATTENTION, *[SPECIAL] * spare_tags]
    flat = replace(request, keys=tuple(dict.fromkeys(needed)), tensors="np", flat=True)
    flat.mark_filling = TOKEN_MASK in keys
    result = encode(texts, flat)
    result.encodings = None  # which may have marked ids; they are made again if they are asked for
    if spare_tags:
        _drop_spare_tags(result, reference.regions, masks, request.shape)
    if placed:
        _mirror_regions(result, texts, request, _flips(reference, mixed, request))
    data = result.data
    if not keys.isdisjoint((TOKEN_MASK, SOFT_MASK)):
        data[TOKEN_MASK], data[IDS] = masks.of(data[IDS]), unmarked(data[IDS])
        data[TOKEN_MASK][data[ATTENTION] == 0] = OUTPUTS[TOKEN_MASK].fill
    if SOFT_MASK in keys:  # the lower case of text and tags marks no repeat
        data[SOFT_MASK][(data[TOKEN_MASK] <= 0) & (data[IDS] != reference.regions.oov_id)] = 0
    return redeliver(result, {}, request, resolve_device(request.device))
