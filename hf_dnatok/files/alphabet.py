"""Which characters are sequence. The rule is the same in every format."""

import string
from typing import NamedTuple

import numpy as np

from hf_dnatok.kernels.fields import CASE_BIT, LETTERS, LOWER_A
from hf_dnatok.runtime.jit import inlined, jit

_CHARACTERS = (string.ascii_letters + "-.*?").encode()
# As in Evo 2's training text: a lineage between bars, or a mark where contigs were joined.
TAGS = {"|": r"\|[ -{}~]*\|", "#": "#", "@": "@"}
TAGS["<"] = r"(?s:^.*?<dna>|</dna>.*?(?:<dna>|$))"  # as in Carbon's: all that is not in a region of DNA
UPPER_CASE = 255 - CASE_BIT
STRIDE = 128  # The scanners take this many bytes in a loop with no early exit, so that it is vectorized.


class Spelling(NamedTuple):
    """What a cell may hold besides plain sequence: spaced k-mers, and tags that start with `marks`."""

    k: int = 0
    marks: str = ""

    @property
    def tags(self) -> str:
        """A regular expression that matches any of the tags."""
        return "|".join(TAGS[mark] for mark in self.marks)


def letters(uppercase: bool) -> np.ndarray:
    """Return a table from each byte to the character to store for it, or to 0 if it is not sequence."""
    table = np.zeros(256, np.uint8)
    table[list(_CHARACTERS)] = list(_CHARACTERS.upper() if uppercase else _CHARACTERS)
    return table


def refusal(byte: int) -> str:
    """Return the message for why `byte` cannot be in a sequence."""
    shown = repr(chr(byte)) if 32 <= byte < 127 else f"the byte 0x{byte:02x}"
    return f"{shown} is not sequence; a sequence holds only letters and - . * ?"


@inlined
def is_letter(byte: int) -> bool:
    return bool(np.uint8((byte | CASE_BIT) - LOWER_A) < LETTERS)


@inlined
def copy_bases(text: np.ndarray, start: int, letters: np.ndarray, bases: np.ndarray, size: int) -> int:
    """Copy `text[start:]` to `bases[size:]` up to the first byte that is not sequence, and return how many.

    `bases` must have room for the rest of `text`, and what follows the copy there is overwritten.
    """
    # Slices or signed indices would make a scan three times slower.
    source, target, end, one = np.uint64(start), np.uint64(size), np.uint64(len(text)), np.uint64(1)
    case, run = np.uint8(letters[LOWER_A] | UPPER_CASE), np.uint8(STRIDE)
    while run == STRIDE and source + np.uint64(STRIDE) <= end:
        for i in range(STRIDE):
            byte = text[source + np.uint64(i)]
            bases[target + np.uint64(i)] = byte & case
            run = min(run, np.uint8(STRIDE) if is_letter(byte) else np.uint8(i))
        source, target = source + np.uint64(run), target + np.uint64(run)
    while source < end and letters[text[source]]:
        bases[target] = letters[text[source]]
        source, target = source + one, target + one
    return int(np.int64(source)) - start


@jit
def copy_all(text: np.ndarray, letters: np.ndarray, bases: np.ndarray) -> int:
    """Copy `text` to `bases` up to the first byte that is not sequence, and return how many."""
    return copy_bases(text, 0, letters, bases, 0)
