"""Sequence is prepared for each vocabulary, and what becomes unknown is counted."""

import json

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from hf_dnatok import DNATokenizerFast
from hf_dnatok.corpus import unknowns
from tests.checkpoints import dna
from tests.corpus.helpers import fasta, genome, reference, rows, run, shard_files, summary
from tests.files.helpers import saved, tiny
from tests.shared import SHARED, needs_shared

PROTEIN = "MKVLAAGIVGLEFPQ"
TAGGED = "|d__Bacteria;s__Yersinia enterocolitica|acGN#tt"


def ids_of(folder):
    return [row[4] for row in rows(folder)]


@pytest.mark.parametrize(
    ("kind", "raw", "text"),
    [
        ("bpe", "AUGgcuUAA", "ATGGCTTAA"),
        ("rna-only", "ATGgctTAA", "AUGGCUUAA"),
        ("spaced-letters", "ATGgcuTAA", "A T G G C T T A A"),
        ("protein", PROTEIN.lower(), PROTEIN),
    ],
)
def test_sequence_is_spelt_as_the_vocabulary_needs(folder_of, load, tmp_path, kind, raw, text):
    printed = run(folder_of(kind), fasta(tmp_path / "a.fa", {"a": raw}), "-o", out := tmp_path / "out")
    assert ids_of(out) == [load(kind).encode(text)]
    assert summary(printed)["unknown"] == summary(printed)["unknown bases"] == "0.00% (0)"


@needs_shared
def test_published_vocabularies_on_files_from_the_field(tmp_path):
    files, dnabert = SHARED / "field-files", SHARED / "tokenizers/dnabert1-6mer"
    run(SHARED / "neighbours/genslm-dna", files / "phix.fna", "--no-special-tokens", "-o", tmp_path / "a")
    assert len(ids_of(tmp_path / "a")[0]) == 5386
    run(dnabert, files / "spaced_6mers.tsv", "-o", tmp_path / "b")
    cells = [line.split("\t")[0] for line in (files / "spaced_6mers.tsv").read_text().splitlines()[1:]]
    assert ids_of(tmp_path / "b") == DNATokenizerFast.from_pretrained(dnabert)(cells)["input_ids"]
    assert {row[1:3] for row in rows(tmp_path / "b")} == {(0, 101)}


@pytest.mark.parametrize(
    ("kind", "cells", "bases"),
    [
        ("spaced-kmers", ["GAT ATT TTA", "CCC"], [5, 3]),
        ("spaced-kmers", ["GAT CCC", "AAA AAA"], [6, 6]),
        ("codons", ["ATG  GCC TAA", "ATG"], [9, 3]),
        ("spaced-letters", ["G A T", "C"], [3, 1]),
    ],
)
def test_spaced_cells_give_their_stock_ids(folder_of, load, tmp_path, kind, cells, bases):
    run(folder_of(kind), saved(tmp_path, "a.txt", "\n".join(cells)), "-o", out := tmp_path / "out")
    assert ids_of(out) == load(kind)(cells)["input_ids"]
    assert [row[2] for row in rows(out)] == bases


