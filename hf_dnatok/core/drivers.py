"""The three ways to carry out a request. All give the same result, or raise `Unsupported`."""

from itertools import chain

import numpy as np

from hf_dnatok.compiler.program import Program, RegionProgram, ScanProgram
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, strings_of
from hf_dnatok.core.results import Result, deliver
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.kernels.fields import MULTIBYTE, SUSPECT, Array
from hf_dnatok.passes.dna_regions import tokenize_regions
from hf_dnatok.passes.layout import derive, lay_out_planes, split_block, window_ranges
from hf_dnatok.passes.outputs import (
    BASE_TO_TOKEN,
    BEYOND_RUST,
    DERIVED,
    IDS,
    NEED_SPANS,
    OFFSETS,
    OUTPUTS,
    RANGES,
)
from hf_dnatok.passes.plan import Plan, plan_windows
from hf_dnatok.passes.rows import Rows, all_ascii, from_strings, to_engine
from hf_dnatok.passes.small_batch import encode_small, fits_small
from hf_dnatok.passes.tokens import Tokens, no_tokens, restore_spans, splice
from hf_dnatok.passes.truncation import tokenize


def rust_can(request: Request) -> bool:
    """Return whether `in_rust` can give every key."""
    return BEYOND_RUST.isdisjoint(request.keys)


def in_rust(reference: Reference, texts: Texts, request: Request, device: str) -> Result:
    """Use the Rust tokenizer from start to end, which needs no table and no kernel."""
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
    usable = OFFSETS in request.keys or not reference.moves_offsets(request)
    return Result(
        deliver(planes, plan, request, device), plan, suspect, encodings=encodings if usable else None
    )


def in_one_call(
    reference: Reference, program: ScanProgram, texts: tuple[str, ...], request: Request, device: str
) -> Result | None:
    """Run every pass in one compiled call on the CPU. Return None unless the texts are few and short."""
    template = reference.template_for(request)
    if request.reverse is not False or request.trim:
        if not fits_small(texts):
            return None
        texts = reference.strands.apply(texts, request)
    found = encode_small(program, texts, request.pair, template, request.shape, request.keys)
    if found is None:
        return None
    block, plan, flags = found
    planes = split_block(block, int(plan.bounds[-1]), request.keys)
    if request.flat:
        planes = {key: plane.astype(OUTPUTS[key].dtype) for key, plane in planes.items()}
    return Result(deliver(planes, plan, request, device), plan, bool(flags & SUSPECT), program=program)


def in_passes(
    engine: Engine, reference: Reference, program: Program | None, texts: Texts, request: Request, device: str
) -> Result:
    """Run the kernels pass by pass. Rust tokenizes the rows that they refuse, or with no `program` all."""
    shape, keys, template = request.shape, request.keys, reference.template_for(request)
    spans = not NEED_SPANS.isdisjoint(keys)
    untrimmed = _oriented(engine, reference, texts, request)
    rows, omissions = untrimmed, None
    if request.trim:
        trimmed, omissions = reference.strands_for(request).trim(untrimmed, request.trim)
        rows = trimmed if isinstance(trimmed, Rows) else from_strings(trimmed)
    enough, from_end = shape.enough(request.pair), shape.enough(request.pair, left=True)
    if isinstance(program, RegionProgram):
        tokens = tokenize_regions(engine, program, rows, reference.region_mode(request), spans, enough)
    elif program:
        tokens = tokenize(engine, program, rows, spans=spans, enough=enough, from_end=from_end)
    else:
        tokens = no_tokens(engine, len(rows))
    refused = tokens.refused
    if refused:
        tokens = _with_rust_rows(engine, reference, tokens, rows, request, spans)
    if spans and omissions:
        restore_spans(tokens, omissions)

    plan = plan_windows(tokens.counts, request.pair, template.added, shape)
    wide = request.tensors is not None and not request.flat
    planes = lay_out_planes(engine, tokens, plan, template, shape, keys, wide=wide)
    if derived := [key for key in DERIVED if key in keys]:
        source = untrimmed if request.bases is None else _oriented(engine, reference, request.bases, request)
        # Spans count characters, so the kernels need one byte for each. A character of several bytes has its
        # row refused or flagged, unless truncation left it unread.
        unread = BASE_TO_TOKEN in keys and shape.strategy and source.on_host
        if refused or tokens.flags & MULTIBYTE or (unread and not all_ascii(source)):
            source = from_strings([text.encode("ascii", "replace").decode() for text in source.strings()])
        elif not engine.on_host and request.bases is None and tokens.text is not None:  # on the GPU already
            source = Rows(tokens.text, tokens.starts, tokens.starts + source.stops - source.starts)
        source = to_engine(engine, source)
        overlap = bool(reference.overlap)
        planes |= derive(engine, source, request.reverse, tokens, plan, template, shape, derived, overlap)
    if request.tensors in (None, "np") and not engine.on_host:
        planes = dict(zip(planes, engine.download_all(*planes.values()), strict=True))
    if RANGES in keys:
        planes[RANGES] = window_ranges(engine, tokens, plan)
    data = deliver(planes, plan, request, device)
    return Result(data, plan, bool(tokens.flags & SUSPECT), rust_rows=len(refused), program=program)


def _oriented(engine: Engine, reference: Reference, texts: Texts, request: Request) -> Rows:
    """Return the rows on the strands of `request`, where `engine` or the host can read them."""
    rows = texts if isinstance(texts, Rows) else from_strings(texts)
    if engine.on_host:
        rows = rows.to_host()
    if request.reverse is False:
        return rows
    flipped = reference.strands_for(request).orient(rows, request.reverse, CPU if rows.on_host else engine)
    assert isinstance(flipped, Rows)
    return flipped


def _with_rust_rows(
    engine: Engine, reference: Reference, tokens: Tokens, rows: Rows, request: Request, spans: bool
) -> Tokens:
    """Return `tokens`, with those of the refused rows taken from Rust."""
    texts = [rows.string(row) for row in tokens.refused]
    encodings = reference.encode(texts, request, bare=True)
    ids = [encoding.ids for encoding in encodings]
    tokens.flags |= SUSPECT * any(reference.unknown_id in row for row in ids)
    offsets = [encoding.offsets for encoding in encodings] if spans else []
    return splice(engine, tokens, tokens.refused, ids, offsets)
