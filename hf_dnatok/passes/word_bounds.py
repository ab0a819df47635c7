"""Cut text into the words of a byte-level pre-tokenizer without encoding them, as the BPE trainer needs."""

import numpy as np

from hf_dnatok.engines.cpu import CPU, for_cpu
from hf_dnatok.kernels.fields import UNNORMALIZED, Array, ix
from hf_dnatok.kernels.words import FORWARD_PLANE, PLANE_PADDING, PLANES, STARTS_WORD, WordTables, mark_words
from hf_dnatok.runtime.jit import jit

_mark_words = for_cpu(mark_words)


@jit
def _find_starts(
    lexer: WordTables, text: Array, offsets: Array, planes: Array, starts: Array, unsure: Array
) -> int:
    """Write where the words of each row start, and whether NFC may change it. Return the number of words."""
    found = 0
    for row in range(len(unsure)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        unsure[row] = _mark_words(text, start, size, planes, 0, lexer) & UNNORMALIZED != 0
        states = planes[FORWARD_PLANE * (size + PLANE_PADDING) :]
        for at in range(size):
            starts[ix(found)] = start + at
            found += states[ix(at)] >= STARTS_WORD
    return found


def word_bounds(lexer: WordTables, text: bytes, offsets: Array) -> tuple[Array, Array]:
    """Return the bounds of the words in the rows of `text`, and the rows that NFC may change."""
    planes = np.empty(PLANES * (np.diff(offsets).max() + PLANE_PADDING), np.uint8)
    bounds, unsure = CPU.empty(len(text) + 1, np.int64), np.empty(len(offsets) - 1, np.uint8)
    words = _find_starts(lexer, np.frombuffer(text, np.uint8), offsets, planes, bounds, unsure)
    bounds[words] = len(text)
    return bounds[: words + 1], np.flatnonzero(unsure)
