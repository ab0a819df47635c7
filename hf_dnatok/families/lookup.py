"""Tokenizers that cut text by a pattern and look each piece up."""

import string
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

Vocab = dict[str, int]
Config = dict[str, Any]

ANY_CHARACTER = r"[\s\S]"


def require_setting(config: Config, name: str, allowed: Collection[Any]) -> None:
    """Raise if a class's setting is given, and has a value that its Rust form does not reproduce."""
    if name in config and config[name] not in list(allowed):
        choices = (
            f"from {allowed[0]} to {allowed[-1]}"
            if isinstance(allowed, range)
            else " or ".join(map(repr, allowed))
        )
        raise ValueError(
            f"hf_dnatok reproduces this tokenizer with {name} {choices}, and not {config[name]!r}"
        )


def matches(pattern: str) -> pre_tokenizers.PreTokenizer:
    """Return a pre-tokenizer that keeps the matches of `pattern` and drops the rest."""
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


def lookup(
    vocab: Vocab, config: Config, pattern: str, *, typed: Iterable[str] = (), fuse: bool = True
) -> Tokenizer:
    """Build a tokenizer that looks up each match of `pattern`, and finds special tokens and `typed` first."""
    tokenizer = Tokenizer(models.WordLevel(vocab, unk_token=str(config["unk_token"])))
    tokenizer.pre_tokenizer = matches(pattern)
    special = {str(token) for key, token in config.items() if key.endswith("_token") and str(token) in vocab}
    tokens = sorted(special.union(typed), key=vocab.__getitem__)
    tokenizer.add_tokens([AddedToken(token, normalized=False, special=token in special) for token in tokens])
    if fuse:
        tokenizer.decoder = decoders.Fuse()
    return tokenizer


def capitals(letters: str = string.ascii_uppercase) -> list[normalizers.Normalizer]:
    """Return steps that upper-case these letters. Rust has no normalizer of its own for that."""
    return [normalizers.Replace(letter.lower(), letter) for letter in letters]


def python_upper(letters: str) -> list[normalizers.Normalizer]:
    """Return steps that give a vocabulary of these letters the ids of `str.upper`, which makes SS of ß."""
    unknown = "\ufffd" if "?" in letters else "?"
    others = defaultdict(list)
    for char in map(chr, range(0x80, 0x10000)):
        if len(upper := char.upper()) > 1 or (upper != char and upper in letters):
            others["".join(c if c in letters else unknown for c in upper)].append(char)
    return capitals("".join(filter(str.isupper, letters))) + [
        normalizers.Replace(Regex(f"[{''.join(chars)}]"), to) for to, chars in others.items()
    ]
