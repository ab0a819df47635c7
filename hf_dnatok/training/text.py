"""From text to cells. The text is UTF-8 with `WORD_END`, a byte that UTF-8 never uses, after each word."""

import itertools
import sys

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.engines.jit import jit
from hf_dnatok.training.cells import BREAK, HOLE, Cells, Integers

WORD_END = b"\xff"
Bytes = NDArray[np.uint8]

_END_BYTE = WORD_END[0]
_END_CODE = sys.maxunicode + 1


@jit
def _decode(text: Bytes, at: int) -> tuple[int, int]:
    """The code point of the character that starts with the non-ASCII byte at `at`, and its size."""
    lead = int(text[at])
    if lead == _END_BYTE:
        return _END_CODE, 1
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    code = lead & (0x7F >> size)
    for follower in text[at + 1 : at + size]:
        code = code << 6 | follower & 0x3F
    return code, size


@jit
def _count(text: Bytes, counts: Integers) -> None:
    at = 0
    while at < len(text):
        byte = text[np.uint64(at)]
        code, size = (np.int64(byte), 1) if byte < 0x80 else _decode(text, at)
        counts[np.uint64(code)] += 1
        at += size


@jit
def _translate(text: Bytes, cell_of: Cells, cells: Cells) -> int:
    cells[0] = BREAK
    at, filled = 0, 1
    while at < len(text):
        byte = text[np.uint64(at)]
        code, size = (np.int64(byte), 1) if byte < 0x80 else _decode(text, at)
        cells[np.uint64(filled)] = cell = cell_of[np.uint64(code)]
        filled += cell != HOLE
        at += size
    cells[filled] = BREAK
    return filled + 1


def split_between_words(text: bytearray, pieces: int) -> list[Bytes]:
    """Up to `pieces` views of `text`, as equal in size as its words allow."""
    cuts = {text.find(WORD_END, len(text) * piece // pieces) + 1 for piece in range(1, pieces)}
    edges = [0, *sorted(cuts - {0, len(text)}), len(text)]
    return [np.frombuffer(text, np.uint8)[start:stop] for start, stop in itertools.pairwise(edges)]


def count_characters(text: Bytes) -> dict[str, int]:
    counts = np.zeros(_END_CODE + 1, np.int64)
    _count(text, counts)
    return {chr(code): int(counts[code]) for code in np.flatnonzero(counts[:_END_CODE])}


def to_cells(text: Bytes, alphabet: dict[str, int], dtype: type[np.unsignedinteger]) -> Cells:
    """The cell of each character. As in Rust, one outside `alphabet` vanishes and its neighbours meet."""
    cell_of = np.zeros(_END_CODE + 1, dtype)
    cell_of[[*map(ord, alphabet), _END_CODE]] = [*alphabet.values(), BREAK]
    cells = np.empty(len(text) + 2, dtype)
    return cells[: _translate(text, cell_of, cells)]
