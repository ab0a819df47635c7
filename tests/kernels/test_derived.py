"""`base_to_token` and `soft_mask`, against what Rust's offsets say of them."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok.engines import devices
from hf_dnatok.engines.base import Geometry
from tests.checkpoints import dna
from tests.cuda.emulator import emulated
from tests.equivalence import on_kernels, rust_form

BASES = dna(3000)
stretches = st.builds(lambda start, size: BASES[start:][:size], st.integers(0, 2000), st.integers(0, 400))
others = st.sampled_from(["N", "nnn", " ", "  \n", "A" * 70, "a" * 70, "AcGt" * 5, "R", "é"])
sequences = st.lists(stretches | stretches.map(str.lower) | others, max_size=5).map("".join)
BOTH = {"return_base_to_token": True, "return_soft_mask": True}
MIRROR = str.maketrans("ACGTRacgt", "TGCAYtgca")


def expected_row(encoding, sides, flipped):
    """Return each base's token, for both sequences end to end, and each token's lower-case share."""
    owners, shares = [np.full(len(side), -1) for side in sides], []
    for token, (side, (start, end)) in enumerate(zip(encoding.sequence_ids, encoding.offsets, strict=True)):
        shares.append(
            0 if side is None else np.mean(["a" <= c <= "z" for c in sides[side][start:end]] or [0])
        )
        if side is not None:
            owners[side][start:end] = token
    return np.concatenate([side[:: -1 if flipped else 1] for side in owners]).tolist(), shares


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena", "caduceus-like"])
@pytest.mark.parametrize("where", ["cpu", "emulated", *range(devices.gpu_count())])
def test_any_rows_in_any_shape(name, where, load, monkeypatch):
    device = "cpu" if where == "cpu" else f"cuda:{0 if where == 'emulated' else where}"
    with emulated() if where == "emulated" else contextlib.nullcontext():
        tok, engine = load(name, device=device, uppercase=True), devices.engine_on(device)
        tok.eos_token = tok.eos_token or tok.mask_token  # without which one family takes no pairs
        stock = rust_form(tok)
        with on_kernels(tok):
            tok(BASES, **BOTH)

        @settings(max_examples=settings().max_examples * (3 if where == "cpu" else 1))
        @given(
            st.lists(st.tuples(sequences, sequences.filter(bool), st.booleans()), min_size=1, max_size=3),
            st.booleans(),
            st.sampled_from([{}, {"truncation": True, "max_length": 12}]),
            st.booleans(),
            st.sampled_from(["left", "right"]),
            st.builds(
                Geometry, st.sampled_from([50, 15360]), st.just(6), st.just(1), st.sampled_from([7, 90, 8192])
            ),
        )
        def check(rows, pair, options, padding, side, geometry):
            monkeypatch.setattr(engine, "geometry", geometry)
            tok.truncation_side = stock.truncation_side = tok.padding_side = stock.padding_side = side
            *columns, flips = map(list, zip(*rows, strict=True))
            columns, options = columns[: 1 + pair], options | {"padding": padding}
            found = tok(*columns, reverse_complement=flips, **options, **BOTH)
            read = [
                [
                    text.translate(MIRROR)[::-1] if flip else text
                    for text, flip in zip(column, flips, strict=True)
                ]
                for column in columns
            ]
            right = stock(*read, **options)
            if (
                pair and found["input_ids"] != right["input_ids"]
            ):  # a Python class gives the odd token to the other
                return
            widest = max(map(len, map("".join, zip(*read, strict=True))))
            for row, (encoding, *sides) in enumerate(zip(right.encodings, *read, strict=True)):
                owners, shares = expected_row(encoding, sides, flips[row])
                assert found["base_to_token"][row] == owners + [-1] * (widest - len(owners)) * padding
                assert found["soft_mask"][row] == pytest.approx(shares)

        check()
        assert tok.explain().engine == device
        assert tok.explain().kernel_rows > 15


@pytest.mark.parametrize("where", ["cpu", "emulated"])
def test_overlapping_kmers_take_their_middle_base(where, load, monkeypatch):
    device = "cpu" if where == "cpu" else "cuda:0"
    with emulated() if where == "emulated" else contextlib.nullcontext():
        tok, engine = load("spaced-kmers", device=device, overlapping_kmers=True), devices.engine_on(device)
        with on_kernels(tok):
            tok(BASES, **BOTH)

        @given(
            st.lists(stretches | st.sampled_from([" ", "[MASK]", "N"]), max_size=4).map("".join),
            st.sampled_from(["left", "right"]),
            st.sampled_from([12, 9999]),
            st.builds(
                Geometry, st.sampled_from([50, 15360]), st.just(6), st.just(1), st.sampled_from([7, 90])
            ),
        )
        def check(text, side, limit, geometry):
            monkeypatch.setattr(engine, "geometry", geometry)
            tok.truncation_side = side
            found = tok(text, truncation=True, max_length=limit, return_offsets_mapping=True, **BOTH)
            owners, reached = np.full(len(text), -1), 0
            for token, (start, end) in enumerate(found["offset_mapping"]):
                owners[start + (start < reached) : end], reached = token, end
            assert found["base_to_token"] == owners.tolist()

        check()


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_character_of_several_bytes_that_truncation_leaves_unread(side, load):
    tok, order = load("hyena", truncation_side=side), -1 if side == "left" else 1
    text = ("Ac" + BASES + "é")[::order]
    found = tok(text, truncation=True, max_length=2, add_special_tokens=False, **BOTH)
    assert found["base_to_token"][::order] == [0, 1][::order] + [-1] * 3001
    assert found["soft_mask"][::order] == [0, 1]


def test_a_gpu_gets_the_text_once(load):
    with emulated() as machine:
        tok, batch = load("bpe", device="cuda"), [BASES] * 100
        tok(batch, return_tensors="pt", **BOTH)
        machine.reset()
        tok(batch, return_tensors="pt", **BOTH)
        assert (machine.uploads, machine.waits) == (3, 1)  # the third upload is the segments
