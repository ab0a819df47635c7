"""A call gives what the stock call gives: keys, order, values, types, shapes and errors."""

import copy
import logging
import pickle

import numpy as np
import pytest
import tokenizers
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok.hf.python_classes import FAMILY_KEY
from tests.checkpoints import dna
from tests.equivalence import any_texts, on_kernels, outcome, rust_form, texts

S = "GATTACAGGCTTAACCGTATGCAT"
flags = (
    "return_token_type_ids",
    "return_attention_mask",
    "return_special_tokens_mask",
    "return_offsets_mapping",
    "return_length",
)
LOSES_WINDOWS = tokenizers.__version__ in ("0.23.1", "0.23.2")
options = st.fixed_dictionaries(
    {},
    optional={
        "add_special_tokens": st.booleans(),
        "padding": st.sampled_from([True, False, None, "longest", "max_length"]),
        "truncation": st.sampled_from([True, True, False, "only_first", "only_second"]),
        "max_length": st.integers(0, 40),
        "stride": st.integers(0, 4),
        "pad_to_multiple_of": st.sampled_from([None, 0, 1, 4]),
        "padding_side": st.sampled_from(["left", "right"]),
        "return_tensors": st.sampled_from(["np", "pt"]),
        "return_overflowing_tokens": st.just(not LOSES_WINDOWS),
    }
    | dict.fromkeys(flags, st.booleans()),
)
inputs = st.one_of(
    st.tuples(any_texts),
    st.tuples(texts, texts),
    st.tuples(st.lists(any_texts, min_size=1, max_size=4)),
    st.tuples(st.lists(st.tuples(texts, texts), min_size=1, max_size=3)),
    st.lists(st.tuples(texts, any_texts), min_size=1, max_size=3).map(
        lambda pairs: [list(side) for side in zip(*pairs, strict=True)]
    ),
)


@pytest.mark.parametrize(
    "name", ["bpe", "bpe-gaps", "bpe-prefix", "bases", "hyena", "blocks", "spaced-kmers", "byte-level"]
)
def test_any_options(name, load, device, chunking):
    tok = load(name, device=device)
    stock = rust_form(tok)
    tok.init_kwargs.pop(FAMILY_KEY, None)  # or it would truncate as its Python class does
    chunking(50, 6, 2, 7)

    @settings(max_examples=8 * settings().max_examples)
    @given(inputs, options, st.sampled_from(["left", "right"]))
    def check(args, kwargs, side):
        tok.truncation_side = stock.truncation_side = side
        assert outcome(tok, *args, **kwargs) == outcome(stock, *args, **kwargs)

    check()
    assert tok.explain().kernel_rows > tok.explain().rust_rows


@pytest.mark.skipif(LOSES_WINDOWS, reason="this version of Rust loses windows")
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("strategy", ["longest_first", "only_first", "only_second"])
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
def test_pairs_and_windows_run_on_the_kernels(side, strategy, tensors, load, device):
    tok = load("bpe", truncation_side=side, device=device)
    first, second = [dna(300), dna(90, 1), ""], [dna(80, 2), dna(70, 3), "A"]
    if strategy == "only_second":
        first, second = second, first
    kwargs = dict.fromkeys(flags, True) | {
        "truncation": strategy,
        "max_length": 40,
        "stride": 3,
        "padding": True,
    }
    kwargs |= {"return_overflowing_tokens": True, "return_tensors": tensors}
    with on_kernels(tok):
        assert outcome(tok, first, second, **kwargs) == outcome(rust_form(tok), first, second, **kwargs)


@pytest.mark.parametrize("name", ["bpe", "kmers", "bases"])
@pytest.mark.parametrize(
    "rows",
    [[dna(700, seed) for seed in range(60)], [dna(seed % 30, seed) for seed in range(3000)]],
    ids=["long", "short"],
)
@pytest.mark.parametrize("padding", [False, True])
def test_large_batches_of_lists(name, rows, padding, load):
    tok = load(name)
    kwargs = dict.fromkeys(flags, True) | {"padding": padding}
    with on_kernels(tok):
        result = tok(rows, **kwargs)
    assert result == rust_form(tok)(rows, **kwargs)
    assert {type(result[key][-1][-1]) for key in ("input_ids", "attention_mask")} == {int}
    assert result["attention_mask"][0] is not result["attention_mask"][1]


