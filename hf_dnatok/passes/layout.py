"""Tokens to flat output planes."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from hf_dnatok.compiler.template import Template
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.bases import describe_bases
from hf_dnatok.kernels.formats import KEEP, ROW, WINDOW_FIELDS, Array
from hf_dnatok.kernels.layout import lay_out
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.passes.windows import Plan, Shape

IDS, ATTENTION, TYPES, SPECIAL = "input_ids", "attention_mask", "token_type_ids", "special_tokens_mask"
OFFSETS, BASE_TO_TOKEN, SOFT_MASK = "offset_mapping", "base_to_token", "soft_mask"
_MASKS = (TYPES, ATTENTION, SPECIAL)

Allocate = Callable[[int, Any], Array]


def split_block(block: Array, cells: int, keys: Collection[str]) -> dict[str, Array]:
    """The ids, the masks in `keys` and the offsets, which lie end to end."""
    planes = {IDS: block[:cells]}
    for key in _MASKS:
        if key in keys:
            planes[key] = block[len(planes) * cells : (len(planes) + 1) * cells]
    planes[OFFSETS] = block[len(planes) * cells :]
    return planes


def lay_out_planes(
    engine: Engine,
    tokens: Tokens,
    plan: Plan,
    template: Template,
    shape: Shape,
    keys: Collection[str],
    *,
    wide: bool,
    allocate: Allocate,
) -> dict[str, Array]:
    """The ids and the planes in `keys`: int64 if `wide`, or else int32 ids and int8 masks."""
    cells = int(plan.bounds[-1])
    masks = [key for key in _MASKS if key in keys]
    if wide:  # one block, which costs fewer page faults than several
        block = allocate(cells * (1 + len(masks) + 2 * (OFFSETS in keys)), np.int64)
        planes, unwanted = split_block(block, cells, keys), block[:0]
    else:
        planes = {IDS: allocate(cells, np.int32)} | {key: allocate(cells, np.int8) for key in masks}
        planes[OFFSETS] = allocate(2 * cells * (OFFSETS in keys), np.int64)
        unwanted = engine.empty(0, np.int8)
    size = engine.geometry.block
    engine.run(
        lay_out,
        -(-cells // size),
        cells * (1 + wide) + 32 * len(plan.windows),
        size,
        tokens.ids,
        tokens.spans,
        tokens.slots,
        tokens.before,
        tokens.row_chunks,
        engine.upload(plan.windows),
        engine.resident(template.parts),
        engine.upload(plan.bounds),
        int(shape.pad_left),
        shape.pad_id,
        shape.pad_type,
        planes[IDS],
        *(planes.get(key, unwanted) for key in _MASKS),
        planes[OFFSETS],
    )
    return planes


def describe(
    engine: Engine,
    rows: Rows,
    plan: Plan,
    template: Template,
    shape: Shape,
    offsets: Array,
    keys: Collection[str],
    *,
    mirrored: bool,
    rectangular: bool,
    allocate: Allocate,
) -> tuple[dict[str, Array], Array]:
    """The planes in `keys` that speak of bases, and where each row of BASE_TO_TOKEN starts.

    `rows` is on the engine, with one byte for each character. With `mirrored`, BASE_TO_TOKEN counts
    bases from their end.
    """
    bases = (rows.stops - rows.starts)[plan.windows[:, ROW::WINDOW_FIELDS]].sum(axis=1)
    base_bounds = np.concatenate([[0], np.cumsum(np.full_like(bases, bases.max()) if rectangular else bases)])
    firsts = plan.bounds[:-1]
    if shape.pad_left:
        firsts = plan.bounds[1:] - plan.windows[:, KEEP::WINDOW_FIELDS].sum(axis=1) - template.added
    cells, size, upload = int(plan.bounds[-1]), engine.geometry.block, engine.upload
    base_to_token = allocate(int(base_bounds[-1]) * (BASE_TO_TOKEN in keys), np.int64)
    soft_mask = allocate(cells * (SOFT_MASK in keys), np.float32)
    base_to_token.fill(-1)
    soft_mask.fill(0)
    engine.run(
        describe_bases,
        -(-cells // size),
        4 * cells,
        size,
        rows.text,
        upload(rows.starts),
        upload(rows.stops),
        upload(plan.windows),
        engine.resident(template.parts),
        upload(plan.bounds),
        upload(firsts),
        offsets,
        int(mirrored),
        upload(base_bounds),
        base_to_token,
        soft_mask,
    )
    engine.download(soft_mask[:1].copy())  # waits for the copy from the staging buffer, which is freed next
    planes = {BASE_TO_TOKEN: base_to_token, SOFT_MASK: soft_mask}
    return {key: plane for key, plane in planes.items() if key in keys}, base_bounds
