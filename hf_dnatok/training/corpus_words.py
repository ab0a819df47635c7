"""The words that a tokenizer's normalizer and pre-tokenizer make of a text.

Calling the Rust stages from Python takes longer than all of training, so ASCII text goes through
the compiler's reading of those stages, as operations on bytes.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hf_dnatok.compiler.stages import ASCII, Run, read_normalizer, read_pre_tokenizer
from hf_dnatok.errors import Unsupported
from hf_dnatok.training.text import WORD_END

_FOR_RUST = 0x80  # What a character becomes that only Rust can handle.


def _pattern(runs: list[Run]) -> re.Pattern[bytes]:
    # Spelt out, a run such as N{10,} is a literal prefix, which `re` finds much faster.
    choices = []
    for chars, least, most in runs:
        one = f"[{re.escape(''.join(sorted(chars)))}]" if chars else "(?!)"
        choices.append(f"{one * least}{one}{{0,{'' if most is None else most - least}}}")
    return re.compile("|".join(choices).encode())


class WordCutter:
    """Cuts texts as a Rust tokenizer without added tokens does, or raises `Unsupported` when built."""

    def __init__(self, backend: Any) -> None:
        definition = json.loads(backend.to_str())
        self._normalizer, self._pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        self._steps = steps = read_normalizer(definition["normalizer"])
        splitting = read_pre_tokenizer(definition["pre_tokenizer"])
        if splitting.byte_level or splitting.refused:
            raise Unsupported(f"pre-tokenizer: {definition['pre_tokenizer']['type']}")
        self._table = bytes(ord(steps.chars.get(chr(code), chr(_FOR_RUST))) for code in range(256))
        self._gap = steps.gap and _pattern([steps.gap])
        self._word = None if splitting.runs == [Run(frozenset(ASCII), 1, None)] else _pattern(splitting.runs)

    def blocks(self, texts: Iterable[str | Iterable[str]]) -> Iterator[bytes]:
        """Each text's words, for `train_bpe`. As in Rust, an item is a text or a batch of texts."""
        for item in texts:
            for text in [item] if isinstance(item, str) else item:
                if not isinstance(text, str):
                    raise TypeError(f"training texts must be str, not {type(text).__name__}")
                mapped = text.encode().translate(self._table)
                yield (self._cut_ascii(mapped) if mapped.isascii() else self._cut_in_rust(text)) + WORD_END

    def _cut_ascii(self, text: bytes) -> bytes:
        steps = self._steps
        text = text.lstrip() if steps.strip_left else text
        text = text.rstrip() if steps.strip_right else text
        if self._gap:
            text = steps.gap_char.encode().join(self._gap.split(text))
        if text and (mark := steps.prefix.encode()):
            # Oniguruma's ^ does not match after a line feed that ends the text.
            text = mark + text[:-1].replace(b"\n", b"\n" + mark) + text[-1:]
        return WORD_END.join(self._word.findall(text)) if self._word else text

    def _cut_in_rust(self, text: str) -> bytes:
        if self._normalizer is not None:
            text = self._normalizer.normalize_str(text)
        if self._pre_tokenizer is None:
            return text.encode()
        return WORD_END.join(word.encode() for word, _ in self._pre_tokenizer.pre_tokenize_str(text))
