"""UCSC 2bit, in either byte order, with 32-bit or 64-bit offsets. It is read in place."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dnatok.files import batch
from hf_dnatok.files.source import FormatError, map_file
from hf_dnatok.kernels.fields import CASE_BIT
from hf_dnatok.runtime.jit import inlined, jit

_BYTE_ORDERS = {b"\x43\x27\x41\x1a": "<", b"\x1a\x41\x27\x43": ">"}
_FOUR_BASES = np.frombuffer(b"TCAG", np.uint8)[(np.arange(256)[:, None] >> [6, 4, 2, 0]) & 3].ravel()
_GAP_BASE = ord("N")
# The columns of `TwoBit._layout`. The last three are file offsets: of the N blocks, the mask, and the bases.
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


class TwoBit:
    """An open 2bit file. Opening reads a few numbers for each record, and checks that all of it is there."""

    def __init__(self, path: Path, uppercase: bool = False) -> None:
        self.file, self._soft_mask = map_file(path), not uppercase
        if (order := _BYTE_ORDERS.get(self.file.data[:4].tobytes())) is None:
            raise FormatError(f"{path}: this is not an uncompressed 2bit file")
        self._order, part = order, "its index"
        self.names: list[str] = []
        layout = []
        try:
            version, count, _ = self._numbers("III", 4)
            if version > 1:
                raise FormatError(f"{path}: 2bit version {version} is unknown")
            for name, place in list(self._index(count, "IQ"[version])):
                part = f"record {name!r}"
                self.names.append(name)
                layout.append(self._record(place))
        except (struct.error, OverflowError, UnicodeDecodeError) as error:
            raise FormatError(f"{path}: the file is truncated or damaged in {part}") from error
        self._layout = np.array(layout, np.int64).reshape(-1, 4)
        self.lengths = self._layout[:, _LENGTH].copy()

    def _numbers(self, codes: str, place: int) -> tuple:
        return struct.unpack_from(self._order + codes, self.file.data.data, place)

    def _index(self, count: int, offset_code: str) -> Iterator[tuple[str, int]]:
        place = 16
        for _ in range(count):
            entry = f"{self._numbers('B', place)[0]}s{offset_code}"
            name, offset = self._numbers(entry, place + 1)
            place += 1 + struct.calcsize(self._order + entry)
            yield name.decode(), offset

    def _record(self, place: int) -> tuple[int, int, int, int]:
        length, gap_count = self._numbers("II", place)
        masks = place + 8 + 8 * gap_count
        packed = masks + 8 + 8 * self._numbers("I", masks)[0]
        self._numbers("B", packed + (length + 3) // 4 - 1)  # Raises if the record is cut short.
        return length, place + 4, masks, packed

    def copy(
        self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray, places: np.ndarray
    ) -> None:
        """Copy each region to `out` at its offset in `places`. A region must lie within its record."""
        layout, big_endian = self._layout.take(contigs, 0), self._order == ">"
        _copy(self.file.intact(), big_endian, _FOUR_BASES, layout, starts, ends, out, places, self._soft_mask)


def read(path: Path, uppercase: bool) -> Iterator[batch.Batch]:
    """Yield the records of a 2bit file, in the order of its index."""
    records = TwoBit(path, uppercase)
    shares = np.cumsum(records.lengths) / max(records.lengths.sum(), 1)
    for run in batch.runs(records.lengths):
        lengths = records.lengths[run]
        offsets = batch.offsets_of(lengths)
        bases = np.empty(offsets[-1], np.uint8)
        records.copy(np.arange(run.start, run.stop), np.zeros_like(lengths), lengths, bases, offsets[:-1])
        records.file = map_file(path)  # Pages that were read would otherwise count as this process's memory.
        names = pa.array(records.names[run], pa.large_string())
        yield batch.Batch(names, batch.strings(bases, offsets), progress=float(shares[run.stop - 1]))
