"""Tokens to flat output planes."""

from collections.abc import Collection, Iterable

import numpy as np

from hf_dnatok.compiler.definition import Template
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.bases import CELL, MIRRORED, PLACE, SEGMENT_FIELDS, SIZE, SOURCE
from hf_dnatok.kernels.fields import KEEP, ROW, SINGLE_BYTES, SKIP, WINDOW_FIELDS, Array
from hf_dnatok.kernels.layout import lay_out
from hf_dnatok.passes.outputs import ATTENTION, IDS, OFFSETS, OUTPUTS, PER_BASE, SPECIAL, TYPES
from hf_dnatok.passes.plan import NO_PADDING, Plan, Shape
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.runtime.jit import allocating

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


@allocating
def _plan_segments(
    windows: Array,
    bounds: Array,
    starts: Array,
    sizes: Array,
    mirrored: Array,
    added_before: Array,
    added: int,
    padded: bool,
    pad_left: bool,
) -> tuple[Array, Array, Array]:
    """The segments, and where each one's part starts in a plane of tokens and in one of bases."""
    sides, widest = len(added_before), 0
    segments = np.empty((len(windows) * sides, SEGMENT_FIELDS), np.int64)
    token_edges, base_edges = np.empty(len(segments) + 1, np.int64), np.empty(len(segments) + 1, np.int64)
    for r in range(len(windows)):
        place, bases = (bounds[r + 1] - bounds[r] - added) * pad_left, 0
        for side in range(sides):
            place -= windows[r, side * WINDOW_FIELDS + KEEP] * pad_left
        for side in range(sides):
            s, row = r * sides + side, windows[r, side * WINDOW_FIELDS + ROW]
            for field in range(WINDOW_FIELDS):
                segments[s, field] = windows[r, side * WINDOW_FIELDS + field]
            segments[s, SOURCE], segments[s, SIZE], segments[s, MIRRORED] = (
                starts[row],
                sizes[row],
                mirrored[row],
            )
            segments[s, PLACE] = place + added_before[side]
            segments[s, CELL] = bounds[r] + segments[s, PLACE]
            token_edges[s] = segments[s, CELL] if side else bounds[r]
            place, bases = place + segments[s, KEEP], bases + sizes[row]
        widest = max(widest, bases)
    token_edges[-1], base_edges[0] = bounds[-1], 0
    for s in range(len(segments)):
        ends_row = padded and (s + 1) % sides == 0
        base_edges[s + 1] = (s + 1) // sides * widest if ends_row else base_edges[s] + segments[s, SIZE]
    return segments, token_edges, base_edges


def derive(
    engine: Engine,
    rows: Rows,
    mirrored: Array,
    tokens: Tokens,
    plan: Plan,
    template: Template,
    shape: Shape,
    keys: Iterable[str],
) -> dict[str, Array]:
    """The planes of `keys`, for `rows` that are on the engine. This also fills in `plan.base_bounds`.

    `mirrored` is a bool, or one for each row, that says whether it was reverse-complemented.
    """
    segments, token_edges, base_edges = _plan_segments(
        plan.windows,
        plan.bounds,
        rows.starts,
        rows.stops - rows.starts,
        np.full(len(rows), mirrored),
        template.added_before,
        template.added,
        shape.pad_to != NO_PADDING,
        shape.pad_left,
    )
    plan.base_bounds = base_edges[:: len(template.added_before)]
    segments, *edges = engine.upload_all(segments, token_edges, base_edges)
    planes, block = {}, engine.geometry.block
    for key in keys:
        output = OUTPUTS[key]
        assert output.kernel
        per_base = output.per == PER_BASE
        size = int((base_edges if per_base else token_edges)[-1])
        plane = planes[key] = engine.empty(size, output.dtype)
        found = (tokens.spans, tokens.slots, tokens.before, tokens.row_chunks)
        engine.run(
            output.kernel, -(-size // block), size, block, rows.text, segments, edges[per_base], *found, plane
        )
    return planes
