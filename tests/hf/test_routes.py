"""Every driver gives the same result, and a fault in any of them is caught."""

import copy
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, EsmTokenizer
from typer.testing import CliRunner

from hf_dnatok import DNATokenizerFast, MismatchError
from hf_dnatok.core import drivers
from hf_dnatok.core.routes import Routes
from hf_dnatok.runtime.gate import Gate
from hf_dnatok_cli import app
from tests.checkpoints import dna
from tests.equivalence import any_texts, on_kernels, outcome, rows_of, rust_form, texts
from tests.shared import needs_shared

S = "GATTACAGGCTTAACCGTATGCAT"
DRIVERS = {"quick": [S, "ACGT"], "passes": [dna(20_000), S]}


def spoil(monkeypatch, driver, key="input_ids"):
    """Make the last value that a driver lays out wrong."""
    name = {"quick": "split_block", "passes": "lay_out_planes"}[driver]

    real = getattr(drivers, name)

    def spoilt(*args, **kwargs):
        planes = real(*args, **kwargs)
        if key in planes:
            planes[key][-1:] ^= 1
        return planes

    monkeypatch.setattr(drivers, name, spoilt)


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("key", ["input_ids", "attention_mask"])
@pytest.mark.parametrize("tensors", [None, "pt"])
def test_a_faulty_driver_is_passed_over(driver, key, tensors, load, monkeypatch):
    tok, options = load("bpe"), {"padding": True, "return_tensors": tensors}
    spoil(monkeypatch, driver, key)
    with pytest.warns(RuntimeWarning, match="failed their check") as caught:
        for _ in range(2):
            assert outcome(tok, DRIVERS[driver], **options) == outcome(
                rust_form(tok), DRIVERS[driver], **options
            )
    assert len(caught) == len(tok.explain().faults) == 1
    assert (tok.explain().kernel_rows, tok.explain().rust_rows) == ((4, 0) if driver == "quick" else (0, 4))


@pytest.mark.parametrize("driver", DRIVERS)
def test_rust_is_not_asked_again_about_the_same_results_of_the_probes(driver, load, monkeypatch):
    expected, tok = load("bpe")(DRIVERS[driver]), load("bpe")
    with monkeypatch.context() as patch:
        patch.setattr(type(tok._backend.encoder().reference), "_take", None)
        assert tok(DRIVERS[driver]) == expected
    assert tok._backend.tally.kernel_rows == 2
    spoil(monkeypatch, driver)
    with pytest.warns(RuntimeWarning, match="failed their check"):
        assert load("bpe")(DRIVERS[driver]) == expected


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
def test_validate_sees_what_the_caller_gets(driver, tensors, load, monkeypatch):
    tok, options = load("bpe", validate=True), {"padding": True, "return_tensors": tensors}
    with on_kernels(tok):
        tok(DRIVERS[driver], **options)
    spoil(monkeypatch, driver, "attention_mask")
    with pytest.raises(MismatchError, match="row 1, attention_mask, position"):
        tok(DRIVERS[driver], **options)


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("probed", [True, False])
def test_check_takes_every_driver(driver, probed, folder_of, monkeypatch):
    spoil(monkeypatch, driver)
    if not probed:
        monkeypatch.setattr(Routes, "_probe", lambda *_: None)
    result = CliRunner().invoke(app, ["check", folder_of("bpe")])
    assert (result.exit_code, "hf_dnatok gives" in result.output) == (1, True)


options = st.fixed_dictionaries(
    {"padding": st.booleans(), "return_tensors": st.sampled_from([None, "np"])},
    optional={
        "truncation": st.just(True),
        "max_length": st.integers(6, 30),
        "return_overflowing_tokens": st.booleans(),
        "return_offsets_mapping": st.booleans(),
        "return_special_tokens_mask": st.booleans(),
        "return_length": st.booleans(),
        "reverse_complement": st.booleans(),
    },
)


