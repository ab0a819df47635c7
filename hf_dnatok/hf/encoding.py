"""The encoding half of `DNATokenizerFast`: the hooks of the stock class, and the flat calls."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

from transformers import BatchEncoding, PreTrainedTokenizerFast

from hf_dnatok.core.encoder import Encoder
from hf_dnatok.core.reference import map_strings
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.devices import engine_for
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf import versions
from hf_dnatok.hf.calls import Planes, Result, compute, encode_batch, encode_small_batch, oriented
from hf_dnatok.hf.flat import (
    FlatEncoding,
    Windows,
    device_engine,
    lay_out_flat,
    read_rows,
    window_ranges,
)
from hf_dnatok.hf.loading import FAMILY_KEY
from hf_dnatok.hf.outputs import LazyEncodings, batch_encoding, destination
from hf_dnatok.hf.requests import (
    CALL_OPTIONS,
    LENGTH,
    OWN_OPTIONS,
    REVERSE,
    Request,
    read_request,
    read_texts,
)
from hf_dnatok.hf.routing import route
from hf_dnatok.hf.tracking import Tracker
from hf_dnatok.passes.layout import BASE_TO_TOKEN, IDS, OFFSETS, SOFT_MASK
from hf_dnatok.passes.rows import Rows, from_strings
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.passes.windows import LONGEST_FIRST, Shape


@dataclass(frozen=True, repr=False)
class Explanation:
    engine: str
    kernel: str
    kernel_rows: int
    rust_rows: int
    reasons: dict[str, int]  # why rows went to Rust, and how many

    def __repr__(self) -> str:
        lines = [
            f"engine: {self.engine}",
            f"kernel: {self.kernel}",
            f"rows on the kernels: {self.kernel_rows:,}",
        ]
        reasons = [f"  {count:,}: {reason}" for reason, count in self.reasons.items()]
        return "\n".join([*lines, f"rows in Rust: {self.rust_rows:,}", *reasons])


class EncodingMethods(PreTrainedTokenizerFast):
    _tracker: Tracker
    _device: str
    _validate: float
    _overlap: int

    def _encoder(self) -> Encoder:
        return self._tracker.encoder(self.__dict__)

    @property
    def device(self) -> str:
        """Where "pt" output is made in this process: "cpu" or "cuda:N"."""
        return engine_for(self._device).name

    def explain(self) -> Explanation:
        """Which engine and kernel are in use, how many rows have gone to Rust, and why."""
        engine, tally = engine_for(self._device), self._tracker.tally
        try:
            encoder = self._encoder()
            reason = encoder.objection(engine)
            kernel = f"none, so Rust ({reason})" if reason or not encoder.program else encoder.program.kernel
        except Unsupported as error:
            kernel = f"none, so Rust ({error})"
        return Explanation(
            engine.name, kernel, tally.kernel_rows, tally.rust_rows.total(), dict(tally.rust_rows)
        )

    @functools.wraps(PreTrainedTokenizerFast.__call__)
    def __call__(self, text: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        # A plain call skips the stock method, which can cost more than the work.
        plain = type(text) is str or (type(text) is list and text and type(text[0]) is str)
        if plain and not args and kwargs.keys() <= CALL_OPTIONS:
            batch_hook = versions.uses_batch_hook(text, kwargs)
            return self._encode(text, None, batch_hook, self._with_strategies(kwargs) if kwargs else kwargs)
        return super().__call__(text, *args, **kwargs)

    def _with_strategies(self, options: dict[str, Any]) -> dict[str, Any]:
        """From the arguments of `__call__` to those of `_encode_plus`, in place."""
        if "padding" in options or "truncation" in options or "max_length" in options:
            strategies = self._get_padding_truncation_strategies(**options)
            options.pop("padding", None)
            options.pop("truncation", None)
            options["padding_strategy"], options["truncation_strategy"], options["max_length"], _ = strategies
        return options

    def _encode_plus(self, text: Any, text_pair: Any = None, **options: Any) -> BatchEncoding:
        return self._encode(text, text_pair, False, options)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Any, **options: Any) -> BatchEncoding:
        return self._encode(batch_text_or_text_pairs, None, True, options)

    def _encode(self, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any]) -> BatchEncoding:
        batched = versions.is_batch(text, batch_hook)
        try:
            encoder = self._tracker.encoder(self.__dict__)
            request = read_request(self, **options)
            texts, pair = read_texts(text, text_pair, batched)
            return self._on_kernels(encoder, texts, pair, batched, request)
        except Unsupported as error:
            reason = str(error)
        result = self._in_rust(text, text_pair, batch_hook, options, reason)
        if self._device != "cpu" and options.get("return_tensors") == "pt":
            return result.to(engine_for(self._device).name)
        return result

    def _on_kernels(
        self, encoder: Encoder, texts: tuple, pair: bool, batched: bool, request: Request
    ) -> BatchEncoding:
        tensors, shape, done = request.tensors, request.shape, None
        if pair and request.add_special_tokens:
            self._check_pairs_allowed(encoder)
        if not self._validate and (
            tensors != "pt" or self._device == "cpu" or engine_for(self._device) is CPU
        ):
            done = encode_small_batch(encoder, texts, pair, request)
        data, plan, convert = done or self._run_batch(encoder, texts, pair, request)
        if not batched and tensors is None and not shape.overflow:
            for key, value in data.items():
                if key != LENGTH:
                    data[key] = value[0]
        if request.warn_if_long and plan.widest > self.model_max_length:
            self._eventual_warn_about_too_long_sequence(range(plan.widest), None, True)
        strands = encoder.strands if request.reverse_complement else None
        encodings = LazyEncodings(
            len(plan.windows), encoder.reference, texts, pair, shape, request.add_special_tokens, strands
        )
        result = batch_encoding(data, encodings, 1 + pair)
        return result.convert_to_tensors(tensors) if convert else result

    def _run_batch(self, encoder: Encoder, texts: tuple, pair: bool, request: Request) -> Result:
        keys = request.keys
        rust_could = BASE_TO_TOKEN not in keys and SOFT_MASK not in keys and not self._overlap
        if rust_could and (reason := encoder.objection(CPU, OFFSETS in keys) or encoder.objection_to(texts)):
            raise Unsupported(reason)
        try:
            rows = from_strings(texts)
        except TypeError as error:
            raise Unsupported("not strings") from error
        with route(self._device, rows, request.tensors == "pt", self._tracker.rates) as engine:
            return encode_batch(encoder, engine, texts, rows, pair, request, self._validate)

    def _encode_rows(self, rows: Rows, pair: bool, options: dict[str, Any]) -> Planes:
        """A call with the arguments of `__call__`, to flat planes on the host. May be `Unsupported`."""
        request = read_request(self, **self._with_strategies(dict(options)))
        if pair and request.add_special_tokens:
            self._check_pairs_allowed(self._encoder())
        with route(self._device, rows, False, self._tracker.rates) as engine:
            allocate, finish = destination(engine, None)
            planes = compute(
                self._encoder(),
                engine,
                rows,
                pair,
                request,
                wide=False,
                allocate=allocate,
                validate=self._validate,
            )
            planes.values = {key: finish(plane) for key, plane in planes.values.items()}
        return planes

    def _check_pairs_allowed(self, encoder: Encoder) -> None:
        if self.init_kwargs.get(FAMILY_KEY) == "EsmTokenizer" and encoder.template(True, True).added < 2:
            raise ValueError("Cannot tokenize multiple sequences when EOS token is not set!")

    def _stock_twin(self, backend: Any = None) -> Any:
        """A stock tokenizer that shares this one's state, but for the backend if one is given."""
        twin = object.__new__(PreTrainedTokenizerFast)
        object.__setattr__(
            twin, "__dict__", self.__dict__ | {"_tokenizer": backend} if backend else self.__dict__
        )
        return twin

    def _in_rust(
        self, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any], reason: str
    ) -> BatchEncoding:
        """The stock method, on a borrowed backend so that its truncation and padding stay out of ours."""
        own = [name for name in OWN_OPTIONS if options.pop(name, False)]
        options.setdefault("split_special_tokens", self.split_special_tokens)
        try:
            encoder = self._tracker.encoder(self.__dict__)
        except Unsupported as error:
            if own or self._overlap:
                raise ValueError(f"hf_dnatok's own options cannot be used here: {error}") from None
            result = versions.stock_encode(self._stock_twin(), text, text_pair, batch_hook, options)
        else:
            reference = encoder.reference
            if REVERSE in own and not options.get("is_split_into_words"):
                own.remove(REVERSE)
                text, text_pair = map_strings(encoder.strands.reverse, (text, text_pair))
            if self._overlap:
                own += ["return_offsets_mapping"] * bool(options.get("return_offsets_mapping"))
                text, text_pair = reference.prepare((text, text_pair))
            backend = reference.take()
            try:
                result = versions.stock_encode(
                    self._stock_twin(backend), text, text_pair, batch_hook, options
                )
            finally:
                reference.idle.append(backend)
            if own:
                raise ValueError(f"{own[0]} is not available for this call: {reason}")
        self._tracker.tally.rust_rows[reason] += len(text) if versions.is_batch(text, batch_hook) else 1
        return result

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: Any
    ) -> list[str]:
        """The tokens of `text`, as strings."""
        if kwargs:
            return super().tokenize(text, pair, add_special_tokens, **kwargs)
        options = {"add_special_tokens": add_special_tokens}
        with contextlib.suppress(Unsupported):
            if type(text) is str and self._encoder().tokens_follow_ids:
                ids = self._encode(text, pair, False, options)[IDS]
                return list(map(self.__dict__["_tokenizer"].id_to_token, ids))
        return self._in_rust(text, pair, False, options, "tokens as strings").tokens()

    if versions.V5:

        def encode_plus(self, text: Any, text_pair: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
            """`__call__` for one text or pair."""
            return self(text, text_pair, None, None, *args, **kwargs)

        def batch_encode_plus(
            self, batch_text_or_text_pairs: Any, *args: Any, **kwargs: Any
        ) -> BatchEncoding:
            """`__call__` for a batch of texts or pairs."""
            return self(batch_text_or_text_pairs, None, None, None, *args, **kwargs)

    def _flat(
        self, sequences: Any, offsets: Any, reverse: bool, spans: bool, tensors: Any, finish: Any
    ) -> Any:
        """Call `finish(encoder, engine, tokens, tensors)` with the tokens of `sequences`."""
        if tensors not in (None, "np", "pt"):
            raise ValueError(f'return_tensors must be "np" or "pt", not {tensors!r}')
        holder = device_engine(sequences)
        if tensors is None:
            tensors = "np" if not holder else "pt" if hasattr(sequences, "is_cuda") else None
        try:
            encoder = self._encoder()
            if self.split_special_tokens:
                raise Unsupported("split_special_tokens")
            with holder.session() if holder else contextlib.nullcontext():
                rows = read_rows(sequences, offsets, holder)
            with (
                holder.session()
                if holder
                else route(self._device, rows, tensors == "pt", self._tracker.rates) as engine
            ):
                rows = oriented(encoder, engine, rows, reverse)
                return finish(
                    encoder,
                    engine,
                    encoder.tokens(engine, rows, spans=spans, validate=self._validate),
                    tensors,
                )
        except Unsupported as error:
            raise ValueError(f"flat output is not available: {error}") from None

    def encode_flat(
        self,
        sequences: Any,
        add_special_tokens: bool = True,
        *,
        offsets: Any = None,
        reverse_complement: bool = False,
        return_tensors: str | None = None,
    ) -> FlatEncoding:
        """The ids of all sequences end to end (int32), and where each row starts (int64), with no padding.

        `sequences` is a string, strings, an Arrow array, or bytes in a buffer or in a NumPy, CuPy or torch
        array. Bytes are one row, a row for each line of a matrix, or rows cut at `offsets`. The result
        is NumPy for input on the host, and stays on the GPU for input that is there; `return_tensors="pt"`
        asks for tensors on the tokenizer's device.
        """

        def finish(encoder: Encoder, engine: Engine, tokens: Tokens, tensors: Any) -> FlatEncoding:
            return lay_out_flat(
                engine, tokens, encoder.template(False, bool(add_special_tokens)), Shape(), tensors
            )[0]

        return self._flat(sequences, offsets, reverse_complement, False, return_tensors, finish)

    def encode_windows(
        self,
        sequences: Any,
        max_length: int,
        *,
        stride: int = 0,
        add_special_tokens: bool = True,
        reverse_complement: bool = False,
    ) -> Windows:
        """Cut each sequence into windows of at most `max_length` ids that share `stride` tokens.

        Nothing is dropped, and an empty sequence gives one window. `sequences` is as for `encode_flat`.
        """

        def finish(encoder: Encoder, engine: Engine, tokens: Tokens, tensors: Any) -> Windows:
            template = encoder.template(False, bool(add_special_tokens))
            if not 0 <= stride < max_length - template.added:
                raise ValueError(
                    f"max_length ({max_length}) must exceed the {template.added} special tokens "
                    f"plus the stride ({stride}), which must not be negative"
                )
            shape = Shape(LONGEST_FIRST, int(max_length), int(stride), overflow=True)
            flat, plan = lay_out_flat(engine, tokens, template, shape, tensors)
            return Windows(*flat, plan.windows[:, 0].copy(), *window_ranges(engine, tokens, plan))

        return self._flat(sequences, None, reverse_complement, True, "np", finish)
