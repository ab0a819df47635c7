"""Copy rows of bytes into one buffer, as they are or as their reverse complement."""

import numpy as np

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.formats import BOUNDARY, WIDTH, Array, ix
from hf_dnatok.kernels.seams import find

REVERSED = np.uint8(1)
UNMAPPED = np.uint8(2)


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
            for i in range(a, b, WIDTH):
                gathered[ix(i)] = complements[ix(text[ix(mirror - i)])]
            found = False
            for i in range(a, b, WIDTH):
                found |= gathered[ix(i)] == BOUNDARY
            if found:
                marks[r] = UNMAPPED
        else:
            shift = starts[r] - bounds[r]
            for i in range(a, b, WIDTH):
                gathered[ix(i)] = text[ix(i + shift)]


cooperative(gather_rows)
