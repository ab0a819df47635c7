"""Sequence as files hold it goes in, and comes back, for every kind of vocabulary."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from hf_dnatok import DNATokenizerFast, UnknownBasesWarning, stream
from hf_dnatok.runtime.gate import Gate
from tests.checkpoints import dna
from tests.equivalence import PUBLISHED, any_texts, on_kernels, record, rows_of, rust_form
from tests.shared import needs_shared


def spaced(k, hop):
    return lambda text: " ".join(
        text[i : i + k] for i in range(0, len(text) - k + 1 if hop < k else len(text), hop)
    )


AS_LISTS = {"padding": False, "return_tensors": None}


def as_dna(text):
    return text.upper().replace("U", "T")


# How each model's own code would prepare sequence.
BY_HAND = {
    ("bpe", None): as_dna,
    ("bpe-gaps", None): as_dna,
    ("bpe-prefix", None): as_dna,
    ("bpe-irregular", None): as_dna,
    ("bases", None): as_dna,
    ("kmers", None): as_dna,
    ("kmers", "adjacent"): as_dna,
    ("blocks", None): as_dna,
    ("hyena", None): as_dna,
    ("bytes", None): str.upper,
    ("byte-level", None): str,
    ("rna", None): str.upper,
    ("multi-rna", None): str,
    ("multi-3mer", None): str,
    ("protein", None): str.upper,
    ("rna-only", None): lambda text: text.upper().replace("T", "U"),
    ("spaced-letters", None): lambda text: " ".join(as_dna(text)),
    ("codons", "adjacent"): lambda text: spaced(3, 3)(as_dna(text)),
    ("codons", "overlapping"): lambda text: spaced(3, 1)(as_dna(text)),
    ("spaced-kmers", None): lambda text: spaced(3, 1)(as_dna(text)),
    ("spaced-kmers", "adjacent"): lambda text: spaced(3, 3)(as_dna(text)),
}
sequences = st.lists(st.text("ACGT", max_size=30) | st.text("ACGTUNRacgtun", max_size=30), max_size=4).map(
    "".join
)


@pytest.mark.parametrize(("name", "kmers"), BY_HAND)
def test_raw_sequence(name, kmers, load, chunking):
    tok, plain, by_hand = load(name, raw_sequence=True, kmers=kmers), load(name), BY_HAND[name, kmers]
    chunking(40, 4, 1, 11)

    @settings(max_examples=15)
    @given(st.lists(sequences, min_size=1, max_size=3))
    def check(batch):
        expected = plain(list(map(by_hand, batch)))
        with on_kernels(tok), on_kernels(plain):
            assert tok(batch) == expected
            assert next(stream(plain, map(record, batch), kmers=kmers, **AS_LISTS)) == expected
        assert [tok(batch)[row].ids for row in range(len(batch))] == expected["input_ids"]  # in Rust

    check()


@pytest.mark.parametrize(
    ("name", "kmers", "kernel"), [("codons", "adjacent", "3-mer"), ("spaced-letters", None, "byte")]
)
def test_cut_words_are_looked_up_and_index_the_raw_text(name, kmers, kernel, load):
    tok = load(name, raw_sequence=True, kmers=kmers)
    k = 3 if kmers else 1
    with on_kernels(tok):
        result = tok(
            "augGCC",
            add_special_tokens=False,
            return_offsets_mapping=True,
            return_base_to_token=True,
            return_soft_mask=True,
        )
    assert tok.explain().kernel == f"{kernel} lookup"
    assert result["offset_mapping"] == [(i, i + k) for i in range(0, 6, k)]
    assert result["base_to_token"] == [i // k for i in range(6)]
    assert result["soft_mask"] == [1.0] * (3 // k) + [0.0] * (3 // k)
    assert tok("ATG GCC") == tok("ATGGCC")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("codons", {"raw_sequence": True}, 'kmers="adjacent" .* or kmers="overlapping"'),
        ("kmers-only", {"raw_sequence": True}, 'kmers="adjacent" .* or kmers="overlapping"'),
        ("bpe", {"raw_sequence": True, "kmers": "adjacent"}, "spaced k-mers"),
        ("kmers", {"kmers": "overlapping"}, "spaced k-mers"),
        ("codons", {"kmers": "codons"}, "kmers must be"),
        ("codons", {"kmers": "adjacent", "overlapping_kmers": True}, "contradicts"),
    ],
)
def test_what_the_vocabulary_cannot_settle(name, options, message, load):
    with pytest.raises(ValueError, match=message):
        load(name, **options)


@pytest.mark.parametrize(
    ("name", "kmers"), [("bpe", None), ("kmers", None), ("codons", "adjacent"), ("spaced-kmers", None)]
)
@pytest.mark.filterwarnings("ignore:.*needs hf_dnatok")
def test_it_is_saved_copied_and_undone(name, kmers, load, tmp_path):
    tok, text = load(name, raw_sequence=True, kmers=kmers), "augGCCaaaUAA"
    tok.save_pretrained(tmp_path)
    expected = load(name).encode(BY_HAND[name, kmers](text))
    for again in (
        DNATokenizerFast.from_pretrained(tmp_path),
        DNATokenizerFast.from_pretrained(tmp_path, raw_sequence=True),
        DNATokenizerFast.from_tokenizer(tok),
    ):
        assert again.encode(text) == expected
        assert again._backend.encoder().reference.definition == tok._backend.encoder().reference.definition
    if name != "spaced-kmers":
        assert AutoTokenizer.from_pretrained(tmp_path).encode(text) == expected
    for undone in (
        DNATokenizerFast.from_pretrained(tmp_path, raw_sequence=False),
        DNATokenizerFast.from_tokenizer(tok, raw_sequence=False),
    ):
        for sample in (text, "AUG", "ATG GCC", "ATGGCC"):
            assert undone.encode(sample) == load(name).encode(sample)


def test_upper_casing_before_a_byte_level_vocabulary(load):
    tok = load("byte-level", uppercase=True)

    @given(st.lists(any_texts | st.sampled_from(["it's", "IT'S", "[mask]"]), min_size=1).map(" ".join))
    def check(text):
        assert tok([text, "the gene"]) == rust_form(tok)([text, "the gene"])

    check()
    assert tok.explain().kernel_rows > tok.explain().rust_rows == 0


def test_the_preparation_of_records_follows_edits_and_leaves_text_alone(load):
    tok = load("bpe")
    before = tok("acgu")
    assert tok(record("acgu")) == tok("ACGT")
    tok.padding_side = "left"
    tok.add_tokens(["<new>"])
    assert tok([record("u<new>"), record("")], padding=True) == tok(["T<new>", ""], padding=True)
    assert tok("acgu") == before


@pytest.mark.parametrize(
    ("name", "kmers"),
    [*BY_HAND, *((name, "adjacent" if name == "mistral-codon" else None) for name in PUBLISHED)],
)
def test_clean_sequence_makes_the_round_trip(name, kmers, load):
    tok = load(name, raw_sequence=True, kmers=kmers)
    rows = [
        dna(size, size, "ACGU" if name.startswith(("rna-", "multi-")) else "ACGT") for size in (120, 24, 0)
    ]
    ids = tok([row.lower() for row in rows], padding=tok.pad_token is not None)["input_ids"]
    assert tok.decode_sequence(ids) == load(name).decode_sequence(ids, kmers=kmers) == rows
    assert tok.decode_sequence(torch.tensor(ids[0])) == tok.decode_sequence(ids[0]) == rows[0]
    assert tok.decode_sequence(np.array(ids[:1])) == tok.decode_sequence([torch.tensor(ids[0])]) == rows[:1]


@pytest.mark.parametrize(
    ("name", "text", "bases"),
    [
        ("bpe", "AC?G[MASK]T", "ACNGT"),
        ("bpe-gaps", "AC" + "N" * 30 + "GT", "ACNGT"),
        ("kmers", "ACRYRGT", "ACNGT"),
        ("blocks", "<tRNA>ACGTAC", "ACGTN"),
        ("spaced-kmers", "NACGNTACGN", "NACGNTACGN"),
        ("bytes", "AC\nGT\0", "ACGT"),
        ("protein", "MK?L", "MKXL"),
    ],
)
def test_unknown_and_gap_tokens_decode_as_n(name, text, bases, load):
    tok = load(name, raw_sequence=True)
    assert tok.decode_sequence(tok.encode(text)) == bases


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena"])
def test_many_ids_are_decoded_by_the_kernel(name, load, monkeypatch):
    tok, rows = load(name), [dna(2000), dna(700) + "N", ""]
    ids = tok(rows, padding=True, return_tensors="pt")["input_ids"]
    with pytest.raises(ValueError, match="id -100 at position 99"):
        tok.decode_sequence([[5] * 99 + [-100]])
    monkeypatch.setattr("hf_dnatok.core.sequence.SequenceEncoder._decode_row", None)
    assert tok.decode_sequence(ids) == tok.decode_sequence(tok(rows)["input_ids"]) == rows
    assert tok.decode_sequence(ids[0]) == rows[0]


def test_decoding_masked_kmers_and_bad_ids(load):
    tok = load("spaced-kmers")
    assert tok.decode_sequence(tok.encode("GAT [MASK] TTA", "CCG")) == "GATTACCG"
    assert (tok.decode_sequence([]), tok.decode_sequence(tok.encode("GAT")[1])) == ("", "GAT")
    for wrong in (-100, len(tok)):
        with pytest.raises(ValueError, match=f"id {wrong} at position 1"):
            tok.decode_sequence([5, wrong])


@pytest.mark.parametrize("name", ["blocks", "kmers"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_trim_to_kmers(name, side, load, chunking):
    tok = load(name)
    chunking(40, 4, 1, 11)

    def whole(text):
        surplus = len(text) % 4
        return (
            "." * surplus + text[surplus:] if side == "left" else text[: len(text) - surplus] + "." * surplus
        )

    @given(
        st.lists(st.lists(st.text("ACGT", max_size=30), min_size=1, max_size=3), min_size=1, max_size=3),
        st.booleans(),
    )
    def check(rows, reverse):
        given_rows = ["<mask>".join(row) for row in rows]
        if reverse:
            rows = [
                [part.translate(str.maketrans("ACGT", "TGCA"))[::-1] for part in row[::-1]] for row in rows
            ]
        dotted = ["<mask>".join(map(whole, row)) for row in rows]
        expected = tok([row.replace(".", "") for row in dotted], padding=True)
        options = {"trim_to_kmers": side, "reverse_complement": reverse, "padding": True}
        with on_kernels(tok):
            assert tok(given_rows, **options) == expected
            found = tok(given_rows, return_offsets_mapping=True, return_base_to_token=True, **options)
        for number, row in enumerate(dotted):
            assert found[number].ids == found["input_ids"][number] == expected["input_ids"][number]
            spans = zip(found["offset_mapping"][number], found.tokens(number), strict=True)
            assert all(row[a:b] == token for (a, b), token in spans if b)
            dropped = [token < 0 for token in found["base_to_token"][number][: len(row)]]
            assert dropped[:: -1 if reverse else 1] == [char == "." for char in row]

    check()


def test_trim_leaves_other_vocabularies_alone(load):
    for tok in (load("bpe"), load("hyena"), load("spaced-kmers", raw_sequence=True), load("codons")):
        assert tok("ATG GCCA", trim_to_kmers="left", return_offsets_mapping=True) == tok(
            "ATG GCCA", return_offsets_mapping=True
        )
    assert load("codons", kmers="adjacent").tokenize("CATGGCC", trim_to_kmers="left") == ["ATG", "GCC"]
    with pytest.raises(ValueError, match="trim_to_kmers must be"):
        load("blocks")("A", trim_to_kmers=True)


@needs_shared
def test_a_generator_prompt_keeps_its_last_bases(load):
    tok = load("generator")
    assert tok.tokenize("ACGTACGTACGTTTTT")[-1] == "<oov>"
    assert tok.tokenize("<s>ACGTACGTACGTTTTT", trim_to_kmers="left") == ["<s>", "ACGTAC", "GTTTTT"]


HAZARDS = [
    ("bpe", "ACGTN[MASK]", {"ACGU": "no U.*raw_sequence=True", "ACgt": "lower-case.*uppercase=True"}),
    ("kmers", "ACGTNRY<mask>", {"acgt": "lower-case", "ACGU": "no U"}),
    ("hyena", "ACGTR", {"ACGU": "no U"}),
    ("bases", "acgtN", {"acgu": "no U"}),
    ("rna-only", "ACGU", {"ACGT": "no T"}),
    ("codons", "ATG NNN", {"ATGGCC": "spaces between 3-mers.*raw_sequence=True", "AUG": "no U"}),
    ("spaced-kmers", "ATG [MASK]", {"ATGG": "spaces between 3-mers"}),
    ("spaced-letters", "A N", {"AT": "spaces between letters"}),
    ("blocks", "<s>ACGTACNT", {"ACGTAC": "trim_to_kmers", "ACGU": "no U"}),
]


@pytest.mark.parametrize(("name", "harmless", "hazards"), HAZARDS, ids=[row[0] for row in HAZARDS])
@pytest.mark.parametrize("driver", ["quick", "passes", "rust"])
def test_each_way_to_lose_bases_warns_once(name, harmless, hazards, driver, load, monkeypatch):
    tok, rows = load(name), 100 if driver == "passes" else 1
    if driver == "rust":
        monkeypatch.setattr(Gate, "ready", lambda self, *args, needed=False: needed)
    with warnings.catch_warnings(action="error"):
        tok([harmless] * rows)
        if name in ("kmers", "blocks"):  # the text that is encoded has no U and no remainder
            tok(["RYKM", "GATTACAUGG"] * rows, reverse_complement=True, trim_to_kmers="left")
        if name != "codons":
            tok(list(map(record, hazards)))
    for text, cure in hazards.items():
        with pytest.warns(UnknownBasesWarning, match=cure) as caught:
            tok([text] * rows)
            tok([text] * rows)
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("name", "pairs"),
    [
        ("rna-only", {"AAUG": "CAUU", "AACG": "CGUU"}),
        ("rna", {"AAUG": "CAUU", "AATG": "CATT", "AACG": "CGTT", "AUTG": "CAAT"}),
        ("bytes", {"aaUG": "CAuu", "AATG": "CATT"}),
        ("hyena", {"AAUG": "CATT"}),
    ],
)
@pytest.mark.parametrize("rows", [1, 100])
def test_the_reverse_complement_of_rna_is_rna(name, pairs, rows, load):
    tok = load(name)
    with on_kernels(tok):
        found = rows_of(tok.encode_flat([*pairs] * rows, reverse_complement=True))
    assert found == tok([*pairs.values()] * rows)["input_ids"]


def test_complement_map_follows_the_vocabulary(load):
    for name, pairs in {"rna-only": "AU UA CG", "rna": "AT TA UA GC NN", "bytes": "AT UA ua"}.items():
        tok = load(name)
        for base, partner in pairs.split():
            assert tok.complement_map[tok.convert_tokens_to_ids(base)] == tok.convert_tokens_to_ids(partner)
    protein = load("protein")
    assert protein.complement_map is None
    for call in (protein, protein.encode_flat):
        with pytest.raises(ValueError, match="protein has no reverse complement"):
            call(["MKL"], reverse_complement=True)


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(
    ("name", "loading", "options"),
    [
        ("spaced-kmers", {"raw_sequence": True}, {}),
        ("multi-3mer", {}, {}),
        ("blocks", {}, {"trim_to_kmers": "left"}),
        ("carbon", {"auto_dna_tags": True}, {"trim_to_kmers": "left"}),
    ],
)
def test_encodings_index_the_text_as_it_was_given(name, loading, options, early, load, monkeypatch):
    tok = load(name, **loading)
    texts = ["GATTACAGGCTTAAC", f"ACGTACGTA{tok.pad_token}GATTACA"], ["TTGACCA", "CC"]
    options = options | {"truncation": True, "max_length": 12, "padding": True}
    with on_kernels(tok):
        expected = tok(*texts, return_offsets_mapping=True, **options)["offset_mapping"]
    if early:
        monkeypatch.delenv("HF_DNATOK_WAIT")
        tok = load(name, **loading)
        assert tok(*texts, return_offsets_mapping=True, **options)["offset_mapping"] == expected
        assert tok._backend.tally.kernel_rows == 0
    assert [encoding.offsets for encoding in tok(*texts, **options).encodings] == expected
    assert all(start <= end for row in expected for start, end in row)
