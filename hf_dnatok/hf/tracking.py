"""Keep a tokenizer's encoder in step with its backend, which can be edited without any hook firing."""

import sys
from typing import Any

from hf_dnatok.core.decoding import Decoder
from hf_dnatok.core.encoder import Encoder, Tally
from hf_dnatok.errors import Unsupported

_MODEL_PROBE = "GATTACAGGCTTAACCGTN"
_MODEL_SETTINGS = (
    "dropout",
    "unk_token",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
    "continuing_subword_prefix",
)


def _references(attributes: dict[str, Any]) -> int:
    return sys.getrefcount(attributes["_tokenizer"])


_SOLE_OWNER = _references({"_tokenizer": object()})


def _signature(backend: Any) -> tuple[Any, ...]:
    """A thousandth of the cost of `to_str`. It can miss only a model swapped for a very similar one."""
    stages = (backend.normalizer, backend.pre_tokenizer, backend.post_processor, backend.decoder)
    model = backend.model
    settings = [getattr(model, name, None) for name in _MODEL_SETTINGS]
    can_probe = not settings[0] and (settings[1] is None or model.token_to_id(settings[1]) is not None)
    return (
        [stage is not None and stage.__getstate__() for stage in stages],
        repr(backend.get_added_tokens_decoder()),
        backend.get_vocab_size(with_added_tokens=False),
        settings,
        can_probe and hasattr(model, "unk_token") and [token.id for token in model.tokenize(_MODEL_PROBE)],
    )


class Tracker:
    """All that a tokenizer works out for itself. It pickles empty, so calls never change a fingerprint."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.touched = False  # the backend was reached since the last look
        self.suspect = True  # ... and in a way that calls for comparing its whole definition
        self.exposed = False  # someone may hold a part of it
        self.rates: dict[str, list[float]] = {}  # of each engine, on large batches bound for the host
        self._signature: tuple[Any, ...] = ()
        self._encoder: Encoder | None = None
        self._decoders: dict[Encoder, Decoder | None] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Tracker, ()

    def encoder(self, attributes: dict[str, Any]) -> Encoder:
        """The encoder of the tokenizer with these attributes, as its backend is now."""
        if self.suspect or self.touched or self.exposed or _references(attributes) > _SOLE_OWNER:
            self._refresh(attributes["_tokenizer"], attributes["_overlap"])
        assert self._encoder is not None
        return self._encoder

    def _refresh(self, backend: Any, overlap: int) -> None:
        try:
            signature = _signature(backend)
            if not self.suspect and signature == self._signature:
                self.touched = False
                return
            definition = backend.to_str()
        except Exception as error:  # Rust raises nothing narrower
            self.suspect = True
            raise Unsupported(f"the backend cannot be serialized: {error}") from error
        if self._encoder is None or self._encoder.reference.definition != definition:
            self._encoder = Encoder(definition, overlap, self.tally)
        self._signature, self.suspect, self.touched = signature, False, False

    def decoder(self, attributes: dict[str, Any]) -> Decoder:
        encoder = self.encoder(attributes)
        if encoder not in self._decoders:
            try:
                self._decoders = {encoder: Decoder(encoder.reference, encoder.decoder)}
            except Unsupported:
                self._decoders = {encoder: None}
        if (decoder := self._decoders.get(encoder)) is None:
            raise Unsupported("decoder: it looks across tokens")
        return decoder
