"""UCSC 2bit, in either byte order, with 32-bit or 64-bit offsets."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from hf_dnatok.engines.jit import jit
from hf_dnatok.files import batch
from hf_dnatok.files.source import FormatError, share_read

_BYTE_ORDERS = {b"\x43\x27\x41\x1a": "<", b"\x1a\x41\x27\x43": ">"}
_FOUR_BASES = np.frombuffer(b"TCAG", np.uint8)[(np.arange(256)[:, None] >> [6, 4, 2, 0]) & 3]
_N, _LOWER_CASE_BIT = ord("N"), 32


@jit
def _unpack(packed: np.ndarray, words: np.ndarray, gaps: np.ndarray, masks: np.ndarray) -> np.ndarray:
    unpacked = np.empty(len(packed), np.uint32)
    for i in range(len(packed)):
        unpacked[i] = words[packed[i]]
    bases = unpacked.view(np.uint8)
    for start, size in gaps:
        bases[start : start + size] = _N
    for start, size in masks:
        masked = bases[start : start + size]
        for i in range(len(masked)):
            masked[i] |= _LOWER_CASE_BIT
    return bases


class _Fields:
    """Reads the fields of a file, and refuses any that would run past its end."""

    def __init__(self, file: BinaryIO, order: str) -> None:
        self.file, self._order = file, order
        self._size = os.fstat(file.fileno()).st_size

    def bytes(self, count: int) -> bytes:
        if self.file.tell() + count > self._size:
            raise EOFError
        return self.file.read(count)

    def number(self, code: str = "I") -> int:
        return struct.unpack(self._order + code, self.bytes(struct.calcsize(code)))[0]

    def blocks(self) -> np.ndarray:
        """A list of (start, size)."""
        numbers = np.frombuffer(self.bytes(8 * self.number()), self._order + "u4")
        return np.ascontiguousarray(numbers.reshape(2, -1).T, np.int64)


def _records(path: Path, file: BinaryIO, uppercase: bool) -> Iterator[tuple[str, int, np.ndarray]]:
    if (order := _BYTE_ORDERS.get(file.read(4))) is None:
        raise FormatError(f"{path}: this is not an uncompressed 2bit file")
    fields, place = _Fields(file, order), "its index"
    words = _FOUR_BASES.view(np.uint32).ravel()
    try:
        version, count, _ = fields.number(), fields.number(), fields.number()
        if version > 1:
            raise FormatError(f"{path}: 2bit version {version} is unknown")
        index = [
            (fields.bytes(fields.number("B")).decode(), fields.number("IQ"[version])) for _ in range(count)
        ]
        for name, offset in index:
            place = f"record {name!r}"
            file.seek(offset)
            size, gaps, masks, _ = fields.number(), fields.blocks(), fields.blocks(), fields.number()
            packed = np.frombuffer(fields.bytes((size + 3) // 4), np.uint8)
            yield name, size, _unpack(packed, words, gaps, masks[:0] if uppercase else masks)[:size]
    except (EOFError, UnicodeDecodeError) as error:
        raise FormatError(f"{path}: the file is truncated or damaged in {place}") from error


def read(path: Path, uppercase: bool) -> Iterator[batch.Batch]:
    """The records of a 2bit file, in the order of its index."""
    with path.open("rb") as file:
        for names, sequences in batch.grouped(_records(path, file, uppercase)):
            offsets = batch.offsets_of([len(sequence) for sequence in sequences])
            bases = sequences[0] if len(sequences) == 1 else np.concatenate(sequences)
            labels = pa.array(names, pa.large_string())
            yield batch.Batch(labels, batch.strings(bases, offsets), progress=share_read(file))
