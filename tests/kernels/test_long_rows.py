"""The shortcuts that only long rows, or many at once, take."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models

from hf_dnatok import DNATokenizerFast
from hf_dnatok.passes import truncation
from tests.checkpoints import dna
from tests.equivalence import any_texts, long_texts, on_kernels, outcome, rust_form

BASES = dna(40_000)
stretches = st.builds(lambda start, size: BASES[start:][:size], st.integers(0, 30_000), st.integers(0, 2500))


def assert_cut_like_stock(tok, batch, max_length):
    options = {"truncation": True, "max_length": max_length}
    assert outcome(tok, batch, **options) == outcome(rust_form(tok), batch, **options)
    options["return_offsets_mapping"] = True
    for rows in (batch, [text for text in batch if text.isascii()]):
        assert outcome(tok, rows, **options) == outcome(rust_form(tok), rows, **options)


def test_truncation_on_the_left(name, load):
    repeats = ["C" + unit * (3000 // len(unit) + more) for unit in ("A", "T", "CA") for more in range(3)]
    batch = [*long_texts(3000), *repeats, "ACGT" + " " * 3000, "é" * 900 + BASES[:1500]]
    assert_cut_like_stock(load(name, truncation_side="left"), batch, 20)


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "bpe-prefix"])
def test_truncation_on_the_left_after_added_tokens_that_rust_must_match(name, load):
    tok = load(name, truncation_side="left")
    tok.add_tokens([AddedToken(text, rstrip=True, normalized=False) for text in ("<r>", "é" + BASES[:40])])
    middles = ["<r>" + " " * 3000, "é" + BASES[:40]]
    tails = [tail[:size] for tail in (BASES, "A" * 1500) for size in range(0, 1500, 149)]
    assert_cut_like_stock(tok, [BASES[:2000] + middle + tail for middle in middles for tail in tails], 20)
    assert tok.explain().kernel_rows


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "hyena"])
@pytest.mark.parametrize("offsets", [False, True])
def test_truncation_on_the_left_reads_only_the_end(name, offsets, load, monkeypatch):
    tok, scan, read = load(name, truncation_side="left"), truncation.scan, []
    tok.explain()
    tok([BASES], truncation=True, max_length=64)
    monkeypatch.setattr(
        truncation, "scan", lambda *args: read.append(args[2].stops - args[2].starts) or scan(*args)
    )
    with on_kernels(tok):
        tok([BASES, "ACGT"], truncation=True, max_length=64, return_offsets_mapping=offsets)
    ((long, short),) = read
    assert (long < 2000, short) == (True, 4)


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "kmers", "spaced-kmers"])
def test_ragged_rows_that_are_walked_together(name, load):
    tok = load(name)
    stock = rust_form(tok)

    @settings(max_examples=12)
    @given(st.lists(st.lists(stretches | any_texts, max_size=4).map("".join), min_size=2, max_size=12))
    def check(batch):
        batch = [text.replace("N" * 9, "") for text in (*batch, BASES[:16_000])]
        expected = stock(batch, return_offsets_mapping=True)
        found = tok(batch, return_offsets_mapping=True, return_base_to_token=True)
        assert {key: found[key] for key in expected} == expected.data
        for text, offsets, owners in zip(batch, found["offset_mapping"], found["base_to_token"], strict=True):
            right = np.full(len(text), -1)
            for token, (start, end) in enumerate(offsets):
                right[start:end] = token
            assert owners == right.tolist()

    with on_kernels(tok):
        tok(BASES)
    check()


@pytest.mark.parametrize("name", ["bpe", "kmers"])
def test_bases_of_the_reverse_strand(name, load):
    tok, batch = load(name), [BASES[:20_000], BASES[:700] + "  " + BASES[:900]]
    mirrored = [text.translate(str.maketrans("ACGT", "TGCA"))[::-1] for text in batch]
    with on_kernels(tok):
        found = tok(batch, reverse_complement=True, return_base_to_token=True)["base_to_token"]
    assert [row[::-1] for row in found] == tok(mirrored, return_base_to_token=True)["base_to_token"]


def test_truncation_on_the_left_of_white_space_that_a_token_strips():
    backend = Tokenizer(models.BPE({"A": 0, " ": 1}, []))
    backend.add_tokens([AddedToken("<r>", rstrip=True)])
    tok = DNATokenizerFast(tokenizer_object=backend, truncation_side="left")
    found = tok(["AA<r>" + " " * 20_000 + "A", "A" * 20_000], truncation=True, max_length=4)["input_ids"]
    assert found == [[0, 0, 2, 0], [0] * 4]
    assert tok.explain().kernel_rows == 1


@pytest.mark.parametrize("surplus", range(1, 6))
def test_a_remainder_that_crosses_the_last_seam(surplus, load, chunking):
    """The maps are wrong there, so mapping until the seams agree would never end."""
    chunking(12, 6, 0, 16)
    tok = load("kmers")
    batch = ["N" * shift + BASES[: 18_000 + surplus - shift] for shift in range(1, 6)] + ["N" + BASES[:24]]
    with on_kernels(tok):
        assert tok(batch) == rust_form(tok)(batch)
