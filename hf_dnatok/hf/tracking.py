"""Keep a tokenizer's encoder in step with its backend, which can be edited without any hook firing."""

import ctypes
import inspect
import operator
import sys
from typing import Any

from hf_dnatok.core.encoder import Encoder, Tally
from hf_dnatok.errors import Unsupported

_STAGES = operator.attrgetter("normalizer", "pre_tokenizer", "post_processor", "decoder")
_SAMPLED_IDS = 4
_HEADER = object.__basicsize__


def _references(attributes: dict[str, Any]) -> int:
    return sys.getrefcount(attributes["_tokenizer"])


_SOLE_OWNER = _references({"_tokenizer": object()})


def _identity(model: Any) -> bytes:
    """Each fetch of a model makes a new Python object, whose body is the address of the one in Rust."""
    return ctypes.string_at(id(model) + _HEADER, type(model).__basicsize__ - _HEADER)


class _Snapshot:
    """A backend as it was, in a form that takes microseconds to compare where `to_str` takes milliseconds."""

    def __init__(self, backend: Any) -> None:
        self._model = backend.model  # which also keeps its address from being used again
        self._stages = _STAGES(backend)
        members = vars(type(self._model)).items()
        self._settings = operator.attrgetter(
            "__class__", *(name for name, member in members if inspect.isgetsetdescriptor(member))
        )
        # Only training changes a model's vocabulary in place. It shows in the size or in these ids.
        size = backend.get_vocab_size(False)
        self._ids = [*range(size - 1, -1, -(size // _SAMPLED_IDS + 1)), size]
        self._parts, self._whole = self._read_parts(), self._read_whole(backend)

    def _read_parts(self) -> tuple[Any, ...]:
        states = [stage is not None and stage.__getstate__() for stage in self._stages]
        return states, self._settings(self._model), list(map(self._model.id_to_token, self._ids))

    def _read_whole(self, backend: Any) -> tuple[Any, ...]:
        return _identity(backend.model), backend.get_added_tokens_decoder()

    def holds(self, backend: Any, *, reachable: bool) -> bool:
        """Whether nothing has changed. Unless the backend was `reachable`, only its stages can have."""
        if reachable:
            if self._read_whole(backend) != self._whole:
                return False
            self._stages = _STAGES(backend)  # one may have been replaced by its equal
        return self._read_parts() == self._parts


class Tracker:
    """All that a tokenizer works out for itself. It pickles empty, so calls never change a fingerprint."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.exposed = False  # someone may hold a stage of the backend, which shares its state
        # Counts rather than flags, so that no thread takes the old encoder while another makes the new one.
        self.fetches = 1  # of the backend
        self.doubts = 1  # fetches that call for comparing its whole definition
        self._fetches_seen = self._doubts_seen = 0
        self._snapshot: _Snapshot | None = None
        self._encoder: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Tracker, ()

    def doubt(self) -> None:
        """Have the next call compare the whole definition."""
        self.doubts += 1
        self.fetches += 1

    def encoder(self, attributes: dict[str, Any]) -> Encoder:
        """The encoder of the tokenizer with these attributes, as its backend is now."""
        held = _references(attributes) > _SOLE_OWNER
        if held or self.exposed or self.fetches != self._fetches_seen:
            self._refresh(attributes, held)
        return self._encoder

    def _refresh(self, attributes: dict[str, Any], held: bool) -> None:
        backend, fetches, doubts, snapshot = (
            attributes["_tokenizer"],
            self.fetches,
            self.doubts,
            self._snapshot,
        )
        reachable = held or fetches != self._fetches_seen
        try:
            definition = None
            if (
                not snapshot
                or doubts != self._doubts_seen
                or not snapshot.holds(backend, reachable=reachable)
            ):
                snapshot, definition = _Snapshot(backend), backend.to_str()
        except Exception as error:  # Rust raises nothing narrower
            self.doubt()
            raise Unsupported(f"the backend cannot be serialized: {error}") from error
        if definition and (self._encoder is None or self._encoder.reference.definition != definition):
            self._encoder = Encoder(definition, attributes["_overlap"], self.tally)
        self._snapshot, self._doubts_seen = snapshot, doubts
        self._fetches_seen = fetches - held  # a holder may yet edit it and let go before the next call


class Settled(Tracker):
    """For a backend of this package's own, which nobody edits once it is in use."""

    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self.tally = tally

    def encoder(self, attributes: dict[str, Any]) -> Encoder:
        return self._encoder or super().encoder(attributes)
