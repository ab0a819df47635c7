"""How the hooks of the stock class reach the core."""

import functools
from typing import Any

import numpy as np
from transformers import BatchEncoding, PreTrainedTokenizerFast
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy

from hf_dnatok.core.encoder import Encoder
from hf_dnatok.core.request import GPU_THRESHOLD, Request, Texts
from hf_dnatok.core.results import Result
from hf_dnatok.engines.devices import check_device, resolve_device
from hf_dnatok.errors import NotText, Unsupported
from hf_dnatok.hf import versions
from hf_dnatok.hf.arguments import CALL_OPTIONS, OWN_OPTIONS, read_call_texts, read_request
from hf_dnatok.hf.batches import LazyEncodings, batch_encoding
from hf_dnatok.hf.explanation import Explanation, explain
from hf_dnatok.hf.following import FAMILY_KEY, family_of
from hf_dnatok.hf.original import ids_of, own_class_twin
from hf_dnatok.hf.tracking import Tracker
from hf_dnatok.passes.outputs import DERIVED, IDS, LENGTH

_PADDINGS = {
    False: PaddingStrategy.DO_NOT_PAD,
    True: PaddingStrategy.LONGEST,
    "max_length": PaddingStrategy.MAX_LENGTH,
}
_TRUNCATIONS = (TruncationStrategy.DO_NOT_TRUNCATE, TruncationStrategy.LONGEST_FIRST)


