"""Copy rows of bytes into one buffer, as they are or as their reverse complement."""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.formats import BOUNDARY, WIDTH, Array, ix
from hf_dnatok.kernels.seams import find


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
    awkward: Array,
) -> None:
    """Copy row `r` to `bounds[r]`, `block` bytes to an item.

    If `complements` has entries, rows are reversed and mapped through it, and those with a byte that
    maps to BOUNDARY are marked in `awkward`.
    """
    lane = thread % WIDTH
    low = first * block
    high = min(last * block, len(gathered))
    for r in range(find(bounds, 0, len(starts), low), find(bounds, 0, len(starts), high - 1) + 1):
        a = max(bounds[r], low) + lane
        b = min(bounds[r + 1], high)
        if len(complements) > 0:
            mirror = starts[r] + bounds[r + 1] - 1
            for i in range(a, b, WIDTH):
                gathered[ix(i)] = complements[ix(text[ix(mirror - i)])]
            found = False
            for i in range(a, b, WIDTH):
                found |= gathered[ix(i)] == BOUNDARY
            if found:
                awkward[r] = True
        else:
            shift = starts[r] - bounds[r]
            for i in range(a, b, WIDTH):
                gathered[ix(i)] = text[ix(i + shift)]


cooperative(gather_rows)
