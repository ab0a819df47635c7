"""The tokens in which two rows differ."""

import numpy as np

from hf_dnatok.engines.jit import jit


@jit
def narrow(ref: np.ndarray, ref_spans: np.ndarray, alt: np.ndarray, alt_spans: np.ndarray) -> None:
    """Take from each pair of spans their longest common prefix, and then their longest common suffix."""
    for row in range(len(ref)):
        r, r_end, a, a_end = ref_spans[row, 0], ref_spans[row, 1], alt_spans[row, 0], alt_spans[row, 1]
        while r < r_end and a < a_end and ref[row, r] == alt[row, a]:
            r, a = r + 1, a + 1
        while r < r_end and a < a_end and ref[row, r_end - 1] == alt[row, a_end - 1]:
            r_end, a_end = r_end - 1, a_end - 1
        ref_spans[row, 0], ref_spans[row, 1], alt_spans[row, 0], alt_spans[row, 1] = r, r_end, a, a_end


def filled(ids: np.ndarray, spans: np.ndarray, value: int) -> np.ndarray:
    """A copy of `ids` with `value` in each row's span."""
    sizes = spans[:, 1] - spans[:, 0]
    rows = np.arange(len(ids)).repeat(sizes)
    copy = ids.copy()
    copy[rows, np.arange(len(rows)) + (spans[:, 1] - sizes.cumsum())[rows]] = value
    return copy
