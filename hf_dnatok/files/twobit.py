"""UCSC 2bit, in either byte order, with 32-bit or 64-bit offsets."""

import bisect
import itertools
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hf_dnatok.files import batch
from hf_dnatok.files.ranges import ByteRange
from hf_dnatok.files.source import FormatError, map_file
from hf_dnatok.kernels.fields import CASE_BIT
from hf_dnatok.runtime.jit import inlined, jit

_BYTE_ORDERS = {b"\x43\x27\x41\x1a": "<", b"\x1a\x41\x27\x43": ">"}
_FOUR_BASES = np.frombuffer(b"TCAG", np.uint8)[(np.arange(256)[:, None] >> [6, 4, 2, 0]) & 3].ravel()
_GAP_BASE = ord("N")
# The columns of `_Index.layout`. The last three are file offsets: of the N blocks, the mask, and the bases.
_LENGTH, _GAPS, _MASKS, _PACKED = range(4)


@inlined
def _number(data: np.ndarray, place: int, big_endian: bool) -> int:
    """Return the 32-bit number at `place`."""
    a, b, c, d = data[place], data[place + 1], data[place + 2], data[place + 3]
    if big_endian:
        a, b, c, d = d, c, b, a
    return np.int64(a) | np.int64(b) << 8 | np.int64(c) << 16 | np.int64(d) << 24  # type: ignore[return-value]


@jit
def _apply_blocks(
    data: np.ndarray, big_endian: bool, blocks: int, start: int, bases: np.ndarray, kept: int, added: int
) -> None:
    """Set `base & kept | added` where `bases`, which begin at `start`, overlap the block list at `blocks`."""
    count = _number(data, blocks, big_endian)
    starts, sizes = blocks + 4, blocks + 4 + 4 * count
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        if _number(data, starts + 4 * middle, big_endian) <= start:
            low = middle
        else:
            high = middle
    for block in range(low, count):
        first = _number(data, starts + 4 * block, big_endian) - start
        if first >= len(bases):
            break
        covered = bases[max(first, 0) : max(first + _number(data, sizes + 4 * block, big_endian), 0)]
        for i in range(len(covered)):
            covered[i] = covered[i] & kept | added


@jit
def _unpack(packed: np.ndarray, start: int, bases: np.ndarray, letters: np.ndarray) -> None:
    """Fill `bases` from position `start` of `packed`, a byte (four bases) at a time where possible."""
    head = min(-start & 3, len(bases))
    tail = head + (len(bases) - head) // 4 * 4
    for first, stop in ((0, head), (tail, len(bases))):
        for i in range(first, stop):
            bases[i] = letters[4 * packed[(start + i) >> 2] + ((start + i) & 3)]
    source, words = packed[(start + head) >> 2 :], letters.view(np.uint32)
    target = bases[head:tail].view(np.uint32)
    for i in range(len(target)):
        target[i] = words[source[i]]


@jit
def _copy(
    data: np.ndarray,
    big_endian: bool,
    letters: np.ndarray,
    layout: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
    soft_mask: bool,
) -> None:
    for row, start in enumerate(starts):
        bases = out[places[row] : places[row] + ends[row] - start]
        _unpack(data[layout[row, _PACKED] :], start, bases, letters)
        _apply_blocks(data, big_endian, layout[row, _GAPS], start, bases, 0, _GAP_BASE)
        if soft_mask:
            _apply_blocks(data, big_endian, layout[row, _MASKS], start, bases, 255, CASE_BIT)


