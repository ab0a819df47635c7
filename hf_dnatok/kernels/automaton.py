"""Run the automaton: scan right to left for the token that starts at each byte, then walk left to right.

A thread first copies ("stages") its chunks into scratch, where its cells start at `base`. Positions `p`
count from there. A `place` is twice a position, plus 1 if a piece starts at it.
"""

from typing import NamedTuple

from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.chunk import continues
from hf_dnatok.kernels.fields import (
    BOUNDARY,
    FRESH,
    FRESH_COLUMN,
    GLUE,
    ID_MASK,
    KMER_OVERLAP,
    LANES,
    LENGTH_BITS,
    LENGTH_MASK,
    NEWLINE,
    PREFIXED,
    RARE,
    REFUSE,
    SILENT,
    UNIT,
    VECTORS,
    WIDTH,
    Array,
    AutomatonTables,
    TokenBuffers,
    bytes_at,
    int64,
    ix,
    uint32,
)
from hf_dnatok.kernels.simd import BLOCK, load_part, store_part
from hf_dnatok.kernels.vector_automaton import SCAN_SLACK, scan_lanes, walk_blocks

# With a constant length, lanes need no register each, so more of them fit. GENA-LM scans a fifth faster.
FULL_LANES = 16
# With 1021, the lanes would share three sets of the cache, and a Zen 4 would scan for 40% longer.
FULL_TILE = FULL_LANES * 1005
# The vector form has 64 lanes, which each spend 16 bytes on finding their state, so its tile is longer.
TILE = 33 * 1024
TOGETHER = 4  # chunks that `_walk_together` interleaves


class ScanScratch(NamedTuple):
    """The working memory of `encode_chunks`. Each thread has `scratch_cells` cells of each array."""

    staged: Array  # uint8: the text of several chunks, with a BOUNDARY after each
    steps: Array  # int32: the step at each staged byte
    tile: int  # the most bytes that are staged at once; the scalar form stops at FULL_TILE if it can
    warm: int  # how many bytes before a chunk are staged too, to guess its entry


def _tile_cells(tile: int) -> int:
    """Return a CPU thread's cells for a tile. Twice as many spare cells follow, for the vector form."""
    return (tile + SCAN_SLACK + BLOCK) & -BLOCK


def scratch_cells(tile: int, lanes: int) -> int:
    """Return how many cells of scratch a thread has, on an engine whose LANES is `lanes`."""
    return 3 * _tile_cells(tile) if lanes > 1 else tile + 3


def _at(base: int, position: int) -> int:
    """Return the scratch index of a position. The cells of the threads in a warp are interleaved."""
    return ix(base + position * WIDTH)


def advance(automaton: AutomatonTables, byte: int, step: int) -> int:
    """Return the step at `byte`, given the step to its right. Unsigned sums need no sign extension."""
    return int64(
        automaton.table[ix(uint32(uint32(automaton.columns[ix(byte)]) + (uint32(step) >> LENGTH_BITS)))]
    )


def _settle(automaton: AutomatonTables, scratch: ScanScratch, base: int, low: int, high: int) -> None:
    """Rescan leftwards from the step at `high`, until the result agrees with the stored steps."""
    staged, steps = scratch.staged, scratch.steps
    step = int64(steps[_at(base, high)])
    for p in range(high - 1, low - 1, -1):
        step = advance(automaton, staged[_at(base, p)], step)
        if step == steps[_at(base, p)]:
            break
        steps[_at(base, p)] = step


def _scan_lanes(
    automaton: AutomatonTables, scratch: ScanScratch, base: int, size: int, lanes: int, length: int
) -> int:
    """Compute the steps of `size` staged bytes, in lanes that start from state 0. Return their `length`."""
    staged, steps = scratch.staged, scratch.steps
    for p in range(size, length * lanes):
        staged[_at(base, p)] = BOUNDARY
    for lane in range(lanes):
        steps[_at(base, (lane + 1) * length)] = 0
    for offset in range(length - 1, -1, -1):
        for lane in range(lanes):
            p = lane * length + offset
            steps[_at(base, p)] = advance(automaton, staged[_at(base, p)], steps[_at(base, p + 1)])
    return length


