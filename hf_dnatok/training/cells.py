"""How training holds its corpus: one small integer, a cell, for each token.

A token's cell is its id plus `FIRST`. A pair is one 64-bit key with the left cell in the high half,
so keys sort as the Rust trainer breaks ties.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.runtime.jit import jit

HOLE = 0  # left behind by a merge until the next pass
BREAK = 1  # before and after every word
FIRST = 2

Cells = NDArray[np.unsignedinteger]
Integers = NDArray[np.int64]


@jit
def pair_key(left: int, right: int) -> np.int64:
    return np.int64(left) << 32 | np.int64(right)


def pair_cells(key: int) -> tuple[int, int]:
    return key >> 32, key & 0xFFFFFFFF


@jit
def slot_of(key: int, slots: int) -> np.uint64:
    """Hash a key to one of `slots` places, at most 2**32 of them."""
    high = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return high * np.uint64(slots) >> np.uint64(32)
