import contextlib
import itertools
import random
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast
from typer.testing import CliRunner

from hf_dnatok.corpus import pipeline
from hf_dnatok_cli import app

MERGES = [("A", "A"), ("C", "G"), ("T", "A"), ("AA", "AA"), ("G", "TA"), ("CG", "C"), ("T", "T"), ("A", "CG")]
TRIPLETS = ["".join(letters) for letters in itertools.product("ACGT", repeat=3)]
TOKENIZERS = ("bpe", "marked", "kmer", "spaced")


def save_tokenizer(kind, folder):
    """BPE; BPE that marks the start of a text; 3-mers; and a vocabulary of spaced 3-mers."""
    merges = MERGES + [("_", "A")] * (kind == "marked")
    words = {"kmer": [*"ACGTN", *TRIPLETS], "spaced": TRIPLETS}.get(kind, [*"ACGT_", *map("".join, merges)])
    vocab = {word: index for index, word in enumerate(["[UNK]", "[CLS]", "[SEP]", *words])}
    if kind == "kmer":
        backend = Tokenizer(models.WordLevel(vocab, "[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[ACGT]{3}|[\s\S]"), "removed", invert=True)
    elif kind == "spaced":
        backend = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    else:
        backend = Tokenizer(models.BPE(vocab, merges, unk_token="[UNK]"))
    if kind == "marked":
        backend.normalizer = normalizers.Replace(Regex("^"), "_")
    special = [("[CLS]", 1), ("[SEP]", 2)]
    backend.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=special)
    PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]").save_pretrained(folder)
    return str(folder)


def reference(model):
    return Tokenizer.from_file(f"{model}/tokenizer.json")


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGTacgt", "TGCAtgca"))


def genome(count, length, seed=0):
    rng = random.Random(seed)
    return {f"chr{i}": "".join(rng.choices("ACGT", k=length)) for i in range(count)}


def fasta(path, records):
    path.write_text("".join(f">{name} note\n{sequence}\n" for name, sequence in records.items()))
    return path


def run(*arguments, fails=False, in_rust=False):
    """Run the command and return what it printed. Unless `in_rust`, the kernels must take every row."""
    with mock.patch.object(pipeline, "Recipe", wraps=pipeline.Recipe) as made:
        result = CliRunner().invoke(app, ["encode", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == int(fails), result.output
    assert fails or bool(made.call_args.args[0].explain().reasons) == in_rust
    return result.output


def summary(printed):
    """The counts that the command ends with."""
    return {line[:16].strip(): line[17:] for line in printed.splitlines() if line[16:17] == " "}


def rows(folder):
    """The rows of the output, without the column `file`."""
    return [tuple(v for key, v in row.items() if key != "file") for row in pq.read_table(folder).to_pylist()]


def contents(folder):
    """The files of a folder. A subfolder has None."""
    return {file.name: file.read_bytes() if file.is_file() else None for file in folder.iterdir()}


def shard_files(folder):
    return sorted(file for file in folder.glob("part-*") if "unfinished" not in file.name)


def opens(folder):
    """Whether pyarrow, or a glob of shards, takes the folder for a dataset."""
    with contextlib.suppress(pa.ArrowInvalid):
        if not list(folder.glob("*.idx")) and len(pq.read_table(folder)):
            return True
    globs = ([file.read_bytes()[:4] for file in folder.rglob(f"*.{suffix}")] for suffix in ("parquet", "idx"))
    return any(magics and set(magics) <= {b"PAR1", b"MMID"} for magics in globs)
