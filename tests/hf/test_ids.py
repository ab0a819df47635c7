"""Padding, masks and decoding, and the training loop that uses them."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.checkpoints import dna
from tests.equivalence import on_kernels, outcome, rust_form, texts


@contextlib.contextmanager
def without_stock(method):
    """Fails if our tokenizer leaves the work to that method of the stock class."""
    with mock.patch.object(transformers.PreTrainedTokenizerFast, method, side_effect=AssertionError(method)):
        yield


pad_options = st.fixed_dictionaries(
    {"return_tensors": st.sampled_from(["pt", "np", None])},
    optional={
        "padding": st.sampled_from([True, False, "max_length"]),
        "max_length": st.integers(0, 200),
        "pad_to_multiple_of": st.sampled_from([None, 8]),
        "padding_side": st.sampled_from(["left", "right"]),
        "return_attention_mask": st.booleans(),
    },
)


@pytest.mark.parametrize("name", ["bpe", "hyena"])
def test_pad(name, load):
    tok = load(name)
    stock = rust_form(tok)

    @settings(max_examples=5 * settings().max_examples)
    @given(
        st.lists(texts, min_size=1, max_size=4),
        pad_options,
        st.sampled_from([list, tuple, np.array, torch.tensor]),
        st.booleans(),
        st.booleans(),
    )
    def check(batch, options, container, masks, by_key):
        def features():
            encoded = [
                tok(text, return_special_tokens_mask=masks, return_token_type_ids=masks) for text in batch
            ]
            rows = [{key: container(value) for key, value in row.items()} | {"label": 0.5} for row in encoded]
            return {key: [row[key] for row in rows] for key in rows[0]} if by_key else rows

        expected = outcome(stock.pad, features(), **options)
        plain = options["return_tensors"] and options.keys().isdisjoint({"padding", "max_length"})
        plain = plain and container is not tuple
        with without_stock("pad") if plain else contextlib.nullcontext():
            assert outcome(tok.pad, features(), **options) == expected

    check()


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2.5], [1]],
        [[1, None], [1]],
        [[True], [False]],
        [[1], "ab"],
        [[2**70], [1]],
        [[], []],
        [[[1]], [[2]]],
    ],
    ids=str,
)
def test_pad_of_odd_values(rows, load):
    tok = load("bpe")
    assert outcome(tok.pad, {"input_ids": rows}, return_tensors="pt") == outcome(
        rust_form(tok).pad, {"input_ids": rows}, return_tensors="pt"
    )


def test_collators_take_the_fast_path(load):
    tok = load("bpe")
    stock = rust_form(tok)
    features = [dict(tok(dna(400 + size, size))) for size in range(5)]
    for collator in (transformers.DataCollatorForLanguageModeling, transformers.DataCollatorWithPadding):
        torch.manual_seed(0)
        expected = outcome(collator(stock), features)
        torch.manual_seed(0)
        with without_stock("pad"), without_stock("get_special_tokens_mask"):
            assert outcome(collator(tok), features) == expected
        assert isinstance(expected, list)


def test_template_methods(load):
    tok = load("bpe")
    assert tok.build_inputs_with_special_tokens([7], [8, 9]) == [1, 7, 2, 8, 9, 2]
    assert tok.get_special_tokens_mask([7], [8, 9]) == [1, 0, 1, 0, 0, 1]
    assert tok.get_special_tokens_mask([]) == [1, 1]


def test_decoding(name, load):
    tok = load(name)
    stock = rust_form(tok)
    stock.clean_up_tokenization_spaces = tok.clean_up_tokenization_spaces
    ids = st.integers(0, min(len(tok), 127) - 1) | st.integers(0, len(tok) + 1)

    @settings(max_examples=10)
    @given(st.lists(st.lists(ids, max_size=6), max_size=8), st.booleans())
    def check(rows, skip):
        rows = [tok.encode(dna(600)), *rows, tok.encode("GAT " * 70)]
        assert tok.batch_decode(rows, skip_special_tokens=skip) == stock.batch_decode(
            rows, skip_special_tokens=skip
        )
        for row in (rows[-1], torch.tensor(rows[-1]), rows[1], 3, torch.tensor(3), np.array([5, 6])):
            assert tok.decode(row, skip) == stock.decode(row, skip)
        for batch in (np.array(rows[-1:] * 2), torch.tensor([[5, 6], [1, 7]]), [[5], *rows[1:]]):
            assert tok.batch_decode(batch, skip) == stock.batch_decode(batch, skip)
        for known in (rows[0], torch.tensor(rows[-1]), 3, []):
            assert tok.convert_ids_to_tokens(known, skip) == stock.convert_ids_to_tokens(known, skip)

    check()
    row = tok.encode("GAT " * 70 if tok.needs_spaced_kmers else "GATTAC" * 100, add_special_tokens=False)
    expected = stock.decode(row)
    with mock.patch.object(tok, "_decode", None):  # so only the kernel can
        assert [tok.decode(row)] == tok.batch_decode([row]) == [expected]


def test_bytes_decode_controls_as_spaces(load):
    tok = load("bytes")
    assert tok.encode("ACgN\né") == [65, 67, 103, 78, 10, 195, 169]
    assert tok.decode(tok.encode("ACgN\né")) == "ACgN é"


def test_trainer_gives_the_same_losses(load, tmp_path):
    pytest.importorskip("accelerate")
    tok = load("bpe")

    def losses(tokenizer):
        transformers.set_seed(0)
        config = transformers.BertConfig(
            vocab_size=len(tok),
            hidden_size=16,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=16,
        )
        rows = [tokenizer(dna(50 + 9 * seed, seed), truncation=True, max_length=48) for seed in range(24)]
        arguments = transformers.TrainingArguments(
            str(tmp_path),
            max_steps=6,
            per_device_train_batch_size=4,
            logging_steps=1,
            report_to=[],
            use_cpu=True,
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            transformers.BertForMaskedLM(config),
            arguments,
            transformers.DataCollatorForLanguageModeling(tokenizer),
            rows,
            processing_class=tokenizer,
        )
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    expected = losses(rust_form(tok))
    with on_kernels(tok):
        assert losses(tok) == expected
    assert len(expected) == 6


def test_a_token_that_was_once_special_decodes_as_in_stock(load, folder_of):
    tok, stock = load("bpe"), transformers.AutoTokenizer.from_pretrained(folder_of("bpe"))
    for tokenizer in (tok, stock):
        tokenizer.decode([4] * 99, skip_special_tokens=True)
        tokenizer.backend_tokenizer.add_tokens([tokenizers.AddedToken("[MASK]", special=False)])
        tokenizer.add_tokens(["<new>"])
    for ids in ([4] * 64, [4] * 65, [4, len(tok) - 1, 5] * 30):
        assert tok.decode(ids, skip_special_tokens=True) == stock.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
@pytest.mark.parametrize(
    "shape",
    [{"padding": True, "pad_to_multiple_of": 4}, {"padding": "max_length", "max_length": 20}],
    ids=len,
)
def test_our_own_keys_are_padded_like_the_ids(side, tensors, shape, load):
    tok, rows = load("bpe", uppercase=True, padding_side=side), ["GATTAcaggCTTAACC", "AC gt", ""]
    own = {"return_base_to_token": True, "return_soft_mask": True}
    expected = outcome(tok, rows, return_tensors=tensors, **own, **shape)
    assert isinstance(expected, list)
    features = [tok(row, **own) for row in rows]
    assert outcome(tok.pad, features, return_tensors=tensors, **shape) == expected
    assert outcome(tok.pad, tok(rows, **own), return_tensors=tensors, **shape) == expected
    assert tok.pad(features[1], **shape) == tok(rows[1], **own, **shape)
    assert tok.pad(features, padding=False) == tok(rows, **own)
    if tensors:
        collator = transformers.DataCollatorWithPadding(tok, return_tensors=tensors, **shape)
        assert outcome(
            collator, [{key: torch.tensor(v) for key, v in row.items()} for row in features[:2]]
        ) == outcome(tok, rows[:2], return_tensors=tensors, **own, **shape)
