"""Outputs that follow from the laid-out offsets and the text, which has one byte for each character.

All take the same arguments, and write into a plane that already holds their fill. An item is `block` cells.
`cells` is the CELL column of `segments`, as an array that can be searched.
"""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.formats import WIDTH, Array, bytes_at, int64, ix
from hf_dnatok.kernels.seams import find

# A segment is the tokens of one sequence in one output row. Its columns:
CELL = 0  # of its first token
TOKENS = 1  # how many it has
PLACE = 2  # of its first token within the output row
SOURCE = 3  # where its text starts
TARGET = 4  # where the first character of that text lies in a plane of bases
STEP = 5  # from there to the next character's place: -1 on the reverse strand
SEGMENT_FIELDS = 6

LOWER_A = 97
LETTERS = 26
RUN = 12  # bases written at once for a token: 8 are a tenth slower for GENA-LM, and 16 for 6-mers
ONES = 0x0101010101010101


def map_bases(
    first: int,
    last: int,
    thread: int,
    block: int,
    text: Array,
    segments: Array,
    cells: Array,
    offsets: Array,
    plane: Array,
) -> None:
    """Each base's token. Where spans overlap, that is the last one that starts at or before it."""
    for s in range(
        find(cells, 0, len(cells), first * block), find(cells, 0, len(cells), last * block - 1) + 1
    ):
        start = cells[s]
        stop = start + segments[s, TOKENS]
        shift = segments[s, PLACE] - start
        target = segments[s, TARGET]
        step = segments[s, STEP]
        low = max(start, first * block)
        high = min(stop, last * block)
        # Up to here, each base is written in order by this thread alone.
        own = int64(offsets[ix(2 * high - 2)]) if WIDTH == 1 and low < high else int64(0)
        for cell in range(low + thread % WIDTH, high, WIDTH):
            i = int64(offsets[ix(2 * cell)])
            end = int64(offsets[ix(2 * cell + 1)])
            following = int64(offsets[ix(2 * cell + 2)]) if cell + 1 < stop else end
            if following == i + 1 and following <= end:
                plane[ix(target + i * step)] = cell + shift
            elif (
                following <= min(end, i + RUN) and i + RUN <= own
            ):  # too many, but with no loop to mispredict
                lowest = target + i if step > 0 else target - i - RUN + 1
                for j in range(RUN):
                    plane[ix(lowest + j)] = cell + shift
            else:
                while i < following:
                    plane[ix(target + i * step)] = cell + shift if i < end else -1
                    i += 1


def _count_lower(word: int) -> int:
    """Among eight bytes of ASCII. Each sum carries into a byte's top bit if the byte is at least a bound."""
    from_a = ix(word) + ix(ONES * (128 - LOWER_A))
    past_z = ix(word) + ix(ONES * (128 - LOWER_A - LETTERS))
    return int64((((from_a & ~past_z) >> ix(7) & ix(ONES)) * ix(ONES)) >> ix(56))


def share_lower_case(
    first: int,
    last: int,
    thread: int,
    block: int,
    text: Array,
    segments: Array,
    cells: Array,
    offsets: Array,
    plane: Array,
) -> None:
    """The share of each token's characters that are lower case."""
    for s in range(
        find(cells, 0, len(cells), first * block), find(cells, 0, len(cells), last * block - 1) + 1
    ):
        start = cells[s]
        stop = start + segments[s, TOKENS]
        source = segments[s, SOURCE]
        end = int64(offsets[ix(2 * stop - 1)]) if stop > start else int64(0)  # past which nothing may be read
        for cell in range(max(start, first * block) + thread % WIDTH, min(stop, last * block), WIDTH):
            a = int64(offsets[ix(2 * cell)])
            b = int64(offsets[ix(2 * cell + 1)])
            if b - a == 1:
                plane[ix(cell)] = int64(ix(int64(text[ix(source + a)]) - LOWER_A) < ix(LETTERS))
            elif b - a <= 8 and a + 8 <= end:  # with no loop, whose length the CPU would guess wrong
                word = bytes_at(text, source + a, 8) & ~(-1 << 4 * (b - a) << 4 * (b - a))
                plane[ix(cell)] = _count_lower(word) / max(1, b - a)
            else:
                lower = 0
                for i in range(source + a, source + b):
                    lower += int64(ix(int64(text[ix(i)]) - LOWER_A) < ix(LETTERS))
                plane[ix(cell)] = lower / max(1, b - a)


cooperative(map_bases)
cooperative(share_lower_case)