WRONG = [
    None,
    5,
    b"ACGT",
    [],
    [5],
    [S, None],
    [S, b"A"],
    np.array([S]),
    {"a": S},
    [[S]],
    [[S, S, S]],
    [(S, S), S],
    "\ud800",
    [S, "\ud800"],
]


@pytest.mark.parametrize("text", WRONG, ids=ascii)
def test_wrong_texts(text, load):
    tok = load("bpe")
    stock = rust_form(tok)
    for args in [(text,), (S, text), ([S], text), (text, [S])]:
        assert outcome(tok, *args) == outcome(stock, *args)


@pytest.mark.parametrize(
    "kwargs",
    [
        {"max_length": "3", "truncation": True},
        {"max_length": -1, "truncation": True},
        {"max_length": 5.0, "truncation": True},
        {"max_length": np.int64(5), "truncation": True},
        {"padding": "wide"},
        {"truncation": "short"},
        {"return_tensors": "xy"},
        {"padding": True, "padding_side": "top"},
        {"add_special_tokens": None},
        {"no_such_option": 1},
        {"padding": True, "pad_to_multiple_of": -2},
        {"split_special_tokens": True},
        {"is_split_into_words": True},
        {"text_target": [S, "AC"]},
        {"max_length": 10**19, "truncation": True},
    ],
    ids=str,
)
def test_unusual_options(kwargs, load):
    tok = load("bpe")
    assert outcome(tok, [S, "A[MASK]C"], **kwargs) == outcome(rust_form(tok), [S, "A[MASK]C"], **kwargs)


def test_encodings_are_made_on_demand_as_of_the_call(load):
    tok = load("bpe")
    kwargs = {"padding": True, "truncation": True, "max_length": 9}
    expected = rust_form(tok)([S + " AC", "AC"], ["GG", "T"], **kwargs)
    with on_kernels(tok):
        result = tok([S + " AC", "AC"], ["GG", "T"], **kwargs)
    assert result.n_sequences == 2
    tok.add_tokens(["GATT"])
    tok.padding_side = "left"
    for found in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result), result):
        assert found.is_fast
        for row in range(2):
            assert found.tokens(row) == expected.tokens(row)
            assert found.word_ids(row) == expected.word_ids(row)
            assert found.sequence_ids(row) == expected.sequence_ids(row)
            assert found.char_to_token(row, 1) == expected.char_to_token(row, 1)
            assert found[row].ids == found["input_ids"][row]


def test_result_is_a_whole_batch_encoding(load):
    result = load("bpe")(S)
    assert vars(result).keys() - {"word_ids"} == vars(transformers.BatchEncoding({})).keys()
    result["labels"] = result.input_ids
    assert list(result)[-1] == "labels"


def test_older_method_names(load):
    tok = load("bpe")
    with on_kernels(tok):
        assert tok.batch_encode_plus([S, "A"], padding=True) == tok([S, "A"], padding=True)
        assert tok.batch_encode_plus([(S, "A")]) == tok([S], ["A"])
        assert tok.encode_plus(S, "A", False) == tok(S, "A", add_special_tokens=False)
        assert tok.encode(S) == tok(S)["input_ids"]
    assert tok.tokenize(S) == tok.convert_ids_to_tokens(tok.encode(S, add_special_tokens=False))


def test_pairs_need_an_end_token_in_esm(load):
    with pytest.raises(ValueError, match="EOS"):
        load("kmers")(S, S)
    assert load("kmers", eos_token="<eos>")("A", "C")["input_ids"] == [3, 262, 4, 264, 4]


def test_warns_of_a_sequence_beyond_the_models_length(load, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    load("bpe", model_max_length=4)(S)
    assert "longer than the specified maximum" in caplog.text


def test_results_are_not_overwritten_by_later_calls(load, device):
    tok = load("bases", device=device)
    first = tok([dna(200_000)] * 4, return_tensors="pt")["input_ids"]
    kept = first.clone()
    tok([dna(200_000, 1)] * 4, return_tensors="pt")
    assert (first == kept).all()
    assert str(first.device) == device
