"""The three ways to carry out a request. All give the same result, or raise `Unsupported`."""

from itertools import chain

import numpy as np

from hf_dnatok.compiler.program import Program, ScanProgram
from hf_dnatok.compiler.template import Template
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, strings_of
from hf_dnatok.core.results import Result, deliver
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.kernels.bases import CELL, TOKENS
from hf_dnatok.kernels.formats import ROW, SUSPECT, WINDOW_FIELDS, Array
from hf_dnatok.passes.derive import derive, plan_segments
from hf_dnatok.passes.layout import lay_out_planes, split_block, window_ranges
from hf_dnatok.passes.outputs import BEYOND_RUST, DERIVED, IDS, NEED_SPANS, OFFSETS, OUTPUTS, RANGES, SPANS
from hf_dnatok.passes.rows import Rows, from_strings, to_engine
from hf_dnatok.passes.small import encode_small, fits_small
from hf_dnatok.passes.tokenize import tokenize
from hf_dnatok.passes.tokens import Tokens, no_tokens, splice
from hf_dnatok.passes.windows import Plan, Shape, plan_windows


def rust_can(reference: Reference, request: Request) -> bool:
    """Whether `in_rust` has every key. Its offsets count the text after it was trimmed or cut."""
    keys = request.keys
    return BEYOND_RUST.isdisjoint(keys) and not ((reference.overlap or request.trim) and OFFSETS in keys)


def in_rust(reference: Reference, texts: Texts, request: Request, device: str) -> Result:
    """The Rust tokenizer from start to end, which needs no table and no kernel."""
    encodings, samples = reference.windows(strings_of(texts), request)
    lengths = [0, *map(len, encodings)]
    widest, windows = max(lengths), np.array(samples, np.int64)[:, None]
    plan = Plan(windows, np.array(lengths).cumsum(), sum(lengths) == widest * len(samples), widest)
    planes: dict[str, Array] = {
        key: [getattr(e, name) for e in encodings] for key in request.keys if (name := OUTPUTS[key].attribute)
    }
    unknown = reference.unknown_id
    suspect = unknown is not None and any(unknown in ids for ids in planes[IDS])
    for key, rows in planes.items() if request.tensors else ():
        output = OUTPUTS[key]
        dtype = output.dtype if request.flat else np.int64
        cell = (dtype, output.columns) if output.columns > 1 else dtype
        planes[key] = np.fromiter(chain.from_iterable(rows), cell, plan.bounds[-1])
    return Result(deliver(planes, plan, request, device), plan, suspect, 0, encodings)


def quickly(
    reference: Reference,
    program: ScanProgram,
    template: Template,
    texts: tuple[str, ...],
    request: Request,
    device: str,
) -> Result | None:
    """Every pass in one compiled call on the CPU. None unless the texts are few, short and plain."""
    if request.reverse is not False or request.trim:
        if not fits_small(texts):
            return None
        texts = reference.strands.apply(texts, request)
    found = encode_small(program, texts, request.pair, template, request.shape, request.keys)
    if found is None:
        return None
    block, plan, flags = found
    planes = split_block(block, int(plan.bounds[-1]), request.keys)
    if OFFSETS in planes:
        planes[OFFSETS] = _as_rust_offsets(np, program, planes[IDS], planes[OFFSETS])
    if request.flat:
        planes = {key: plane.astype(OUTPUTS[key].dtype) for key, plane in planes.items()}
    return Result(deliver(planes, plan, request, device), plan, bool(flags & SUSPECT))


