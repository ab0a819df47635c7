"""`train_like` against the stock `train_new_from_iterator`."""

import functools
import logging
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from hf_dnatok.training import from_tokenizer, train_like
from tests.shared import SHARED, needs_shared
from tests.training.reference import repetitive_rows

VOCAB = {token: index for index, token in enumerate(["[UNK]", "[CLS]", "-", "A", "C", "G", "T"])}
ROWS = [
    *repetitive_rows(30, 300),
    "",
    " ACGTNNNNNNNNNACNNNNNNNNNNNNGT-ac_gt\r\n\nRYK[CLS]GATTACA\n",
    "\u2003GATTé€ACA🧬 NNNNNNNNNNN\nAC[CLS]\x1c",
]
PIPELINES = {
    "none": (None, None),
    "whitespace": (None, pre_tokenizers.Whitespace()),
    "lowercase": (normalizers.Lowercase(), pre_tokenizers.WhitespaceSplit()),
    "line marks": (normalizers.Replace(Regex("^"), "_"), pre_tokenizers.Whitespace()),
    "right strip": (normalizers.Strip(left=False), pre_tokenizers.Split("A", "isolated")),
    "bert": (normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()),
    "blocks": (normalizers.Replace("a", "A"), pre_tokenizers.Split(Regex("[ACGT]{2,5}|N+"), "removed", True)),
    "gaps": (
        normalizers.Sequence([normalizers.Strip(), normalizers.Replace(Regex("N{10,}"), "-")]),
        pre_tokenizers.Split("-", "isolated"),
    ),
}

pieces = st.one_of(
    st.text("ACGT", max_size=20),
    st.text(st.characters(max_codepoint=127), max_size=3),
    st.text(" \n\r\t\x0b\x1c-_a", max_size=3),
    st.sampled_from(["N" * 9, "N" * 10, "[CLS]", "é", "\u2003", "İ"]),
)
texts = st.lists(st.lists(pieces, max_size=6).map("".join), max_size=6)


def build(normalizer=None, pre_tokenizer=None, model=None, start="[CLS]"):
    backend = Tokenizer(model or models.BPE(VOCAB, [], unk_token="[UNK]"))
    backend.add_special_tokens(["[UNK]", "[CLS]", "-"])
    if normalizer:
        backend.normalizer = normalizer
    if pre_tokenizer:
        backend.pre_tokenizer = pre_tokenizer
    backend.post_processor = processors.TemplateProcessing(
        f"{start} $A", special_tokens=[(start, VOCAB[start])]
    )
    return PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="[UNK]", cls_token="[CLS]")


@functools.cache
def pipeline(name):
    return build(*PIPELINES[name])


def check(stock, rows, vocab_size, *, ours=True, **options):
    before = stock.backend_tokenizer.to_str()
    with mock.patch.object(from_tokenizer, "train_bpe", wraps=from_tokenizer.train_bpe) as trainer:
        trained = train_like(stock, iter(rows), vocab_size, show_progress=False, **options)
    assert trainer.called == ours
    assert stock.backend_tokenizer.to_str() == before
    expected = stock.train_new_from_iterator(rows, vocab_size, show_progress=False, **options)
    assert type(trained) is type(expected)
    assert trained.backend_tokenizer.to_str() == expected.backend_tokenizer.to_str()
    assert trained.special_tokens_map == expected.special_tokens_map
    assert trained.all_special_ids == expected.all_special_ids
    assert trained.model_max_length == expected.model_max_length


@pytest.mark.parametrize("name", PIPELINES)
@settings(max_examples=45, derandomize=True, deadline=None, database=None)
@given(texts, st.integers(0, 150))
def test_any_text(name, rows, vocab_size):
    check(pipeline(name), rows, vocab_size)


@pytest.mark.parametrize(
    "options",
    [
        {"min_frequency": 20},
        {"max_token_length": 5},
        {"max_token_length": None},
        {"initial_alphabet": ["U", "xyz", ""]},
        {"limit_alphabet": 6, "initial_alphabet": ["U"]},
        {"new_special_tokens": ["[NEW]", "AA", AddedToken("[ODD]", lstrip=True)]},
        {"special_tokens_map": {"[CLS]": "<s>", "[UNK]": "<unk>"}},
        {"length": len(ROWS)},
    ],
    ids=str,
)
def test_options(options):
    check(pipeline("whitespace"), ROWS, 300, **options)


def test_batches_of_texts():
    check(pipeline("gaps"), [ROWS[:5], tuple(ROWS[5:]), "GATTACA", []], 300)


def test_added_tokens_that_are_not_special_are_numbered_as_stock_does(tmp_path):
    stock = build()
    stock.add_tokens(["AA", "promoter"])
    stock.save_pretrained(tmp_path)
    check(PreTrainedTokenizerFast.from_pretrained(tmp_path), ROWS, 200)


@pytest.mark.parametrize(
    ("parts", "options", "reason"),
    [
        ({"pre_tokenizer": pre_tokenizers.Metaspace()}, {}, "Metaspace"),
        ({"normalizer": normalizers.Replace(Regex("A+C"), "G")}, {}, "A+C"),
        ({"pre_tokenizer": pre_tokenizers.Split("AA", "isolated")}, {}, "not one character"),
        ({"model": models.WordLevel(VOCAB, "[UNK]")}, {}, "WordLevel"),
        ({"model": models.BPE(VOCAB, [], end_of_word_suffix="$")}, {}, "suffix"),
        ({}, {"end_of_word_suffix": "$"}, "end_of_word_suffix"),
        ({"start": "A"}, {}, "post-processor"),
    ],
)
def test_the_rest_goes_to_rust_and_says_why(parts, options, reason, caplog):
    with caplog.at_level(logging.WARNING):
        check(build(**parts), ["GATTACAGATTACA"], 300, ours=False, **options)
    assert reason in caplog.text


def test_a_text_that_is_not_a_string():
    with pytest.raises(TypeError, match="must be str, not NoneType"):
        train_like(build(), [["ACGT", None]], 20, show_progress=False)


@needs_shared
@pytest.mark.parametrize(
    "name", ["dnabert2", "dnabert-s", "grover", "gena-lm", "gena-lm-base", "metagene-1", "plantcaduceus"]
)
def test_published_tokenizers(name):
    check(AutoTokenizer.from_pretrained(SHARED / "tokenizers" / name, trust_remote_code=False), ROWS, 3000)
