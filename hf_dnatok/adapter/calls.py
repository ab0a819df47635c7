"""A call on the kernels: texts and a request in, the data of a `BatchEncoding` out."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.adapter.outputs import destination, to_lists, to_ragged_array
from hf_dnatok.adapter.requests import LENGTH, SAMPLES, Request
from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.compiler.template import Template
from hf_dnatok.encoder.encoder import Encoder
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.formats import ROW, Array
from hf_dnatok.passes.layout import (
    ATTENTION,
    BASE_TO_TOKEN,
    IDS,
    OFFSETS,
    SOFT_MASK,
    TYPES,
    describe,
    lay_out_planes,
)
from hf_dnatok.passes.rows import Rows, from_strings, to_engine
from hf_dnatok.passes.windows import LONGEST_FIRST, NO_PADDING, NO_TRUNCATION, ONLY_FIRST, Plan, plan_windows


@dataclass(slots=True)
class Planes:
    """Each key's values, flat, with where its rows start. A key with no bounds has a value for each row."""

    values: dict[str, Array]
    bounds: dict[str, Array]
    plan: Plan


def oriented(encoder: Encoder, engine: Engine, rows: Rows, reverse_complement: bool) -> Rows:
    return encoder.strands.reverse_rows(CPU if rows.on_host else engine, rows) if reverse_complement else rows


def _template(encoder: Encoder, request: Request, pair: bool) -> Template:
    shape, template = request.shape, encoder.template(pair, request.add_special_tokens)
    if shape.stride and shape.stride >= shape.max_length - encoder.template(False, True).added:
        raise Unsupported("the stride is not below the usable length")
    if shape.overflow and template.overflow_types_differ and TYPES in request.keys:
        raise Unsupported("post-processor: overflow windows get other type ids")
    return template


def _by_character(rows: Rows, texts: tuple[str, ...] | None) -> Rows:
    """The rows with one byte for each character, which is what offsets count."""
    if texts is not None and all(map(str.isascii, texts)):
        return rows
    return from_strings([rows.string(row).encode("ascii", "replace").decode() for row in range(len(rows))])


def compute(
    encoder: Encoder,
    engine: Engine,
    rows: Rows,
    pair: bool,
    request: Request,
    *,
    wide: bool,
    allocate: Any,
    validate: float,
    texts: tuple[str, ...] | None = None,
) -> Planes:
    shape, keys = request.shape, request.keys
    template = _template(encoder, request, pair)
    about_bases = BASE_TO_TOKEN in keys or SOFT_MASK in keys
    spans = about_bases or OFFSETS in keys
    # For a pair, which sequence is the longer matters however long they are.
    stops_early = shape.strategy in (LONGEST_FIRST, ONLY_FIRST) and not (
        shape.truncate_left or shape.overflow or pair
    )
    rows = oriented(encoder, engine, rows, request.reverse_complement)
    tokens = encoder.tokens(
        engine, rows, spans=spans, enough=shape.max_length * stops_early, validate=validate
    )
    plan = plan_windows(tokens.counts, pair, template.added, shape)
    planes = [*keys, OFFSETS] if spans else keys
    values = lay_out_planes(engine, tokens, plan, template, shape, planes, wide=wide, allocate=allocate)
    bounds = dict.fromkeys(keys, plan.bounds)
    if about_bases:
        described, bounds[BASE_TO_TOKEN] = describe(
            engine,
            to_engine(engine, _by_character(rows, texts)),
            plan,
            template,
            shape,
            values[OFFSETS],
            keys,
            mirrored=request.reverse_complement,
            rectangular=shape.pad_to != NO_PADDING,
            allocate=allocate,
        )
        values |= described
    if OFFSETS in keys:
        offsets = values[OFFSETS] = values[OFFSETS].reshape(-1, 2)
        # Rust gives a collapsed run the offsets of its last character.
        if isinstance(encoder.program, ScanProgram) and (gap_id := encoder.program.automaton.gap_id) >= 0:
            gaps = engine.xp.flatnonzero(values[IDS] == gap_id)
            offsets[gaps, 0] = engine.xp.maximum(offsets[gaps, 1] - 1, 0)
    if LENGTH in keys:
        values[LENGTH] = np.diff(bounds.pop(LENGTH))
    if SAMPLES in keys:
        values[SAMPLES] = plan.windows[:, ROW].copy()
        del bounds[SAMPLES]
    return Planes({key: values[key] for key in keys}, bounds, plan)


def encode_batch(
    encoder: Encoder,
    engine: Engine,
    texts: tuple[str, ...],
    rows: Rows,
    pair: bool,
    request: Request,
    validate: float,
) -> tuple[dict[str, Any], Plan, bool]:
    """The data of the result, its plan, and whether transformers must still convert lists to tensors."""
    arrays = request.tensors in ("np", "pt")
    allocate, finish = destination(engine, request.tensors)
    to_host = destination(engine, None)[1] if request.tensors == "pt" else finish
    planes = compute(
        encoder, engine, rows, pair, request, wide=arrays, allocate=allocate, validate=validate, texts=texts
    )
    data, count, convert = {}, len(planes.plan.windows), request.tensors is not None and not arrays
    for key, plane in planes.values.items():
        if key not in planes.bounds:
            data[key] = finish(plane) if arrays else plane.tolist()
            continue
        bounds = planes.bounds[key]
        rectangular = planes.plan.rectangular if key != BASE_TO_TOKEN else np.ptp(np.diff(bounds)) == 0
        if arrays and rectangular and len(plane):
            data[key] = finish(plane.reshape(count, -1, *plane.shape[1:]))
        elif request.tensors == "np" and np.diff(bounds).all():
            data[key] = to_ragged_array(finish(plane), bounds.tolist())
        else:  # for ragged or empty tensors, transformers has its own errors and types
            data[key] = to_lists(to_host(plane), bounds.tolist(), rectangular)
            convert = request.tensors is not None
    return data, planes.plan, convert


def encode_short(encoder: Encoder, text: str, request: Request) -> dict[str, Any] | None:
    """The lists for one short text with nothing to pad, or None where `encode_batch` is needed."""
    shape, keys = request.shape, request.keys
    if shape.pad_to != NO_PADDING or shape.stride or request.tensors or request.reverse_complement:
        return None
    if keys[-1] not in (IDS, TYPES, ATTENTION):
        return None
    head, tail, head_types, kind, tail_types = encoder.template(False, request.add_special_tokens).around
    budget = shape.max_length - len(head) - len(tail)
    if shape.strategy != NO_TRUNCATION and (
        shape.strategy != LONGEST_FIRST or shape.truncate_left or budget < 1
    ):
        return None
    if (ids := encoder.short_ids(CPU, text)) is None:
        return None
    if shape.strategy != NO_TRUNCATION:
        del ids[budget:]
    data = {IDS: ids}
    if TYPES in keys:
        data[TYPES] = head_types + [kind] * len(ids) + tail_types
    ids[:0] = head
    ids += tail
    if ATTENTION in keys:
        data[ATTENTION] = [1] * len(ids)
    return data
