"""A tokenizer's Rust backend, and the encoders that must follow every edit of it.

The tokenizer's own methods report their edits. But user code that fetches the backend can change it at any
later time with no hook firing, and only serializing it shows whether it has. So from then on, every call does
that, or if it is short runs in Rust on the backend's present model.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from hf_dnatok.core.drivers import rust_can
from hf_dnatok.core.encoder import Encoder, Tally
from hf_dnatok.core.preparation import Preparation
from hf_dnatok.core.request import Request, Texts, size_of
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.errors import NotSerializable
from hf_dnatok.hf import python_classes
from hf_dnatok.runtime.jit import always_wait

_SERIALIZED_PER_ENCODED = 40  # Rust serializes this many bytes in the time that it takes to encode one
_BYTES_PER_ROW = 40  # its overhead for a row, as bytes encoded


class _Loan(threading.local):
    rust: Tokenizer | None = None


class Backend:
    """The Rust tokenizer, and all that is worked out from it. Shallow copies of a tokenizer share it."""

    def __init__(self, rust: Tokenizer, preparation: Preparation, fetched: bool = False) -> None:
        self.rust, self.preparation, self.tally = rust, preparation, Tally()
        self.fetched = fetched  # user code may hold `rust` or a part of it
        self.loan = _Loan()
        # Counts, so that no thread takes the old encoder while another is making the new one.
        self._edits, self._edits_seen = 1, 0
        self._encoder: Any = None
        self._surroundings: Any = None
        self._sequence_encoders: dict[tuple[Any, ...], SequenceEncoder] = {}
        self._own_classes: dict[tuple[Any, ...], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out what calls change, so that they never change a dataset's fingerprint."""
        return Backend, (self.rust, self.preparation, self.fetched)

    def fetch(self) -> Tokenizer:
        """Return the Rust tokenizer to a stock method that has it on loan, or else to user code."""
        if self.loan.rust is not None:
            return self.loan.rust
        self.fetched = True
        return self.rust

    @contextlib.contextmanager
    def lend(self, rust: Tokenizer | None = None, *, to_edit: bool = False) -> Iterator[None]:
        """Let this thread's stock methods, which keep no reference to it, use the backend or a copy."""
        outer, self.loan.rust = self.loan.rust, self.rust if rust is None else rust
        try:
            yield
        finally:
            self.loan.rust = outer
            self._edits += to_edit

    def encoder(self) -> Encoder:
        """Return the encoder of the backend as it is now. Raise `NotSerializable` if it has none."""
        if self.fetched or self._edits != self._edits_seen:
            edits = self._edits
            with _serializing():
                surroundings, definition = self._read_surroundings(), self.rust.to_str()
            if self._encoder is None or self._encoder.reference.definition != definition:
                self._encoder = Encoder(definition, self.preparation, self.tally)
                self._sequence_encoders, self._own_classes = {}, {}
            self._surroundings, self._edits_seen = surroundings, edits
        return self._encoder

    def _read_surroundings(self) -> tuple[Any, ...]:
        """Return the state of everything but the model, which takes microseconds."""
        rust = self.rust
        stages = (rust.normalizer, rust.pre_tokenizer, rust.post_processor)
        return [
            stage is not None and stage.__getstate__() for stage in stages
        ], rust.get_added_tokens_decoder()

    def encoder_for(self, texts: Texts, request: Request) -> Encoder:
        """Return `encoder()` or, if a new `request` is too short to pay for that, give it the live model."""
        last = self._encoder
        if self.fetched and last and not always_wait():
            work = (size_of(texts) + _BYTES_PER_ROW * len(texts)) * _SERIALIZED_PER_ENCODED
            plain = request.reverse is False and not (request.trim or request.validate or last.keeps_tags)
            if work < len(last.reference.definition) and plain and rust_can(request):
                with _serializing():
                    if self._read_surroundings() == self._surroundings:
                        request.live_model = self.rust.model
                        return last
        return self.encoder()

    def sequence_encoder(self, *arguments: Any) -> SequenceEncoder:
        """Return `SequenceEncoder(self.encoder(), *arguments)`, which is made once for each definition."""
        key = (self.encoder(), *arguments)
        if (found := self._sequence_encoders.get(key)) is None:
            found = self._sequence_encoders[key] = SequenceEncoder(key[0], *arguments)
        return found

    def own_class(self, tokenizer: Any) -> Any:
        """Return the Python class that `tokenizer` stands in for, in its state, if transformers has it."""
        if not python_classes.family_of(tokenizer):
            return None
        key = (self.encoder(), tokenizer.truncation_side, str(tokenizer.special_tokens_map))
        if key not in self._own_classes:
            with self.lend():
                self._own_classes[key] = python_classes.own_class(tokenizer)
        return self._own_classes[key]


@contextlib.contextmanager
def _serializing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error) is not Exception:  # Rust's errors are of the base class
            raise
        raise NotSerializable(f"the backend cannot be serialized: {error}") from error
