"""`EsmTokenizer`'s trie in Rust: the longest token at each position, and one unknown for each word between.

Rust cuts its added tokens out before anything else, while in the trie they compete with the k-mers. So a
token that a k-mer could run into goes into the model's vocabulary and the pre-tokenizer's pattern. Rust still
lists it as added, but as a `single_word`, which it matches only where the trie does too.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from hf_dnatok.compiler.phrases import SPACE, read_phrases
from hf_dnatok.families.lookup import Config, Vocab, lookup, matches

Added = dict[int, AddedToken]


def _kmers(vocab: Collection[str]) -> tuple[str, set[str]]:
    """If the vocabulary has every k-mer of some letters, return a pattern for them, and the k-mers."""
    lengths = Counter(len(token) for token in vocab if len(token) > 1 and token.isalpha())
    k = max(lengths, key=lengths.__getitem__, default=0)
    words = [token for token in vocab if len(token) == k and token.isalpha()]
    letters = {word[0] for word in words if len(set(word)) == 1}
    kmers = set(filter(letters.issuperset, words))
    if len(letters) < 2 or len(kmers) < len(letters) ** k:
        return "", set()
    return f"[{''.join(sorted(letters))}]{{{k}}}", kmers


def _plain_pattern(vocab: Collection[str]) -> str:
    """Return the pattern for a vocabulary of only single characters, k-mers of them, and special tokens."""
    singles = re.escape("".join(token for token in vocab if len(token) == 1))
    return "|".join(filter(None, [_kmers(vocab)[0], singles and f"[{singles}]", f"[^{singles}{SPACE}]+"]))


def _misspellings(tokens: Collection[str]) -> dict[str, tuple[str, str, str]]:
    """Find the tokens that the trie also matches with a stray character inside, a fault that we reproduce.

    Once a shorter token has ended inside a longer one, the trie skips one character, unless some token goes
    on with it: `[MAxSK]` is one unknown token, and `[MA SK]` is two. Each token maps to its head, the
    characters that can follow that head in any token, and its tail.
    """
    sizes = sorted({len(token) for token in tokens})
    heads = {}
    for token in tokens:
        if len(token) > sizes[0] + 1 and token[0] not in tokens:
            ends = (
                (end, token[:end] in tokens)
                for end in range(2, len(token))
                if any(token[end - size : end] in tokens for size in sizes if size <= end)
            )
            end, from_start = next(ends, (0, True))
            if not from_start:
                heads[token] = token[:end]
    followers: dict[str, set[str]] = defaultdict(set)
    for size in {len(head) for head in heads.values()}:
        for token in tokens:
            followers[token[:size]].update(token[size : size + 1])
    return {
        token: (head, "".join(sorted(followers[head])), token[len(head) :]) for token, head in heads.items()
    }


def _competing(vocab: Collection[str], tokens: Collection[str]) -> set[str]:
    """Return the tokens that Rust must not cut out first: k-mers, and those that could start inside one.

    A token with a stray character counts as a k-mer here, and that character can be anything.
    """
    found = {token for token in vocab if len(token) > 1 and token.isalpha()}
    others = {token for token in tokens if token.split() == [token]} - found
    misspelt = _misspellings(tokens)
    tails = {tail for _, _, tail in misspelt.values()}
    found |= {t for t in others for tail in tails if t[1:].startswith(tail) or tail.startswith(t[1:])}
    inner = set("".join(token[1:] for token in misspelt))
    while True:
        letters = inner.union("".join(found))
        if not (more := {token for token in others - found if token[0] in letters}):
            return found
        found |= more


def _phrases(tokens: Vocab, vocab: Vocab) -> pre_tokenizers.PreTokenizer:
    """Return a pre-tokenizer that matches any of `tokens`, longest first, and then splits at white space."""
    pattern, kmers = _kmers(vocab)
    lengths = {re.escape(token): len(token) for token in tokens if token not in kmers}
    for token, parts in _misspellings(tokens).items():
        lengths["{}[^{}]{}".format(*map(re.escape, parts))] = len(token) + 1
    if kmers:
        lengths[pattern] = len(min(kmers))
    choice = "|".join(sorted(lengths, key=lambda phrase: (-lengths[phrase], phrase)))
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(choice), "isolated"),
            pre_tokenizers.Split(Regex(f"[{SPACE}]"), "removed"),
        ]
    )


def longest_match(vocab: Vocab, config: Config) -> Tokenizer:
    """Build the tokenizer of a vocabulary. `compete` must follow, once its added tokens are known."""
    competing = _competing(vocab, vocab)
    tags = [token for token in vocab if len(token) > 1 and token not in competing]
    tokenizer = lookup(vocab, config, _plain_pattern(vocab), typed=tags, fuse=False)
    if parts := [
        [*map(re.escape, part)] for token, part in _misspellings(vocab).items() if token not in competing
    ]:
        one = "|".join(f"{head}[^{followers}{SPACE}]{tail}" for head, followers, tail in parts)
        two = "|".join(f"{head}[{SPACE}]{tail}" for head, _, tail in parts)
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Replace(Regex(one), " ? "), normalizers.Replace(Regex(two), " ? ? ")]
        )
    return tokenizer


def is_longest_match(backend: Tokenizer, vocab: Vocab) -> bool:
    """Return whether the model and the pre-tokenizer are still those that this module built."""
    if not isinstance(backend.model, models.WordLevel):
        return False
    if not isinstance(backend.pre_tokenizer, pre_tokenizers.Split | pre_tokenizers.Sequence):
        return False
    stage = backend.pre_tokenizer.__getstate__()
    return stage == matches(_plain_pattern(vocab)).__getstate__() or bool(read_phrases(json.loads(stage)))


def compete(backend: Tokenizer, vocab: Vocab, added: Added) -> Added:
    """Let the `added` tokens compete with the k-mers. Return them with the flags that Rust must have."""
    if not is_longest_match(backend, vocab):
        return added
    tokens = vocab | {token.content: id for id, token in added.items()}
    competing, kmers = _competing(vocab, tokens), _kmers(vocab)[1]
    added = {
        id: AddedToken(token.content, single_word=True, normalized=True, special=token.special)
        if token.content in competing
        else token
        for id, token in added.items()
        if token.special or token.content not in competing or token.content not in vocab
    }
    if (
        {token for token in competing if len(token) > 1} != kmers
        or not vocab.keys() >= set("".join(kmers)) | _misspellings(tokens).keys()
        or any(token.content in competing for token in added.values())
    ):  # more than the plain pattern can do
        backend.model = models.WordLevel(tokens, unk_token=backend.model.unk_token)
        backend.pre_tokenizer = _phrases(tokens, vocab)
    return added
