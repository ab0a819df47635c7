"""One builder for each family, found by the name of the class that its checkpoints ask for."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from hf_dnatok.families.normalizers import capitals, python_upper

Vocab = dict[str, int]
Config = dict[str, Any]

_ANY_CHARACTER = r"[\s\S]"
_SPACE = r"\s\x1c-\x1f"  # Python's `str.split` also splits at the four separator controls
_IDS_ONLY = {"model_input_names": ["input_ids"]}
_WITH_MASK = {"model_input_names": ["input_ids", "attention_mask"]}


@dataclass(frozen=True)
class Family:
    build: Callable[[Vocab, Config], Tokenizer]
    defaults: Config = field(default_factory=dict)  # the class's own, which a checkpoint may override
    vocab_file: str | None = None
    reads_config: bool = True


def read_vocabulary(path: str | Path) -> Vocab:
    """A JSON object of ids, or a token on each line, perhaps followed by its id."""
    text = Path(path).read_text(encoding="utf-8-sig")
    if Path(path).suffix == ".json":
        return json.loads(text)
    lines = [line.split() for line in text.splitlines()]
    return {line[0]: int(line[1]) if line[1:] else number for number, line in enumerate(lines) if line}


def _lookup(
    vocab: Vocab, config: Config, pattern: str, *, typed: Iterable[str] = (), fuse: bool = True
) -> Tokenizer:
    """Look up the matches of `pattern`. The special tokens, and `typed`, are recognised anywhere."""
    tokenizer = Tokenizer(models.WordLevel(vocab, unk_token=str(config["unk_token"])))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    special = {str(token) for key, token in config.items() if key.endswith("_token") and str(token) in vocab}
    for token in sorted(special.union(typed), key=vocab.__getitem__):
        tokenizer.add_tokens([AddedToken(token, normalized=False, special=token in special)])
    if fuse:
        tokenizer.decoder = decoders.Fuse()
    return tokenizer


def _wrap(tokenizer: Tokenizer, before: Any, after: Any, *, again: bool = False) -> Tokenizer:
    """Put a token before the text and one after each sequence. With `again`, each also gets the first."""
    head, tail = (["before"] if before else []), (["after"] if after else [])
    first = [*head, "$A", *tail]
    second = [f"{piece}:1" for piece in [*head * again, "$B", *tail]]
    tokens = [
        {"id": name, "ids": [tokenizer.token_to_id(str(token))], "tokens": [str(token)]}
        for name, token in (("before", before), ("after", after))
        if token
    ]
    tokenizer.post_processor = processors.TemplateProcessing(first, first + second, tokens)
    return tokenizer


def _longest_match(vocab: Vocab, config: Config) -> Tokenizer:
    """The longest entry at each position; between entries, one unknown token for each word."""
    singles = "".join(token for token in vocab if len(token) == 1)
    k = max((len(token) for token in vocab if set(token) <= set("ACGT")), default=1)
    kmers = {"".join(kmer) for kmer in itertools.product("ACGT", repeat=k)} if 1 < k <= 12 else set()
    if not kmers <= vocab.keys() or not set("ACGT") <= set(singles):
        kmers = set()
    letters = re.escape(singles)
    pattern = (f"[ACGT]{{{k}}}|" if kmers else "") + rf"[{letters}]|[^{letters}{_SPACE}]+"
    typed = [token for token in vocab if len(token) > 1 and token not in kmers]
    if any(token[0] in "ACGT" for token in typed) and kmers:  # they compete with the k-mers for the longest
        typed += kmers
    tokenizer = _lookup(vocab, config, pattern, typed=typed, fuse=False)
    if misspellings := _misspellings(typed, singles):
        tokenizer.normalizer = normalizers.Sequence(misspellings)
    return tokenizer


def _misspellings(typed: list[str], singles: str) -> list[normalizers.Normalizer]:
    """A fault in the trie of transformers, which models that use it were trained with.

    If a tag holds a letter that is a token too, the trie forgives one stray character after that letter:
    `[MAxSK]` is one unknown token, and `[MA SK]` is two.
    """
    cuts = [(tag, next((i + 1 for i, char in enumerate(tag[:-1]) if char in singles), 0)) for tag in typed]
    halves = [
        (re.escape(tag[:cut]), re.escape(tag[cut]), re.escape(tag[cut:])) for tag, cut in cuts if cut > 1
    ]
    one = "|".join(rf"{head}[^{after}{_SPACE}]{tail}" for head, after, tail in halves)
    two = "|".join(rf"{head}[{_SPACE}]{tail}" for head, _, tail in halves)
    return (
        [normalizers.Replace(Regex(one), " ? "), normalizers.Replace(Regex(two), " ? ? ")] if halves else []
    )


def _esm(vocab: Vocab, config: Config) -> Tokenizer:
    return _wrap(_longest_match(vocab, config), config["cls_token"], config["eos_token"])


def _aido(vocab: Vocab, config: Config) -> Tokenizer:
    return _wrap(_longest_match(vocab, config), config["cls_token"], config["sep_token"], again=True)


def _hyena(vocab: Vocab, config: Config) -> Tokenizer:
    tokens = [
        "[CLS]",
        "[SEP]",
        "[BOS]",
        "[MASK]",
        "[PAD]",
        "[RESERVED]",
        "[UNK]",
        *config.get("characters", "ACGTN"),
    ]
    return _wrap(_lookup(_numbered(tokens), config, _ANY_CHARACTER), None, config["sep_token"])


def _caduceus(vocab: Vocab, config: Config) -> Tokenizer:
    tokenizer = _hyena(vocab, config)
    tokenizer.normalizer = normalizers.Sequence(python_upper("".join(config.get("characters", "ACGTN"))))
    return tokenizer


def _ntv3(vocab: Vocab, config: Config) -> Tokenizer:
    tokenizer = _lookup(vocab, config, _ANY_CHARACTER)
    tokenizer.normalizer = normalizers.Sequence(
        capitals("".join(token for token in vocab if len(token) == 1))
    )
    return _wrap(tokenizer, None, None)


def _generator(vocab: Vocab, config: Config) -> Tokenizer:
    tags = [token for token in vocab if token.startswith("<")]
    tokenizer = _lookup(vocab, config, rf"[A-Z]{{1,{config['k']}}}|{_ANY_CHARACTER}", typed=tags)
    return _wrap(
        tokenizer, *(config[f"add_{end}_token"] and config[f"{end}_token"] for end in ("bos", "eos"))
    )


def _bytes(vocab: Vocab, config: Config) -> Tokenizer:
    """UTF-8 bytes, in a vocabulary of 512. Control characters decode to spaces."""
    tokens = [
        *map(chr, range(128)),
        *(f"<0x{b:02X}>" for b in range(128, 256)),
        *(f"<{i}>" for i in range(256, 512)),
    ]
    tokenizer = Tokenizer(models.BPE(_numbered(tokens), [], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(Regex(r"[\x00-\x1f]"), " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    return _wrap(tokenizer, None, None)


def _numbered(tokens: Sequence[str]) -> Vocab:
    return {token: number for number, token in enumerate(tokens)}


def _named(style: str, names: str) -> Config:
    """Special tokens that are spelled after their roles."""
    return {f"{name.lower()}_token": style.format(name) for name in names.split()}


_HYENA = (
    _named("[{}]", "BOS CLS SEP PAD MASK UNK") | _IDS_ONLY | {"eos_token": "[SEP]", "padding_side": "left"}
)
_GENERATOR = {"unk_token": "<oov>", "bos_token": "<s>", "eos_token": "</s>", "k": 6} | _named(
    "<{}>", "pad mask"
)

FAMILIES = {
    "EsmTokenizer": Family(_esm, _named("<{}>", "unk cls pad mask eos") | _WITH_MASK, "vocab.txt"),
    "RNABertTokenizer": Family(
        _aido, _named("[{}]", "UNK CLS SEP PAD MASK BOS EOS") | _WITH_MASK, "vocab.txt"
    ),
    "HyenaDNATokenizer": Family(_hyena, _HYENA),
    "CaduceusTokenizer": Family(_caduceus, _HYENA),
    "NTv3Tokenizer": Family(_ntv3, _named("<{}>", "unk pad mask cls eos bos") | _IDS_ONLY, "vocab.json"),
    "DNAKmerTokenizer": Family(
        _generator, _GENERATOR | _WITH_MASK | {"add_bos_token": True, "add_eos_token": True}, "vocab.txt"
    ),
    "ByteTokenizer": Family(_bytes, _WITH_MASK, reads_config=False),
    "CharLevelTokenizer": Family(
        _bytes, _WITH_MASK | {"eos_token": "\x00", "pad_token": "\x01"}, reads_config=False
    ),
}
EVO2 = "CharLevelTokenizer"
EVO2_NAMES = re.compile(r"arcinstitute/evo2_[\w.-]+", re.IGNORECASE)
