"""Whatever takes sequence gives Carbon its tags, and keeps those that a row has."""

import json
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import DNACollator, DNATokenizerFast, Genome, load_shards, stream, tokenize_variants
from tests.checkpoints import dna
from tests.corpus.helpers import fasta, reverse_complement, run, summary
from tests.equivalence import on_kernels, record, rows_of
from tests.hf.test_molecules import every_way

OWN_TAGS = "<sp><dna>GATTACAggcttaACCGT</dna>"


@pytest.fixture(scope="module")
def tok(load):
    return load("carbon")


@pytest.mark.parametrize("name", ["carbon", "carbon-x"])
def test_every_taker_adds_the_tags(name, load, folder_of, tmp_path):
    tok = load(name)
    for found in every_way(tok, folder_of(name), "GATTACAggcUUa", tmp_path):
        assert found == tok.encode("<dna>GATTACAGGCTTA</dna>")


@pytest.mark.parametrize("side", ["left", "right"])
@given(
    rows=st.lists(
        st.tuples(st.sampled_from([None, "", "<sp>", "é "]), st.text("ACGTacgtN", max_size=20)),
        min_size=1,
        max_size=4,
    ),
    padding=st.sampled_from(
        [
            {},
            {"padding": True},
            {"padding": True, "pad_to_multiple_of": 4},
            {"padding": "max_length", "max_length": 16},
        ]
    ),
    reverse=st.booleans(),
)
def test_a_row_keeps_its_own_tags(tok, side, rows, padding, reverse):
    given = [bases if before is None else f"{before}<dna>{bases}</dna>" for before, bases in rows]
    written = [f"{before or ''}<dna>{bases}</dna>" for before, bases in rows]
    options = {
        "padding_side": side,
        "return_token_mask": True,
        "return_base_to_token": True,
        "reverse_complement": reverse,
    }
    with on_kernels(tok):
        found, expected = (
            tok(list(map(record, given)), **options, **padding),
            tok(written, **options, **padding),
        )
    for ours, theirs, (before, bases) in zip(
        found.pop("base_to_token"), expected.pop("base_to_token"), rows, strict=True
    ):
        start = len(before or "") + 5
        assert ours[start * (before is not None) :][: len(bases)] == theirs[start:][: len(bases)]
    assert found == expected


@pytest.mark.parametrize("before", [None, "", "<sp>"])
@pytest.mark.parametrize("reverse", [False, True])
def test_each_window_has_both_tags(tok, before, reverse):
    bases = dna(200)
    text = bases if before is None else f"{before}<dna>{bases}</dna>"
    with on_kernels(tok):
        windows = tok.encode_windows(record(text), 9, reverse_complement=reverse)
    texts = tok.batch_decode(rows_of(windows))
    assert texts[0].startswith(f"{before or ''}<dna>") and np.diff(windows.row_offsets).max() == 9
    held = [re.fullmatch("(?:<sp>)?<dna>([ACGT]+)</dna>", text)[1] for text in texts]
    assert "".join(held) == (reverse_complement(bases) if reverse else bases) + "AAAA"
    for kmers, start, end in zip(held, windows.starts, windows.ends, strict=True):
        covered = text[start:end].removeprefix("<sp><dna>")
        assert kmers.rstrip("A") == (reverse_complement(covered) if reverse else covered).rstrip("A")


def test_labels_follow_a_flip_of_the_dna_alone(tok):
    labels = np.arange(len(OWN_TAGS))
    batch = DNACollator(tok, reverse_complement=1, pooling="middle", return_tensors="np")(
        [(OWN_TAGS, labels)]
    )
    assert batch["input_ids"][0].tolist() == tok.encode("<sp><dna>ACGGTtaagccTGTAATC</dna>")
    assert batch["labels"][0, -4:].tolist() == [24, 18, 12, -100]


def test_a_tag_with_no_region_is_refused(tok):
    with pytest.raises(ValueError, match="row 1 has a '<' but no <dna>"):
        DNACollator(tok)(["ACGT", "<sp>ACGT"])
    assert tok.encode("<sp>ACGT") == DNACollator(tok, molecule="text")(["<sp>ACGT"])["input_ids"][0].tolist()


