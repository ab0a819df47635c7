"""The token windows of a chromosome, computed a piece at a time so that memory stays small.

Each piece starts at a window of the one before, which is a token boundary, and must reproduce that
window. A tokenizer that fails the check, as one that marks the start of a text does, gets the whole
chromosome in one call instead.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

# Tokens this close to the end of a piece may depend on what follows. GENA-LM, the worst case among
# published models, looks 821 bases ahead.
MARGIN = 1 << 15
_FRAME = 60  # A piece of whole k-mers ends in no unknown remainder, and suits a tokenizer of codons.


class Cut(NamedTuple):
    """Rows with a list for each token plane, each with its source text and the range of it that it covers."""

    planes: pa.RecordBatch
    sources: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def part(self, start: int, stop: int | None = None) -> "Cut":
        return Cut._make(field[start:stop] for field in self)


def _settled(windows: Cut, end: int) -> int:
    """The last window that text after `end` cannot change, or -1."""
    return int(np.searchsorted(windows.ends[:-1], end - MARGIN, "right")) - 1


def _same_first(one: Cut, other: Cut) -> bool:
    return all(a[:1] == b[:1] for a, b in zip(one, other, strict=True))


def in_pieces(encode: Callable[[int, int], Cut], length: int, usual_size: int) -> Iterator[Cut]:
    """The windows of `encode(0, length)`, from calls on shorter ranges."""

    def piece(start: int, size: int) -> tuple[Cut, int]:
        """At least two settled windows from `start` on, or all that are left, and where they stop."""
        while True:
            end = min(start + size + -size % _FRAME, length)
            windows = encode(start, end)
            if end == length or _settled(windows, end) > 0:
                return windows, end
            size *= 2

    usual_size = max(usual_size, 4 * MARGIN)
    windows, end = piece(0, usual_size)
    done = 0
    while end < length:
        seam = _settled(windows, end)
        start = int(windows.starts[seam])
        following, end = piece(start, max(usual_size, 8 * (int(windows.ends[seam]) - start)))
        if not _same_first(windows.part(seam), following):
            windows = encode(0, length).part(done)
            break
        yield windows.part(0, seam)
        windows, done = following, done + seam
    yield windows