class _Index:
    """The records of a 2bit file, whose bytes `fetch` gives by position and size."""

    def __init__(self, path: Path, fetch: Callable[[int, int], Any]) -> None:
        self._path, self._fetch = path, fetch
        if (order := _BYTE_ORDERS.get(bytes(fetch(0, 4)))) is None:
            raise FormatError(f"{path}: this is not an uncompressed 2bit file")
        self._order, self.big_endian = order, order == ">"
        self.names: list[str] = []
        self.offsets: list[int] = []
        try:
            (version, count, _), place = self._numbers("III", 4), 16
            if version > 1:
                raise FormatError(f"{path}: 2bit version {version} is unknown")
            for _ in range(count):
                entry = f"{self._numbers('B', place)[0]}s{'IQ'[version]}"
                name, offset = self._numbers(entry, place + 1)
                place += 1 + struct.calcsize(order + entry)
                self.names.append(name.decode())
                self.offsets.append(offset)
        except (struct.error, UnicodeDecodeError) as error:
            raise FormatError(f"{path}: the file is truncated or damaged in its index") from error

    def _numbers(self, codes: str, place: int) -> tuple:
        return struct.unpack(self._order + codes, self._fetch(place, struct.calcsize(self._order + codes)))

    def layout(self, record: int) -> tuple[int, int, int, int]:
        """Return a record's length and the offsets of its parts, and check that all of it is there."""
        try:
            length, gap_count = self._numbers("II", place := self.offsets[record])
            masks = place + 8 + 8 * gap_count
            packed = masks + 8 + 8 * self._numbers("I", masks)[0]
            self._numbers("B", packed + (length + 3) // 4 - 1)
        except struct.error as error:
            name = self.names[record]
            raise FormatError(f"{self._path}: the file is truncated or damaged in record {name!r}") from error
        return length, place + 4, masks, packed


class TwoBit:
    """A 2bit file that is mapped for random access. Opening it reads a few numbers for each record."""

    def __init__(self, path: Path, uppercase: bool = False) -> None:
        self.file, self._soft_mask = map_file(path), not uppercase
        data = self.file.data.data
        index = _Index(path, lambda place, size: data[place : place + size])
        self.names, self._big_endian = index.names, index.big_endian
        self._layout = np.array(list(map(index.layout, range(len(self.names)))), np.int64).reshape(-1, 4)
        self.lengths = self._layout[:, _LENGTH].copy()

    def copy(
        self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray, places: np.ndarray
    ) -> None:
        """Copy each region to `out` at its offset in `places`. A region must lie within its record."""
        data, layout = self.file.intact(), self._layout.take(contigs, 0)
        _copy(data, self._big_endian, _FOUR_BASES, layout, starts, ends, out, places, self._soft_mask)


def read(path: Path, uppercase: bool, within: ByteRange | None = None) -> Iterator[batch.Batch]:
    """Yield the records of a 2bit file, or those that start in a range, in the order of its index."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)

        def fetch(place: int, count: int) -> bytes:
            file.seek(min(place, size))
            return file.read(count)

        index = _Index(path, fetch)
        reached = list(itertools.accumulate((min(offset, size - 1) for offset in index.offsets), max))
        records = range(*(bisect.bisect_left(reached, place) for place in within or (0, size)))
        layouts = ((record, index.layout(record)) for record in records)
        for numbers, group in batch.grouped((record, layout[_LENGTH], layout) for record, layout in layouts):
            layout = np.array(group, np.int64)
            lengths, firsts = layout[:, _LENGTH].copy(), layout[:, _GAPS].copy()
            sizes = layout[:, _PACKED] + (lengths + 3) // 4 - firsts
            data = np.frombuffer(b"".join(map(fetch, firsts.tolist(), sizes.tolist())), np.uint8)
            if len(data) < sizes.sum():
                raise FormatError(f"{path}: the file has changed since it was opened")
            layout[:, _GAPS:] += (batch.offsets_of(sizes)[:-1] - firsts)[:, None]
            offsets = batch.offsets_of(lengths)
            bases, starts = np.empty(offsets[-1], np.uint8), np.zeros_like(lengths)
            _copy(data, index.big_endian, _FOUR_BASES, layout, starts, lengths, bases, offsets, not uppercase)
            del data
            names = batch.texts([index.names[record] for record in numbers])
            yield batch.Batch(names, batch.strings(bases, offsets), progress=file.tell() / size)
