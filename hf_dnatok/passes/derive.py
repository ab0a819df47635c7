"""The outputs that follow from the offsets and the text."""

from collections.abc import Iterable

import numpy as np

from hf_dnatok.compiler.template import Template
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.bases import CELL, PLACE, SEGMENT_FIELDS, SOURCE, STEP, TARGET, TOKENS
from hf_dnatok.kernels.formats import KEEP, ROW, WINDOW_FIELDS, Array
from hf_dnatok.passes.outputs import BASE, OUTPUTS
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.windows import NO_PADDING, Plan, Shape


def plan_segments(rows: Rows, mirrored: Array, plan: Plan, template: Template, shape: Shape) -> Array:
    """The segments of the output, as the kernels read them. This also fills in `plan.base_bounds`.

    A `mirrored` row was reverse-complemented, so its bases are counted from its end.
    """
    sources, counts = plan.windows[:, ROW::WINDOW_FIELDS], plan.windows[:, KEEP::WINDOW_FIELDS]
    sizes, backwards = (rows.stops - rows.starts)[sources], mirrored[sources]
    bases = sizes.sum(axis=1)
    if shape.pad_to != NO_PADDING:
        bases[:] = bases.max(initial=0)
    plan.base_bounds = np.zeros(len(bases) + 1, np.int64)
    bases.cumsum(out=plan.base_bounds[1:])

    places = counts.cumsum(axis=1) - counts + template.added_before
    if shape.pad_left:
        places += (np.diff(plan.bounds) - counts.sum(axis=1) - template.added)[:, None]
    segments = np.empty((*sources.shape, SEGMENT_FIELDS), np.int64)
    segments[..., CELL] = plan.bounds[:-1, None] + places
    segments[..., TOKENS] = counts
    segments[..., PLACE] = places
    segments[..., SOURCE] = rows.starts[sources]
    segments[..., TARGET] = plan.base_bounds[:-1, None] + sizes.cumsum(axis=1) - np.where(backwards, 1, sizes)
    segments[..., STEP] = 1 - 2 * backwards
    return segments.reshape(-1, SEGMENT_FIELDS)


def derive(
    engine: Engine, text: Array, segments: Array, offsets: Array, plan: Plan, keys: Iterable[str]
) -> dict[str, Array]:
    """The planes of `keys`. `text` and `offsets` are on the engine."""
    cells, size = int(plan.bounds[-1]), engine.geometry.block
    segments, starts = engine.upload_all(segments, segments[:, CELL].copy())
    planes = {}
    for key in keys:
        output = OUTPUTS[key]
        assert output.kernel
        plane = planes[key] = engine.empty(
            int(plan.base_bounds[-1]) if output.per == BASE else cells, output.dtype
        )
        plane.fill(output.fill)
        engine.run(output.kernel, -(-cells // size), 4 * cells, size, text, segments, starts, offsets, plane)
    return planes