def test_raw_sequence_is_saved(load, tok, tmp_path):
    load("carbon", raw_sequence=True).save_pretrained(tmp_path)
    raw = DNATokenizerFast.from_pretrained(tmp_path, pad_token="<|im_end|>")
    assert raw(["ACGU", OWN_TAGS]) == tok(["<dna>ACGT</dna>", OWN_TAGS])
    assert raw.encode("<dna>ACGT", add_special_tokens=False) == tok.encode("<dna>ACGT")
    assert (raw.num_special_tokens_to_add(), tok.num_special_tokens_to_add()) == (2, 0)


def test_the_collator_gives_the_mask_and_no_loss_on_oov(tok):
    items = ["GATTACAC", "NNNNNNGATTACGA", OWN_TAGS]
    collator = DNACollator(tok, "causal", max_length=4, return_token_mask=True, return_tensors="np")
    batch = collator(items[:2])
    assert batch["token_mask"].tolist() == [[0, 6, 2, 0], [0, 0, 6, 0]]
    assert (batch["labels"] == -100).tolist() == [[0, 0, 0, 0], [0, 1, 0, 0]]
    tokenized = [tok(record(item), return_token_mask=True) for item in items[:2]]
    assert {key: rows.tolist() for key, rows in collator(tokenized).items()} == {
        key: rows.tolist() for key, rows in batch.items()
    }
    with pytest.raises(ValueError, match="the rows need the column 'token_mask'"):
        collator([{"input_ids": row["input_ids"]} for row in tokenized])
    assert collator(["AC", "GATTACAC"])["token_mask"][0].tolist() == [0, 2, 0, -2]
    packed = DNACollator(tok, "causal", max_length=5, pack=True, return_token_mask=True)(items[:2])
    assert packed["token_mask"].tolist() == [[0, 6, 2, 0, 0], [0, 6, 2, 0, -2]]
    assert next(stream(tok, [record(items[0])], return_token_mask=True))["token_mask"].tolist() == [
        [0, 6, 2, 0]
    ]


def test_variants_do_not_take_the_filling_for_bases(tok, tmp_path):
    genome = Genome(fasta(tmp_path / "a.fa", {"a": "GATTACGAAC"}))
    variant = {"chrom": ["a"], "pos": [7], "ref": ["GA"], "alt": ["G"], "start": [0], "end": [9]}
    batch = tokenize_variants(tok, genome, variant, return_tensors=None)
    assert batch.ref["input_ids"] == batch.alt["input_ids"]
    assert (batch.ref_span, batch.alt_span) == ([[2, 3]], [[2, 3]])
    spelt = [
        tok.decode_sequence(side["input_ids"], token_mask=side["token_mask"])
        for side in (batch.ref, batch.alt)
    ]
    assert spelt == [["GATTACGAA"], ["GATTACGA"]]


@pytest.mark.parametrize("before", [None, "The gene's\n<sp>"])
def test_encode(tok, folder_of, before, tmp_path):
    bases = dna(300)
    text = bases if before is None else f"{before}<dna>{bases[:299]}N</dna>"
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"text": text}))
    printed = run(folder_of("carbon"), path, "-o", tmp_path / "out", "--max-length", 20, "--both-strands")
    assert summary(printed)["unknown bases"].endswith("(0)" if before is None else "(6)")
    table = pq.read_table(tmp_path / "out").to_pylist()
    for strand in "+-":
        windows = tok.encode_windows(record(text), 20, reverse_complement=strand == "-")
        rows = [row for row in table if row["strand"] == strand]
        assert [row["input_ids"] for row in rows] == rows_of(windows)
        assert [(row["start"], row["end"]) for row in rows] == list(
            zip(windows.starts, windows.ends, strict=True)
        )
    assert tok.decode(table[0]["input_ids"]).startswith(f"{before or ''}<dna>")
    collator = DNACollator(tok, "causal", return_token_mask=True)
    batch = next(iter(load_shards(tmp_path / "out", collator, len(table))))
    assert batch["token_mask"].clip(0).sum() == 2 * (300 if before is None else 294)
    if before:
        assert "use --max-length" in run(
            folder_of("carbon"), path, "-o", tmp_path / "b", "--window", 50, fails=True
        )


def test_the_share_of_n_leaves_the_tags_out(folder_of, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"sequence\n{OWN_TAGS}\nACGTAC\nACGTAN\n")
    printed = run(folder_of("carbon"), path, "-o", tmp_path / "out", "--max-n", 0)
    assert (summary(printed)["rows"], summary(printed)["windows dropped"]) == ("2", "1")
