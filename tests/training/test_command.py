"""`hf-dnatok train`."""

import gzip
import re

import pytest
from transformers import AutoTokenizer
from typer.testing import CliRunner

from hf_dnatok_cli import app
from tests.training.reference import repetitive_rows, rust, vocab_and_merges

SPECIAL = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
ROWS = [row[:90] + "NNNR" + row[90:150].lower() + row[150:] for row in repetitive_rows(20, 300)] + ["", "NAN"]


@pytest.fixture(autouse=True)
def genome(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "genome.fa").write_text("".join(f">r\n{row[:60]}\n{row[60:]}\n" for row in ROWS))


def train(arguments):
    return CliRunner().invoke(app, ["train", *arguments.split()])


def saved(folder):
    return vocab_and_merges((folder / "tokenizer.json").read_text())


def expected(rows, size, **options):
    runs = [run for row in rows for run in re.findall("[ACGT]+", row.upper())]
    return rust(runs, size, special_tokens=SPECIAL, initial_alphabet=list("ACGT"), **options)


def test_trains_on_the_runs_of_bases_in_every_input(tmp_path):
    (tmp_path / "reads.fq.gz").write_bytes(gzip.compress(b"@r\nGGGGGG\n+\nIIIIII\n" * 50))
    (tmp_path / "table.csv").write_text("dna,label\n" + "TCTCTC,1\n" * 50)
    result = train("genome.fa reads.fq.gz table.csv --column dna --vocab-size 200 -o new/dna")
    assert result.exit_code == 0, result.output
    assert saved(tmp_path / "new/dna") == expected(ROWS + ["GGGGGG", "TCTCTC"] * 50, 200)
    assert "Reading" in result.stderr
    assert "200/200" in result.stderr


def test_stock_transformers_loads_the_folder():
    assert train("genome.fa --vocab-size 100 -o dna --quiet").output == ""
    tokenizer = AutoTokenizer.from_pretrained("dna")
    roles = ("unk", "cls", "sep", "pad", "mask")
    assert [getattr(tokenizer, f"{role}_token_id") for role in roles] == [0, 1, 2, 3, 4]
    assert len(tokenizer) == 100
    assert tokenizer(["ANC", "G"], padding=True)["input_ids"] == [[1, 5, 0, 6, 2], [1, 7, 2, 3, 3]]
    ids = tokenizer.encode(ROWS[0][:90])
    assert len(ids) < 60
    assert tokenizer.decode(ids, skip_special_tokens=True) == ROWS[0][:90]


def test_options_and_a_vocabulary_that_falls_short(tmp_path):
    result = train("genome.fa --vocab-size 5000 --min-frequency 4 --max-token-length 6 -o dna -q")
    vocab, merges = expected(ROWS, 5000, min_frequency=4, max_token_length=6)
    assert saved(tmp_path / "dna") == (vocab, merges)
    assert f"after {len(vocab)} of 5,000 tokens" in result.stderr


def summary(result):
    return {line[:16].strip(): line[17:] for line in result.stdout.splitlines()}


@pytest.mark.parametrize("size", [9, 60])
def test_the_report(size):
    report = summary(train(f"genome.fa --vocab-size {size} -o dna"))
    tokenizer = AutoTokenizer.from_pretrained("dna")
    runs = re.findall("[ACGT]+", " ".join(ROWS).upper())
    bases, tokens = sum(map(len, runs)), sum(len(tokenizer.tokenize(run)) for run in runs)
    lengths = sorted(len(token) for token in tokenizer.get_vocab() if token not in SPECIAL)
    assert report == {
        "alphabet": "ACGT",
        "bases": f"{bases:,}",
        "bases skipped": f"{82 / (bases + 82):.2%} (82) N R",
        "bases per token": f"{bases / tokens:.2f}",
        "token lengths": f"1 to {lengths[-1]}, median {lengths[len(lengths) // 2]}",
    }


def test_rna_gives_an_rna_vocabulary(tmp_path):
    rows = [row.upper().replace("T", "U") for row in ROWS]
    (tmp_path / "rna.txt").write_text("\n".join([*rows, "GATTACA"]))
    assert summary(train("rna.txt --vocab-size 100 -o rna"))["alphabet"] == "ACGU"
    runs = re.findall("[ACGU]+", " ".join([*rows, "GAUUACA"]))
    assert saved(tmp_path / "rna") == rust(runs, 100, special_tokens=SPECIAL, initial_alphabet=list("ACGU"))


def test_much_that_is_skipped_gets_a_warning_even_when_quiet(tmp_path):
    (tmp_path / "aligned.fa").write_text(">a\nAC--GTNNNN\n")
    assert "20% of the input was skipped, as it is -" in train("aligned.fa --vocab-size 9 -o dna -q").stderr


def test_all_four_bases_are_tokens_even_if_unseen(tmp_path):
    (tmp_path / "poly.fa").write_text(">a\nAAAA\n")
    train("poly.fa --vocab-size 9 -o dna")
    assert list(saved(tmp_path / "dna")[0]) == [*SPECIAL, *"ACGT"]


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("", "input.fa --vocab-size 50 -o new/dna", "no A, C, G or T in input.fa"),
        (">gap\nNNNN\n", "input.fa --vocab-size 50 -o dna", "no A, C, G or T in input.fa"),
        (">a\nAC!T\n", "genome.fa input.fa --vocab-size 50 -o dna", "input.fa, line 2"),
        (">p\nMKVLAAGIC\n", "genome.fa input.fa --vocab-size 50 -o dna", "input.fa looks like protein"),
        ("", "genome.fa --vocab-size 8 -o dna", "need 9"),
        (">a\n!\n", "input.fa absent.fa --vocab-size 50 -o dna", "absent.fa"),
        ("", "genome.fa --vocab-size 50 -o input.fa", "Not a directory"),
        ("", "genome.fa --vocab-size 50 -o input.fa/dna", "not a folder that can be written"),
    ],
)
def test_bad_input_is_an_error_and_leaves_nothing(tmp_path, content, arguments, message):
    (tmp_path / "input.fa").write_text(content)
    result = train(arguments)
    assert result.exit_code == 1
    assert message in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["genome.fa", "input.fa"]


def test_a_folder_is_replaced_only_when_asked(tmp_path):
    folder = tmp_path / "dna"
    folder.mkdir()
    old = dict.fromkeys(["tokenizer.json", "added_tokens.json", "model.safetensors"], "old")
    for name, content in old.items():
        (folder / name).write_text(content)
    (tmp_path / "empty.fa").touch()

    assert "--overwrite" in train("genome.fa --vocab-size 50 -o dna").stderr
    assert train("empty.fa --vocab-size 50 -o dna --overwrite").exit_code == 1
    assert {path.name: path.read_text() for path in folder.iterdir()} == old

    assert train("genome.fa --vocab-size 50 -o dna --overwrite").exit_code == 0
    assert len(AutoTokenizer.from_pretrained(folder)) == 50
    assert (folder / "model.safetensors").read_text() == "old"