@pytest.mark.parametrize("name", ["bpe-gaps", "blocks"])
def test_rust_answers_alike_before_the_kernels_are_ready(name, load, monkeypatch):
    early, tok = load(name), load(name, validate=0.4)
    tok.explain()
    monkeypatch.setattr(Gate, "ready", lambda self, *args, needed=False: needed)

    @settings(max_examples=3 * settings().max_examples)
    @given(st.lists(any_texts, min_size=1, max_size=4), st.booleans(), options)
    def check(batch, pair, kwargs):
        args = [batch, batch[::-1]][: 1 + pair]
        assert outcome(early, *args, **kwargs) == outcome(tok, *args, **kwargs)
        for found, expected in zip(early.encode_flat(batch), tok.encode_flat(batch), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)

    check()
    tally = early._backend.tally
    assert (tally.kernel_rows, tally.early_rows > 0, tok.explain().kernel_rows > 0) == (0, True, True)


@pytest.mark.parametrize("in_rust", [False, True])
def test_a_python_class_truncates_by_its_own_rules(in_rust, load, folder_of, monkeypatch):
    tok = load("kmers", eos_token="<eos>")
    stock = AutoTokenizer.from_pretrained(folder_of("kmers"), eos_token="<eos>")
    if in_rust:
        monkeypatch.setattr(Gate, "ready", lambda self, *args, needed=False: needed)
    three = {"add_special_tokens": False, "truncation": True, "max_length": 5}
    assert (
        tok.convert_ids_to_tokens(tok("A" * 12, "C" * 12, **three)["input_ids"])
        == ["AAAA"] * 3 + ["CCCC"] * 2
    )

    @settings(max_examples=10 * settings().max_examples)
    @given(
        st.lists(st.text("ACGT", max_size=30), min_size=1, max_size=2),
        st.sampled_from(["longest_first", "only_first", "only_second"]),
        st.integers(0, 14),
        st.integers(0, 5),
        st.booleans(),
        st.sampled_from(["left", "right"]),
    )
    def check(args, truncation, max_length, stride, special, side):
        tok.truncation_side = stock.truncation_side = side
        kwargs = {"truncation": truncation, "max_length": max_length, "stride": stride}
        assert tok(*args, add_special_tokens=special, **kwargs) == stock(
            *args, add_special_tokens=special, **kwargs
        )

    check()
    assert bool(tok._backend.tally.kernel_rows) != in_rust


def test_validate_and_check_ask_the_models_own_class(load, folder_of, monkeypatch):
    tok = load("kmers", validate=True, eos_token="<eos>", padding_side="left")
    with on_kernels(tok):
        tok([S, "AC"], [S, ""], padding=True, truncation=True, max_length=9, reverse_complement=[True, False])
        tok.encode_windows([S, "acN"], 4)
    monkeypatch.setattr(EsmTokenizer, "build_inputs_with_special_tokens", lambda self, ids, pair=None: ids)
    with pytest.raises(MismatchError, match=r"row 0, position 0: .* where the model's own class gives"):
        tok(S)
    result = CliRunner().invoke(app, ["check", folder_of("kmers")])
    assert (result.exit_code, "the model's own class gives" in result.output) == (1, True)


def test_split_special_tokens_in_the_models_own_class(load, folder_of):
    tok, stock = load("kmers"), AutoTokenizer.from_pretrained(folder_of("kmers"))
    for text in ("ACGTACGT", ["ACGT <mask>", "A C"]):
        assert tok(text, split_special_tokens=True, padding=True) == stock(
            text, split_special_tokens=True, padding=True
        )


def test_a_subclass_keeps_its_hooks(folder_of):
    class Upper(DNATokenizerFast):
        def _encode_plus(self, text, *args, **kwargs):
            return super()._encode_plus(
                text.upper() if isinstance(text, str) else [t.upper() for t in text], *args, **kwargs
            )

        def _batch_encode_plus(self, batch_text_or_text_pairs, **kwargs):
            return super()._batch_encode_plus([text.upper() for text in batch_text_or_text_pairs], **kwargs)

        def _decode(self, *args, **kwargs):
            return super()._decode(*args, **kwargs).lower()

    tok, plain = Upper.from_pretrained(folder_of("bpe")), DNATokenizerFast.from_pretrained(folder_of("bpe"))
    with on_kernels(tok):
        assert (tok("acgt"), tok(["acgt"]), tok.encode("ac")) == (
            plain("ACGT"),
            plain(["ACGT"]),
            plain.encode("AC"),
        )
    assert tok.tokenize("acgt") == plain.tokenize("ACGT")
    for ids in ([5], [5] * 100):
        assert [tok.decode(ids)] == tok.batch_decode([ids]) == [plain.decode(ids).lower()]


