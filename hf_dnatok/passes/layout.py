"""Tokens to flat output planes."""

from collections.abc import Collection

import numpy as np

from hf_dnatok.compiler.template import Template
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.formats import KEEP, ROW, SINGLE_BYTES, SKIP, Array
from hf_dnatok.kernels.layout import lay_out
from hf_dnatok.passes.outputs import ATTENTION, IDS, OFFSETS, SPECIAL, TYPES
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.passes.windows import Plan, Shape

_MASKS = (TYPES, ATTENTION, SPECIAL)
_NO_CODES = np.zeros(0, np.int32)


def split_block(block: Array, cells: int, keys: Collection[str]) -> dict[str, Array]:
    """The ids, the masks in `keys` and the offsets, which lie end to end."""
    planes, start = {IDS: block[:cells]}, cells
    for key in _MASKS:
        if key in keys:
            planes[key] = block[start : (start := start + cells)]
    if OFFSETS in keys:
        planes[OFFSETS] = block[start:].reshape(-1, 2)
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
) -> dict[str, Array]:
    """The ids and the planes in `keys`: int64 if `wide`, or else int32 ids and int8 masks."""
    cells = int(plan.bounds[-1])
    masks = [key for key in _MASKS if key in keys]
    if wide:  # one block, which costs fewer page faults than several
        block = engine.empty(cells * (1 + len(masks) + 2 * (OFFSETS in keys)), np.int64)
        unwanted = engine.empty(0, np.int64)
        planes = split_block(block, cells, keys)
    else:
        planes = {IDS: engine.empty(cells, np.int32)} | {key: engine.empty(cells, np.int8) for key in masks}
        if OFFSETS in keys:
            planes[OFFSETS] = engine.empty(2 * cells, np.int64).reshape(-1, 2)
        unwanted = engine.empty(0, np.int8)
    size = engine.geometry.block
    text, codes = (
        (engine.empty(0, np.uint8), _NO_CODES) if tokens.codes is None else (tokens.text, tokens.codes)
    )
    windows, parts, bounds, codes = engine.upload_all(plan.windows, template.parts, plan.bounds, codes)
    engine.run(
        lay_out,
        -(-cells // size),
        cells * (1 + wide) + 32 * len(plan.windows),
        size,
        tokens.ids,
        text,
        codes,
        tokens.spans,
        tokens.slots,
        tokens.before,
        tokens.row_chunks,
        windows,
        parts,
        bounds,
        int(shape.pad_left),
        shape.pad_id,
        shape.pad_type,
        tokens.gap_id,
        planes[IDS],
        *(planes.get(key, unwanted) for key in _MASKS),
        planes[OFFSETS].ravel() if OFFSETS in keys else engine.empty(0, np.int64),
    )
    return planes


def window_ranges(engine: Engine, tokens: Tokens, plan: Plan) -> Array:
    """Where each window's first token starts and its last one ends. An empty window has 0 for both."""
    xp, filled = engine.xp, plan.windows[:, KEEP] > 0
    windows = engine.upload(plan.windows[filled])
    first = tokens.before[tokens.row_chunks[windows[:, ROW]]] + windows[:, SKIP]
    ranges = np.zeros((len(filled), 2), np.int64)
    for side, token in enumerate((first, first + windows[:, KEEP] - 1)):
        chunk = xp.searchsorted(tokens.before, token, "right") - 1
        head, later = 2 * tokens.slots[chunk], token - tokens.before[chunk]
        single = tokens.spans[head + 1] == SINGLE_BYTES
        found = xp.where(single, tokens.spans[head] + later + side, tokens.spans[head + 2 * later + side])
        ranges[filled, side] = engine.download(found)
    return ranges
