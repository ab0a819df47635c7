"""The neighbours that one merge met, which say how it changed the count of every pair."""

import numpy as np

from hf_dnatok.runtime.jit import allocating, jit
from hf_dnatok.training.cells import Integers

LEFT, RIGHT = 0, 1


@jit
def note(tally: Integers, listed: int, entry: int, times: int) -> int:
    """Add to an entry, and return the new length of the list. The caller stores that at the end."""
    tally[1, np.uint64(listed + 1)] = entry
    listed += tally[0, np.uint64(entry)] == 0
    tally[0, np.uint64(entry)] += times
    return listed


@allocating
def entries(tally: Integers) -> Integers:
    return tally[1, 1 : tally[1, 0] + 1]


@allocating
def clear(tally: Integers) -> None:
    for entry in entries(tally):
        tally[0, entry] = 0
    tally[1, 0] = 0


@allocating
def pour(source: Integers, target: Integers) -> None:
    """Move everything in `source` to `target`."""
    for entry in entries(source):
        target[1, 0] = note(target, target[1, 0], entry, source[0, entry])
    clear(source)


def empty_tally(cell_count: int) -> Integers:
    """Row 0 counts each entry `2 * cell + side`. Row 1 lists the entries in use, after their number."""
    return np.zeros((2, 2 * cell_count + 2), np.int64)
