"""The tables of the byte-level pre-tokenizer. The classes of characters are Rust's own."""

import string
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Regex, pre_tokenizers

from hf_dnatok.compiler.stages import WHITE_SPACE, AddedToken, Json, steps_of
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import CHECK, DIGIT, INVALID, LETTER, NUMBER, OTHER, SPACE, Array

_SURROGATES = slice(0xD800, 0xE000)


@dataclass(eq=False)
class WordTables:
    """In the order in which `split_words` takes them."""

    byte_classes: Array
    classes: Array  # of each code point
    added: Array  # [token, (start, stop, id)], with -1 for an id that is left to Rust
    spellings: Array
    letters: Array  # what the normalizer makes of each byte


def splits_like_gpt2(stage: Json | None) -> bool:
    steps = steps_of(stage, "pretokenizers")
    return bool(steps) and steps[-1]["type"] == "ByteLevel" and steps[-1]["use_regex"]


def _classes(split_digits: bool) -> Array:
    codes = np.arange(sys.maxunicode + 1, dtype="<u4")
    codes[_SURROGATES] = 0
    everything = codes.tobytes().decode("utf-32-le")
    classes = np.full(len(codes), OTHER, np.uint8)

    def pieces(splitter: Any) -> list[tuple[int, int]]:
        return [span for _, span in splitter.pre_tokenize_str(everything)]

    for kind, pattern in ((LETTER, r"\p{L}+"), (NUMBER, r"\p{N}+"), (SPACE, r"\s+")):
        for start, stop in pieces(pre_tokenizers.Split(Regex(pattern), "removed", invert=True)):
            classes[start:stop] = kind
    for start, stop in pieces(pre_tokenizers.Digits(individual_digits=False))[1::2] if split_digits else ():
        classes[start:stop] = DIGIT
    classes[_SURROGATES] = INVALID
    return classes


def _letters(stage: Json | None) -> Array:
    """The map of a normalizer that only replaces letters by letters, which keeps the words as they are."""
    letters = np.arange(256, dtype=np.uint8)
    for step in steps_of(stage, "normalizers"):
        pair = (step.get("pattern", {}).get("String", ""), step.get("content", ""))
        if step["type"] != "Replace" or not set(pair) <= set(string.ascii_letters):
            raise Unsupported(f"normalizer: {step['type']}, with a byte-level pre-tokenizer")
        letters[letters == ord(pair[0])] = ord(pair[1])
    return letters


def word_tables(definition: Json, added: list[AddedToken]) -> WordTables:
    *before, step = steps_of(definition["pre_tokenizer"], "pretokenizers")
    letters = _letters(definition["normalizer"])
    if step["add_prefix_space"]:
        raise Unsupported("pre-tokenizer: ByteLevel with add_prefix_space")
    if before not in ([], [{"type": "Digits", "individual_digits": True}]):
        raise Unsupported(f"pre-tokenizer: {before[0]['type']} before ByteLevel")
    if spaced := [token.content for token in added if WHITE_SPACE & set(token.content[1:])]:
        raise Unsupported(f"added tokens: {spaced[0]!r} holds white space")

    added = sorted(added, key=lambda token: -len(token.content.encode()))
    contents = [token.content.encode() for token in added]
    bounds = np.cumsum([0, *map(len, contents)])
    # Rust finds the normalized tokens in a second pass, which only matters if there is a first.
    one_pass = len({token.normalized for token in added}) == 1
    ids = [token.id if token.plain and (one_pass or not token.normalized) else -1 for token in added]
    classes = _classes(bool(before))
    byte_classes = classes[:256].copy()
    byte_classes[[*range(128, 256), *(content[0] for content in contents)]] |= CHECK
    if (letters != np.arange(256)).any():  # added tokens and English endings may then be spelt in other ways
        starts = [content[0] for content in (b"'", *contents)]
        byte_classes[np.isin(letters, letters[starts])] = INVALID
    spellings = np.frombuffer(b"".join(contents), np.uint8).copy()
    return WordTables(
        byte_classes,
        classes,
        np.stack([bounds[:-1], bounds[1:], np.array(ids, np.int64)], axis=1),
        spellings,
        letters,
    )
