"""The scripts in examples/. Training and scoring are tested beside the collator and the variants."""

import gzip
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel

from tests.checkpoints import dna

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 32}


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


@pytest.fixture
def saved(load, tmp_path, monkeypatch):
    """Saves a tokenizer and a tiny random model in the folder `model`, and returns both."""
    monkeypatch.chdir(tmp_path)

    def save(name):
        tok = load(name, raw_sequence=True)
        model = BertModel(BertConfig(**SMALL, vocab_size=len(tok))).eval()
        tok.save_pretrained("model")
        model.save_pretrained("model")
        return tok, model

    return save


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "kmers", "hyena"])
@pytest.mark.parametrize(("size", "bin_size"), [(700, 1), (700, 64), (5, 64)])
def test_a_bins_embedding_is_the_mean_of_its_bases(name, size, bin_size, saved):
    tok, model = saved(name)
    sequence = (dna(200) + "N" * 150 + dna(100, 1).lower() + dna(250, 2))[:size]
    Path("genome.fa").write_text(f">chr1\nACGT\n>chr2\n{sequence}\n")
    options = f"--bin {bin_size} --max-length 24 --stride 7 --batch-size 3 --device cpu"
    example("embed")["main"](f"model genome.fa chr2 out.npy {options}".split())

    windows = tok.encode_windows(sequence, 24, stride=7, return_base_to_token=True)
    with torch.no_grad():
        rows = np.split(windows.ids, windows.row_offsets[1:-1])
        hidden = np.concatenate([model(torch.tensor(row[None]))[0][0].numpy() for row in rows])
    bins = np.split(windows.base_to_token, range(bin_size, size, bin_size))
    expected = [hidden[each[each >= 0]].mean(0) if each.max() >= 0 else [np.nan] * 32 for each in bins]
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-4)


def test_fine_tuning_reads_compressed_tsv_and_names_missing_columns(tmp_path):
    read = example("finetune")["read"]
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(b"label\tsequence\n1\tGATTACAggc\n0\tACGT\n"))
    assert read(tmp_path / "a.tsv.gz") == [("GATTACAggc", "1"), ("ACGT", "0")]
    (tmp_path / "bad.csv").write_text("sequence,class\nGATTACAGG,1\n")
    with pytest.raises(ValueError, match=r"bad\.csv needs.*'class'"):
        read(tmp_path / "bad.csv")


def test_labels_that_are_numbers_keep_their_order(saved):
    saved("bpe")
    Path("a.csv").write_text("sequence,label\n" + "".join(f"{dna(30, n)},{n}\n" for n in range(12)))
    example("finetune")["main"](["model", "a.csv", "a.csv", "out", "--epochs", "1"])
    assert BertConfig.from_pretrained("out").id2label == {n: str(n) for n in range(12)}


def test_a_prompt_that_fills_no_token_is_an_error(load):
    with pytest.raises(ValueError, match="too short"):
        example("generate")["continued"](None, load("blocks", raw_sequence=True), "GA", 10)