class EncodingMethods(PreTrainedTokenizerFast):
    _tracker: Tracker
    _overlap: int
    _device, _gpu_threshold, _validate = "cpu", GPU_THRESHOLD, 0.0
    _quiet = False  # about unknown bases
    _subclassed = False  # if so, every call goes through the stock methods, whose hooks it may override

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._subclassed = not cls.__module__.startswith("hf_dnatok.")

    def _configure(
        self, device: Any = "cpu", gpu_threshold: int = GPU_THRESHOLD, validate: float = False
    ) -> None:
        if not 0 <= validate <= 1:
            raise ValueError(f"validate must be True or a share of the rows from 0 to 1, not {validate!r}")
        if not gpu_threshold >= 0:
            raise ValueError(f"gpu_threshold must be a number of bytes from 0, not {gpu_threshold!r}")
        self._device, self._gpu_threshold, self._validate = (
            check_device(device),
            gpu_threshold,
            float(validate),
        )

    def _encoder(self) -> Encoder:
        return self._tracker.encoder(self.__dict__)

    def _submit(self, texts: Texts, request: Request) -> tuple[Encoder, Result]:
        """Hand a new request to the core, with this tokenizer's settings. Every call comes through here."""
        encoder = self._tracker.encoder(self.__dict__)
        if self._device != "cpu" and request.device == "cpu":
            request.device, request.gpu_threshold = self._device, self._gpu_threshold
        if self._validate:
            request.validate, own = self._validate, self._own_class()
            request.own_class = None if own is None else functools.partial(ids_of, own)
        request.quiet = self._quiet
        family = request.pair and request.add_special_tokens and family_of(self)
        if family and family.roles.pairs_need_eos and self.eos_token is None:
            raise ValueError("Cannot tokenize multiple sequences when EOS token is not set!")
        return encoder, encoder.encode(texts, request)

    def _own_class(self) -> Any:
        """The family's class as this tokenizer is now, if it ships with transformers."""
        if FAMILY_KEY not in self.init_kwargs:
            return None
        made, key = (
            self._encoder().derived,
            (own_class_twin, self.truncation_side, str(self.special_tokens_map)),
        )
        if key not in made:
            made[key] = own_class_twin(self)
        return made[key]

    @property
    def device(self) -> str:
        """Where "pt" output is made in this process: "cpu" or "cuda:N"."""
        return resolve_device(self._device)

    def explain(self) -> Explanation:
        """Which engine and kernel are in use, how many rows have gone to Rust, and why."""
        return explain(self._encoder, self.device, self._tracker.tally)

    @functools.wraps(PreTrainedTokenizerFast.__call__)
    def __call__(self, text: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        # A plain call skips the stock method, which can cost more than the work.
        single = type(text) is str
        plain = single or (type(text) is list and text and type(text[0]) is str)
        pair = args[0] if single and len(args) == 1 and type(args[0]) is str else None
        if (
            not plain
            or (args and pair is None)
            or self._subclassed
            or (kwargs and not kwargs.keys() <= CALL_OPTIONS)
        ):
            return super().__call__(text, *args, **kwargs)
        batch_hook = not single and versions.uses_batch_hook(text, kwargs)
        return self._encode(text, pair, batch_hook, self._with_strategies(kwargs) if kwargs else kwargs)

    def _with_strategies(self, options: dict[str, Any]) -> dict[str, Any]:
        """From the arguments of `__call__` to those of `_encode_plus`, in place."""
        if "padding" not in options and "truncation" not in options and "max_length" not in options:
            return options
        padding, truncation, length = (
            options.pop("padding", False),
            options.pop("truncation", None),
            options.get("max_length"),
        )
        # The usual cases need no word from the stock method, which takes as long as a short batch does.
        if padding == "max_length":
            usual = type(length) is int and (truncation is True or truncation is None)
        else:
            cut = (truncation is True and type(length) is int) or (truncation is None and length is None)
            usual = cut and type(padding) is bool
        if usual and "pad_to_multiple_of" not in options and (not padding or self._can_pad()):
            strategies = (_PADDINGS[padding], _TRUNCATIONS[bool(truncation)], length)
        else:
            strategies = self._get_padding_truncation_strategies(padding, truncation, **options)[:3]
        options["padding_strategy"], options["truncation_strategy"], options["max_length"] = strategies
        return options

    def _can_pad(self) -> bool:
        token = self._special_tokens_map.get("pad_token")
        return token is not None and self.__dict__["_tokenizer"].token_to_id(str(token)) is not None

    def _encode_plus(self, text: Any, text_pair: Any = None, **options: Any) -> BatchEncoding:
        return self._encode(text, text_pair, False, options)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Any, **options: Any) -> BatchEncoding:
        return self._encode(batch_text_or_text_pairs, None, True, options)

    def _encode(self, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any]) -> BatchEncoding:
        batched = type(text) is not str and versions.is_batch(text, batch_hook)
        try:
            plain = not batched and text_pair is None
            texts, pair = (
                ((text,), False)
                if plain
                else read_call_texts(text, text_pair, batched, FAMILY_KEY in self.init_kwargs)
            )
            request = read_request(self, len(texts), pair, **options)
            if request.split_special_tokens and self._own_class() is not None:  # which then cuts no k-mers
                return self._in_own_class(texts, request, batched, options)
            encoder, result = self._submit(texts, request)
        except (Unsupported, NotText) as error:
            reason = str(error)
        else:
            data, plan, tensors = result.data, result.plan, options.get("return_tensors")
            if plan.widest > self.model_max_length and options.get("max_length") is None:
                self._eventual_warn_about_too_long_sequence(
                    range(plan.widest), None, options.get("verbose", True)
                )
            if not batched and tensors is None and not options.get("return_overflowing_tokens"):
                for key, value in data.items():
                    if key != LENGTH:
                        data[key] = value[0]
            count = len(plan.windows)
            encodings = result.encodings or LazyEncodings(
                encoder.reference, texts, request, count, count * plan.widest, plan, result.program
            )
            batch = batch_encoding(data, encodings, 1 + pair, False)
            if tensors is None:
                return batch
            unfinished = list in map(type, data.values())  # ragged, empty or of another library
            return self._on_device(
                batch.convert_to_tensors(tensors) if unfinished else batch, tensors, move=unfinished
            )
        return self._in_stock(text, text_pair, batch_hook, options, reason)

    def _on_device(self, batch: BatchEncoding, tensors: Any, *, move: bool) -> BatchEncoding:
        """The batch for a GPU, if its tensors belong there. With `move`, some are still on the host."""
        if self._device == "cpu" or tensors != "pt" or (device := self.device) == "cpu":
            return batch
        return batch_encoding(
            (batch.to(device) if move else batch).data, batch.encodings, batch.n_sequences, True
        )

    def _stock_twin(self, backend: Any = None) -> Any:
        """A stock tokenizer that shares this one's state, but for the backend if one is given."""
        twin = object.__new__(PreTrainedTokenizerFast)
        object.__setattr__(
            twin, "__dict__", self.__dict__ | {"_tokenizer": backend} if backend else self.__dict__
        )
        return twin

    def _in_stock(
        self, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any], reason: str
    ) -> BatchEncoding:
        """The stock method, for a call that cannot be put to the core. It also raises the stock errors."""
        own = [name for name in OWN_OPTIONS if name in options and np.any(options.pop(name))]
        own += ["return_offsets_mapping"] * bool(self._overlap and options.get("return_offsets_mapping"))
        options.setdefault("split_special_tokens", self.split_special_tokens)
        rows = len(text) if versions.is_batch(text, batch_hook) and hasattr(text, "__len__") else 1
        try:
            reference = self._encoder().reference
        except Unsupported:
            own += ["overlapping_kmers"] * bool(self._overlap)
            batch = versions.stock_encode(self._stock_twin(), text, text_pair, batch_hook, options)
        else:
            text, text_pair = reference.prepare((text, text_pair))
            backend = reference.take()  # which keeps the call's truncation and padding out of ours
            try:
                batch = versions.stock_encode(self._stock_twin(backend), text, text_pair, batch_hook, options)
            finally:
                reference.idle.append(backend)
        if own:
            raise ValueError(f"{own[0]} is not available for this call: {reason}")
        self._tracker.tally.rust_rows[reason] += rows
        return self._on_device(batch, options.get("return_tensors"), move=True)

    def _in_own_class(
        self, texts: tuple[str, ...], request: Request, batched: bool, options: dict[str, Any]
    ) -> BatchEncoding:
        if derived := [key for key in request.keys if key in DERIVED]:
            raise ValueError(f"{derived[0]} is not available with split_special_tokens for this family")
        texts, half = (
            self._encoder().reference.strands.apply(texts, request),
            len(texts) // (1 + request.pair),
        )
        sides = [list(side) if batched else side[0] for side in (texts[:half], texts[half:]) if side]
        options = {
            name.removesuffix("_strategy"): value
            for name, value in options.items()
            if name not in OWN_OPTIONS
        }
        options |= {
            "split_special_tokens": True,
            "padding_side": options.get("padding_side") or self.padding_side,
        }
        self._tracker.tally.rust_rows["split_special_tokens, in the model's own class"] += len(texts)
        return self._on_device(self._own_class()(*sides, **options), request.tensors, move=True)

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: Any
    ) -> list[str]:
        """The tokens of `text`, as strings."""
        if kwargs or self._subclassed or type(text) is not str:
            return super().tokenize(text, pair, add_special_tokens, **kwargs)
        batch = self._encode(text, pair, False, {"add_special_tokens": add_special_tokens})
        if type(batch.encodings) is LazyEncodings and self._encoder().reference.added_are_verbatim:
            return list(map(self.__dict__["_tokenizer"].id_to_token, batch[IDS]))
        return batch.tokens()

    if versions.V5:

        def encode_plus(self, text: Any, text_pair: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
            """`__call__` for one text or pair."""
            return self(text, text_pair, None, None, *args, **kwargs)

        def batch_encode_plus(
            self, batch_text_or_text_pairs: Any, *args: Any, **kwargs: Any
        ) -> BatchEncoding:
            """`__call__` for a batch of texts or pairs."""
            return self(batch_text_or_text_pairs, None, None, None, *args, **kwargs)
