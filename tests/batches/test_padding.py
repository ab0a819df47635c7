"""`FlatBatch.padded`, before and after its kernel is compiled."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok.core import flat
from hf_dnatok.runtime.gate import Gate


@pytest.mark.parametrize("compiled", [False, True])
def test_rows_are_padded_on_either_side(compiled, monkeypatch):
    monkeypatch.setattr(flat, "LISTS", Gate(None))
    monkeypatch.setattr(flat.LISTS, "ready", lambda *size: compiled)

    @given(
        st.lists(st.integers(0, 9), min_size=1, max_size=5),
        st.integers(0, 2),
        st.booleans(),
        st.sampled_from([np.int8, np.uint16, np.int32, np.int64, np.float32, np.float64]),
        st.sampled_from([(), (1,), (3,)]),
    )
    def check(lengths, spare, left, dtype, vector):
        bounds, width = np.cumsum([0, *lengths]), max(lengths) + spare
        values = np.random.default_rng(0).integers(100, size=(bounds[-1], *vector)).astype(dtype)
        found = flat.FlatBatch({"labels": values}, bounds).padded(width, left, {"labels": -100}, True)
        mask = (np.arange(width) < np.array(lengths)[:, None])[:, :: -1 if left else 1]
        expected = np.full((len(lengths), width, *vector), -100)
        expected[mask] = values
        assert found["labels"].dtype == (np.float32 if values.dtype.kind == "f" else np.int64)
        assert (found["labels"].tolist(), found["attention_mask"].tolist()) == (
            expected.tolist(),
            mask.tolist(),
        )

    check()
