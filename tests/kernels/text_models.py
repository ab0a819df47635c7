"""Small byte-level vocabularies with the stages of today's text models, and text that is hard for them."""

import functools
import json
import random

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from tests.checkpoints import dna

_ENDINGS, _SPACES = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
QWEN = rf"{_ENDINGS}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    + "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|"
    + _SPACES,
]


def split(pattern, removed=False):
    return pre_tokenizers.Split(Regex(pattern), "removed" if removed else "isolated", invert=removed)


STYLES = {
    "qwen": [split(QWEN)],
    "llama3": [split(LLAMA3)],
    "cl100k": [split(LLAMA3, removed=True)],
    "o200k": [split(O200K, removed=True)],
    "deepseek": [*map(split, DEEPSEEK)],
}
TAGS = ["<|im_start|>", "<|im_end|>", "<｜end▁of▁sentence｜>", "[a b]"]
NORMALIZED_TAGS = ["<think>", "<｜User｜>"]
# No two of these join under NFC.
PIECES = [
    *"'stdmSſ lL\n\r\t/.!$_1²٣éǅʰ\x85\xa0\u3000\0\x1c😀，中文の한\U000f0000\U00050000",
    *[
        "'s",
        "'ll",
        "'RE",
        "'ve",
        "  ",
        " " * 19,
        "\r\n",
        "\n\n",
        "The",
        " gene",
        "DNA",
        "camelCase",
        "2024",
        "...",
    ],
    *[
        "基因序列",
        "日本語",
        "Привет",
        "مرحبا",
        "नमस्ते",
        "x\u0301",
        "<|",
        "<｜",
        "|>",
        "-" * 70,
        "ACGT" * 30,
        "whole",
    ],
    *TAGS,
    *NORMALIZED_TAGS,
]


def random_text(seed, pieces):
    return "".join(random.Random(seed).choices(PIECES, k=pieces))


def with_splits(backend, steps):
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([*steps, spell])
    return backend


@functools.cache
def _trained():
    """Learn tokens that cross the words of every pattern, so that a missed cut changes the ids."""
    backend = with_splits(Tokenizer(models.BPE()), [])
    text = [random_text(seed, 3) for seed in range(6000)] + [dna(50, seed) for seed in range(20)]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        text, trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    )
    model = json.loads(backend.to_str())["model"]
    return model["vocab"], list(map(tuple, model["merges"]))


def text_backend(steps, ignore_merges=False):
    vocab, merges = _trained()
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    unmerged = [word for text in ("wholewhole", "龘", "Thewhole" * 6) for word, _ in spell(text)]
    vocab = {token: id for id, token in enumerate(dict.fromkeys([*vocab, *unmerged]))}
    return with_splits(Tokenizer(models.BPE(vocab, merges, ignore_merges=ignore_merges)), steps)


def text_tokenizer(name):
    backend = text_backend(STYLES[name], ignore_merges=name == "llama3")
    if name == "qwen":
        backend.normalizer = normalizers.NFC()
    backend.add_special_tokens(TAGS)
    backend.add_tokens([AddedToken(tag, normalized=True) for tag in NORMALIZED_TAGS])
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=TAGS[1])
