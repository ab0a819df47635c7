"""Tokenizers that cut text by a pattern and look each piece up."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from hf_dnatok.families.preparation import capitals

Vocab = dict[str, int]
Config = dict[str, Any]

ANY_CHARACTER = r"[\s\S]"


def matches(pattern: str) -> pre_tokenizers.PreTokenizer:
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


def lookup(
    vocab: Vocab, config: Config, pattern: str, *, typed: Iterable[str] = (), fuse: bool = True
) -> Tokenizer:
    """Look up the matches of `pattern`. The special tokens, and `typed`, are recognised anywhere."""
    tokenizer = Tokenizer(models.WordLevel(vocab, unk_token=str(config["unk_token"])))
    tokenizer.pre_tokenizer = matches(pattern)
    special = {str(token) for key, token in config.items() if key.endswith("_token") and str(token) in vocab}
    tokens = sorted(special.union(typed), key=vocab.__getitem__)
    tokenizer.add_tokens([AddedToken(token, normalized=False, special=token in special) for token in tokens])
    if fuse:
        tokenizer.decoder = decoders.Fuse()
    return tokenizer


def python_upper(letters: str) -> list[normalizers.Normalizer]:
    """`str.upper`, as far as a vocabulary of these letters can tell. It can lengthen the text."""
    unknown = "\ufffd" if "?" in letters else "?"
    others = defaultdict(list)
    for char in map(chr, range(0x80, 0x10000)):
        if len(upper := char.upper()) > 1 or (upper != char and upper in letters):
            others["".join(c if c in letters else unknown for c in upper)].append(char)
    return capitals("".join(filter(str.isupper, letters))) + [
        normalizers.Replace(Regex(f"[{''.join(chars)}]"), to) for to, chars in others.items()
    ]
