"""The bytes of Parquet pages for lists of token ids: a dictionary of the ids in use, and packed indices.

The levels and the indices are in Parquet's hybrid of run lengths and bit packing. Each run starts with a
varint: twice its length and then the value, or twice its groups of 8 values plus one, and then the groups.
"""

import numpy as np

from hf_dnatok.runtime.jit import inlined, jit

_RUN = 64  # Values to a packed run, and the fewest equal ones that get a run of their own.
MOST_IDS = 1 << 16  # Four indices must fit in 64 bits.


@inlined
def _put_varint(out: np.ndarray, at: int, number: int) -> int:
    while number >= 128:
        out[at] = number & 127 | 128
        at, number = at + 1, number >> 7
    out[at] = number
    return at + 1


@inlined
def _put_word(out: np.ndarray, at: int, word: int) -> None:
    for byte in range(8):  # This compiles to one store.
        out[np.uint64(at) + np.uint64(byte)] = word >> (8 * byte) & 255


@inlined
def _four(ids: np.ndarray, at: int, indices: np.ndarray, width: int) -> int:
    word = 0
    for i in range(4):
        word |= int(np.int64(indices[ids[np.uint64(at) + np.uint64(i)]])) << (i * width)
    return word


@jit
def _mark(ids: np.ndarray, used: np.ndarray) -> None:
    for i in range(len(ids)):
        used[ids[i]] = True


@jit
def _pack(ids: np.ndarray, indices: np.ndarray, width: int, out: np.ndarray) -> int:
    """Write the runs of the indices of `ids`. Returns the bytes written."""
    i = at = 0
    while i + 8 <= len(ids):
        equal = i + 1
        if i + _RUN <= len(ids) and ids[i] == ids[i + 8] == ids[i + 32] == ids[i + _RUN - 1]:
            while equal < len(ids) and ids[equal] == ids[i]:
                equal += 1
        if equal - i >= _RUN:
            at = _put_varint(out, at, (equal - i) << 1)
            _put_word(out, at, int(np.int64(indices[ids[i]])))
            i, at = equal, at + (width + 7) // 8
            continue
        groups = min(_RUN, len(ids) - i) // 8
        at = _put_varint(out, at, groups << 1 | 1)
        for _ in range(groups):
            low, high = _four(ids, i, indices, width), _four(ids, i + 4, indices, width)
            _put_word(out, at, low)
            _put_word(out, at + (width >> 1), high << 4 | low >> (4 * width - 4) if width & 1 else high)
            i, at = i + 8, at + width
    for last in range(i, len(ids)):
        out[at] = 1 << 1
        _put_word(out, at + 1, int(np.int64(indices[ids[last]])))
        at += 1 + (width + 7) // 8
    return at


@jit
def _repetitions(lengths: np.ndarray, out: np.ndarray) -> int:
    """Level 0 for the first id of each row, and 1 for the rest. Returns the bytes written."""
    at = 0
    for length in lengths:
        out[at], out[at + 1] = 1 << 1, 0
        at += 2
        if length > 1:
            at = _put_varint(out, at, (length - 1) << 1)
            out[at] = 1
            at += 1
    return at


def repetition_levels(lengths: np.ndarray) -> np.ndarray:
    """For rows of these `lengths`, none of them 0."""
    out = np.empty(8 * len(lengths), np.uint8)
    return out[: _repetitions(lengths, out)]


def used_ids(ids: np.ndarray) -> np.ndarray:
    """In order, as int32."""
    used = np.zeros(int(ids.max()) + 1, bool)
    _mark(ids.view(np.uint32), used)
    return np.flatnonzero(used).astype("<i4")


def packed(ids: np.ndarray, dictionary: np.ndarray) -> np.ndarray:
    """The width of an index in bits, and then the index of each id in `dictionary`."""
    indices = np.zeros(dictionary[-1] + 1, np.uint16)
    indices[dictionary] = np.arange(len(dictionary))
    width = max((len(dictionary) - 1).bit_length(), 1)
    out = np.empty(len(ids) * (width + 1) // 8 + 64, np.uint8)
    out[0] = width
    return out[: 1 + _pack(ids.view(np.uint32), indices, width, out[1:])]
