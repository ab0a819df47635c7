"""Small checkpoints of each kind, made here so that the suite needs no outside data."""

import functools
import itertools
import json
import random

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
ROLES = {f"{token[1:-1].lower()}_token": token for token in SPECIAL}


def dna(size, seed=0, letters="ACGT"):
    return "".join(random.Random(seed).choices(letters, k=size))


def kmers(k, letters="ATCG"):
    return ["".join(kmer) for kmer in itertools.product(letters, repeat=k)]


def wrap(backend):
    """A stock tokenizer with BERT's special tokens and template."""
    backend.add_special_tokens(SPECIAL)
    backend.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]",
        "[CLS] $A [SEP] $B:1 [SEP]:1",
        [(t, backend.token_to_id(t)) for t in ("[CLS]", "[SEP]")],
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, **ROLES)


def from_merges(merges, letters="ACGT", pre_tokenizer=None, normalizer=None, **options):
    tokens = dict.fromkeys([*SPECIAL, *letters, *(part for a, b in merges for part in (a, b, a + b))])
    vocab = {token: id for id, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(vocab, list(merges), **{"unk_token": "[UNK]"} | options))
    if pre_tokenizer:
        backend.pre_tokenizer = pre_tokenizer
    if normalizer:
        backend.normalizer = normalizer
    return wrap(backend)


@functools.cache
def trained_merges(prefix="", letters="ACGT"):
    backend = Tokenizer(models.BPE())
    rows = [prefix + dna(200, seed, letters) for seed in range(100)] + ["A" * 64, "CA" * 40] * 5
    backend.train_from_iterator(rows, trainers.BpeTrainer(vocab_size=300, show_progress=False))
    return tuple(map(tuple, json.loads(backend.to_str())["model"]["merges"]))


def gap_stages():
    return {
        "normalizer": normalizers.Sequence([normalizers.Strip(), normalizers.Replace(Regex("N{10,}"), "-")]),
        "pre_tokenizer": pre_tokenizers.Split("-", "isolated"),
    }


def prefix_stages():
    return {"normalizer": normalizers.Replace(Regex("^"), "_"), "pre_tokenizer": pre_tokenizers.Whitespace()}


def byte_level(digits=False):
    backend = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True)] * digits + [
        pre_tokenizers.ByteLevel(add_prefix_space=False)
    ]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    text = ["It's the gene we'll read: 日本語 é 123  😀\n\n    return x"] * 20 + [
        f" {dna(90, seed)}" for seed in range(40)
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        text, trainers.BpeTrainer(vocab_size=450, initial_alphabet=alphabet, show_progress=False)
    )
    return wrap(backend)


def spaced(words):
    backend = Tokenizer(
        models.WordLevel({t: id for id, t in enumerate([*words, *SPECIAL])}, unk_token="[UNK]")
    )
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    return wrap(backend)


def unigram(mark):
    """Amino acids as ProtT5 has them, each after the mark of a space, or with no `mark` as Ankh has."""
    tokens = [*SPECIAL, *(mark + letter for letter in AMINO_ACIDS + "X")]
    backend = Tokenizer(models.Unigram([(token, -3.0) for token in tokens], 0))
    if mark:
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
    return wrap(backend)


FAST = {
    "bpe": lambda: from_merges(trained_merges(), pre_tokenizer=pre_tokenizers.Whitespace()),
    "bpe-gaps": lambda: from_merges(trained_merges(letters="ACGT" * 5 + "N"), "ACGTNR-", **gap_stages()),
    "bpe-prefix": lambda: from_merges(trained_merges("_"), "ACGTN_", **prefix_stages()),
    "bpe-irregular": lambda: from_merges(trained_merges()[::-1], "ACGT-", **gap_stages()),
    "bases": lambda: from_merges([], "acgt", pre_tokenizers.Whitespace(), normalizers.Lowercase()),
    "codons": lambda: spaced(kmers(3)),
    "byte-level": byte_level,
    "byte-level-digits": lambda: byte_level(digits=True),
}


