"""The published tokenizer classes, each rebuilt from Rust's parts and found by its name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenizers import Regex, Tokenizer, decoders, models, normalizers

from hf_dnatok.compiler.class_rules import ShiftedKmers, with_rule
from hf_dnatok.compiler.stages import SPACES_IN_KMERS, WHOLE_CODONS
from hf_dnatok.families import carbon
from hf_dnatok.families.longest_match import longest_match
from hf_dnatok.families.lookup import (
    ANY_CHARACTER,
    Config,
    Vocab,
    capitals,
    lookup,
    python_upper,
    require_setting,
)

_IDS_ONLY = {"model_input_names": ["input_ids"]}
_WITH_MASK = {"model_input_names": ["input_ids", "attention_mask"]}


class Roles(NamedTuple):
    """The special tokens that a class puts around sequences, each named by its role, such as "eos"."""

    before: str = ""
    after: str = ""
    between: str = ""  # the two sequences of a pair, if that differs from `after`
    again: bool = False  # the second of a pair also gets `before`
    optional: bool = False  # `add_bos_token` and `add_eos_token` decide
    pairs_need_eos: bool = False


@dataclass(frozen=True)
class Family:
    """One Python tokenizer class."""

    build: Callable[[Vocab, Config], Tokenizer]  # makes the backend, from what `vocab_file` holds
    defaults: Config = field(default_factory=dict)  # of the class's arguments
    vocab_file: str | None = None
    roles: Roles = field(default_factory=Roles)
    reads_config: bool = True  # False if the class ignores tokenizer_config.json
    follows_unk_token: bool = True  # False if unknown text keeps its id when unk_token is reassigned
    normalizes: bool = False  # it upper-cases the text, but only after finding the added tokens
    has_rule: bool = False  # it cuts text by a rule of compiler/class_rules.py, whatever tokens are added
    settings: tuple[str, ...] = ()  # its own arguments, which are also attributes
    settings_files: tuple[str, ...] = ()  # where it reads those: from the first that exists
    unmet_options: tuple[str, ...] = ()  # of its calls; they are errors here


def _hyena(vocab: Vocab, config: Config) -> Tokenizer:
    tags = ["[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]"]
    tokenizer = lookup(_numbered([*tags, *config.get("characters", "ACGTN")]), config, ANY_CHARACTER)
    tokenizer.model.unk_token = "[UNK]"
    return tokenizer


def _caduceus(vocab: Vocab, config: Config) -> Tokenizer:
    tokenizer = _hyena(vocab, config)
    tokenizer.normalizer = normalizers.Sequence(python_upper("".join(config.get("characters", "ACGTN"))))
    return tokenizer


def _ntv3(vocab: Vocab, config: Config) -> Tokenizer:
    tokenizer = lookup(vocab, config, ANY_CHARACTER)
    tokenizer.normalizer = normalizers.Sequence(
        capitals("".join(token for token in vocab if len(token) == 1))
    )
    return tokenizer


def _generator(vocab: Vocab, config: Config) -> Tokenizer:
    tags = [token for token in vocab if token.startswith("<")]
    tokenizer = lookup(vocab, config, rf"[A-Z]{{1,{config['k']}}}|{ANY_CHARACTER}", typed=tags)
    if "<oov>" in vocab:
        tokenizer.model.unk_token = "<oov>"
    return tokenizer


def _prokbert(vocab: Vocab, config: Config) -> Tokenizer:
    require_setting(config, "operation_space", ["kmer"])
    require_setting(config, "kmer", [max(len(token) for token in vocab if token.isalpha())])
    require_setting(config, "shift", range(1, 1025))
    tokenizer = lookup(vocab, config, r"\S+", fuse=False)
    rule = ShiftedKmers(config["kmer"], config["shift"])
    tokenizer.pre_tokenizer = with_rule(rule, tokenizer.pre_tokenizer)
    return tokenizer


def _multimolecule(swap: str = "") -> Family:
    """Return a MultiMolecule class. With `swap` "TU" it reads T as U, unless the config turns that off."""

    def build(vocab: Vocab, config: Config) -> Tokenizer:
        k = 3 if config.get("codon") else config.get("nmers", 1)
        pattern = f"{SPACES_IN_KMERS}[^ ]+" if k > 1 else ANY_CHARACTER  # `overlapping_kmers` cuts them
        if config.get("codon"):
            pattern = f"{WHOLE_CODONS}{ANY_CHARACTER}{{1,3}}"
        tokenizer = lookup(vocab, config, pattern, fuse=False)
        letters = "".join(dict.fromkeys("".join(token for token in vocab if len(token) == k) + swap))
        steps = python_upper(letters) if config.get("do_upper_case", True) else []
        if swap and config.get(f"replace_{swap[0]}_with_{swap[1]}", True):
            steps.append(normalizers.Replace(*swap))
        tokenizer.normalizer = normalizers.Sequence(steps) if steps else None
        return tokenizer

    defaults = _named("<{}>", "unk cls pad mask eos") | {"bos_token": "<cls>", "sep_token": "<eos>"}
    defaults |= _WITH_MASK | {"additional_special_tokens": ["<null>"]}
    roles = Roles("bos", "eos", between="sep", pairs_need_eos=True)
    return Family(build, defaults, "vocab.txt", roles, normalizes=True, settings=("do_upper_case",))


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
    return tokenizer


def _numbered(tokens: Sequence[str]) -> Vocab:
    return {token: number for number, token in enumerate(tokens)}


def _named(style: str, names: str) -> Config:
    """Return special tokens that are named after their roles, such as `pad_token="<pad>"`."""
    return {f"{name.lower()}_token": style.format(name) for name in names.split()}


_HYENA = (
    _named("[{}]", "BOS CLS SEP PAD MASK UNK") | _IDS_ONLY | {"eos_token": "[SEP]", "padding_side": "left"}
)
_GENERATOR = {"unk_token": "<oov>", "bos_token": "<s>", "eos_token": "</s>", "k": 6} | _named(
    "<{}>", "pad mask"
)
_BOS_AND_EOS = Roles("bos", "eos", optional=True)

ESM, EVO2 = "EsmTokenizer", "CharLevelTokenizer"
MULTIMOLECULE = {
    "RnaTokenizer": _multimolecule("TU"),
    "DnaTokenizer": _multimolecule("UT"),
    "ProteinTokenizer": _multimolecule(),
}
FAMILIES = {
    ESM: Family(
        longest_match,
        _named("<{}>", "unk cls pad mask eos") | _WITH_MASK,
        "vocab.txt",
        Roles("cls", "eos", pairs_need_eos=True),
    ),
    "RNABertTokenizer": Family(
        longest_match,
        _named("[{}]", "UNK CLS SEP PAD MASK BOS EOS") | _WITH_MASK,
        "vocab.txt",
        Roles("cls", "sep", again=True),
    ),
    "HyenaDNATokenizer": Family(_hyena, _HYENA, roles=Roles(after="sep"), follows_unk_token=False),
    "CaduceusTokenizer": Family(
        _caduceus, _HYENA, roles=Roles(after="sep"), follows_unk_token=False, normalizes=True
    ),
    "NTv3Tokenizer": Family(
        _ntv3, _named("<{}>", "unk pad mask cls eos bos") | _IDS_ONLY, "vocab.json", normalizes=True
    ),
    "DNAKmerTokenizer": Family(
        _generator,
        _GENERATOR | _WITH_MASK | {"add_bos_token": True, "add_eos_token": True},
        "vocab.txt",
        _BOS_AND_EOS,
        follows_unk_token=False,
    ),
    "ByteTokenizer": Family(_bytes, _WITH_MASK, reads_config=False, follows_unk_token=False),
    EVO2: Family(
        _bytes,
        _WITH_MASK | {"eos_token": "\x00", "pad_token": "\x01"},
        roles=_BOS_AND_EOS,
        reads_config=False,
        follows_unk_token=False,
    ),
    "LCATokenizer": Family(
        _prokbert,
        _named("[{}]", "UNK CLS SEP PAD MASK") | {"kmer": 6, "shift": 1},
        "vocab.txt",
        Roles("cls", "sep"),
        follows_unk_token=False,
        has_rule=True,
        settings=("kmer", "shift", "operation_space"),
        unmet_options=("offset",),
    ),
    "HybridDNATokenizer": Family(
        carbon.hybrid,
        _WITH_MASK | {"k": 6, "eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
        "tokenizer.json",
        follows_unk_token=False,
        has_rule=True,
        settings=carbon.SETTINGS,
        settings_files=("bio_config.json", "dna_config.json"),
    ),
    **MULTIMOLECULE,
}
# Classes whose constructor only builds what their tokenizer.json holds, each with its default arguments.
SAME_AS_FILE = {"gLM2Tokenizer": _named("<{}>", "unk cls pad mask eos sep")}
EVO2_NAMES = re.compile(r"arcinstitute/evo2_[\w.-]+", re.IGNORECASE)


def overlaps(name: str | None, config: Config) -> bool:
    """Return whether the class cuts overlapping k-mers by itself."""
    return name in MULTIMOLECULE and config.get("nmers", 1) > 1 and not config.get("codon")
