"""The operations on short vectors that kernels can use on a CPU, each defined here with NumPy.

The CPU engine replaces them with LLVM's instructions; see engines/vectors.py. A vector has a number of
*lanes*, which is a power of two and is given as a named constant or a literal. It takes `+ - * & | << >>`
and `< == !=`, with a vector of its type or a number on the right. A comparison gives a vector of booleans.
"""

from typing import Any

import numpy as np

Vector = Any

BLOCK = 64  # the bytes in the widest register
WORDS = 16  # the 32-bit numbers in it
ASCII = 2 * BLOCK  # the ASCII characters, and so the bytes in the longest table that `permute` takes


def lane_numbers() -> Vector:
    """Return a BLOCK of bytes that count from 0."""
    return np.arange(BLOCK, dtype=np.uint8)


def load(array: Any, start: int, lanes: int) -> Vector:
    """Read a vector from `array[start]` on."""
    return array[start : start + lanes].copy()


def load_part(array: Any, start: int, lanes: int, count: int) -> Vector:
    """Do as `load`, but read no more than `count` cells, which is not negative. The other lanes are 0."""
    cells = array[start : start + min(count, lanes)]
    return np.pad(cells, (0, lanes - len(cells)))


def store(array: Any, start: int, vector: Vector) -> None:
    """Write a vector from `array[start]` on, cast to the type of the array."""
    array[start : start + len(vector)] = vector


def store_part(array: Any, start: int, vector: Vector, count: int) -> None:
    """Do as `store`, but write no more than `count` cells, which is not negative."""
    store(array, start, vector[:count])


def spread(value: Any, lanes: int) -> Vector:
    """Return a vector with `value`, and its type, in every lane."""
    return np.full(lanes, value)


def cast(vector: Vector, dtype: Any) -> Vector:
    """Convert each lane to another type of integer."""
    return vector.astype(dtype)


def reinterpret(vector: Vector, dtype: Any) -> Vector:
    """Read the bytes of a vector as lanes of another type."""
    return vector.view(dtype)


def head(vector: Vector, lanes: int) -> Vector:
    """Return the first lanes of a vector."""
    return vector[:lanes]


def lane_of(vector: Vector, number: int) -> int:
    """Return the value of one lane, as an int64."""
    return int(vector[number])


def permute(table: Vector, indices: Vector) -> Vector:
    """Look up a BLOCK of indices in a table of their type, one or two BLOCKs long. They wrap around."""
    return table[indices % len(table)]


def gather(table: Any, indices: Vector) -> Vector:
    """Look up WORDS indices of 32 bits, none of them negative, in an array."""
    return table[indices]


def gather_stored(table: Any, indices: Any, start: int) -> Vector:
    """Do as `gather`, with the indices from `indices[start]` on. It is faster to read them from memory."""
    return gather(table, load(indices, start, WORDS))


def transpose(source: Any, start: int, stride: int, target: Any, to: int, to_stride: int) -> None:
    """Copy a square of WORDS by WORDS 32-bit words, whose rows are a stride apart, and swap its axes."""
    rows = [
        reinterpret(load(source, start + i * stride, BLOCK // source.itemsize), np.int32)
        for i in range(WORDS)
    ]
    for i, row in enumerate(np.array(rows).T):
        store(target, to + i * to_stride, reinterpret(row.copy(), target.dtype))


def where(mask: Vector, chosen: Vector, other: Vector) -> Vector:
    """Take each lane from `chosen` if `mask` is true there, or else from `other`, which may be a number."""
    return np.asarray(np.where(mask, chosen, other), chosen.dtype)


def bits_of(mask: Vector) -> int:
    """Return a uint64 with a bit for each lane of a vector of booleans."""
    return sum(1 << int(lane) for lane in np.flatnonzero(mask))


def lowest_bit(bits: int) -> int:
    """Return the number of the lowest bit that is set, or 64 if none is."""
    return (bits & -bits).bit_length() - 1 if bits else 64


def prefetch(table: Any, index: int) -> None:
    """Hint that a cell will soon be read. A GPU runs this as it is."""
    return
