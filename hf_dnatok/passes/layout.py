"""Turn tokens into output planes: flat arrays in which the output rows lie end to end."""

from collections.abc import Collection, Iterable

import numpy as np

from hf_dnatok.compiler.definition import Template
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels import derived_outputs as derived
from hf_dnatok.kernels.fields import KEEP, ROW, SINGLE_BYTES, SKIP, WINDOW_FIELDS, Array
from hf_dnatok.kernels.layout import OutputPlanes, RowLayout, TokenSource, lay_out
from hf_dnatok.passes.outputs import ATTENTION, IDS, OFFSETS, OUTPUTS, PER_BASE, SPECIAL, TYPES
from hf_dnatok.passes.plan import NO_PADDING, Plan, Shape
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.runtime.jit import allocating

_MASK_KEYS = (TYPES, ATTENTION, SPECIAL)
_NO_CODES = np.zeros(0, np.int32)


def split_block(block: Array, cells: int, keys: Collection[str]) -> dict[str, Array]:
    """Split one array into the planes that lie in it: the ids, then the masks and offsets in `keys`."""
    planes, start = {IDS: block[:cells]}, cells
    for key in _MASK_KEYS:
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
    """Return the ids, and the masks and offsets in `keys`. Unless `wide`, ids are int32 and masks int8."""
    cells = int(plan.bounds[-1])
    masks = [key for key in _MASK_KEYS if key in keys]
    if wide:  # one allocation costs fewer page faults than several
        block = engine.empty(cells * (1 + len(masks) + 2 * (OFFSETS in keys)), np.int64)
        unwanted = engine.nothing(np.int64)
        planes = split_block(block, cells, keys)
    else:
        planes = {IDS: engine.empty(cells, np.int32)} | {key: engine.empty(cells, np.int8) for key in masks}
        if OFFSETS in keys:
            planes[OFFSETS] = engine.empty(2 * cells, np.int64).reshape(-1, 2)
        unwanted = engine.nothing(np.int8)
    in_text = tokens.codes is not None
    text, codes = (tokens.text, tokens.codes) if in_text else (engine.nothing(np.uint8), _NO_CODES)
    windows, parts, bounds, codes = engine.upload_all(plan.windows, template.parts, plan.bounds, codes)
    source = TokenSource(tokens.ids, tokens.spans, text, codes, tokens.gap_id)
    layout = RowLayout(windows, bounds, parts, int(shape.pad_left), shape.pad_id, shape.pad_type)
    written = OutputPlanes(
        ids=planes[IDS],
        type_ids=planes.get(TYPES, unwanted),
        attention=planes.get(ATTENTION, unwanted),
        special=planes.get(SPECIAL, unwanted),
        offsets=planes[OFFSETS].ravel() if OFFSETS in keys else engine.nothing(np.int64),
    )
    size, work = engine.geometry.block, cells * (1 + wide) + 32 * len(windows)
    engine.run(lay_out, -(-cells // size), work, size, source, tokens.index, layout, written)
    return planes


def window_ranges(engine: Engine, tokens: Tokens, plan: Plan) -> Array:
    """Return the (start, end) of the text that each window's tokens cover, or (0, 0) if it has none."""
    row_chunks, before, slots = tokens.index
    xp, filled = engine.xp, plan.windows[:, KEEP] > 0
    windows = engine.upload(plan.windows[filled])
    first = before[row_chunks[windows[:, ROW]]] + windows[:, SKIP]
    ranges = np.zeros((len(filled), 2), np.int64)
    for side, token in enumerate((first, first + windows[:, KEEP] - 1)):
        chunk = xp.searchsorted(before, token, "right") - 1
        head, later = 2 * slots[chunk], token - before[chunk]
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
    """Return the segments, and their edges in a plane of tokens and in a plane of bases."""
    sides, widest = len(added_before), 0
    segments = np.empty((len(windows) * sides, derived.SEGMENT_FIELDS), np.int64)
    token_edges, base_edges = np.empty(len(segments) + 1, np.int64), np.empty(len(segments) + 1, np.int64)
    for r in range(len(windows)):
        column, bases = (bounds[r + 1] - bounds[r] - added) * pad_left, 0
        for side in range(sides):
            column -= windows[r, side * WINDOW_FIELDS + KEEP] * pad_left
        for side in range(sides):
            s, row = r * sides + side, windows[r, side * WINDOW_FIELDS + ROW]
            for field in range(WINDOW_FIELDS):
                segments[s, field] = windows[r, side * WINDOW_FIELDS + field]
            segments[s, derived.TEXT_START], segments[s, derived.TEXT_SIZE] = starts[row], sizes[row]
            segments[s, derived.MIRRORED] = mirrored[row]
            segments[s, derived.FIRST_COLUMN] = column + added_before[side]
            segments[s, derived.FIRST_CELL] = bounds[r] + segments[s, derived.FIRST_COLUMN]
            token_edges[s] = segments[s, derived.FIRST_CELL] if side else bounds[r]
            column, bases = column + segments[s, KEEP], bases + sizes[row]
        widest = max(widest, bases)
    token_edges[-1], base_edges[0] = bounds[-1], 0
    for s in range(len(segments)):
        ends_row = padded and (s + 1) % sides == 0
        size = segments[s, derived.TEXT_SIZE]
        base_edges[s + 1] = (s + 1) // sides * widest if ends_row else base_edges[s] + size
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
    overlapping: bool,
) -> dict[str, Array]:
    """Return the DERIVED planes named in `keys`, and set `plan.base_bounds`. `rows` must be on the engine.

    `mirrored` says whether the rows were reverse-complemented: one bool for all, or one for each.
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
        job = derived.Derivation(block, rows.text, segments, edges[per_base], tokens.spans, int(overlapping))
        engine.run(output.kernel, -(-size // block), size, job, tokens.index, plane)
    return planes
