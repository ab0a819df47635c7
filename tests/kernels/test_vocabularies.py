"""Random vocabularies, checked against Rust and against a plain reference BPE."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from hf_dnatok import DNATokenizerFast
from hf_dnatok.compiler import bpe
from hf_dnatok.core.routes import Routes
from tests.checkpoints import SPECIAL, dna, from_merges, gap_stages, prefix_stages, trained_merges, wrap
from tests.equivalence import any_texts, on_kernels, rows_of, texts


def textbook_bpe(text, merges):
    """Merge the pair of lowest rank, leftmost first, until none is left."""
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    tokens = list(text)
    while found := [(ranks[pair], i) for i, pair in enumerate(pairwise(tokens)) if pair in ranks]:
        _, i = min(found)
        tokens[i : i + 2] = [tokens[i] + tokens[i + 1]]
    return tokens


@st.composite
def merge_lists(draw, letters, regular):
    tokens, merges = list(letters), []
    for _ in range(draw(st.integers(1, 25))):
        pair = (draw(st.sampled_from(tokens)), draw(st.sampled_from(tokens)))
        if pair not in merges and len("".join(pair)) <= 16 and not (regular and "".join(pair) in tokens):
            merges.append(pair)
            tokens.append("".join(pair))
    return merges if regular else draw(st.permutations(merges))


@pytest.fixture(autouse=True)
def unguarded(monkeypatch):
    """Turn off the first-use check, which would hide a fault by falling back to Rust."""
    monkeypatch.setattr(Routes, "_probe", lambda *_: None)


repeats = st.lists(
    st.builds(str.__mul__, st.text("ACG", min_size=1, max_size=4), st.integers(1, 25)), max_size=5
).map("".join)
STAGES = [
    dict,
    gap_stages,
    prefix_stages,
    lambda: {"pre_tokenizer": pre_tokenizers.Whitespace(), "fuse_unk": True},
]


@pytest.mark.parametrize("regular", [True, False])
@settings(max_examples=4 * settings().max_examples)
@given(
    data=st.data(),
    batch=st.lists(repeats, min_size=1, max_size=6),
    chunk=st.integers(1, 50),
    warm=st.integers(0, 8),
)
def test_random_merges_are_textbook_bpe(regular, data, batch, chunk, warm, chunking):
    merges = data.draw(merge_lists(data.draw(st.sampled_from(["A", "AC", "ACG"])), regular))
    tok = DNATokenizerFast.from_tokenizer(from_merges(merges))
    chunking(chunk, warm, 1, 16)
    expected = [tok.convert_tokens_to_ids(textbook_bpe(text, merges)) for text in batch]
    with on_kernels(tok):
        assert rows_of(tok.encode_flat(batch, add_special_tokens=False)) == expected
        cut = tok(batch, add_special_tokens=False, truncation=True, max_length=2, return_length=True)
    assert cut["input_ids"] == [ids[:2] for ids in expected]
    assert not (regular and tok.explain().kernel.startswith("merge kernel"))


@pytest.mark.parametrize("regular", [True, False])
@pytest.mark.parametrize("stages", STAGES)
@given(data=st.data(), batch=st.lists(texts, min_size=1, max_size=6), chunk=st.integers(1, 50))
def test_random_merges_behind_each_front(regular, stages, data, batch, chunk, chunking):
    stock = from_merges(data.draw(merge_lists("ACN_", regular)), "ACGTN_-", **stages())
    tok = DNATokenizerFast.from_tokenizer(stock)
    chunking(chunk, 2, 1, 16)
    with on_kernels(tok):
        assert rows_of(tok.encode_flat(batch)) == stock(batch)["input_ids"]
        assert tok(batch, return_offsets_mapping=True) == stock(batch, return_offsets_mapping=True)


added_tokens = st.builds(
    AddedToken,
    st.text("ACN<>a", min_size=1, max_size=4),
    normalized=st.booleans(),
    special=st.booleans(),
    lstrip=st.sampled_from([False, False, True]),
)


@pytest.mark.parametrize("stages", [*STAGES, lambda: {"normalizer": normalizers.Replace("a", "A")}])
@given(
    added=st.lists(added_tokens, max_size=4, unique_by=lambda t: t.content.upper()),
    batch=st.lists(st.text("ACN<>a ", max_size=40), min_size=1),
)
def test_added_tokens_that_overlap_each_other_and_the_bases(stages, added, batch, chunking):
    stock = from_merges(trained_merges()[:20], "ACGTN_-", **stages())
    stock.add_tokens(added)
    tok = DNATokenizerFast.from_tokenizer(stock)
    chunking(5, 1, 1, 16)
    batch = [*batch, "GT"]  # which no added token matches
    assert rows_of(tok.encode_flat(batch)) == stock(batch)["input_ids"]
    may_be_refused = any(token.lstrip or token.normalized for token in stock.added_tokens_decoder.values())
    assert tok.explain().kernel_rows >= (1 if may_be_refused else len(batch))


SPLITTERS = [
    pre_tokenizers.FixedLength(3),
    pre_tokenizers.WhitespaceSplit(),
    pre_tokenizers.BertPreTokenizer(),
    pre_tokenizers.Split(Regex("."), "isolated"),
    pre_tokenizers.Split(Regex("[ACGT]{2,3}|N"), "removed", invert=True),
    pre_tokenizers.Split(Regex("[ACGT]{1,2}"), "isolated"),
    pre_tokenizers.Split(Regex("[ACGT]{3}"), "isolated"),
    pre_tokenizers.Split("N", "removed"),
]


@pytest.mark.parametrize("splitter", SPLITTERS, ids=str)
@given(
    words=st.sets(st.text("ACGTN", min_size=1, max_size=3)), batch=st.lists(any_texts, min_size=1, max_size=6)
)
def test_random_word_lists(splitter, words, batch, chunking):
    backend = Tokenizer(
        models.WordLevel({t: id for id, t in enumerate([*SPECIAL, *sorted(words)])}, unk_token="[UNK]")
    )
    backend.pre_tokenizer = splitter
    stock = wrap(backend)
    tok = DNATokenizerFast.from_tokenizer(stock)
    chunking(11, 2, 1, 16)
    batch = [*batch, ""]  # which every splitter leaves to the kernels
    assert tok(batch, return_offsets_mapping=True) == stock(batch, return_offsets_mapping=True)
    assert "Rust" not in tok.explain().kernel
    assert tok.explain().kernel_rows


@pytest.mark.parametrize(
    ("merges", "text", "tokens"),
    [
        (
            [("G", "T"), ("C", "GT"), ("A", "C")],
            "ACGT",
            ["A", "CGT"],
        ),  # not every local minimum of rank is merged
        ([("AC", "A"), ("A", "C")], "ACAC", ["ACA", "C"]),  # nor every occurrence of the lowest rank
    ],
)
def test_shortcuts_that_the_merge_kernel_must_not_take(merges, text, tokens, monkeypatch):
    monkeypatch.setattr(bpe, "MAX_TOKENS", 0)
    tok = DNATokenizerFast.from_tokenizer(from_merges(merges))
    with on_kernels(tok):
        assert tok.convert_ids_to_tokens(tok.encode(text, add_special_tokens=False)) == tokens
    assert tok.explain().kernel.startswith("merge kernel")


def test_ids_beyond_16_bits():
    vocab = {"[UNK]": 0, "A": 70_000, "C": 1, "AC": 40_000}
    stock = wrap(Tokenizer(models.BPE(vocab, [("A", "C")], unk_token="[UNK]")))
    tok = DNATokenizerFast.from_tokenizer(stock)
    with on_kernels(tok):
        assert tok(["AACC", dna(9000)]) == stock(["AACC", dna(9000)])


def test_characters_with_no_unknown_token_go_to_rust():
    stock = from_merges([("A", "C")], unk_token=None)
    tok = DNATokenizerFast.from_tokenizer(stock)
    assert tok(["ANC", "AC"]) == stock(["ANC", "AC"])
    assert (tok.explain().kernel_rows, tok.explain().rust_rows) == (1, 1)


def test_dropout_goes_to_rust():
    tok = DNATokenizerFast.from_tokenizer(from_merges(trained_merges(), dropout=0.5))
    assert len({tuple(tok.encode(dna(300))) for _ in range(5)}) > 1
    assert tok.explain().reasons == {"model: BPE with dropout": 5}
