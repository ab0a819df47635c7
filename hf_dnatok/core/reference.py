"""The Rust tokenizer, as the reference and the fallback."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tokenizers import Encoding, Tokenizer

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.passes.windows import LONGEST, NO_PADDING, NO_TRUNCATION, STRATEGIES, Shape

Span = tuple[int, int]

# Rust's batch calls start a thread pool, after which it warns at every fork, so a few rows avoid them.
_FEW_ROWS = 16


class Reference:
    """A definition as it was at one moment. Each caller borrows a copy, so no lock is held at a fork."""

    def __init__(self, definition: str, overlap: int) -> None:
        self.definition, self.overlap = definition, overlap
        self.idle: list[Tokenizer] = []

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return Reference, (self.definition, self.overlap)

    def __deepcopy__(self, memo: Any) -> "Reference":
        return self

    def take(self) -> Tokenizer:
        """A copy with any truncation and padding, to be appended to `idle` after use."""
        try:
            return self.idle.pop()
        except IndexError:
            return Tokenizer.from_str(self.definition)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Tokenizer]:
        tokenizer = self.take()
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = False
        try:
            yield tokenizer
        finally:
            self.idle.append(tokenizer)

    @functools.cached_property
    def added(self) -> list[str]:
        """The added tokens, longest first."""
        return sorted((token.content for token in Definition(self.definition).added), key=len, reverse=True)

    def _kmer_spans(self, text: str) -> list[Span]:
        """The added tokens in `text`, and every k-mer between them and white space."""
        k = self.overlap
        added = "|".join(map(re.escape, self.added)) or "(?!)"
        spans = []
        for match in re.finditer(rf"({added})|(?:(?!{added})\S)+", text):
            spans += (
                [match.span()]
                if match[1]
                else [(i, i + k) for i in range(match.start(), match.end() - k + 1)]
            )
        return spans

    def prepare(self, text: Any) -> Any:
        """What Rust must be given for a string, or for nested lists of them."""
        if not self.overlap:
            return text
        return map_strings(lambda one: " ".join(one[a:b] for a, b in self._kmer_spans(one)), text)

    def encode(
        self, texts: Sequence[str], *, spans: bool = False
    ) -> tuple[list[list[int]], list[list[Span]]]:
        """The ids of each text, with no special tokens, and if asked for their spans in characters."""
        with self.borrow() as tokenizer:
            prepared = self.prepare(list(texts))
            if len(texts) <= _FEW_ROWS:
                encodings = [tokenizer.encode(text, add_special_tokens=False) for text in prepared]
            else:
                encodings = tokenizer.encode_batch(prepared, add_special_tokens=False)
        ids = [encoding.ids for encoding in encodings]
        if not spans:
            return ids, []
        return ids, [
            self._spans(text, encoding.offsets) for text, encoding in zip(texts, encodings, strict=True)
        ]

    def _spans(self, text: str, offsets: list[Span]) -> list[Span]:
        if not self.overlap:
            return offsets
        sources = [
            i for start, end in self._kmer_spans(text) for i in range(start, end + 1)
        ]  # with each space
        return [(sources[start], sources[end]) for start, end in offsets]

    def replay(self, inputs: Sequence[Any], shape: Shape, add_special_tokens: bool) -> list[Encoding]:
        """The encodings that a stock call would have made."""
        with self.borrow() as tokenizer:
            if shape.strategy != NO_TRUNCATION:
                side = "left" if shape.truncate_left else "right"
                strategy = STRATEGIES[shape.strategy]
                tokenizer.enable_truncation(
                    shape.max_length, stride=shape.stride, strategy=strategy, direction=side
                )
            if shape.pad_to != NO_PADDING:
                tokenizer.enable_padding(
                    direction="left" if shape.pad_left else "right",
                    pad_id=shape.pad_id,
                    pad_type_id=shape.pad_type,
                    pad_token=shape.pad_token,
                    length=None if shape.pad_to == LONGEST else shape.pad_to,
                    pad_to_multiple_of=shape.pad_multiple,
                )
            encodings = tokenizer.encode_batch(
                self.prepare(list(inputs)), add_special_tokens=add_special_tokens
            )
        return [window for e in encodings for window in ([e, *e.overflowing] if shape.overflow else [e])]


def map_strings(function: Any, text: Any) -> Any:
    """Apply `function` to the strings in nested lists and tuples, and leave the rest for Rust to reject."""
    if isinstance(text, str):
        return function(text)
    if isinstance(text, list | tuple):
        return (list if isinstance(text, list) else tuple)(map_strings(function, item) for item in text)
    return text
