"""How a tokenizer's calls reach the core. The collator and the other takers of sequence start here too."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import BatchEncoding

from hf_dnatok.core.containers import holds_records, is_record, read_rows
from hf_dnatok.core.encoder import Encoder
from hf_dnatok.core.flat import FlatColumn
from hf_dnatok.core.request import Request, Texts, strings_of
from hf_dnatok.core.results import Result
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.engines.devices import device_of, why_cpu
from hf_dnatok.errors import NotText, Unsupported
from hf_dnatok.hf import transformers_internals as stock
from hf_dnatok.hf.arguments import OWN_OPTIONS, read_call_texts, read_request, with_strategies
from hf_dnatok.hf.batch_encoding import LazyEncodings, batch_encoding
from hf_dnatok.hf.python_classes import FAMILY_KEY, family_of
from hf_dnatok.passes.outputs import DERIVED, IDS, LENGTH
from hf_dnatok.passes.plan import LONGEST_FIRST, Shape
from hf_dnatok.passes.rows import Rows


def text_encoder(tokenizer: Any) -> Encoder:
    """Return the encoder of text for `tokenizer` as it is now."""
    return tokenizer._backend.encoder()


def sequence_encoder(
    tokenizer: Any, kmers: str | None = None, molecule: str | None = None, keep_case: bool = False
) -> SequenceEncoder:
    """Return the encoder of sequence for `tokenizer` as it is now. The options are as at loading."""
    if not hasattr(tokenizer, "_backend"):
        raise TypeError(
            f"the tokenizer must be a DNATokenizerFast, not {type(tokenizer).__name__}: "
            'load it with tokenizer_type="dnatok", or convert it with DNATokenizerFast.from_tokenizer'
        )
    return tokenizer._backend.sequence_encoder(
        tuple(tokenizer.all_special_tokens), kmers, molecule, keep_case
    )


def call_request(tokenizer: Any, rows: int, pair: bool = False, /, **options: Any) -> Request:
    """Return the request of `tokenizer(texts, **options)`. Raise `Unsupported` if only stock can read it."""
    return read_request(tokenizer, rows, pair, **with_strategies(tokenizer, options))


def has_own_hooks(tokenizer: Any) -> bool:
    """Return whether `tokenizer` is of a subclass, whose calls must pass through the stock methods."""
    return tokenizer._subclassed


def flat_request(
    tokenizer: Any, texts: Texts, keys: Iterable[str], shape: Shape | None = None, **options: Any
) -> Request:
    """Return a request for the ids and `keys` as flat NumPy arrays. `options` are those of a call."""
    request = read_request(tokenizer, len(texts), False, **options)
    request.shape, request.keys, request.tensors, request.flat = (
        shape or request.shape,
        (IDS, *keys),
        "np",
        True,
    )
    if isinstance(texts, Rows):
        request.device = device_of(texts.text) or request.device
    return request


def window_shape(size: int, overlap: int) -> Shape:
    """Return the shape of windows of `size` that share `overlap`, of which the last may be short."""
    return Shape(LONGEST_FIRST, int(size), int(overlap), overflow=True)


def call(
    tokenizer: Any, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any]
) -> BatchEncoding:
    """Do the work of the hooks `_encode_plus` and `_batch_encode_plus`, whose arguments are `options`."""
    if type(text) is not str and holds_records(text):
        batched, (texts, _) = not is_record(text), read_rows(text)
        seconds = () if text_pair is None else strings_of(read_rows(text_pair)[0])
        if text_pair is not None and len(seconds) != len(texts):
            raise ValueError(f"there are {len(texts)} sequences, but {len(seconds)} partners")
        both = strings_of(texts) + seconds
        return call_on_sequence(tokenizer, sequence_encoder(tokenizer), both, options, bool(seconds), batched)
    batched = type(text) is not str and stock.is_batch(text, batch_hook)
    try:
        if batched or text_pair is not None:
            texts, pair = read_call_texts(text, text_pair, batched, FAMILY_KEY in tokenizer.init_kwargs)
        else:
            texts, pair = (text,), False
        request = read_request(tokenizer, len(texts), pair, **options)
        backend = tokenizer._backend
        if request.split_special_tokens and backend.own_class(tokenizer) is not None:
            return _in_own_class(tokenizer, texts, request, batched, options)  # which then cuts no k-mers
        result = backend.encoder_for(texts, request).encode(texts, request)
    except (Unsupported, NotText) as error:
        reason = str(error)
    else:
        return _finish(tokenizer, result, request, batched, options)
    return _in_stock(tokenizer, text, text_pair, batch_hook, options, reason)


def call_on_sequence(
    tokenizer: Any,
    encoder: SequenceEncoder,
    texts: tuple[str, ...],
    options: dict[str, Any],
    pair: bool = False,
    batched: bool = True,
    labels: dict[str, FlatColumn] | None = None,
    pooling: str | None = None,
) -> BatchEncoding:
    """Return what a call with `options` gives for prepared sequence, and for the `labels` of its bases."""
    try:
        request = call_request(tokenizer, len(texts), pair, **options)
    except Unsupported as error:
        raise ValueError(f"this call takes text, and not sequence: {error}") from None
    request.labels, request.pooling = labels, pooling
    result = encoder.encode(texts, request)
    batch = _finish(tokenizer, result, request, batched, options)
    batch.update(result.labels or {})
    return batch


def _finish(
    tokenizer: Any, result: Result, request: Request, batched: bool, options: dict[str, Any]
) -> BatchEncoding:
    """Give a result the warnings, nesting and type of a stock call's."""
    data, plan, tensors = result.data, result.plan, options.get("return_tensors")
    if plan.widest > tokenizer.model_max_length and options.get("max_length") is None:
        stock.warn_if_too_long(tokenizer, plan.widest, None, options.get("verbose", True))
    if not batched and tensors is None and not options.get("return_overflowing_tokens"):
        for key, value in data.items():
            if key != LENGTH:
                data[key] = value[0]
    rows, source = len(plan.windows), (result.reference, result.texts, request)
    encodings = result.encodings or (
        result.reference and LazyEncodings(*source, rows, rows * plan.widest, plan, result.program)  # type: ignore[arg-type]
    )
    batch = batch_encoding(data, encodings, 1 + request.pair)
    if tensors is None:
        return batch
    unconverted = list in map(type, data.values())  # it is ragged or empty, or for another library
    return _on_device(
        tokenizer, batch.convert_to_tensors(tensors) if unconverted else batch, tensors, unconverted
    )


