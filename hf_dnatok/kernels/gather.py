"""Copy rows of bytes into one buffer, as they are or as their reverse complement."""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import (
    BOUNDARY,
    CASE_BIT,
    UNMAPPED,
    WIDTH,
    A,
    Array,
    C,
    G,
    N,
    T,
    bisect,
    ix,
    uint8,
)


def _mirror_bases(text: Array, mirror: int, complements: Array, gathered: Array, low: int, high: int) -> bool:
    """Reverse-complement by comparisons, which vectorize. Return whether all bytes were in ACGTN."""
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
    """Copy each row from `text[starts[r]]` to `gathered[bounds[r]]`. An item is `block` bytes of output.

    A row whose mark is REVERSED is reversed and mapped through `complements`. If a byte has no complement,
    which that table gives as BOUNDARY, the row's mark is changed to UNMAPPED.
    """
    lane = thread % WIDTH
    low = first * block
    high = min(last * block, len(gathered))
    for r in range(bisect(bounds, 0, len(starts), low), bisect(bounds, 0, len(starts), high - 1) + 1):
        begin, end = max(bounds[r], low) + lane, min(bounds[r + 1], high)
        if marks[r] > 0:
            mirror = starts[r] + bounds[r + 1] - 1
            if not _mirror_bases(text, mirror, complements, gathered, begin, end):
                for i in range(begin, end, WIDTH):
                    gathered[ix(i)] = complements[ix(text[ix(mirror - i)])]
                    if gathered[ix(i)] == BOUNDARY:
                        marks[r] = UNMAPPED
        else:
            shift = starts[r] - bounds[r]
            for i in range(begin, end, WIDTH):
                gathered[ix(i)] = text[ix(i + shift)]


cooperative(gather_rows)
