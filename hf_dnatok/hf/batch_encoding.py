"""The `BatchEncoding` of a result, whose Rust encodings are made only if they are asked for."""

import functools
import hashlib
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from tokenizers import Encoding
from transformers import BatchEncoding

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import Program, ScanProgram
from hf_dnatok.core.preparation import Preparation
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request
from hf_dnatok.hf.transformers_internals import new_batch
from hf_dnatok.kernels.fields import FIRST_SEQUENCE, WINDOW_FIELDS
from hf_dnatok.passes.outputs import IDS, OFFSETS
from hf_dnatok.passes.plan import Plan

_PICKLED_BYTES_PER_TOKEN = 50  # of an `Encoding`
_SENT_BYTES_PER_TOKEN = 1000  # this many go through a pipe in the time that Rust takes to make one token

_compressed: weakref.WeakKeyDictionary[Reference, tuple[bytes, bytes]] = weakref.WeakKeyDictionary()
_received: weakref.WeakValueDictionary[tuple[bytes, Preparation], Reference] = weakref.WeakValueDictionary()


@dataclass(slots=True, eq=False, repr=False)
class LazyEncodings(Sequence[Encoding]):
    """A batch's `encodings`, which `char_to_token` and the like read. Rust makes them on first use."""

    reference: Reference
    texts: tuple[str, ...]
    request: Request
    rows: int
    tokens: int  # at most, in all rows
    plan: Plan | None = None  # with `program`, enough for `word_ids`
    program: Program | None = None
    encodings: list[Encoding] | None = None

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: Any) -> Any:
        if self.encodings is None:
            self.encodings = self.reference.windows(self.texts, replace(self.request, keys=(IDS, OFFSETS)))[0]
        return self.encodings[index]

    def word_ids(self, batch_index: int = 0) -> list[int | None]:
        """Return `BatchEncoding.word_ids`, if possible without running Rust."""
        found = self._plain_word_ids(range(self.rows)[batch_index]) if self.encodings is None else None
        return self[batch_index].word_ids if found is None else found

    def _plain_word_ids(self, row: int) -> list[int | None] | None:
        """Return the word of each token if every token is a word or each text is one. Otherwise None."""
        request, plan = self.request, self.plan
        # Truncation on the left may not count the tokens that it skips.
        if not plan or type(self.program) is not ScanProgram or request.shape.truncate_left:
            return None
        window, letters = plan.windows[row].tolist(), self.program.one_word
        words: list[int | None] = []
        for part, _ in self.reference.template_for(request).parts.tolist():
            if part >= 0:
                words.append(None)
                continue
            source, skip, keep = window[(FIRST_SEQUENCE - part) * WINDOW_FIELDS :][:WINDOW_FIELDS]
            if letters is None:
                words += range(skip, skip + keep)
            elif request.reverse is False and not self.texts[source].encode().translate(
                None, letters.encode()
            ):
                words += [0] * keep
            else:
                return None
        padding = [None] * (int(plan.bounds[row + 1] - plan.bounds[row]) - len(words))
        return padding + words if request.shape.pad_left else words + padding

    def __deepcopy__(self, memo: Any) -> "LazyEncodings":
        return replace(self, encodings=None)

    def __reduce__(self, bytes_per_token: int = _PICKLED_BYTES_PER_TOKEN) -> tuple[Any, ...]:
        """Pickle the encodings themselves or, if that costs less, the texts and the compressed definition."""
        reference = self.reference
        tokens = max(self.tokens, sum(map(len, self.texts)) // 4)  # encodings also hold what was truncated
        if tokens * bytes_per_token < len(reference.definition) // 4:
            return list, (self[:],)
        if reference not in _compressed:
            text = reference.definition.encode()
            _compressed[reference] = hashlib.sha256(text).digest(), zlib.compress(text, 1)
        request = replace(self.request, own_class=None, labels=None, bases=None)
        call = (self.texts, request, self.rows, self.tokens)
        return _unpickle, (*_compressed[reference], reference.preparation, *call)


def _unpickle(digest: bytes, compressed: bytes, preparation: Preparation, *call: Any) -> LazyEncodings:
    """Rebuild `LazyEncodings`. All those of one definition share its `Reference`."""
    reference = _received.get((digest, preparation))
    if reference is None:
        definition = Definition(zlib.decompress(compressed).decode())
        reference = _received[digest, preparation] = Reference(definition, preparation)
    return LazyEncodings(reference, *call)


# Between a DataLoader's processes, time matters and size does not.
ForkingPickler.register(
    LazyEncodings, functools.partial(LazyEncodings.__reduce__, bytes_per_token=_SENT_BYTES_PER_TOKEN)
)


class DeviceBatch(BatchEncoding):
    """A batch on a GPU. A DataLoader pins every batch under `Trainer`, and torch cannot pin such tensors."""

    def pin_memory(self) -> Self:
        return self


def batch_encoding(
    data: dict[str, Any], encodings: Any = None, sequences: int = 1, *, on_gpu: bool = False
) -> BatchEncoding:
    """Wrap `data`, whose rows each have that many `sequences`."""
    batch = new_batch(DeviceBatch if on_gpu else BatchEncoding, data, encodings, sequences)
    if type(encodings) is LazyEncodings:
        batch.word_ids = encodings.word_ids
    return batch
