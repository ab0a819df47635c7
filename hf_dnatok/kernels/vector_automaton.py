"""The automaton's scan and walk in their vector form, for a CPU on which VECTORS is set.

Both leave their results where the scalar form does, which then goes on with rare tokens and
seams. Their working memory is the thread's `spare` cells of `steps`, which follow those of its tile.
"""

from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.fields import (
    FRESH,
    ID_MASK,
    KMER_OVERLAP,
    LENGTH_BITS,
    LENGTH_MASK,
    SILENT,
    Array,
    AutomatonTables,
    TokenBuffers,
    int32,
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.simd import (
    ASCII,
    BLOCK,
    WORDS,
    Vector,
    bits_of,
    cast,
    gather_stored,
    head,
    lane_numbers,
    lane_of,
    load,
    lowest_bit,
    permute,
    reinterpret,
    spread,
    store,
    store_part,
    transpose,
    where,
)

# The scan's lanes come in groups, one vector each. With 2 groups the lookups wait, and 8 are no faster.
_GROUPS = 4
_LEAST_LENGTH = 32  # a short tile has fewer groups, so that lanes are about this long
_SQUARE = WORDS * WORDS
# The scan's spare cells: each lane's next index in the table, a square of steps for each group, and the text.
_SQUARES = _GROUPS * WORDS
_TEXT = _SQUARES + _GROUPS * _SQUARE
SCAN_SLACK = _TEXT + _GROUPS * _SQUARE  # the cells by which any of its arrays may exceed a tile

_HALF = BLOCK // 2  # the steps in the longest table that `permute` takes
_LONG = 128  # the walk adds lengths as bytes, so it leaves a chunk with a token this long to the scalar form


def _column_numbers(automaton: AutomatonTables) -> Vector:
    """Return the number of each ASCII byte's column. The product is exact, as a table is below 2^32 cells."""
    reciprocal = (1 << 32) // len(automaton.outputs) + 1
    return cast(cast(load(automaton.columns, 0, ASCII), int64) * reciprocal >> 32, uint8)


def _transpose_text(
    automaton: AutomatonTables, staged: Array, base: int, groups: int, length: int, steps: Array, target: int
) -> None:
    """Write the column numbers of the lanes' bytes from `steps[target]` on, in the order of `_columns`."""
    numbers, foreign = _column_numbers(automaton), automaton.columns[ASCII] // len(automaton.outputs)
    lanes = lane_numbers()
    by_offset = (lanes & 15) * 4 + (lanes >> 4)  # from 16 lanes of 4 bytes to 4 offsets of 16 lanes
    for offset in range(0, length + WORDS, BLOCK):
        square = target + offset * 4 * _GROUPS
        for group in range(groups):
            start = base + group * WORDS * length + offset
            transpose(staged, start, length, steps, square + group * WORDS, _GROUPS * WORDS)
        for cell in range(square, square + _GROUPS * _SQUARE, WORDS):
            text = permute(reinterpret(load(steps, cell, WORDS), uint8), by_offset)
            store(steps, cell, reinterpret(where(text < ASCII, permute(numbers, text), foreign), int32))


def _columns(steps: Array, text: int, group: int, offset: int, states: int) -> Vector:
    """Return where the columns start for the bytes at `offset` in the lanes of a group."""
    cell = text + (offset >> 2) * _GROUPS * WORDS + group * WORDS + (offset & 3) * 4
    return cast(reinterpret(load(steps, cell, 4), uint8), int32) * states


def _scan_groups(
    automaton: AutomatonTables, steps: Array, base: int, spare: int, groups: int, length: int
) -> None:
    """Scan all lanes in step. Each lookup's index is stored a round ahead, for `gather_stored` to read."""
    states = len(automaton.outputs)
    for group in range(groups):
        store(steps, spare + group * WORDS, _columns(steps, spare + _TEXT, group, length + WORDS - 1, states))
    for low in range(length, -1, -WORDS):
        for offset in range(low + WORDS - 1, low - 1, -1):
            for group in range(groups):
                found = gather_stored(automaton.table, steps, spare + group * WORDS)
                store(steps, spare + _SQUARES + group * _SQUARE + (offset - low) * WORDS, found)
                indices = (found >> LENGTH_BITS) + _columns(steps, spare + _TEXT, group, offset - 1, states)
                store(steps, spare + group * WORDS, indices)
        for group in range(groups if low < length else 0):
            square, start = spare + _SQUARES + group * _SQUARE, base + group * WORDS * length + low
            transpose(steps, square, WORDS, steps, start, length)


def scan_in_vectors(
    automaton: AutomatonTables, staged: Array, steps: Array, base: int, spare: int, size: int
) -> int:
    """Compute the steps of `size` staged bytes in lanes, whose seams may be wrong. Return their length.

    The text is transposed, so that a vector holds one byte of each of 16 lanes, and the steps are transposed
    back a square at a time. A lane starts 16 bytes into the next, which mostly finds it the true state.
    """
    groups = min(size // (WORDS * _LEAST_LENGTH) + 1, _GROUPS)
    length = (size // (groups * _SQUARE) + 1) * WORDS
    _transpose_text(automaton, staged, base, groups, length, steps, spare + _TEXT)
    _scan_groups(automaton, steps, base, spare, groups, length)
    return length


def _low_bytes(left: Vector, right: Vector, itemsize: int) -> Vector:
    """Return the lowest byte of each of 64 steps. With a constant `itemsize`, LLVM emits more shuffles."""
    lanes = lane_numbers()
    low = permute(reinterpret(left, uint8), lanes * itemsize)
    return where(lanes < _HALF, low, permute(reinterpret(right, uint8), lanes * itemsize))


def _jump_if(bit: int, jumps: Vector, trail: Vector) -> Vector:
    """Move on by `jumps` those lanes of `trail` whose number has `bit`."""
    return where(lane_numbers() & bit != 0, permute(jumps, trail), trail)


def _list_tokens(steps: Array, p: int, stop: int, states: int, starts: int) -> tuple[int, int]:
    """List the tokens from cell `p` up to `stop`. Return (their number, the cell after them).

    Their states go to `steps` from cell `states` on. Unless `starts` is 0, their own cells go there too, from
    that one on. If a token is too long for this, the number is 0.

    In a block of 64 steps, `one` holds where the token after each starts, or the token's own start if it is
    the last. Permuting that by itself gives jumps of `two` tokens, and so on. Lane `n` of the trail takes the
    jumps that add up to `n`. Only `p` passes from one block to the next, so the blocks overlap in time.
    """
    lanes, count, seen = lane_numbers(), 0, spread(int32(0), _HALF)
    for block in range(p & -BLOCK, stop, BLOCK):
        size = min(stop - block, BLOCK)
        left, right = load(steps, block, _HALF), load(steps, block + _HALF, _HALF)
        seen = seen | left | right
        after = lanes + (_low_bytes(left, right, steps.itemsize) & (_LONG - 1))
        one = where(after < size, after, lanes)
        two = permute(one, one)
        four = permute(two, two)
        eight = permute(four, four)
        sixteen = permute(eight, eight)
        while p < block + size:  # more than once only where tokens are short
            trail = _jump_if(2, two, _jump_if(1, one, spread(uint8(p - block), BLOCK)))
            trail = cast(head(_jump_if(8, eight, _jump_if(4, four, trail)), WORDS), int32)
            taken = where(trail < _HALF, permute(left, trail), permute(right, trail))
            last = lane_of(sixteen, p - block)
            step = steps[ix(block + last)]
            store(steps, states + count, taken >> LENGTH_BITS)
            steps[ix(states + count + WORDS)] = step >> LENGTH_BITS
            if starts:
                store(steps, starts + count, trail + block)
                steps[ix(starts + count + WORDS)] = block + last
            count += min(lowest_bit(bits_of(trail == last)), WORDS) + 1
            p = block + last + (step & LENGTH_MASK)
    if count > 0:  # `gather_stored` reads whole vectors, and a repeat of the first token adds no flag
        store(steps, states + count, spread(steps[ix(states)], WORDS))
    return 0 if bits_of(seen & (LENGTH_MASK & -_LONG) != 0) else count, p


def walk_blocks(
    outputs: Array, steps: Array, base: int, spare: int, chunks: Array, c: int, tokens: TokenBuffers
) -> int:
    """Walk chunk `c` from WALKED to its GOAL, and return the flags seen.

    If a token needs the scalar walk, such as one after which a piece starts, the chunk is left as it was.
    """
    ids, spans = tokens
    p, stop = base + chunks[c, chunk.WALKED], base + chunks[c, chunk.GOAL]
    slot = chunks[c, chunk.SLOT] + chunks[c, chunk.COUNT]
    starts = spare + stop - p + _HALF if len(spans) > 0 else 0
    count, p = _list_tokens(steps, p, stop, spare, starts)
    seen = spread(int32(0), WORDS)
    for t in range(0, count, WORDS):
        found = gather_stored(outputs, steps, spare + t)
        store_part(ids, slot + t, found & ID_MASK, count - t)
        seen = seen | found
    flags = 0
    for lane in range(WORDS):
        flags |= lane_of(seen, lane)
    if count == 0 or flags & (FRESH | SILENT | KMER_OVERLAP if starts else FRESH):
        return 0
    for t in range(count if starts else 0):
        spans[ix(2 * (slot + t))] = steps[ix(starts + t)] - base  # `walk_spans` turns this into a span
    if flags & SILENT:
        listed, count = count, 0
        for t in range(listed):
            output = outputs[ix(steps[ix(spare + t)])]
            ids[ix(slot + count)] = output & ID_MASK
            count += int64(not output & SILENT)
    chunks[c, chunk.WALKED] = p - base
    chunks[c, chunk.COUNT] += count
    return flags
