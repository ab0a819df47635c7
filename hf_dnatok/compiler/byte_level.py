"""Build the tables of GPT-2's byte-level pre-tokenizer. Rust is asked for the class of each character."""

import string
import sys
from typing import Any

import numpy as np
from tokenizers import Regex, pre_tokenizers

from hf_dnatok.compiler.stages import WHITE_SPACE, AddedToken, Json, steps_of
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels import byte_level as kernel
from hf_dnatok.kernels.fields import Array

_SURROGATES = slice(0xD800, 0xE000)


def splits_like_gpt2(stage: Json | None) -> bool:
    """Return whether a pre-tokenizer ends in `ByteLevel` with its regular expression."""
    steps = steps_of(stage, "pretokenizers")
    return bool(steps) and steps[-1]["type"] == "ByteLevel" and steps[-1]["use_regex"]


def _classes(split_digits: bool) -> Array:
    """Return the class of every code point."""
    codes = np.arange(sys.maxunicode + 1, dtype="<u4")
    codes[_SURROGATES] = 0
    everything = codes.tobytes().decode("utf-32-le")
    classes = np.full(len(codes), kernel.OTHER_CLASS, np.uint8)

    def pieces(splitter: Any) -> list[tuple[int, int]]:
        return [span for _, span in splitter.pre_tokenize_str(everything)]

    patterns = {kernel.LETTER_CLASS: r"\p{L}+", kernel.NUMBER_CLASS: r"\p{N}+", kernel.SPACE_CLASS: r"\s+"}
    for kind, pattern in patterns.items():
        for start, stop in pieces(pre_tokenizers.Split(Regex(pattern), "removed", invert=True)):
            classes[start:stop] = kind
    for start, stop in pieces(pre_tokenizers.Digits(individual_digits=False))[1::2] if split_digits else ():
        classes[start:stop] = kernel.DIGIT_CLASS
    classes[_SURROGATES] = kernel.INVALID_CLASS
    return classes


def _normalized_bytes(stage: Json | None) -> Array:
    """Return the normalizer's map of bytes. It may only replace letters by letters, which moves no word."""
    letters = np.arange(256, dtype=np.uint8)
    for step in steps_of(stage, "normalizers"):
        pair = (step.get("pattern", {}).get("String", ""), step.get("content", ""))
        if step["type"] != "Replace" or not set(pair) <= set(string.ascii_letters):
            raise Unsupported(f"normalizer: {step['type']}, with a byte-level pre-tokenizer")
        letters[letters == ord(pair[0])] = ord(pair[1])
    return letters


def word_tables(definition: Json, added: list[AddedToken]) -> kernel.WordTables:
    """Build the tables of `split_words` for a definition that `splits_like_gpt2`."""
    *before, step = steps_of(definition["pre_tokenizer"], "pretokenizers")
    letters = _normalized_bytes(definition["normalizer"])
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
    byte_classes[[*range(128, 256), *(content[0] for content in contents)]] |= kernel.SLOW_PATH
    if (letters != np.arange(256)).any():  # added tokens and contractions then have several spellings
        starts = [content[0] for content in (b"'", *contents)]
        byte_classes[np.isin(letters, letters[starts])] = kernel.INVALID_CLASS
    spellings = np.frombuffer(b"".join(contents), np.uint8).copy()
    spans_and_ids = np.stack([bounds[:-1], bounds[1:], np.array(ids, np.int64)], axis=1)
    return kernel.WordTables(byte_classes, classes, spans_and_ids, spellings, letters)
