"""What FASTA and FASTQ share: the arrays that their scanners fill."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dnatok.files import batch
from hf_dnatok.files.source import FormatError
from hf_dnatok.runtime.jit import Compiled

BLOCK = 1 << 18
_CHROMOSOME = 1 << 28  # Room for a human one, so that it is not copied as it grows. Untouched pages are free.

# Places in the array in which a scanner keeps its progress between calls.
COUNT, BASES, NAME_BYTES, LINE, MODE = range(5)
# Why a scanner returned. Each format adds its own faults.
NEEDS_INPUT, BATCH_FULL, BAD_BYTE = range(3)
TAB, LF, CR, SPACE = b"\t\n\r "


class Builder:
    """The growing arrays of one batch."""

    def __init__(self, path: Path, line: int) -> None:
        self.path = path
        self.state = np.zeros(5, np.int64)
        self.state[LINE] = line
        self._taken = 0
        self._renew()

    def _renew(self) -> None:
        self.bases = np.empty(min(self.state[BASES], batch.BASES) * 5 // 4, np.uint8)
        self.names = np.empty(0, np.uint8)
        self.base_offsets = np.zeros(batch.RECORDS + 1, np.int64)
        self.name_offsets = np.zeros(batch.RECORDS + 1, np.int64)
        self.state[[COUNT, BASES, NAME_BYTES]] = 0

    def scan(self, scanner: Compiled, text: np.ndarray, letters: np.ndarray) -> tuple[int, int]:
        """Have `scanner` read `text` into the batch. Returns why it stopped, and where."""
        self.bases = _with_room(self.bases, self.state[BASES], len(text))
        self.names = _with_room(self.names, self.state[NAME_BYTES], len(text))
        arrays = self.state, self.bases, self.base_offsets, self.names, self.name_offsets
        return scanner(text, letters, batch.BASES, *arrays)

    def take(self) -> batch.Batch:
        """Hand over the records so far, and start on new arrays."""
        count = int(self.state[COUNT])
        self.base_offsets[count], self.name_offsets[count] = self.state[[BASES, NAME_BYTES]]
        names = batch.strings(self.names[: self.state[NAME_BYTES]].copy(), self.name_offsets[: count + 1])
        sequences = batch.strings(self.bases[: self.state[BASES]], self.base_offsets[: count + 1])
        try:
            names.validate(full=True)
        except pa.ArrowInvalid as error:
            raw = names.view(pa.large_binary()).to_pylist()
            row = next(i for i, name in enumerate(raw) if name.decode(errors="ignore").encode() != name)
            raise FormatError(
                f"{self.path}, record {self._taken + row + 1}: the name {raw[row]!r} is not UTF-8 text"
            ) from error
        self._taken += count
        self._renew()
        return batch.Batch(names, sequences)

    def error(self, reason: str) -> FormatError:
        """An error at the line where the scanner stopped."""
        return FormatError(f"{self.path}, line {self.state[LINE]}: {reason}")


def _with_room(array: np.ndarray, used: int, room: int) -> np.ndarray:
    if used + room <= len(array):
        return array
    least = _CHROMOSOME if used > batch.BASES else 0
    larger = np.empty(max(4 * len(array), used + room, least), np.uint8)
    larger[:used] = array[:used]
    return larger