@pytest.mark.parametrize("name", ["bpe", "hyena"])
@pytest.mark.parametrize("long", [False, True])
def test_a_strand_for_each_row(name, long, load, device):
    tok = load(name, device=device, gpu_threshold=0)
    rows = ["AAC[MASK]G", "GGT" * (9000 if long else 1), "CCA"]
    flipped = ["C[MASK]GTT", rows[1], "TGG"]
    expected = tok(flipped)["input_ids"]
    for strands in ([True, False, True], np.array([1, 0, 1]), (True, False, True)):
        with on_kernels(tok):
            result = tok(rows, reverse_complement=strands, return_base_to_token=long)
            assert (
                result["input_ids"] == rows_of(tok.encode_flat(rows, reverse_complement=strands)) == expected
            )
            assert rows_of(tok.encode_windows(rows, 30_000, reverse_complement=strands)) == expected
        assert [result[row].ids for row in range(3)] == expected
    assert tok(rows, reverse_complement=[False] * 3) == tok(rows)
    assert tok(rows, rows, reverse_complement=[True, False, True]) == tok(flipped, flipped)
    if name == "hyena":
        mixed = tok(["AAC", "AAC"], reverse_complement=[False, True], return_base_to_token=True)
        assert mixed["base_to_token"] == [[0, 1, 2], [2, 1, 0]]
    with pytest.raises(ValueError, match="there are 3 rows"):
        tok(rows, reverse_complement=[True, False])
    for wrong in (["+", "-", "+"], [1, -1, 1], "no", 0.5):
        with pytest.raises(TypeError, match="reverse_complement must be"):
            tok.encode_flat(rows, reverse_complement=wrong)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("reverse_compliment", "did you mean reverse_complement"),
        ("return_soft_masks", "did you mean return_soft_mask"),
        ("return_base_to_tokens", "did you mean return_base_to_token"),
        ("trim_to_kmer", "did you mean trim_to_kmers"),
        ("uppercase", "uppercase is given when the tokenizer is loaded"),
        ("raw_sequences", "raw_sequence is given when the tokenizer is loaded"),
    ],
)
def test_a_misplaced_option_is_an_error(name, message, load):
    tok = load("bpe")
    for call in (tok, tok.encode, tok.tokenize):
        with pytest.raises(TypeError, match=message):
            call(S, **{name: True})


@pytest.mark.parametrize("name", ["bpe", pytest.param("gena-lm", marks=needs_shared)])
@pytest.mark.parametrize("rows", [["ACGT"], [dna(1000, seed) for seed in range(200)]], ids=len)
def test_a_pickled_result_is_no_larger_than_stock(name, rows, load):
    tok = load(name)
    expected = rust_form(tok)(rows)
    with on_kernels(tok):
        result = tok(rows)
    assert len(pickle.dumps(result)) < len(pickle.dumps(expected)) + 40
    for found in (
        pickle.loads(pickle.dumps(tok(rows))),
        pickle.loads(ForkingPickler.dumps(tok(rows))),
        copy.deepcopy(result),
    ):
        assert (found, found.word_ids(0), found.tokens(-1)) == (
            expected,
            expected.word_ids(0),
            expected.tokens(-1),
        )


def test_results_from_workers_share_one_definition_and_cost_no_rust(load, monkeypatch):
    tok = load("bpe")
    results = [tok(dna(5000, seed)) for seed in range(3)]
    monkeypatch.setattr(type(tok._backend.encoder().reference), "encode", None)
    received = [pickle.loads(ForkingPickler.dumps(result)) for result in results]
    assert received == results
    assert len({id(result.encodings.reference) for result in received}) == 1


@given(st.lists(texts, min_size=1, max_size=3))
@settings(max_examples=10)
def test_split_special_tokens_in_flat_calls(load, batch):
    tok = load("bpe", split_special_tokens=True)
    assert rows_of(tok.encode_flat(batch)) == rust_form(tok)(batch, split_special_tokens=True)["input_ids"]
