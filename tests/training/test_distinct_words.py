"""Byte-level BPE, which trains on distinct words and their counts."""

import functools
import inspect
import pydoc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer

from hf_dnatok import DNATokenizerFast
from hf_dnatok.files.batch import offsets_of
from hf_dnatok.training import distinct_words
from hf_dnatok.training.cells import WORD_END
from hf_dnatok.training.distinct_words import WordCounts
from tests.kernels.text_models import PIECES, STYLES, random_text, text_tokenizer
from tests.shared import SHARED, needs_shared
from tests.training.reference import repetitive_rows, vocab_and_merges
from tests.training.test_from_tokenizer import VOCAB, build, check

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)

GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
PIPELINES = {
    "gpt2": (None, GPT2),
    "digits": (normalizers.Replace("U", "T"), pre_tokenizers.Sequence([pre_tokenizers.Digits(True), GPT2])),
    "lowercase": (normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()]), GPT2),
}
ROWS = [
    inspect.getsource(pydoc),
    "",
    random_text(0, 3000),
    *repetitive_rows(10, 300),
    "It's 日本語, we'LL cafe\u0301 café 😀\0 [CLS] GAUUACA 12345\r\n\n  " * 9,
]

pieces = st.one_of(
    st.sampled_from([" the", " then", "return", " returned", "'s", "'LL", "[CLS]", "e\u0301", "GAUUACA"]),
    st.text(" \n\r\t\0aU1.'é語😀", max_size=9),
    st.text(max_size=2),
    st.sampled_from(PIECES),
)
texts = st.lists(st.lists(pieces, max_size=12).map("".join), max_size=6)


@functools.cache
def pipeline(name):
    return text_tokenizer(name) if name in STYLES else build(*PIPELINES[name])


def counted(words):
    counts = WordCounts()
    counts.add(b"".join(words), offsets_of(list(map(len, words))))
    block, times = counts.spelled()
    return list(zip(block.split(WORD_END), times.tolist(), strict=False))


@seeded
@given(
    st.lists(st.text("ab", min_size=1, max_size=3).flatmap(lambda end: st.sampled_from([end, "a" * 6 + end])))
)
def test_each_word_is_kept_once(words):
    words = [word.encode() for word in words]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distinct_words, "_WORDS_PER_STEP", 3)
        assert counted(words) == list(Counter(words).items())


def test_words_with_one_hash_are_counted_apart():
    # The hash ends by multiplying, so the last byte's two top bits reach only bits that it drops.
    words = [b"GATTACA" + last for last in (b"!", b"a")]
    eights = [np.frombuffer(word, np.int64) for word in words]
    assert len({distinct_words._word_key(each, 0, 8) for each in eights}) == 1
    assert counted([*words, words[1]]) == [(words[0], 1), (words[1], 2)]


@pytest.mark.parametrize("name", [*PIPELINES, *STYLES])
@seeded
@given(texts, st.integers(250, 330), st.sampled_from([10, 1 << 20]))
def test_any_text(name, rows, vocab_size, batch_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distinct_words, "_TEXT_BYTES", batch_bytes)
        check(pipeline(name), rows, vocab_size)


@pytest.mark.parametrize("name", [*PIPELINES, *STYLES])
def test_source_code_until_no_pair_is_left(name):
    check(pipeline(name), [ROWS[:3], *ROWS[3:]], 10**5)


@pytest.mark.parametrize(
    "options",
    [
        {"min_frequency": 20},
        {"min_frequency": 3000},
        {"max_token_length": 4},
        {"initial_alphabet": ["語"]},
        {"limit_alphabet": 256},
        {"new_special_tokens": ["[NEW]", "self", "Ġthe", "a", AddedToken("<odd one>", lstrip=True)]},
        {"special_tokens_map": {"[CLS]": "<s>"}},
    ],
    ids=str,
)
def test_options(options):
    check(pipeline("gpt2"), ROWS, 1500, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"ignore_merges": True, "byte_fallback": True},
        {"continuing_subword_prefix": "", "end_of_word_suffix": ""},
        {"dropout": 0.25, "unk_token": "[UNK]", "fuse_unk": True},
    ],
    ids=str,
)
def test_the_models_options_are_kept(options):
    check(build(None, GPT2, models.BPE(VOCAB, [], **options)), ROWS[2:], 300)


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        pre_tokenizers.Sequence([pre_tokenizers.ByteLevel(add_prefix_space=True)]),  # 4.57 resets a bare one
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        pre_tokenizers.Sequence([pre_tokenizers.Punctuation(), GPT2]),
        pre_tokenizers.Sequence([GPT2, pre_tokenizers.Digits()]),
    ],
)
def test_what_the_lexer_does_not_cover_goes_to_rust(pre_tokenizer, caplog):
    check(build(None, pre_tokenizer), ROWS[2:], 300, ours=False)
    assert "Using the Rust trainer" in caplog.text


@needs_shared
@pytest.mark.parametrize("adopted", [False, True])
def test_qwen3_as_published(adopted, caplog):
    stock = AutoTokenizer.from_pretrained(folder := SHARED / "more-models" / "qwen3")
    ours = DNATokenizerFast.from_tokenizer(stock) if adopted else DNATokenizerFast.from_pretrained(folder)
    trained = ours.train_new_from_iterator(ROWS, 2000, show_progress=False)
    expected = stock.train_new_from_iterator(ROWS, 2000, show_progress=False)
    assert "Using the Rust trainer" not in caplog.text
    assert vocab_and_merges(trained.backend_tokenizer.to_str()) == vocab_and_merges(
        expected.backend_tokenizer.to_str()
    )
    assert trained.get_added_vocab() == expected.get_added_vocab()
    assert trained.model_input_names == expected.model_input_names
    assert trained(ROWS) == expected(ROWS)
