"""RNA, protein and spaced-letter tokenizers give their references' ids, on the kernels."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from hf_dnatok import DNATokenizerFast
from tests.checkpoints import FILES, NAMES, dna, kmers
from tests.classes import own_class
from tests.equivalence import any_texts, long_texts, on_kernels, outcome, rows_of, texts
from tests.shared import SHARED, needs_shared

MULTIMOLECULE = [name for name in NAMES if name.startswith("multi-")]
odd_letters = st.text("ACGUtuis?ıſßŉ ", max_size=9)


@pytest.mark.parametrize("name", [*MULTIMOLECULE, "rna-only", "protein", "kmers-with-n", "kmers-only"])
def test_any_text(name, load, folder_of, chunking, device):
    tok, own = load(name, device=device), own_class(name, folder_of(name))
    with on_kernels(tok):
        assert tok([dna(3000), "acgu.-N  "]) == own([dna(3000), "acgu.-N  "])

    @given(st.lists(any_texts | texts | odd_letters, min_size=1, max_size=3), st.integers(1, 40))
    def check(batch, chunk):
        chunking(chunk, 4, 2, 8)
        for given_at_once in (batch, *batch):
            assert outcome(tok, given_at_once) == outcome(own, given_at_once)
        if (expected := outcome(own, batch)) != "ValueError":
            assert rows_of(tok.encode_flat(batch)) == expected[0][1]

    check()


@pytest.mark.parametrize("options", [{"do_upper_case": False}, {"replace_T_with_U": False}])
def test_multimolecule_switches(options, load, folder_of):
    tok, own = load("multi-rna", **options), own_class("multi-rna", folder_of("multi-rna"), **options)
    with on_kernels(tok):
        assert tok("aTtuU") == own("aTtuU") != load("multi-rna")("aTtuU")


def test_part_of_a_codon_is_an_error_on_every_route(load):
    tok = load("multi-codon")
    for text in ("AUGA", "AU<mask>G", dna(30_001)):
        for call in (tok, tok.encode_flat, tok.tokenize, lambda t: tok(t, truncation=True, max_length=4)):
            with pytest.raises(ValueError, match=r"whole codons, but .* at position 0"):
                call(text)
    with on_kernels(tok):
        assert tok("AUGA", trim_to_kmers="right") == tok("ATG")


def test_kmers_as_long_as_the_tags_stay_on_the_kernels(tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "RnaTokenizer", "nmers": 5}')
    (tmp_path / "vocab.txt").write_text("\n".join([*FILES["multi-3mer"][1][:6], *kmers(5, "ACGUN")]))
    tok, text = DNATokenizerFast.from_pretrained(tmp_path), f"{dna(99)}<mask>acg tN{dna(9)}"
    with on_kernels(tok):
        assert tok(text) == own_class("multi-3mer", tmp_path)(text)


def test_offsets_of_overlapping_kmers(load):
    tok = load("multi-3mer")
    expected = [(0, 0), (0, 3), (1, 4), (2, 5), (5, 11), (0, 0)]
    with on_kernels(tok):
        assert tok("AC GU<mask>A", return_offsets_mapping=True)["offset_mapping"] == expected
    assert tok("ACéGU<mask>A", return_offsets_mapping=True)["offset_mapping"] == expected


@pytest.mark.filterwarnings("ignore:overlapping_kmers")
@pytest.mark.parametrize("name", MULTIMOLECULE)
def test_multimolecule_by_every_route(name, load, folder_of, tmp_path):
    own = own_class(name, folder_of(name))
    load(name, raw_sequence=True).save_pretrained(tmp_path)
    for tok in (
        DNATokenizerFast.from_tokenizer(own),
        DNATokenizerFast.from_pretrained(tmp_path),
        DNATokenizerFast.from_pretrained(tmp_path, raw_sequence=False),
        load(name, uppercase=False),
    ):
        with on_kernels(tok):
            assert tok("acgTUA<null>GG ", "CCA") == own("acgTUA<null>GG ", "CCA")


@needs_shared
@pytest.mark.parametrize("name", ["rna", "dna", "3mer", "codon"])
def test_recorded_outputs_of_multimolecule(name):
    folder = SHARED / "neighbours" / f"multimolecule-{name}"
    tok = AutoTokenizer.from_pretrained(folder, tokenizer_type="dnatok")
    for line in (folder / "expected.jsonl").read_text().splitlines():
        call = json.loads(line)
        with on_kernels(tok):
            assert dict(tok(call["text"], **call["kwargs"])) == call["output"]


@needs_shared
@pytest.mark.parametrize("name", ["genslm-dna", "genslm-codon", "esm2-bionemo"])
def test_neighbours_with_a_tokenizer_json(name):
    folder = SHARED / "neighbours" / name
    tok, rust = DNATokenizerFast.from_pretrained(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    batch = [*long_texts(300), "A T G C", "ATG GCC TAA", "MKV<mask>LX"]
    with on_kernels(tok):
        assert tok(batch)["input_ids"] == [rust.encode(text).ids for text in batch]
