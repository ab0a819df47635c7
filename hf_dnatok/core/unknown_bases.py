"""`UnknownBasesWarning`: the ways in which ordinary sequence becomes unknown tokens, and their cures."""

import re
import warnings
from collections.abc import Callable, Iterator

from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, select
from hf_dnatok.core.results import Result
from hf_dnatok.errors import UnknownBasesWarning
from hf_dnatok.passes.plan import Shape

# Rows are searched for a cause only after a call has given an unknown token. A budget bounds that work, so
# that input with harmless unknown tokens in every call has only one call in a hundred searched.
_BUDGET_BYTES = 8 << 20
_BYTES_PER_CALL, _BYTES_PER_ROW = 20_000, 500  # the overheads, as the bytes that take as long to search
_AS_STOCK = "as with the model's own tokenizer"
_RAW = "load the tokenizer with raw_sequence=True"

Cause = tuple[str, Callable[[str], object]]  # a warning, and a test of whether some sequence has that cause


def _causes(reference: Reference) -> Iterator[Cause]:
    """Yield the causes that are possible with this vocabulary."""
    vocabulary = reference.vocabulary
    k = reference.overlap or vocabulary.word_size or vocabulary.frame or 1

    def lost(text: str) -> bool:
        bare = Request(Shape(), add_special_tokens=False)
        return reference.unknown_id in reference.encode([reference.cutter.acceptable(text)], bare)[0].ids

    if vocabulary.case_matters and lost("A" * k) and not vocabulary.needs_spaces:
        yield (
            f"This vocabulary has no token for a residue alone, so plain sequence becomes unknown tokens, "
            f"{_AS_STOCK}. Write it as the model expects: SaProt, for one, has M#K# for MK.",
            re.compile("[A-Z]{2}").search,
        )
    if lost("a" * k) and not lost("A" * k):
        yield (
            f"This vocabulary has no lower-case bases, so they become unknown tokens, {_AS_STOCK}. "
            f"For soft-masked sequence, load the tokenizer with uppercase=True or raw_sequence=True.",
            lambda text: any(base in text for base in "acgtun"),
        )
    if vocabulary.swap and lost(vocabulary.swap[0] * k) and not lost(vocabulary.swap[1] * k):
        missing, present = vocabulary.swap
        yield (
            f"This vocabulary has {present} and no {missing}, so {missing} becomes an unknown token, "
            f"{_AS_STOCK}. To read {missing} as {present}, {_RAW}.",
            lambda text: missing in text or missing.lower() in text,
        )
    if reference.overlap:
        return
    if vocabulary.needs_spaces:
        yield (
            f"This vocabulary expects spaces between {f'{k}-mers' if k > 1 else 'letters'}, so unbroken "
            f"sequence becomes one unknown token, {_AS_STOCK}. To have it cut, {_RAW}.",
            re.compile(f"[A-Za-z]{{{k + 1}}}").search,
        )
    elif vocabulary.frame and lost("A" * (k + 1)):
        yield (
            f"This vocabulary has only {k}-mers, so the bases left over at the end become an unknown token, "
            f'{_AS_STOCK}. To drop them from either end, call with trim_to_kmers="left" or "right".',
            lambda text: any(len(word) % k for word in text.split()),
        )


class UnknownBasesCheck:
    """Warns once of each cause, for one tokenizer."""

    def __init__(self) -> None:
        self._budget = _BUDGET_BYTES
        self._warned: set[str] = set()
        self._known: tuple[Reference | None, list[Cause]] = (None, [])

    def warn(self, reference: Reference, texts: Texts, request: Request, result: Result) -> None:
        """Search the rows of a call that gave an unknown token for causes that have not been reported."""
        self._budget += _BYTES_PER_CALL // 100
        if self._budget <= 0:
            return
        if self._known[0] is not reference:
            self._known = (reference, list(_causes(reference)))
        left = {message: test for message, test in self._known[1] if message not in self._warned}
        self._budget -= _BYTES_PER_CALL
        if not left or (request.shape.strategy and not result.holds(reference.unknown_id)):
            return
        for row in range(len(texts)):
            if not left or (self._budget <= 0 and self._warned):
                break
            given, one = select(texts, request, [row])
            self._budget -= len(given[0]) + _BYTES_PER_ROW
            strands = reference.strands_for(request)
            stretches = strands.pieces(*strands.apply(given, one))[::2]
            for message in [message for message, test in left.items() if any(map(test, stretches))]:
                del left[message]
                self._warned.add(message)
                warnings.warn(message, UnknownBasesWarning, stacklevel=2)
