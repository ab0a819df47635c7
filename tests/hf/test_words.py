"""`word_ids`, which for plain sequence does without Rust."""

import copy
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoints import dna
from tests.equivalence import any_texts, on_kernels, rust_form

CUT = {"truncation": True, "max_length": 12}
options = st.sampled_from([{}, CUT, CUT | {"stride": 2, "return_overflowing_tokens": True}])


def test_same_as_stock(name, load):
    tok = load(name)
    stock, rows = rust_form(tok), st.text("ACGT", max_size=90) | st.text("ACGTNacgt", max_size=30) | any_texts

    @given(st.lists(rows, min_size=1, max_size=3), st.booleans(), options, st.booleans(), st.booleans())
    def check(batch, pair, kwargs, special, left):
        tok.padding_side = stock.padding_side = "left" if left else "right"
        tok.truncation_side = stock.truncation_side = "left" if left and special else "right"
        texts = [batch, batch[::-1]][: 1 + (pair and not special and "stride" not in kwargs)]
        kwargs = kwargs | {"add_special_tokens": special, "padding": tok.pad_token is not None}
        found, expected = tok(*texts, **kwargs), stock(*texts, **kwargs)
        if found == expected:  # a Python class cuts pairs by its own rules
            for row in range(-1, len(expected.encodings)):
                assert tok(*texts, **kwargs).word_ids(row) == expected.word_ids(row)

    check()
    assert tok.explain().kernel_rows or "byte-level" in name


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "kmers", "hyena", "spaced-kmers"])
def test_plain_sequence_needs_no_rust(name, load, monkeypatch):
    tok, texts = load(name), [[dna(300), dna(40)], [dna(9), dna(77)]][: 1 + (name != "kmers")]
    expected = rust_form(tok)(*texts, padding=True)
    with on_kernels(tok):
        found = tok(*texts, padding=True)
    copies = [copy.deepcopy(found), pickle.loads(pickle.dumps(found))]
    assert [result.word_ids(1) for result in copies] == [expected.word_ids(1)] * 2
    found = tok(*texts, padding=True)
    monkeypatch.setattr(type(tok._backend.encoder().reference), "encode", None)
    assert (found.word_ids(), found.word_ids(batch_index=1)) == (expected.word_ids(0), expected.word_ids(1))
    with pytest.raises(IndexError):
        found.word_ids(2)


def test_a_base_that_is_an_added_token_starts_a_word(load):
    tok = load("bpe")
    tok.add_tokens(["GATTACA"])
    with on_kernels(tok):
        assert tok("AGATTACAC").word_ids() == [None, 0, 1, 2, None]
