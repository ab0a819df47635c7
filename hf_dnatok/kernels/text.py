"""Copy rows of bytes into one buffer, as they are or as their reverse complement."""

import numpy as np

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import BOUNDARY, CASE_BIT, WIDTH, A, Array, C, G, N, T, ix, uint8
from hf_dnatok.kernels.seams import find

REVERSED = np.uint8(1)
UNMAPPED = np.uint8(2)


def _mirror_bases(text: Array, mirror: int, complements: Array, gathered: Array, low: int, high: int) -> bool:
    """Complement by comparing, which a CPU does many at a time. Says whether that was all of the bytes."""
    a, c, g, t, n = complements[A], complements[C], complements[G], complements[T], complements[N]
    others = max(max(a, c), max(max(g, t), n)) == BOUNDARY
    for i in range(low, high, WIDTH):
        byte = text[ix(mirror - i)]
        base = uint8(byte & ~CASE_BIT)
        paired = a if base == A else c if base == C else g if base == G else t if base == T else n
        gathered[ix(i)] = uint8(paired | byte & CASE_BIT)
        others |= (base != A) & (base != C) & (base != G) & (base != T) & (base != N)
    return not others


def gather_rows(
    first: int,
    last: int,
    thread: int,
    block: int,
    text: Array,
    starts: Array,
    bounds: Array,
    complements: Array,
    gathered: Array,
    marks: Array,
) -> None:
    """Copy row `r` to `bounds[r]`, `block` bytes to an item.

    A row that is marked is reversed and mapped through `complements`. If that maps one of its bytes to
    BOUNDARY, its mark goes from REVERSED to UNMAPPED.
    """
    lane = thread % WIDTH
    low = first * block
    high = min(last * block, len(gathered))
    for r in range(find(bounds, 0, len(starts), low), find(bounds, 0, len(starts), high - 1) + 1):
        a = max(bounds[r], low) + lane
        b = min(bounds[r + 1], high)
        if marks[r] > 0:
            mirror = starts[r] + bounds[r + 1] - 1
            if not _mirror_bases(text, mirror, complements, gathered, a, b):
                for i in range(a, b, WIDTH):
                    gathered[ix(i)] = complements[ix(text[ix(mirror - i)])]
                    if gathered[ix(i)] == BOUNDARY:
                        marks[r] = UNMAPPED
        else:
            shift = starts[r] - bounds[r]
            for i in range(a, b, WIDTH):
                gathered[ix(i)] = text[ix(i + shift)]


cooperative(gather_rows)
