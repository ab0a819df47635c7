"""Comparing with the stock tokenizer, and making sure that the kernels did the work."""

import contextlib

import numpy as np
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from hf_dnatok.files import Record
from tests.checkpoints import dna
from tests.shared import SHARED

PUBLISHED = sorted(path.name for path in SHARED.glob("tokenizers/*/") if path.is_dir())

_bases = st.text("ACGT", max_size=40)
_repeats = st.builds(
    lambda unit, times: unit * times, st.text("ACGT", min_size=1, max_size=5), st.integers(1, 60)
)
_odd = st.sampled_from(
    [
        "N",
        "N" * 9,
        "N" * 10,
        "N" * 23,
        "acgtn",
        "RY",
        "U",
        " ",
        "  ",
        "\n",
        "\r\n",
        "\x1c",
        "-",
        "_",
        ".",
        "'s",
        "12",
    ]
)
_special = st.sampled_from(
    ["[MASK]", "[SEP]", "<mask>", "<s>", "<eos>", "<tRNA>", "<ma", "SK]", "ATG ", "GATTAC "]
)
texts = st.lists(_bases | _repeats | _odd | _special, max_size=12).map("".join)
any_texts = st.lists(texts | st.text(max_size=3) | st.sampled_from("[ßẚﬅİ\x85\u3000😀²\0"), max_size=4).map(
    "".join
)


def record(sequence):
    return Record("r", sequence)


def long_texts(size):
    clean = dna(size)
    mixed = "".join(
        clean[i : i + 97] + ("acgt", "N" * 31, " ", "[MASK]", "\n")[i % 5] for i in range(0, size, 97)
    )
    return [
        clean,
        "N" + clean,
        "C" + "A" * size,
        "G" + "CAT" * (size // 3),
        mixed,
        "N" * size + "ACGT",
        "A" + " " * size + "C",
    ]


def rust_form(tok):
    """A stock tokenizer with the same backend and settings, and no tie to `tok`."""
    settings = {
        key: getattr(tok, key)
        for key in ("padding_side", "truncation_side", "model_input_names", "model_max_length")
    }
    return PreTrainedTokenizerFast(tokenizer_object=tok._backend.rust, **tok.special_tokens_map, **settings)


@contextlib.contextmanager
def on_kernels(tok):
    before = tok.explain()
    yield
    after = tok.explain()
    assert after.reasons == before.reasons
    assert after.kernel_rows > before.kernel_rows


def comparable(value):
    """Values together with their types and shapes."""
    if hasattr(value, "is_cuda"):
        return "pt", comparable(value.cpu().numpy())
    if isinstance(value, np.ndarray):
        return (
            "np",
            value.dtype,
            value.shape,
            [comparable(v) for v in value] if value.dtype == object else value.tolist(),
        )
    return value


def outcome(function, *args, **kwargs):
    """The keys and values of a result, in order, or the type of the error."""
    try:
        result = function(*args, **kwargs)
    except BaseException as error:  # noqa: BLE001 (a Rust panic is not an Exception)
        return type(error).__name__
    return [(key, comparable(value)) for key, value in result.items()]


def rows_of(flat):
    ids, offsets = (np.asarray(x.tolist()) for x in flat[:2])
    return [ids[a:b].tolist() for a, b in zip(offsets[:-1], offsets[1:], strict=True)]  # noqa: RUF007