def _scan(automaton: AutomatonTables, scratch: ScanScratch, base: int, size: int) -> None:
    """Compute the steps of `size` staged bytes in lanes, and then correct each lane from the one after it."""
    if VECTORS:
        length = scan_lanes(
            automaton, scratch.staged, scratch.steps, base, base + _tile_cells(scratch.tile), size
        )
    elif LANES > 1 and size <= FULL_TILE and size > FULL_TILE * 7 // 8:
        length = _scan_lanes(automaton, scratch, base, size, FULL_LANES, FULL_TILE // FULL_LANES)
    else:  # an odd length puts the lanes in different cache sets
        length = _scan_lanes(automaton, scratch, base, size, LANES, ((size + LANES - 1) // LANES) | 1)
    if LANES > 1:
        for high in range((size - 1) // length * length, 0, -length):
            _settle(automaton, scratch, base, high - length, high)


def _follow(automaton: AutomatonTables, step: int, place: int) -> tuple[int, int]:
    """Return the output of the token at `place`, whose step is `step`, and the place after the token."""
    taken = int64(step)
    if place & 1:
        taken = advance(automaton, FRESH_COLUMN, taken)
    output = int64(automaton.outputs[ix(taken >> LENGTH_BITS)])
    return output, (place | 1) + 2 * (taken & LENGTH_MASK) - int64((output & FRESH) == 0)


def _walk(
    automaton: AutomatonTables, steps: Array, base: int, place: int, stop: int, ids: Array, slot: int
) -> tuple[int, int, int]:
    """Emit the ids from `place` up to position `stop`. Return (next slot, next place, flags seen)."""
    outputs = automaton.outputs
    flags = 0
    while place < 2 * stop:
        output, place = _follow(automaton, steps[_at(base, place >> 1)], place)
        flags |= output
        if not output & SILENT:
            ids[ix(slot)] = output & ID_MASK
            slot += 1
        if place & 1:
            continue
        # The fast path, for as long as no token needs `_follow`.
        p = place >> 1
        while p < stop:
            step = int64(steps[_at(base, p)])
            output = int64(outputs[ix(step >> LENGTH_BITS)])
            if not output & RARE:
                ids[ix(slot)] = output & ID_MASK
                slot += 1
                p += step & LENGTH_MASK
            elif output & UNIT:
                kind = output & ~ID_MASK
                shift = slot - p
                while (output & ~ID_MASK) == kind:  # with length 1, loads do not wait for each other
                    ids[ix(p + shift)] = output & ID_MASK
                    p += 1
                    if p == stop:
                        break
                    output = int64(outputs[ix(steps[_at(base, p)] >> LENGTH_BITS)])
                flags |= kind
                if not kind & SILENT:
                    slot = p + shift
            else:
                break
        place = 2 * p
    return slot, place, flags


def _write_token(output: int, p: int, tokens: TokenBuffers, slot: int) -> None:
    tokens.ids[ix(slot)] = output & ID_MASK
    if len(tokens.spans) > 0:
        tokens.spans[ix(2 * slot)] = p  # `_walk_spans` turns this into a span


def _take(
    outputs: Array, steps: Array, base: int, p: int, tokens: TokenBuffers, slot: int
) -> tuple[int, int]:
    """Emit the token at `p`, ignoring its flags. Return (its RARE flags, the next position)."""
    step = uint32(steps[_at(base, p)])
    output = int64(outputs[ix(step >> LENGTH_BITS)])
    _write_token(output, p, tokens, slot)
    return output & RARE, p + (step & LENGTH_MASK)


def _progress(chunks: Array, c: int) -> tuple[int, int, int]:
    slot = chunks[ix(c), chunk.SLOT] + chunks[ix(c), chunk.COUNT]
    return chunks[ix(c), chunk.WALKED], chunks[ix(c), chunk.GOAL], slot


def _save_progress(chunks: Array, c: int, p: int, slot: int) -> None:
    chunks[ix(c), chunk.WALKED] = p
    chunks[ix(c), chunk.COUNT] = slot - chunks[ix(c), chunk.SLOT]


def _walk_together(
    outputs: Array, steps: Array, base: int, chunks: Array, begin: int, end: int, tokens: TokenBuffers
) -> None:
    """Walk the chunks from `begin` to `end`, four at a time, so that their loads overlap.

    A chunk that ends or meets a rare token is replaced by the next, and is left for `_finish`. When no chunk
    is left to take, two of the four walks follow the same chunk and write the same ids.
    """
    a, b, c, d = begin, begin + 1, min(begin + 2, end - 1), min(begin + 3, end - 1)
    for coming in range(d + 1, end + 4):
        pa, goal_a, slot_a = _progress(chunks, a)
        pb, goal_b, slot_b = _progress(chunks, b)
        pc, goal_c, slot_c = _progress(chunks, c)
        pd, goal_d, slot_d = _progress(chunks, d)
        n = rare_a = rare_b = rare_c = 0
        while pa < goal_a and pb < goal_b and pc < goal_c and pd < goal_d:
            rare_a, after_a = _take(outputs, steps, base, pa, tokens, slot_a + n)
            rare_b, after_b = _take(outputs, steps, base, pb, tokens, slot_b + n)
            rare_c, after_c = _take(outputs, steps, base, pc, tokens, slot_c + n)
            rare_d, after_d = _take(outputs, steps, base, pd, tokens, slot_d + n)
            if rare_a | rare_b | rare_c | rare_d:
                break
            pa, pb, pc, pd, n = after_a, after_b, after_c, after_d, n + 1
        _save_progress(chunks, a, pa, slot_a + n)
        _save_progress(chunks, b, pb, slot_b + n)
        _save_progress(chunks, c, pc, slot_c + n)
        _save_progress(chunks, d, pd, slot_d + n)
        if rare_a or pa >= goal_a:
            a = coming if coming < end else b
        elif rare_b or pb >= goal_b:
            b = coming if coming < end else c
        elif rare_c or pc >= goal_c:
            c = coming if coming < end else d
        else:
            d = coming if coming < end else a


def _walk_spans(
    automaton: AutomatonTables,
    steps: Array,
    base: int,
    place: int,
    text: Array,
    chunks: Array,
    c: int,
    tokens: TokenBuffers,
) -> tuple[int, int, int]:
    """Do as `_walk` for chunk `c`, whose first COUNT tokens end at `place`, and write all its spans."""
    ids, spans = tokens
    origin, stop = chunks[c, chunk.ORIGIN], chunks[c, chunk.GOAL]
    shift = chunks[c, chunk.STOP] - origin - stop  # from a staged position to one in the row
    slot = chunks[c, chunk.SLOT]
    start = chunk.GUESS
    if chunks[c, chunk.COUNT] > 0:
        if chunks[c, chunk.ENTRY] & 1:
            start = spans[ix(2 * slot)] + shift
        for remaining in range(chunks[c, chunk.COUNT] - 1, -1, -1):
            end = (int64(spans[ix(2 * slot + 2)]) if remaining else place >> 1) + shift
            spans[ix(2 * slot)] = start
            spans[ix(2 * slot + 1)] = end
            start = end
            slot += 1
    flags = 0
    while place < 2 * stop:
        here = (place >> 1) + shift
        if place & 1:
            start = here
        output, place = _follow(automaton, steps[_at(base, place >> 1)], place)
        flags |= output
        end = (place >> 1) + shift
        if not output & SILENT:
            if output & PREFIXED and here > 0 and text[ix(origin + here - 1)] == NEWLINE:
                start = here - 1  # Rust aligns a prefix with the line feed before it
            ids[ix(slot)] = output & ID_MASK
            spans[ix(2 * slot)] = here if output & KMER_OVERLAP else start
            spans[ix(2 * slot + 1)] = here + automaton.overlap if output & KMER_OVERLAP else end
            slot += 1
        if not output & GLUE:
            start = end
    chunks[c, chunk.SPAN_START] = start
    return slot, place, flags


def _stored_exit(steps: Array, base: int, place: int) -> int:
    return (int64(steps[_at(base, place >> 1)]) >> (16 * (place & 1))) & 0xFFFF


def _map_exits(
    automaton: AutomatonTables, steps: Array, base: int, start: int, stop: int, maps: Array, c: int
) -> None:
    """Write to `maps[c]` the exit that chunk `c` takes for each possible entry.

    From right to left, each step is overwritten by two 16-bit exits: without and with a piece starting there.
    """
    for p in range(stop - 1, start - 1, -1):
        step = int64(steps[_at(base, p)])
        after = p + (step & LENGTH_MASK)
        usual = advance(automaton, FRESH_COLUMN, step) == step
        if usual and after < stop and not automaton.outputs[ix(step >> LENGTH_BITS)] & FRESH:
            steps[_at(base, p)] = (steps[_at(base, after)] & 0xFFFF) * 0x10001  # both exits are the same
            continue
        exits = 0
        for fresh in range(2):
            _output, place = _follow(automaton, step, 2 * p + fresh)
            if place >= 2 * stop:
                exits |= (place - 2 * stop) << (16 * fresh)
            else:
                exits |= _stored_exit(steps, base, place) << (16 * fresh)
            steps[_at(base, p)] = exits
    for entry in range(maps.shape[1]):
        place = 2 * start + entry
        maps[c, entry] = place - 2 * stop if place >= 2 * stop else _stored_exit(steps, base, place)


def _warm_start(chunks: Array, c: int, warm: int) -> int:
    """Return where to start staging chunk `c`. To guess its entry, it walks up to START from there."""
    return max(chunks[c, chunk.ORIGIN], chunks[c, chunk.START] - warm)


def _stage(text: Array, source: int, size: int, staged: Array, base: int, filled: int) -> None:
    """Copy `size` bytes of text from `source` to the staged position `filled`, and add a BOUNDARY."""
    copied = 0
    if WIDTH > 1:  # for a CPU, LLVM vectorizes the last loop
        copied = size & -8
        for i in range(0, copied, 8):
            word = bytes_at(text, source + i, 8)
            for j in range(8):
                staged[_at(base, filled + i + j)] = ix(word) >> ix(8 * j)
    if VECTORS:
        for i in range(0, size, BLOCK):
            store_part(staged, base + filled + i, load_part(text, source + i, BLOCK, size - i), size - i)
    else:
        for i in range(copied, size):
            staged[_at(base, filled + i)] = text[ix(source + i)]
    staged[_at(base, filled + size)] = BOUNDARY


def _enter(
    automaton: AutomatonTables, steps: Array, base: int, place: int, start: int, chunks: Array, c: int
) -> None:
    """Set the GOAL of chunk `c`, staged at `start`. Guess an unknown entry by walking from `place`."""
    if chunks[c, chunk.ENTRY] == chunk.GUESS:
        while place < 2 * start:
            _output, place = _follow(automaton, steps[_at(base, place >> 1)], place)
        chunks[c, chunk.ENTRY] = place - 2 * start
    chunks[c, chunk.GOAL] = start + chunks[c, chunk.STOP] - chunks[c, chunk.START]
    chunks[c, chunk.COUNT] = 0


def _begin_walk(
    automaton: AutomatonTables, steps: Array, base: int, chunks: Array, c: int, tokens: TokenBuffers
) -> None:
    """Set WALKED for the fast walks. If the start of a piece changes the first token, emit that for them."""
    stop, entry = chunks[c, chunk.GOAL], chunks[c, chunk.ENTRY]
    p = min(stop - chunks[c, chunk.STOP] + chunks[c, chunk.START] + (entry >> 1), stop)
    step = int64(steps[_at(base, p)])
    first = advance(automaton, FRESH_COLUMN, step) if entry & 1 else step
    if first != step and p < stop:
        output = automaton.outputs[ix(first >> LENGTH_BITS)]
        if output & (RARE | KMER_OVERLAP) or continues(chunks, c):
            p = stop  # which leaves the whole chunk to `_finish`
        else:
            _write_token(output, p, tokens, chunks[c, chunk.SLOT])
            p += first & LENGTH_MASK
            chunks[c, chunk.COUNT] = 1
    chunks[c, chunk.WALKED] = p


def _finish(
    automaton: AutomatonTables,
    steps: Array,
    base: int,
    text: Array,
    chunks: Array,
    c: int,
    tokens: TokenBuffers,
    seen: int,
) -> None:
    """Walk the rest of chunk `c`, whose tokens so far have the flags `seen`, and write its results."""
    stop = chunks[c, chunk.GOAL]
    start = stop - chunks[c, chunk.STOP] + chunks[c, chunk.START]
    place = 2 * chunks[c, chunk.WALKED] if chunks[c, chunk.COUNT] > 0 else 2 * start + chunks[c, chunk.ENTRY]
    slot, flags = chunks[c, chunk.SLOT] + chunks[c, chunk.COUNT], 0
    if len(tokens.spans) > 0:
        slot, place, flags = _walk_spans(automaton, steps, base, place, text, chunks, c, tokens)
    else:
        slot, place, flags = _walk(automaton, steps, base, place, stop, tokens.ids, slot)
    # Text that only Rust can encode, just past STOP, could change the tokens before it.
    for p in range(stop, stop + chunks[c, chunk.LIMIT] - chunks[c, chunk.STOP]):
        flags |= automaton.outputs[ix(steps[_at(base, p)] >> LENGTH_BITS)] & REFUSE
    chunks[c, chunk.COUNT] = slot - chunks[c, chunk.SLOT]
    chunks[c, chunk.IDS_AT] = chunks[c, chunk.SLOT]
    chunks[c, chunk.FLAGS] = flags | seen
    chunks[c, chunk.EXIT] = place - 2 * stop
    chunks[c, chunk.STEP_IN] = steps[_at(base, stop)]
    chunks[c, chunk.STEP_OUT] = steps[_at(base, start)]
    chunks[c, chunk.GOAL] = 0


def encode_chunks(
    first: int,
    last: int,
    thread: int,
    text: Array,
    chunks: Array,
    automaton: AutomatonTables,
    scratch: ScanScratch,
    tokens: TokenBuffers,
    maps: Array,
) -> None:
    """Encode the chunks that are pending and dirty. An item is a chunk.

    Reads `text`, and writes `tokens` and the results in `chunks`. If `maps` has rows, it instead writes each
    chunk's exit for every entry there. Chunks are staged a tile at a time, so short rows fill the lanes too.
    """
    steps, tile, warm = scratch.steps, scratch.tile, scratch.warm
    base = (thread // WIDTH) * WIDTH * scratch_cells(tile, LANES) + thread % WIDTH
    full = min(tile, FULL_TILE)
    if VECTORS:
        full = tile
    begin = first
    while begin < last:
        end = begin
        filled = 0
        while end < last:
            if chunks[end, chunk.PENDING] and chunks[end, chunk.DIRTY]:
                source = _warm_start(chunks, end, warm)
                size = chunks[end, chunk.LIMIT] - source
                if filled > 0 and filled + size >= full:
                    break
                _stage(text, source, size, scratch.staged, base, filled)
                filled += size + 1
            end += 1
        _scan(automaton, scratch, base, filled)

        filled = 0
        for c in range(begin, end):
            if not (chunks[c, chunk.PENDING] and chunks[c, chunk.DIRTY]):
                continue
            source = _warm_start(chunks, c, warm)
            place = 2 * filled + int64(source == chunks[c, chunk.ORIGIN])
            start = filled + chunks[c, chunk.START] - source
            stop = filled + chunks[c, chunk.STOP] - source
            if chunks[c, chunk.STEP_IN] != chunk.GUESS:
                steps[_at(base, stop)] = chunks[c, chunk.STEP_IN]
                _settle(automaton, scratch, base, filled, stop)
            filled += chunks[c, chunk.LIMIT] - source + 1
            if len(maps) > 0:
                _map_exits(automaton, steps, base, start, stop, maps, c)
            else:
                _enter(automaton, steps, base, place, start, chunks, c)

        if VECTORS:
            pass  # it walks each chunk below, once its entry is known
        elif LANES > 1:
            if end - begin > 1 and len(maps) == 0:
                for c in range(begin, end):
                    if chunks[c, chunk.GOAL] > 0:
                        _begin_walk(automaton, steps, base, chunks, c, tokens)
                if len(tokens.spans) > 0:
                    _walk_together(automaton.outputs, steps, base, chunks, begin, end, tokens)
                else:  # the same call, so that LLVM makes a copy of the loop with no test for spans
                    _walk_together(automaton.outputs, steps, base, chunks, begin, end, tokens)
        for c in range(begin, end):
            if len(maps) > 0 or not (chunks[c, chunk.PENDING] and chunks[c, chunk.DIRTY]):
                continue
            # This thread has just found the true entry of any chunk but its first.
            if c > first and continues(chunks, c) and chunks[c, chunk.ENTRY] != chunks[c - 1, chunk.EXIT]:
                chunks[c, chunk.ENTRY] = chunks[c - 1, chunk.EXIT]
                chunks[c, chunk.COUNT] = 0
            seen = 0
            if VECTORS:
                _begin_walk(automaton, steps, base, chunks, c, tokens)
                seen = walk_blocks(
                    automaton.outputs, steps, base, base + _tile_cells(tile), chunks, c, tokens
                )
            _finish(automaton, steps, base, text, chunks, c, tokens, seen)
        begin = end
