"""Join the tokens of a row's stretches of text and of DNA, which other kernels have encoded apart."""

from typing import NamedTuple

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import WIDTH, Array, TokenBuffers, TokenIndex, bisect, ix


class Placement(NamedTuple):
    """Where the tokens of stretches of one kind go."""

    cells: Array  # the slot of each stretch's first token
    origins: Array  # where each stretch starts in its row, in characters; empty if spans are not wanted
    ids: Array  # what each id becomes, or empty if they stay as they are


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
    stretch = bisect(row_chunks, 0, len(cells), first)
    for c in range(first, last):
        if c == row_chunks[stretch + 1]:
            stretch += 1
        cell = cells[stretch] + before[c] - before[row_chunks[stretch]]
        slot, count = slots[c], before[c + 1] - before[c]
        if len(ids) > 0:
            for t in range(lane, count, WIDTH):
                target.ids[ix(cell + t)] = ids[ix(source.ids[ix(slot + t)])]
        else:
            for t in range(lane, count, WIDTH):
                target.ids[ix(cell + t)] = source.ids[ix(slot + t)]
        for i in range(lane, 2 * count if len(origins) > 0 else 0, WIDTH):
            target.spans[ix(2 * cell + i)] = source.spans[ix(2 * slot + i)] + origins[stretch]


cooperative(place_tokens)
