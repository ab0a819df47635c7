"""The outputs that follow from the spans of the tokens and the text."""

from collections.abc import Iterable

import numpy as np

from hf_dnatok.compiler.template import Template
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.jit import allocating
from hf_dnatok.kernels.bases import CELL, MIRRORED, PLACE, SEGMENT_FIELDS, SIZE, SOURCE
from hf_dnatok.kernels.formats import KEEP, ROW, WINDOW_FIELDS, Array
from hf_dnatok.passes.outputs import BASE, OUTPUTS
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.passes.windows import NO_PADDING, Plan, Shape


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
        per_base = output.per == BASE
        size = int((base_edges if per_base else token_edges)[-1])
        plane = planes[key] = engine.empty(size, output.dtype)
        found = (tokens.spans, tokens.slots, tokens.before, tokens.row_chunks)
        engine.run(
            output.kernel, -(-size // block), size, block, rows.text, segments, edges[per_base], *found, plane
        )
    return planes
