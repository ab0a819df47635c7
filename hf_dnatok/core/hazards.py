"""The ways in which ordinary sequence becomes unknown tokens. Each is warned of once, with its cure."""

import re
import warnings
from collections.abc import Callable, Iterator

from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, select
from hf_dnatok.core.results import Result
from hf_dnatok.errors import UnknownBasesWarning
from hf_dnatok.passes.plan import Shape

# Texts are read only once a driver has seen a suspect token. If that goes on, only one call in many is.
_BUDGET_BYTES = 8 << 20
_BYTES_PER_CALL, _BYTES_PER_ROW = 20_000, 500  # which take as long
_AS_STOCK = "as with the model's own tokenizer"
_RAW = "load the tokenizer with raw_sequence=True"

Hazard = tuple[str, Callable[[str], object]]  # its warning, and whether a stretch of sequence has it


def _hazards(reference: Reference) -> Iterator[Hazard]:
    alphabet = reference.alphabet
    k = reference.overlap or alphabet.word_size or alphabet.frame or 1

    def lost(text: str) -> bool:
        bare = Request(Shape(), add_special_tokens=False)
        return reference.unknown_id in reference.encode([reference.cutter.acceptable(text)], bare)[0].ids

    if lost("a" * k) and not lost("A" * k):
        yield (
            f"This vocabulary has no lower-case bases, so they become unknown tokens, {_AS_STOCK}. "
            f"For soft-masked sequence, load the tokenizer with uppercase=True or raw_sequence=True.",
            lambda text: any(base in text for base in "acgtun"),
        )
    if alphabet.swap and lost(alphabet.swap[0] * k) and not lost(alphabet.swap[1] * k):
        missing, present = alphabet.swap
        yield (
            f"This vocabulary has {present} and no {missing}, so {missing} becomes an unknown token, "
            f"{_AS_STOCK}. To read {missing} as {present}, {_RAW}.",
            lambda text: missing in text or missing.lower() in text,
        )
    if reference.overlap:
        return
    if alphabet.needs_spaces:
        yield (
            f"This vocabulary expects spaces between {f'{k}-mers' if k > 1 else 'letters'}, so unbroken "
            f"sequence becomes one unknown token, {_AS_STOCK}. To have it cut, {_RAW}.",
            re.compile(f"[A-Za-z]{{{k + 1}}}").search,
        )
    elif alphabet.frame and lost("A" * (k + 1)):
        yield (
            f"This vocabulary has only {k}-mers, so the bases left over at the end become an unknown token, "
            f'{_AS_STOCK}. To drop them from either end, call with trim_to_kmers="left" or "right".',
            lambda text: any(len(word) % k for word in text.split()),
        )


class Hazards:
    def __init__(self) -> None:
        self._budget = _BUDGET_BYTES
        self._warned: set[str] = set()
        self._known: tuple[Reference | None, list[Hazard]] = (None, [])

    def warn(self, reference: Reference, texts: Texts, request: Request, result: Result) -> None:
        self._budget += _BYTES_PER_CALL // 100
        if self._budget <= 0:
            return
        if self._known[0] is not reference:
            self._known = (reference, list(_hazards(reference)))
        left = {message: test for message, test in self._known[1] if message not in self._warned}
        self._budget -= _BYTES_PER_CALL
        if not left or (request.shape.strategy and not result.holds(reference.unknown_id)):
            return
        for row in range(len(texts)):
            if not left or (self._budget <= 0 and self._warned):
                break
            given, one = select(texts, request, [row])
            self._budget -= len(given[0]) + _BYTES_PER_ROW
            (text,) = reference.strands.apply(given, one)
            stretches = reference.strands.pieces(text)[::2]
            for message in [message for message, test in left.items() if any(map(test, stretches))]:
                del left[message]
                self._warned.add(message)
                warnings.warn(message, UnknownBasesWarning, stacklevel=2)
