"""Run the automaton over chunks: scan.py finds the token that starts at each byte, and walk.py emits them."""

from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.chunk import continues
from hf_dnatok.kernels.fields import (
    FRESH,
    FRESH_COLUMN,
    LANES,
    LENGTH_BITS,
    LENGTH_MASK,
    REFUSE,
    VECTORS,
    WIDTH,
    Array,
    AutomatonTables,
    TokenBuffers,
    int64,
    ix,
)
from hf_dnatok.kernels.scan import (
    FULL_TILE,
    ScanScratch,
    advance,
    cell_of,
    scan_tile,
    scratch_cells,
    settle,
    stage,
    tile_cells,
)
from hf_dnatok.kernels.vector_automaton import walk_blocks
from hf_dnatok.kernels.walk import begin_walk, follow, walk, walk_spans, walk_together


def _stored_exit(steps: Array, base: int, place: int) -> int:
    return (int64(steps[cell_of(base, place >> 1)]) >> (16 * (place & 1))) & 0xFFFF


def _map_exits(
    automaton: AutomatonTables, steps: Array, base: int, start: int, stop: int, maps: Array, c: int
) -> None:
    """Write to `maps[c]` the exit that chunk `c` takes for each possible entry.

    From right to left, each step is overwritten by two 16-bit exits: without and with a piece starting there.
    """
    for p in range(stop - 1, start - 1, -1):
        step = int64(steps[cell_of(base, p)])
        after = p + (step & LENGTH_MASK)
        usual = advance(automaton, FRESH_COLUMN, step) == step
        if usual and after < stop and not automaton.outputs[ix(step >> LENGTH_BITS)] & FRESH:
            exits = int64(steps[cell_of(base, after)] & 0xFFFF) * 0x10001  # both are the same
            steps[cell_of(base, p)] = exits
            continue
        exits = 0
        for fresh in range(2):
            _output, place = follow(automaton, step, 2 * p + fresh)
            if place >= 2 * stop:
                exits |= (place - 2 * stop) << (16 * fresh)
            else:
                exits |= _stored_exit(steps, base, place) << (16 * fresh)
            steps[cell_of(base, p)] = exits
    for entry in range(maps.shape[1]):
        place = 2 * start + entry
        maps[c, entry] = place - 2 * stop if place >= 2 * stop else _stored_exit(steps, base, place)


def _warm_start(chunks: Array, c: int, warm: int) -> int:
    """Return where to start staging chunk `c`. To guess its entry, it walks up to START from there."""
    return max(chunks[c, chunk.ORIGIN], chunks[c, chunk.START] - warm)


def _enter(
    automaton: AutomatonTables, steps: Array, base: int, place: int, start: int, chunks: Array, c: int
) -> None:
    """Set the GOAL of chunk `c`, staged at `start`. Guess an unknown entry by walking from `place`."""
    if chunks[c, chunk.ENTRY] == chunk.GUESS:
        while place < 2 * start:
            _output, place = follow(automaton, steps[cell_of(base, place >> 1)], place)
        chunks[c, chunk.ENTRY] = place - 2 * start
    chunks[c, chunk.GOAL] = start + chunks[c, chunk.STOP] - chunks[c, chunk.START]
    chunks[c, chunk.COUNT] = 0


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
        slot, place, flags = walk_spans(automaton, steps, base, place, text, chunks, c, tokens)
    else:
        slot, place, flags = walk(automaton, steps, base, place, stop, tokens.ids, slot)
    # Text that only Rust can encode, just past STOP, could change the tokens before it.
    for p in range(stop, stop + chunks[c, chunk.LIMIT] - chunks[c, chunk.STOP]):
        flags |= automaton.outputs[ix(steps[cell_of(base, p)] >> LENGTH_BITS)] & REFUSE
    chunks[c, chunk.COUNT] = slot - chunks[c, chunk.SLOT]
    chunks[c, chunk.IDS_AT] = chunks[c, chunk.SLOT]
    chunks[c, chunk.FLAGS] = flags | seen
    chunks[c, chunk.EXIT] = place - 2 * stop
    chunks[c, chunk.STEP_IN] = steps[cell_of(base, stop)]
    chunks[c, chunk.STEP_OUT] = steps[cell_of(base, start)]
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
                stage(text, source, size, scratch.staged, base, filled)
                filled += size + 1
            end += 1
        scan_tile(automaton, scratch, base, filled)

        filled = 0
        for c in range(begin, end):
            if not (chunks[c, chunk.PENDING] and chunks[c, chunk.DIRTY]):
                continue
            source = _warm_start(chunks, c, warm)
            place = 2 * filled + int64(source == chunks[c, chunk.ORIGIN])
            start = filled + chunks[c, chunk.START] - source
            stop = filled + chunks[c, chunk.STOP] - source
            if chunks[c, chunk.STEP_IN] != chunk.GUESS:
                steps[cell_of(base, stop)] = chunks[c, chunk.STEP_IN]
                settle(automaton, scratch, base, filled, stop)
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
                        begin_walk(automaton, steps, base, chunks, c, tokens)
                if len(tokens.spans) > 0:
                    walk_together(automaton.outputs, steps, base, chunks, begin, end, tokens)
                else:  # the same call, so that LLVM makes a copy of the loop with no test for spans
                    walk_together(automaton.outputs, steps, base, chunks, begin, end, tokens)
        for c in range(begin, end):
            if len(maps) > 0 or not (chunks[c, chunk.PENDING] and chunks[c, chunk.DIRTY]):
                continue
            # This thread has just found the true entry of any chunk but its first.
            if c > first and continues(chunks, c) and chunks[c, chunk.ENTRY] != chunks[c - 1, chunk.EXIT]:
                chunks[c, chunk.ENTRY] = chunks[c - 1, chunk.EXIT]
                chunks[c, chunk.COUNT] = 0
            seen = 0
            if VECTORS:
                begin_walk(automaton, steps, base, chunks, c, tokens)
                seen = walk_blocks(automaton.outputs, steps, base, base + tile_cells(tile), chunks, c, tokens)
            _finish(automaton, steps, base, text, chunks, c, tokens, seen)
        begin = end
