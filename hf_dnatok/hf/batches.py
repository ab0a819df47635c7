"""The `BatchEncoding` of a result, whose Rust encodings are made only if they are asked for."""

import functools
import hashlib
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from tokenizers import Encoding
from transformers import BatchEncoding

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request
from hf_dnatok.core.words import word_ids

_PICKLED_BYTES_PER_TOKEN = 50  # of an `Encoding`
_SENT_BYTES_PER_TOKEN = 1000  # which go through a pipe while Rust makes one token

_packed: weakref.WeakKeyDictionary[Reference, tuple[bytes, bytes]] = weakref.WeakKeyDictionary()
_received: weakref.WeakValueDictionary[tuple[bytes, int], Reference] = weakref.WeakValueDictionary()


class LazyEncodings(Sequence[Encoding]):
    """What `word_ids` and the like read."""

    __slots__ = ("_count", "_encodings", "_plan", "_program", "_reference", "_request", "_texts", "_tokens")

    def __init__(
        self,
        reference: Reference,
        texts: tuple[str, ...],
        request: Request,
        count: int,
        tokens: int,
        plan: Any = None,
        program: Any = None,
    ) -> None:
        self._reference, self._texts, self._request = reference, texts, request
        self._count, self._tokens = count, tokens
        self._encodings: list[Encoding] | None = None
        self._plan, self._program = plan, program

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if self._encodings is None:
            self._encodings = self._reference.windows(self._texts, self._request)[0]
        return self._encodings[index]

    def word_ids(self, batch_index: int = 0) -> list[int | None]:
        """The method of `BatchEncoding`, which for plain sequence needs no Rust."""
        found = None
        if type(self._program) is ScanProgram and self._encodings is None:
            template, row = self._reference.template_for(self._request), range(self._count)[batch_index]
            found = word_ids(self._program, template, self._texts, self._request, self._plan, row)
        return self[batch_index].word_ids if found is None else found

    def __deepcopy__(self, memo: Any) -> "LazyEncodings":
        return LazyEncodings(self._reference, self._texts, self._request, self._count, self._tokens)

    def __reduce__(self, bytes_per_token: int = _PICKLED_BYTES_PER_TOKEN) -> tuple[Any, ...]:
        """The encodings themselves or, if that costs less, the texts and the compressed definition."""
        reference = self._reference
        # Rust's encodings also hold the tokens that truncation cut off.
        tokens = max(self._tokens, sum(map(len, self._texts)) // 4)
        if tokens * bytes_per_token < len(reference.definition) // 4:
            return list, (self[:],)
        if reference not in _packed:
            text = reference.definition.encode()
            _packed[reference] = hashlib.sha256(text).digest(), zlib.compress(text, 1)
        call = (self._texts, replace(self._request, own_class=None), self._count, self._tokens)
        return _unpack, (*_packed[reference], reference.overlap, *call)


def _unpack(digest: bytes, packed: bytes, overlap: int, *call: Any) -> LazyEncodings:
    """All results of one definition share it."""
    reference = _received.get((digest, overlap))
    if reference is None:
        reference = _received[digest, overlap] = Reference(
            Definition(zlib.decompress(packed).decode()), overlap
        )
    return LazyEncodings(reference, *call)


# Between a DataLoader's processes, time matters and size does not.
ForkingPickler.register(
    LazyEncodings, functools.partial(LazyEncodings.__reduce__, bytes_per_token=_SENT_BYTES_PER_TOKEN)
)


class DeviceBatch(BatchEncoding):
    """A batch on a GPU. A DataLoader pins every batch under `Trainer`, and torch cannot pin such tensors."""

    def pin_memory(self) -> Self:
        return self


def batch_encoding(data: dict[str, Any], encodings: Any, sequences: int, on_gpu: bool) -> BatchEncoding:
    """`BatchEncoding(data, encodings)`, whose constructor would take as long as a short text does."""
    result = object.__new__(DeviceBatch if on_gpu else BatchEncoding)
    result.__dict__ = {"data": data, "_encodings": encodings, "_n_sequences": sequences}
    if type(encodings) is LazyEncodings:
        result.word_ids = encodings.word_ids
    return result
