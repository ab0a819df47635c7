"""From sequence files to words: each run of bases, with U read as T."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hf_dnatok.files import read_batches
from hf_dnatok.files.batch import buffers
from hf_dnatok.runtime.jit import jit
from hf_dnatok.training.cells import Integers
from hf_dnatok.training.text import WORD_END, Bytes

_END_BYTE = WORD_END[0]
_KEPT = np.full(256, _END_BYTE, np.uint8)
_KEPT[list(b"ACGTU")] = list(b"ACGTT")
# No IUPAC code for a base is one of these, which make up a third of a typical protein.
_AMINO_ACIDS, _MOST_AMINO_ACIDS = "EFILPQ", 0.05


@jit
def _runs(letters: Bytes, offsets: Integers, words: Bytes, counts: Integers) -> int:
    """Copy each run of bases to `words` with one end byte after it. Returns the bytes written."""
    filled = 0
    for record in range(len(offsets) - 1):
        in_run = False
        for letter in letters[offsets[record] : offsets[record + 1]]:
            counts[letter] += 1
            words[np.uint64(filled)] = byte = _KEPT[letter]
            filled += in_run | (byte != _END_BYTE)
            in_run = byte != _END_BYTE
        words[filled] = _END_BYTE
        filled += in_run
    return filled


def _letters(counts: Integers) -> dict[str, int]:
    return {chr(byte): int(counts[byte]) for byte in np.flatnonzero(counts)}


class Words:
    """Iterate to get blocks for `train_bpe`. `letters` then says how often each letter came."""

    def __init__(self, paths: Sequence[Path], column: str | int | None) -> None:
        self._paths, self._column = paths, column
        self.letters: dict[str, int] = {}

    def __iter__(self) -> Iterator[memoryview]:
        counts = np.zeros((len(self._paths), 256), np.int64)
        for path, own in zip(self._paths, counts, strict=True):
            for batch in read_batches(path, column=self._column, uppercase=True):
                letters, offsets = buffers(batch.sequences)
                words = np.empty(offsets[-1] - offsets[0] + len(offsets), np.uint8)
                filled = _runs(letters, offsets, words, own)
                _refuse_protein(path, _letters(own))
                yield words[:filled].data
        self.letters = _letters(counts.sum(axis=0))
        if self.letters.keys().isdisjoint("ACGTU"):
            raise ValueError(f"nothing to train on: no A, C, G or T in {', '.join(map(str, self._paths))}")


def _refuse_protein(path: Path, letters: dict[str, int]) -> None:
    found = {letter: letters[letter] for letter in _AMINO_ACIDS if letter in letters}
    if (share := sum(found.values()) / max(sum(letters.values()), 1)) > _MOST_AMINO_ACIDS:
        raise ValueError(
            f"{path} looks like protein: {share:.0%} of it is {', '.join(found)}, which are not bases. "
            "Only DNA and RNA can be trained on here; for other text, use train_new_from_iterator"
        )