def test_tags_keep_their_case_and_are_not_bases(folder_of, model, tmp_path):
    path = saved(tmp_path, "a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in (TAGGED, "ac@g")))
    run(folder_of("bytes"), path, "--soft-mask", "--max-n", 0.03, "-o", out := tmp_path / "out")
    assert list(map(bytes, ids_of(out))) == [TAGGED[:-7].encode() + b"ACGN#TT", b"AC@G"]
    assert rows(out)[0][5] == [0] * 40 + [1, 1, 0, 0, 0, 1, 1]
    run(folder_of("bytes"), path, "--keep-case", "--window", 30, "-o", out := tmp_path / "kept")
    assert b"".join(map(bytes, ids_of(out))) == TAGGED.encode() + b"ac@g"
    assert "no reverse complement" in run(
        folder_of("bytes"), path, "--both-strands", "-o", tmp_path / "b", fails=True
    )
    assert "line 1: '|' is not sequence" in run(model, path, "-o", tmp_path / "c", fails=True)


@pytest.mark.parametrize("kind", ["bpe", "kmers", "spaced-kmers", "blocks", "hyena"])
def test_protein_stops_a_dna_vocabulary(folder_of, tmp_path, kind):
    command = [folder_of(kind), fasta(tmp_path / "a.fa", {"a": PROTEIN * 3}), "-o", out := tmp_path / "out"]
    printed = run(*command, fails=True)
    assert "lacks E F I K L M P Q V" in printed
    assert "--allow-unknown" in printed
    assert not shard_files(out)
    assert float(summary(run(*command, "--allow-unknown"))["unknown bases"].split("%")[0]) > 70
    run(*command, "--keep-case", "--overwrite")


def test_it_stops_early_but_not_on_the_first_record(model, tmp_path, monkeypatch):
    monkeypatch.setattr(unknowns, "_ENOUGH_TO_JUDGE", 2000)
    odd = {"first": PROTEIN * 5} | genome(30, 100)
    with tiny(1000, bases=100):
        run(model, fasta(tmp_path / "a.fa", odd), "-o", tmp_path / "a")
        path = saved(tmp_path, "b.fa", f">p\n{PROTEIN * 10}\n" * 100 + ">never read\n!\n")
        assert "--allow-unknown" in run(model, path, "-o", tmp_path / "b", fails=True)


@pytest.mark.parametrize(("strays", "fails"), [(5, False), (6, True)])
def test_the_limit_is_a_share_of_bases(folder_of, tmp_path, strays, fails):
    """This vocabulary makes one token of a run of unknown letters."""
    path = fasta(tmp_path / "a.fa", {"a": dna(100 - strays) + "R" * strays})
    printed = run(folder_of("kmers"), path, "--both-strands", "-o", tmp_path / "out", fails=fails)
    assert "6% of the input" in printed if fails else summary(printed)["unknown bases"] == "5.00% (5)"


@pytest.mark.parametrize(("kind", "bases"), [("bpe", 42), ("spaced-kmers", 51), ("blocks", 48)])
def test_n_is_counted_but_stops_nothing(folder_of, tmp_path, kind, bases):
    path = fasta(tmp_path / "a.fa", {"a": "ACGTACNTACGTACGTnCGT" + "N" * 40})
    printed = run(folder_of(kind), path, "--max-length", 9, "--overlap", 2, "-o", tmp_path / "out")
    assert summary(printed)["unknown bases"].endswith(f"({bases})")


def test_many_bases_that_fill_no_kmer_stop_a_run(folder_of, tmp_path):
    path = fasta(tmp_path / "a.fa", genome(50, 11))
    assert "do not fill a k-mer" in run(folder_of("blocks"), path, "-o", tmp_path / "out", fails=True)


def test_a_model_of_whole_codons_names_the_record_that_is_not(folder_of, tmp_path):
    path = fasta(tmp_path / "a.fa", {"whole": "ATGTAA", "partial": "ATGT"})
    assert "whole 3-mers, and 'partial'" in run(
        folder_of("multi-codon"), path, "-o", tmp_path / "out", fails=True
    )


def test_letters_that_a_vocabulary_drops_count_as_unknown(tmp_path):
    backend = Tokenizer(models.BPE({base: id for id, base in enumerate("ACGT")}, []))
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(model := tmp_path / "model")
    path = fasta(tmp_path / "a.fa", {"a": "ACGTnNrY"})
    assert "25% of the input" in run(model, path, "-o", out := tmp_path / "out", fails=True)
    assert (
        summary(run(model, path, "-o", out, "--allow-unknown", in_rust=True))["unknown bases"] == "50.00% (4)"
    )
    assert ids_of(out) == [reference(model).encode("ACGT").ids]
