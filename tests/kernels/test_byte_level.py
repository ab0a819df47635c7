"""Published byte-level vocabularies, loaded by their hub names."""

import inspect
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.checkpoints import dna
from tests.equivalence import on_kernels, rows_of

PIECES = [
    "'s",
    "'",
    "ll",
    "re",
    "'S",
    " ",
    "  ",
    "\n",
    "\t",
    "é",
    "日本",
    "😀",
    "1",
    "23",
    "²",
    "\u3000",
    "\x85",
    "The",
    ".",
]
PIECES += ["<|endoftext|>", "<|im_end|>", "<|", "-" * 70, "ACGT" * 30, "A" * 100, "Привет", "مرحبا"]


@pytest.fixture(scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def pair(request):
    try:
        names = ["input_ids", "attention_mask"]
        stock = PreTrainedTokenizerFast.from_pretrained(request.param, model_input_names=names)
    except OSError:
        pytest.skip("the hub cannot be reached")
    return AutoTokenizer.from_pretrained(request.param, tokenizer_type="dnatok"), stock


@given(batch=st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), min_size=1, max_size=20))
def test_awkward_text(pair, batch):
    tok, stock = pair
    with on_kernels(tok):
        assert tok(batch) == stock(batch)


def test_code_and_dna(pair):
    tok, stock = pair
    batch = [
        "a  12 b",
        inspect.getsource(inspect),
        f"The gene {dna(40_000)}s is",
        " " + "A" * 100_000,
        dna(5000, letters="ACGTNacgt"),
    ]
    with on_kernels(tok):
        assert rows_of(tok.encode_flat(batch)) == stock(batch)["input_ids"]
    assert tok.explain().kernel == "byte-level merge kernel"
    assert tok.special_tokens_map == AutoTokenizer.from_pretrained(tok.name_or_path).special_tokens_map


@pytest.mark.slow
def test_every_character(pair):
    tok, stock = pair
    chars = [
        chr(code)
        for code in range(0, sys.maxunicode + 1)
        if code < 0xD800 or 0xE000 <= code < 0x20000 or code % 97 == 0 < code - 0xE000
    ]
    batch = ["".join(f"a{char}1 {char}." for char in chars[i : i + 64]) for i in range(0, len(chars), 64)]
    before = tok.explain().kernel_rows
    assert rows_of(tok.encode_flat(batch)) == stock(batch)["input_ids"]
    assert tok.explain().kernel_rows - before > 0.8 * len(batch)


@pytest.mark.parametrize(
    "data", [b"a\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xe0\x80\x80", b"\xf0\x9f\x98", b"\x80a"]
)
def test_bytes_that_are_not_utf8(pair, data):
    with pytest.raises(ValueError, match="row 1 is not UTF-8"):
        pair[0].encode_flat([b"fine", data])
