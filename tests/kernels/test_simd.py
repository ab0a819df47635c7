"""The compiled operations on vectors agree with their definitions in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok.engines.cpu import for_cpu
from hf_dnatok.kernels.fields import int32, uint8, uint32
from hf_dnatok.kernels.layout import fill_cells
from hf_dnatok.kernels.simd import (
    bits_of,
    cast,
    gather,
    gather_stored,
    head,
    lane_numbers,
    lane_of,
    load,
    load_part,
    lowest_bit,
    permute,
    reinterpret,
    spread,
    store,
    store_part,
    transpose,
    where,
)
from hf_dnatok.runtime.jit import jit
from tests.runtime.helpers import python


def use_all(text, words, count, found, squares):
    a, b, signed = load(text, 1, 64), load(text, 70, 64), load(words, 3, 16)
    store(found, 0, (a + b) * 3 - (a & b | 5) + (a >> 2) + (b << 1))
    store(found, 64, where(a < b, a, lane_numbers()) + where(a & 3 == 1, b, 7) + where(a & 1 != 0, b, a))
    store(found, 128, permute(a, b) + permute(load(text, 9, 128), b))
    store(found, 192, permute(load(words, 0, 32), signed))
    store(found, 208, where(signed < 0, signed >> 7, reinterpret(reinterpret(signed, uint32) >> 7, int32)))
    store(found, 224, cast(signed, uint8) + head(a, 16) + spread(uint8(count), 16))
    store(found, 240, load_part(text, len(text) - count, 64, count))
    store_part(found, 304, signed, count)
    store(squares, 0, signed & 255)
    store(found, 320, gather_stored(words, squares, 0) + gather(words, signed & 127))
    found[336] = lane_of(signed, count & 15)
    found[337] = lowest_bit(bits_of(a < count))
    transpose(words, 2, 19, squares, 1, 17)
    transpose(text, 3, 5, squares, 300, 16)


_use_all = for_cpu(use_all)


@jit
def compiled(text, words, count, found, squares):
    _use_all(text, words, count, found, squares)


@given(st.integers(0, 2**32), st.integers(0, 100))
def test_each_operation(seed, count):
    generator = np.random.default_rng(seed)
    text, words = (
        generator.integers(256, size=200, dtype=uint8),
        generator.integers(-(2**31), 2**31, 400, int32),
    )
    results = [(np.full(340, -1), np.full(600, -1, int32)) for _ in range(2)]
    use_all(text, words, count, *results[0])
    compiled(text, words, count, *results[1])
    for expected, found in zip(*results, strict=True):
        assert found.tolist() == expected.tolist()


_fill_cells = for_cpu(fill_cells)


@jit
def fill(plane, low, high, value):
    _fill_cells(plane, low, high, value)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@given(low=st.integers(0, 80), high=st.integers(0, 80))
def test_a_fill_sets_only_its_cells(dtype, low, high):
    plane = np.zeros(80, dtype)
    fill(plane, low, high, -3)
    assert plane.tolist() == [-3 * (low <= cell < high) for cell in range(80)]


@pytest.mark.parametrize("setting", ["NUMBA_ENABLE_AVX=0", "NUMBA_CPU_FEATURES=", "NUMBA_CPU_NAME=generic"])
def test_the_form_follows_what_numba_compiles_for(setting, monkeypatch):
    """LLVM would abort the process at an instruction that its target lacks."""
    monkeypatch.setenv(*setting.split("="))
    for other in {"NUMBA_CPU_FEATURES", "NUMBA_CPU_NAME"} - {setting.split("=")[0]}:
        monkeypatch.delenv(other, raising=False)
    python("from hf_dnatok.engines.vectors import has_vectors; assert not has_vectors()")
