"""The trainer's corpus in memory: an array with one small integer, called a cell, for each token.

A token's cell is its id plus `FIRST`. A pair of cells is one 64-bit key with the left cell in the high half,
so keys sort in the order in which the Rust trainer breaks ties. Text arrives as UTF-8, with `WORD_END` after
each word.
"""

import mmap
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.runtime.jit import jit

HOLE = 0  # Left where a merge removed a token, until the array is compacted.
BREAK = 1  # Stands before and after every word.
FIRST = 2
LEFT, RIGHT = 0, 1  # The sides of a pair.
WORD_END = b"\xff"  # UTF-8 never uses this byte.
END_BYTE, _END_CODE = WORD_END[0], sys.maxunicode + 1
_PIECE = 1 << 21  # The fewest bytes of text that are worth a thread.

Cells = NDArray[np.unsignedinteger]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Blocks = Iterable[bytes | memoryview]


class Words(NamedTuple):
    """One thread's share of the corpus."""

    cells: Cells
    weights: Integers  # how often each cell's word occurs; empty if repeated words are stored each time


@jit
def weight_at(weights: Integers, at: int) -> int:
    return weights[np.uint64(at)] if len(weights) else 1


@jit
def pair_key(left: int, right: int) -> np.int64:
    return np.int64(left) << 32 | np.int64(right)


@jit
def slot_of(key: int, slots: int) -> np.uint64:
    """Hash a key to a number below `slots`, which is at most 2**32."""
    high = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return high * np.uint64(slots) >> np.uint64(32)


@jit
def _decode_byte(code: int, missing: int, byte: int) -> tuple[int, int]:
    """Add a UTF-8 byte to a code point. Return the code point and the number of bytes that it still lacks."""
    if byte < 0x80:
        return byte, 0
    if byte < 0xC0:
        return code << 6 | byte & 0x3F, missing - 1
    if byte == END_BYTE:
        return _END_CODE, 0
    missing = 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
    return byte & 0x3F >> missing, missing


@jit
def _count_code_points(piece: Bytes, counts: Integers) -> None:
    code = missing = 0
    for byte in piece:
        code, missing = _decode_byte(code, missing, np.int64(byte))
        if not missing:
            counts[np.uint64(code)] += 1


@jit
def _translate(piece: Bytes, cell_of: Cells, cells: Cells, filled: int) -> int:
    code = missing = 0
    for byte in piece:
        code, missing = _decode_byte(code, missing, np.int64(byte))
        if not missing:
            cells[np.uint64(filled)] = cell = cell_of[np.uint64(code)]
            filled += cell != HOLE
    return filled


def _into_pieces(blocks: list[bytes | memoryview]) -> list[Bytes]:
    """Copy `blocks` into pieces of whole words. Unlike malloc's, this memory is returned once freed."""
    memory = mmap.mmap(-1, sum(map(len, blocks)), access=mmap.ACCESS_COPY)
    for block in blocks:
        memory.write(block)
    pieces, start = [], 0
    while start < len(memory):
        stop = memory.find(WORD_END, start + _PIECE) + 1 or len(memory)
        pieces.append(np.frombuffer(memory, np.uint8)[start:stop])
        start = stop
    return pieces


def split_among_threads(blocks: Blocks, threads: int, on_read: Callable[[int], object]) -> list[deque[Bytes]]:
    """Read blocks of whole words, and return a share for each thread, as equal as the words allow."""
    pieces, waiting, size = [], [], 0
    for block in blocks:
        waiting.append(block)
        on_read(len(block))
        if (size := size + len(block)) >= _PIECE:
            pieces += _into_pieces(waiting)
            waiting, size = [], 0
    if size:
        pieces += _into_pieces(waiting)
    shares: dict[int, deque[Bytes]] = {}
    total, done = sum(map(len, pieces)), 0
    for piece in pieces:
        shares.setdefault((done + len(piece) // 2) * threads // total, deque()).append(piece)
        done += len(piece)
    return list(shares.values())


def count_characters(share: deque[Bytes]) -> Counter[str]:
    counts = np.zeros(_END_CODE + 1, np.int64)
    for piece in share:
        _count_code_points(piece, counts)
    return Counter({chr(code): int(counts[code]) for code in np.flatnonzero(counts[:_END_CODE])})


def to_cells(share: deque[Bytes], alphabet: dict[str, int], dtype: type[np.unsignedinteger]) -> Cells:
    """Turn `share` into cells, emptying it. As in Rust, a character outside `alphabet` is dropped."""
    cell_of = np.zeros(_END_CODE + 1, dtype)
    cell_of[[*map(ord, alphabet), _END_CODE]] = [*alphabet.values(), BREAK]
    cells = np.empty(1 + sum(map(len, share)), dtype)
    cells[0], filled = BREAK, 1
    while share:
        filled = _translate(share.popleft(), cell_of, cells, filled)
    return cells[:filled]


def with_weights(corpus: list[Cells], word_counts: Integers | None) -> Iterator[Words]:
    """Give each cell the count of its word. `word_counts` has those of all shares, in order."""
    for cells in corpus:
        if word_counts is None:
            yield Words(cells, np.empty(0, np.int64))
        else:
            sizes = np.diff(np.flatnonzero(cells == BREAK))  # each with the BREAK before the word
            sizes[-1] += 1
            yield Words(cells, word_counts[: len(sizes)].repeat(sizes))
            word_counts = word_counts[len(sizes) :]
