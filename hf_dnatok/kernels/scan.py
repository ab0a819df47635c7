"""Scan right to left for the automaton's step at each byte, which says what token would start there.

A thread first copies ("stages") a tile of its chunks into scratch, where its cells start at `base`. Positions
`p` count from there.
"""

from typing import NamedTuple

from hf_dnatok.kernels.fields import (
    BOUNDARY,
    LANES,
    LENGTH_BITS,
    VECTORS,
    WIDTH,
    Array,
    AutomatonTables,
    bytes_at,
    int64,
    ix,
    uint32,
)
from hf_dnatok.kernels.simd import BLOCK, load_part, store_part
from hf_dnatok.kernels.vector_automaton import SCAN_SLACK, scan_in_vectors

# With a constant length, lanes need no register each, so more of them fit. GENA-LM scans a fifth faster.
FULL_LANES = 16
# With 1021, the lanes would share three sets of the cache, and a Zen 4 would scan for 40% longer.
FULL_TILE = FULL_LANES * 1005
# The vector form has 64 lanes, which each spend 16 bytes on finding their state, so its tile is longer.
TILE = 33 * 1024


class ScanScratch(NamedTuple):
    """The working memory of `encode_chunks`. Each thread has `scratch_cells` cells of each array."""

    staged: Array  # uint8: the text of several chunks, with a BOUNDARY after each
    steps: Array  # int32: the step at each staged byte
    tile: int  # the most bytes that are staged at once; the scalar form stops at FULL_TILE if it can
    warm: int  # how many bytes before a chunk are staged too, to guess its entry


def tile_cells(tile: int) -> int:
    """Return a CPU thread's cells for a tile. Twice as many spare cells follow, for the vector form."""
    return (tile + SCAN_SLACK + BLOCK) & -BLOCK


def scratch_cells(tile: int, lanes: int) -> int:
    """Return how many cells of scratch a thread has, on an engine whose LANES is `lanes`."""
    return 3 * tile_cells(tile) if lanes > 1 else tile + 3


def cell_of(base: int, position: int) -> int:
    """Return the scratch index of a position. The cells of the threads in a warp are interleaved."""
    return ix(base + position * WIDTH)


def advance(automaton: AutomatonTables, byte: int, step: int) -> int:
    """Return the step at `byte`, given the step to its right. Unsigned sums need no sign extension."""
    return int64(
        automaton.table[ix(uint32(uint32(automaton.columns[ix(byte)]) + (uint32(step) >> LENGTH_BITS)))]
    )


def stage(text: Array, source: int, size: int, staged: Array, base: int, filled: int) -> None:
    """Copy `size` bytes of text from `source` to the staged position `filled`, and add a BOUNDARY."""
    copied = 0
    if WIDTH > 1:  # in a CPU's scalar form, LLVM vectorizes the last loop
        copied = size & -8
        for i in range(0, copied, 8):
            word = bytes_at(text, source + i, 8)
            for j in range(8):
                staged[cell_of(base, filled + i + j)] = ix(word) >> ix(8 * j)
    if VECTORS:
        for i in range(0, size, BLOCK):
            store_part(staged, base + filled + i, load_part(text, source + i, BLOCK, size - i), size - i)
    else:
        for i in range(copied, size):
            staged[cell_of(base, filled + i)] = text[ix(source + i)]
    staged[cell_of(base, filled + size)] = BOUNDARY


def settle(automaton: AutomatonTables, scratch: ScanScratch, base: int, low: int, high: int) -> None:
    """Rescan leftwards from the step at `high`, until the result agrees with the stored steps."""
    staged, steps = scratch.staged, scratch.steps
    step = int64(steps[cell_of(base, high)])
    for p in range(high - 1, low - 1, -1):
        step = advance(automaton, staged[cell_of(base, p)], step)
        if step == steps[cell_of(base, p)]:
            break
        steps[cell_of(base, p)] = step


def _scan_lanes(
    automaton: AutomatonTables, scratch: ScanScratch, base: int, size: int, lanes: int, length: int
) -> int:
    """Compute the steps of `size` staged bytes, in lanes that start from state 0. Return their `length`."""
    staged, steps = scratch.staged, scratch.steps
    for p in range(size, length * lanes):
        staged[cell_of(base, p)] = BOUNDARY
    for lane in range(lanes):
        steps[cell_of(base, (lane + 1) * length)] = 0
    for offset in range(length - 1, -1, -1):
        for lane in range(lanes):
            p = lane * length + offset
            byte, right = staged[cell_of(base, p)], steps[cell_of(base, p + 1)]
            steps[cell_of(base, p)] = advance(automaton, byte, right)
    return length


def scan_tile(automaton: AutomatonTables, scratch: ScanScratch, base: int, size: int) -> None:
    """Compute the steps of `size` staged bytes in lanes, and then correct each lane from the one after it."""
    if VECTORS:
        spare = base + tile_cells(scratch.tile)
        length = scan_in_vectors(automaton, scratch.staged, scratch.steps, base, spare, size)
    elif LANES > 1 and size <= FULL_TILE and size > FULL_TILE * 7 // 8:
        length = _scan_lanes(automaton, scratch, base, size, FULL_LANES, FULL_TILE // FULL_LANES)
    else:  # an odd length puts the lanes in different cache sets
        length = _scan_lanes(automaton, scratch, base, size, LANES, ((size + LANES - 1) // LANES) | 1)
    if LANES > 1:
        for high in range((size - 1) // length * length, 0, -length):
            settle(automaton, scratch, base, high - length, high)
