"""A call on the kernels: texts and a request in, the data of a `BatchEncoding` out."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.compiler.template import Template
from hf_dnatok.core.encoder import Encoder
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.outputs import destination, to_lists, to_ragged_array
from hf_dnatok.hf.requests import LENGTH, SAMPLES, Request
from hf_dnatok.kernels.formats import ROW, Array
from hf_dnatok.passes.layout import (
    ATTENTION,
    BASE_TO_TOKEN,
    IDS,
    OFFSETS,
    SOFT_MASK,
    SPECIAL,
    TYPES,
    describe,
    lay_out_planes,
    split_block,
)
from hf_dnatok.passes.rows import Rows, from_strings, to_engine
from hf_dnatok.passes.windows import NO_PADDING, Plan, plan_windows

_MATRICES = (IDS, TYPES, ATTENTION, SPECIAL)

# The data of a `BatchEncoding`, its plan, and whether transformers must still convert lists to tensors.
Result = tuple[dict[str, Any], Plan, bool]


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
    rows = oriented(encoder, engine, rows, request.reverse_complement)
    tokens = encoder.tokens(engine, rows, spans=spans, enough=shape.enough(pair), validate=validate)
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
    return _complete(encoder, engine, values, bounds, plan, keys)


def _complete(
    encoder: Encoder,
    engine: Engine,
    values: dict[str, Array],
    bounds: dict[str, Array],
    plan: Plan,
    keys: list[str],
) -> Planes:
    """Add what needs no kernel."""
    if OFFSETS in keys:
        offsets = values[OFFSETS] = values[OFFSETS].reshape(-1, 2)
        # Rust gives a collapsed run the offsets of its last character.
        gap_id = encoder.program.automaton.gap_id if isinstance(encoder.program, ScanProgram) else -1
        if gap_id >= 0 and len(gaps := (values[IDS] == gap_id).nonzero()[0]):
            offsets[gaps, 0] = engine.xp.maximum(offsets[gaps, 1] - 1, 0)
    if LENGTH in keys:
        values[LENGTH] = plan.bounds[1:] - plan.bounds[:-1]
        del bounds[LENGTH]
    if SAMPLES in keys:
        values[SAMPLES] = plan.windows[:, ROW].copy()
        del bounds[SAMPLES]
    return Planes({key: values[key] for key in keys}, bounds, plan)


def _present(planes: Planes, tensors: Any, finish: Any, to_host: Any) -> Result:
    arrays = tensors in ("np", "pt")
    data, count, convert = {}, len(planes.plan.windows), tensors is not None and not arrays
    for key, plane in planes.values.items():
        if key not in planes.bounds:
            data[key] = finish(plane) if arrays else plane.tolist()
            continue
        bounds = planes.bounds[key]
        rectangular = planes.plan.rectangular if key != BASE_TO_TOKEN else np.ptp(np.diff(bounds)) == 0
        if arrays and rectangular and len(plane):
            data[key] = finish(plane.reshape(count, -1, *plane.shape[1:]))
        elif tensors == "np" and np.diff(bounds).all():
            data[key] = to_ragged_array(finish(plane), bounds.tolist())
        else:  # for ragged or empty tensors, transformers has its own errors and types
            data[key] = to_lists(to_host(plane), bounds.tolist(), rectangular)
            convert = tensors is not None
    return data, planes.plan, convert


def encode_batch(
    encoder: Encoder,
    engine: Engine,
    texts: tuple[str, ...],
    rows: Rows,
    pair: bool,
    request: Request,
    validate: float,
) -> Result:
    allocate, finish = destination(engine, request.tensors)
    wide = request.tensors in ("np", "pt")
    planes = compute(
        encoder, engine, rows, pair, request, wide=wide, allocate=allocate, validate=validate, texts=texts
    )
    return _present(planes, request.tensors, finish, destination(engine, None)[1])


def encode_small_batch(
    encoder: Encoder, texts: tuple[str, ...], pair: bool, request: Request
) -> Result | None:
    """`encode_batch` on the CPU with the least overhead, or None if the batch is not small and simple."""
    keys, tensors = request.keys, request.tensors
    if request.reverse_complement or keys[-1] in (BASE_TO_TOKEN, SOFT_MASK):
        return None
    found = encoder.small(texts, pair, _template(encoder, request, pair), request.shape, keys)
    if found is None:
        return None
    block, plan = found
    if plan.rectangular and plan.widest and keys[-1] in _MATRICES and tensors in (None, "np", "pt"):
        matrices = block.reshape(len(keys), -1, plan.widest)
        if (
            tensors is None
            and keys[-1] == ATTENTION
            and len(texts) == 1
            and request.shape.pad_to == NO_PADDING
        ):
            return dict(zip(keys, [*matrices[:-1].tolist(), [[1] * plan.widest]], strict=True)), plan, False
        values = matrices.tolist() if tensors is None else map(destination(CPU, tensors)[1], matrices)
        return dict(zip(keys, values, strict=True)), plan, False
    values = split_block(block, int(plan.bounds[-1]), keys)
    planes = _complete(encoder, CPU, values, dict.fromkeys(keys, plan.bounds), plan, keys)
    return _present(planes, tensors, destination(CPU, tensors)[1], CPU.download)
