"""Join the tokens of a row's stretches of text and of DNA, which other kernels have encoded apart."""

from typing import NamedTuple

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import WIDTH, Array, TokenBuffers, TokenIndex, bisect, int64, ix


class Placement(NamedTuple):
    """Where the tokens of stretches of one kind go."""

    cells: Array  # the slot of each stretch's first token
    origins: Array  # where each stretch starts in its row, in characters; empty if spans are not wanted
    # What each id becomes, or empty if they stay. Only the last k-mer of a stretch can be short and so need
    # this table. All others just count up from its first entry.
    ids: Array


def place_tokens(
    first: int,
    last: int,
    thread: int,
    source: TokenBuffers,
    index: TokenIndex,
    placement: Placement,
    target: TokenBuffers,
) -> None:
    """Copy tokens from `source`, whose rows are stretches, to `target`. An item is a chunk of `source`."""
    row_chunks, before, slots = index
    cells, origins, ids = placement
    lane = thread % WIDTH
    shift = int64(ids[0]) if len(ids) > 0 else 0
    stretch = bisect(row_chunks, 0, len(cells), first)
    for c in range(first, last):
        if c == row_chunks[stretch + 1]:
            stretch += 1
        cell = cells[stretch] + before[c] - before[row_chunks[stretch]]
        slot, count = slots[c], before[c + 1] - before[c]
        for t in range(lane, count, WIDTH):
            target.ids[ix(cell + t)] = source.ids[ix(slot + t)] + shift
        if len(ids) > 0 and count > 0 and (count - 1) % WIDTH == lane:
            target.ids[ix(cell + count - 1)] = ids[ix(source.ids[ix(slot + count - 1)])]
        for i in range(lane, 2 * count if len(origins) > 0 else 0, WIDTH):
            target.spans[ix(2 * cell + i)] = source.spans[ix(2 * slot + i)] + origins[stretch]


cooperative(place_tokens)