def _custom(name, **config):
    return {"auto_map": {"AutoTokenizer": [f"tokenizer.{name}", None]}, "tokenizer_class": name} | config


_ESM = ["<unk>", "<pad>", "<mask>", "<cls>", "<eos>", "<bos>"]
_TAGS = ["<oov>", "<s>", "</s>", "<pad>", "<mask>", "<tRNA>", *kmers(4)]
FILES = {
    "kmers": ({"tokenizer_class": "EsmTokenizer", "eos_token": None}, [*_ESM, *kmers(4), *"ATCGN"]),
    "spaced-kmers": ({"tokenizer_class": "BertTokenizer", "do_lower_case": False}, [*SPECIAL, *kmers(3)]),
    "hyena": (_custom("HyenaDNATokenizer"), None),
    "caduceus-like": (_custom("CaduceusTokenizer"), None),
    "bytes": (_custom("ByteTokenizer"), None),
    "blocks": (
        _custom("DNAKmerTokenizer", k=4, add_eos_token=False),
        [f"{t} {id}" for id, t in enumerate(_TAGS)],
    ),
    "rna": (_custom("RNABertTokenizer"), [*SPECIAL, *"AGCTUN", "[BOS]", "[EOS]", "[UNUSED1]"]),
}
OWN = [*FAST, *FILES]

# Not among OWN, since DNA is not what they take.
_MULTIMOLECULE = ["<pad>", "<cls>", "<eos>", "<unk>", "<mask>", "<null>"]
_RNA_KMERS = [*_MULTIMOLECULE, *kmers(3, "ACGUN")]
FAST["spaced-letters"] = lambda: spaced("ACGT")
FILES |= {
    "rna-only": ({"tokenizer_class": "EsmTokenizer"}, [*_ESM, *"ACGUN"]),
    "protein": ({"tokenizer_class": "EsmTokenizer"}, [*_ESM, *"LAGVSERTIDPKQNFYMHWCXBUZO.-"]),
    "kmers-with-n": ({"tokenizer_class": "EsmTokenizer"}, [*_ESM, *kmers(3, "ATCGN"), *"ATCGN"]),
    "kmers-only": ({"tokenizer_class": "EsmTokenizer"}, [*_ESM, *kmers(3, "ATCGN")]),
    "multi-rna": ({"tokenizer_class": "RnaTokenizer"}, [*_MULTIMOLECULE, *"ACGUNRYSI.-?"]),
    "multi-dna": ({"tokenizer_class": "DnaTokenizer"}, [*_MULTIMOLECULE, *"ACGTNRYS.-?"]),
    "multi-protein": ({"tokenizer_class": "ProteinTokenizer"}, [*_MULTIMOLECULE, *"ACDEFGHIKLMNPQRSTVWYXU"]),
    "multi-3mer": ({"tokenizer_class": "RnaTokenizer", "nmers": 3}, _RNA_KMERS),
    "multi-codon": ({"tokenizer_class": "RnaTokenizer", "nmers": 3, "codon": True}, _RNA_KMERS),
}
FILES["structure"] = (
    {"tokenizer_class": "EsmTokenizer"},
    [*_ESM, *(a + b for a in AMINO_ACIDS + "#" for b in "acdgp#")],
)
FAST |= {
    "spaced-unigram": lambda: unigram("\u2581"),
    "unigram": lambda: unigram(""),
    "two-molecules": lambda: from_merges([], AMINO_ACIDS + "Xacgt"),
    "cased-dna": lambda: from_merges([], "ACGTNacgtn"),
}
NAMES = [*FAST, *FILES]


def write(name, folder):
    if name in FAST:
        FAST[name]().save_pretrained(folder)
        return
    config, vocab = FILES[name]
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if vocab:
        (folder / "vocab.txt").write_text("\n".join(vocab))
