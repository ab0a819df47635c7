"""The words that a tokenizer's normalizer and pre-tokenizer make of a text.

Calling the Rust stages from Python takes longer than all of training, so ASCII text goes through
the same stages as operations on bytes.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hf_dnatok.training.text import WORD_END

Step = Callable[[bytes], bytes]

_RUN_PATTERN = re.compile(r"([A-Za-z])\{([1-9][0-9]?),\}")
_WHITESPACE_WORD = re.compile(rb"\w+|[^\w\s]+")


class NotCovered(Exception):
    """The tokenizer or an option needs the Rust trainer. The message says which."""


def _mark_lines(text: bytes, mark: bytes) -> bytes:
    # Oniguruma's ^ does not match after a line feed that ends the text.
    return text and mark + text[:-1].replace(b"\n", b"\n" + mark) + text[-1:]


def _steps(stage: dict[str, Any] | None) -> list[Step]:
    match stage:
        case None:
            return []
        case {"type": "Sequence", "normalizers": stages}:
            return [step for inner in stages for step in _steps(inner)]
        case {"type": "Lowercase"}:
            return [bytes.lower]
        case {"type": "Strip", "strip_left": left, "strip_right": right}:
            return [strip for strip, wanted in ((bytes.lstrip, left), (bytes.rstrip, right)) if wanted]
        case {"type": "Replace", "pattern": {"Regex": "^"}, "content": content} if content.isascii():
            return [lambda text: _mark_lines(text, content.encode())]
        case {"type": "Replace", "pattern": {"Regex": regex}, "content": content} if content.isascii() and (
            run := _RUN_PATTERN.fullmatch(regex)
        ):
            # Spelt out, the run is a literal prefix, which `re` finds much faster.
            pattern = re.compile(f"{run[1] * int(run[2])}{run[1]}*".encode())
            return [lambda text: content.encode().join(pattern.split(text))]
        case {"type": "Whitespace"}:
            return [lambda text: WORD_END.join(_WHITESPACE_WORD.findall(text))]
        case {"type": "WhitespaceSplit"}:
            return [lambda text: WORD_END.join(text.split())]
        case {"type": "Split", "pattern": {"String": mark}, "behavior": "Isolated", "invert": False} if mark:
            return [lambda text: text.replace(mark.encode(), WORD_END + mark.encode() + WORD_END)]
    raise NotCovered(f"the stage {stage}")


class WordCutter:
    """Cuts texts as a Rust tokenizer without added tokens does, or raises `NotCovered` when built."""

    def __init__(self, backend: Any) -> None:
        definition = json.loads(backend.to_str())
        self._steps = _steps(definition["normalizer"]) + _steps(definition["pre_tokenizer"])
        self._normalizer, self._pre_tokenizer = backend.normalizer, backend.pre_tokenizer

    def blocks(self, texts: Iterable[str | Iterable[str]]) -> Iterator[bytes]:
        """Each text's words, for `train_bpe`. As in Rust, an item is a text or a batch of texts."""
        for item in texts:
            for text in [item] if isinstance(item, str) else item:
                if not isinstance(text, str):
                    raise TypeError(f"training texts must be str, not {type(text).__name__}")
                yield (self._cut_ascii(text) if text.isascii() else self._cut_in_rust(text)) + WORD_END

    def _cut_ascii(self, text: str) -> bytes:
        words = text.encode()
        for step in self._steps:
            words = step(words)
        return words

    def _cut_in_rust(self, text: str) -> bytes:
        if self._normalizer is not None:
            text = self._normalizer.normalize_str(text)
        if self._pre_tokenizer is None:
            return text.encode()
        return WORD_END.join(word.encode() for word, _ in self._pre_tokenizer.pre_tokenize_str(text))
