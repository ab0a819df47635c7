"""Vocabularies of `EsmTokenizer`, with any added tokens, give the ids of that class, on the kernels."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, EsmTokenizer

from hf_dnatok import DNATokenizerFast
from tests.checkpoints import dna
from tests.equivalence import long_texts, on_kernels, rows_of, rust_form, texts
from tests.shared import SHARED, needs_shared

tokens = st.text("ACGT", min_size=2, max_size=8) | st.text("ACGTNRx", min_size=2, max_size=5)
tags = st.builds("<{}>".format, tokens)


def near(added):
    """Text in which the added tokens overlap, break off or are misspelt."""
    token = st.sampled_from(added)
    typo = st.builds(
        lambda t, at, char: t[:at] + char + t[at:], token, st.integers(1, 4), st.sampled_from("AxN")
    )
    piece = token | typo | token.map(lambda t: t[1:]) | st.text("ACGT", max_size=5) | st.sampled_from(" Nx-<")
    return st.lists(piece, max_size=8).map("".join)


@pytest.mark.parametrize("name", ["kmers", "kmers-with-n", "kmers-only", "rna-only"])
def test_added_tokens_compete_as_in_the_class(name, load, folder_of, chunking):
    clean = dna(300, letters="ACGU" if name == "rna-only" else "ACGT")

    @settings(max_examples=settings.default.max_examples // 3)
    @given(st.lists(tokens | tags, min_size=1, max_size=4), st.booleans(), st.data())
    def check(added, special, data):
        tok, stock = load(name), EsmTokenizer.from_pretrained(folder_of(name))
        for token in added:
            assert tok.add_tokens(token, special) == stock.add_tokens(token, special)
        assert (len(tok), tok.vocab_size, tok.get_vocab()) == (
            len(stock),
            stock.vocab_size,
            stock.get_vocab(),
        )
        batch = data.draw(st.lists(near(added) | texts, min_size=12, max_size=12))
        expected = stock(batch)["input_ids"]
        assert rust_form(tok)(batch)["input_ids"] == expected
        with on_kernels(tok):
            assert tok.encode(clean) == stock.encode(clean)
        chunking(data.draw(st.integers(1, 40)), 3, 2, 8)
        assert rows_of(tok.encode_flat(batch)) == expected
        assert tok(batch, return_offsets_mapping=True) == rust_form(tok)(batch, return_offsets_mapping=True)

    check()


@pytest.mark.parametrize("name", ["kmers", "kmers-only"])
def test_motifs_stay_on_the_kernels(name, load, folder_of, device):
    tok, stock = load(name, device=device), EsmTokenizer.from_pretrained(folder_of(name))
    for each in (tok, stock):
        each.add_tokens(["TATAAAA", "<new>", "GATTACA", "CACACACACA"])
    batch = [*long_texts(6000), "TATAAAA", "GATTACA<new>TTATAAAA TATAAAA"]
    with on_kernels(tok):
        assert tok(batch) == stock(batch)
        assert tok(batch, truncation=True, max_length=40) == stock(batch, truncation=True, max_length=40)


def test_overlapping_kmers_of_a_vocabulary_without_single_bases(load, folder_of):
    tok, stock = (
        load("kmers-only", kmers="overlapping"),
        EsmTokenizer.from_pretrained(folder_of("kmers-only")),
    )
    text = dna(500, letters="ACGT" * 9 + "NR")
    with on_kernels(tok):
        assert tok(text) == stock(" ".join(text[i : i + 3] for i in range(498)))


def test_added_tokens_keep_other_edits(load):
    tok = load("kmers", uppercase=True)
    backend = tok.backend_tokenizer
    tok.add_tokens(["TATAAAA", "promoter"])
    assert tok.backend_tokenizer is backend
    with on_kernels(tok):
        assert tok.convert_ids_to_tokens(tok.encode("tataaaattataaaa")[1:]) == ["TATAAAA", "TTAT", "AAAA"]
    assert tok.encode("Apromoter")[-1] == len(tok) - 1


@needs_shared
def test_nt_v2_with_a_motif(load, folder_of, tmp_path):
    tok, stock = load("nt-v2"), AutoTokenizer.from_pretrained(folder_of("nt-v2"), trust_remote_code=False)
    for each, folder in ((tok, "ours"), (stock, "stock")):
        each.add_tokens(["TATAAAA"])
        each.save_pretrained(tmp_path / folder)
    expected = [[3, 1302, 4102, 4102], [3, 4107, 4104]]
    for each in (tok, *map(DNATokenizerFast.from_pretrained, tmp_path.iterdir())):
        with on_kernels(each):
            assert each(["TTATAAAA", "TATAAAAC"])["input_ids"] == expected
        assert (each.vocab_size, len(each)) == (4107, 4108)
    assert AutoTokenizer.from_pretrained(tmp_path / "ours")(["TTATAAAA", "TATAAAAC"])["input_ids"] == expected


@needs_shared
@pytest.mark.parametrize("name", ["beacon-6mer", "beacon-non-overlap"])
def test_beacon(name):
    folder = SHARED / "neighbours" / name
    tok, stock = DNATokenizerFast.from_pretrained(folder), EsmTokenizer(folder / "vocab.txt")
    assert len(tok.get_added_vocab()) == 5

    @given(st.lists(texts, min_size=1, max_size=5))
    def check(batch):
        with on_kernels(tok):
            assert tok([*batch, dna(999, letters="ACGTN")]) == stock([*batch, dna(999, letters="ACGTN")])

    check()