def _on_device(tokenizer: Any, batch: BatchEncoding, tensors: Any, move: bool = True) -> BatchEncoding:
    """Return the batch for a GPU, if its tensors belong there. With `move`, some are still on the host."""
    if tokenizer._device == "cpu" or tensors != "pt" or (device := tokenizer.device) == "cpu":
        return batch
    data = (batch.to(device) if move else batch).data
    return batch_encoding(data, batch.encodings, batch.n_sequences, on_gpu=True)


def _in_stock(
    tokenizer: Any, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any], reason: str
) -> BatchEncoding:
    """Leave a call to the stock method, which also raises the stock errors."""
    backend, overlap = tokenizer._backend, tokenizer._backend.preparation.overlap
    unmet = [name for name in OWN_OPTIONS if name in options and np.any(options.pop(name))]
    if overlap and options.get("return_offsets_mapping"):
        unmet.append("return_offsets_mapping")
    if getattr(family_of(tokenizer), "has_rule", False):
        unmet.append("this model's own way of cutting text")
    options.setdefault("split_special_tokens", tokenizer.split_special_tokens)
    rows = len(text) if stock.is_batch(text, batch_hook) and hasattr(text, "__len__") else 1
    try:
        reference = backend.encoder().reference
    except Unsupported:
        if overlap:
            unmet.append("overlapping_kmers")
        with backend.lend():
            batch = stock.stock_encode(tokenizer, text, text_pair, batch_hook, options)
    else:
        # The stock method leaves its truncation and padding in the backend, so it gets a copy.
        text, text_pair = reference.cut_kmers((text, text_pair))
        with reference.borrow() as rust, backend.lend(rust):
            batch = stock.stock_encode(tokenizer, text, text_pair, batch_hook, options)
    if unmet:
        raise ValueError(f"{unmet[0]} is not available for this call: {reason}")
    backend.tally.rust_rows[reason] += rows
    return _on_device(tokenizer, batch, options.get("return_tensors"))