def in_passes(
    engine: Engine,
    reference: Reference,
    program: Program | None,
    template: Template,
    texts: Texts,
    request: Request,
    device: str,
) -> Result:
    """The kernels, pass by pass. Rust gives the tokens of refused rows or, with no `program`, of all."""
    shape, keys = request.shape, request.keys
    spans = not NEED_SPANS.isdisjoint(keys)
    whole = rows = texts if isinstance(texts, Rows) else from_strings(texts)
    if request.reverse is not False or request.trim:
        whole = _as_rows(reference.strands.orient(rows, request.reverse, CPU if rows.on_host else engine))
        rows = _as_rows(reference.strands.trim(whole, request.trim))
    if program:
        enough, from_end = shape.enough(request.pair), shape.enough(request.pair, left=True)
        tokens = tokenize(engine, program, rows, spans=spans, enough=enough, from_end=from_end)
    else:
        tokens = no_tokens(engine, len(rows))
    refused = tokens.refused
    if refused:
        tokens = _with_rust_rows(engine, reference, tokens, rows, request, spans)

    plan = plan_windows(tokens.counts, request.pair, template.added, shape)
    derived = [key for key in DERIVED if key in keys]
    wide = request.tensors is not None and not request.flat
    with_offsets = bool(derived) or OFFSETS in keys or SPANS in keys
    planes = lay_out_planes(
        engine, tokens, plan, template, shape, (*keys, OFFSETS) if with_offsets else keys, wide=wide
    )
    if RANGES in keys:
        planes[RANGES] = window_ranges(engine, tokens, plan)
    if derived or (with_offsets and rows is not whole):
        # Offsets count characters, and only the rows that Rust took can have some of several bytes.
        text = to_engine(engine, _by_character(whole) if refused else whole)
        segments = plan_segments(text, np.broadcast_to(request.reverse, len(rows)), plan, template, shape)
        if rows is not whole:
            _untrim(reference, whole, request, plan, segments, planes[OFFSETS])
        planes |= derive(engine, text.text, segments, planes[OFFSETS], plan, derived)
    if SPANS in keys:
        planes[SPANS] = (planes[OFFSETS].copy() if OFFSETS in keys else planes[OFFSETS]).reshape(-1, 2)
    if OFFSETS in keys:
        planes[OFFSETS] = _as_rust_offsets(engine.xp, program, planes[IDS], planes[OFFSETS])
    return Result(deliver(planes, plan, request, device), plan, bool(tokens.flags & SUSPECT), len(refused))


def _as_rows(texts: Texts) -> Rows:
    return texts if isinstance(texts, Rows) else from_strings(texts)


def _with_rust_rows(
    engine: Engine, reference: Reference, tokens: Tokens, rows: Rows, request: Request, spans: bool
) -> Tokens:
    texts = [rows.string(row) for row in tokens.refused]
    bare = Request(Shape(), add_special_tokens=False, split_special_tokens=request.split_special_tokens)
    encodings = reference.encode(texts, bare)
    ids = [encoding.ids for encoding in encodings]
    tokens.flags |= SUSPECT * any(reference.unknown_id in row for row in ids)
    return splice(
        engine, tokens, tokens.refused, ids, list(map(reference.spans, texts, encodings)) if spans else []
    )


def _by_character(rows: Rows) -> Rows:
    return from_strings([text.encode("ascii", "replace").decode() for text in rows.strings()])


def _untrim(
    reference: Reference, whole: Rows, request: Request, plan: Plan, segments: Array, offsets: Array
) -> None:
    """Make the offsets, which are on the host, count the text as it was before the trim."""
    assert request.trim
    sources = plan.windows[:, ROW::WINDOW_FIELDS].ravel().tolist()
    for row, (cell, count) in zip(sources, segments[:, [CELL, TOKENS]].tolist(), strict=True):
        kept = np.concatenate(
            [np.arange(*part) for part in reference.strands.kept(whole.string(row), request.trim)]
        )
        spans = offsets[2 * cell : 2 * (cell + count)]
        spans[::2], spans[1::2] = kept[spans[::2]], kept[spans[1::2] - 1] + 1


def _as_rust_offsets(xp: Array, program: Program | None, ids: Array, offsets: Array) -> Array:
    """As pairs. Rust gives a collapsed run the offsets of its last character."""
    offsets = offsets.reshape(-1, 2)
    if isinstance(program, ScanProgram) and program.automaton.gap_id >= 0:
        last = xp.maximum(offsets[:, 1] - 1, 0)
        offsets[:, 0] = xp.where(ids == program.automaton.gap_id, last, offsets[:, 0])
    return offsets