def _in_own_class(
    tokenizer: Any, texts: tuple[str, ...], request: Request, batched: bool, options: dict[str, Any]
) -> BatchEncoding:
    """Leave a call with `split_special_tokens` to the Python class that the tokenizer stands in for."""
    if derived := [key for key in request.keys if key in DERIVED]:
        raise ValueError(f"{derived[0]} is not available with split_special_tokens for this family")
    backend, half = tokenizer._backend, len(texts) // (1 + request.pair)
    texts = backend.encoder().reference.strands.apply(texts, request)
    sides = [list(side) if batched else side[0] for side in (texts[:half], texts[half:]) if side]
    options = {k.removesuffix("_strategy"): v for k, v in options.items() if k not in OWN_OPTIONS}
    options["split_special_tokens"] = True
    options["padding_side"] = options.get("padding_side") or tokenizer.padding_side
    backend.tally.rust_rows["split_special_tokens, in the model's own class"] += len(texts)
    return _on_device(tokenizer, backend.own_class(tokenizer)(*sides, **options), request.tensors)


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain()` reports."""

    engine: str
    kernel: str
    kernel_rows: int
    rust_rows: int
    reasons: dict[str, int]  # why rows went to Rust, and how many
    early_rows: int  # which Rust answered while the kernels were not ready
    faults: list[str]  # why an engine is no longer used, or why compiling in the background failed
    notes: list[str]  # on what else makes calls slower than they could be
    gpu_thresholds: dict[str, float]  # the bytes of text from which "pt" and "np" are made on the GPU

    def __repr__(self) -> str:
        lines = [f"engine: {self.engine}", f"kernel: {self.kernel}"]
        lines += [describe_threshold(*threshold) for threshold in self.gpu_thresholds.items()]
        lines += [f"rows on the kernels: {self.kernel_rows:,}", f"rows in Rust: {self.rust_rows:,}"]
        lines += [f"  {count:,}: {reason}" for reason, count in self.reasons.items()]
        if self.early_rows:
            lines.append(f"rows in Rust before the kernels were ready: {self.early_rows:,}")
        return "\n".join([*lines, *map("fault: {}".format, self.faults), *map("note: {}".format, self.notes)])


def describe_threshold(tensors: str, size: float) -> str:
    """Say from which size a GPU makes the output `tensors`."""
    when = "never, as the CPU is faster" if size == math.inf else f"from {size:,.0f} bytes of text"
    return f"GPU for output on the {'GPU' if tensors == 'pt' else 'host'}: {when}"


def explain(tokenizer: Any) -> Explanation:
    """Do the work of `DNATokenizerFast.explain`."""
    backend, device, notes = tokenizer._backend, tokenizer.device, []
    given, thresholds = tokenizer._gpu_threshold, {}
    try:
        encoder = backend.encoder()
        routes = encoder.routes
    except Unsupported as error:
        engine, kernel, faults = device, f"none, so Rust ({error})", []
    else:
        route = routes.working(device)
        engine = route or "cpu"
        for tensors in ("pt", "np") if engine != "cpu" else ():
            thresholds[tensors] = routes.threshold(device, tensors) if given is None else given
        kernel = routes.program.kernel if route else f"none, so Rust ({routes.faults['cpu']})"
        faults = [fault for fault in (*routes.faults.values(), encoder.gate.failure) if fault]
    if reason := why_cpu(tokenizer._device):
        notes.append(f"the CPU is used, as {reason}")
    if backend.fetched:
        notes.append("the backend was fetched, so calls look for edits; from_tokenizer makes a faster copy")
    tally, reasons = backend.tally, dict(backend.tally.rust_rows)
    counts = tally.kernel_rows, tally.rust_rows.total()
    return Explanation(engine, kernel, *counts, reasons, tally.early_rows, faults, notes, thresholds)
