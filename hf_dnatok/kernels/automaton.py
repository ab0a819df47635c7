"""Scan right to left for the token that starts at each byte, then walk left to right over those tokens."""

from hf_dnatok.kernels.fields import (
    BOUNDARY,
    COUNT,
    DIRTY,
    ENTRY,
    EXIT,
    FLAGS,
    FRESH,
    FRESH_COLUMN,
    GLUE,
    GOAL,
    GUESS,
    ID_MASK,
    IDS_AT,
    LANES,
    LENGTH_BITS,
    LENGTH_MASK,
    LIMIT,
    ORIGIN,
    PENDING,
    PREFIXED,
    RARE,
    REFUSE,
    SILENT,
    SLOT,
    SPAN_START,
    START,
    STEP_IN,
    STEP_OUT,
    STOP,
    UNIT,
    WALKED,
    WIDE,
    WIDTH,
    Array,
    bytes_at,
    int64,
    ix,
    uint32,
)

NEWLINE = 10
# Lanes of a literal length need no register each, so there can be more: a fifth faster for GENA-LM's scan.
FULL_LANES = 16
FULL_TILE = FULL_LANES * 1021
TOGETHER = 4  # chunks that `_walk_together` takes at once


def _at(base: int, position: int) -> int:
    """An index into a thread's scratch, which is interleaved with that of the threads in its lockstep."""
    return ix(base + position * WIDTH)


def advance(table: Array, columns: Array, byte: int, step: int) -> int:
    """The step at `byte`, given the step to its right. Unsigned, it needs no widening."""
    return int64(table[ix(uint32(uint32(columns[ix(byte)]) + (uint32(step) >> LENGTH_BITS)))])


def _settle(table: Array, columns: Array, stage: Array, steps: Array, base: int, low: int, high: int) -> None:
    """Rescan leftwards from the step at `high` until the steps already there agree."""
    step = int64(steps[_at(base, high)])
    for p in range(high - 1, low - 1, -1):
        step = advance(table, columns, stage[_at(base, p)], step)
        if step == steps[_at(base, p)]:
            break
        steps[_at(base, p)] = step


def _scan(
    table: Array, columns: Array, stage: Array, steps: Array, base: int, size: int, lanes: int, length: int
) -> None:
    """Fill `steps` for the staged bytes. Each lane starts from a guess, which is then settled."""
    for p in range(size, length * lanes):
        stage[_at(base, p)] = BOUNDARY
    for lane in range(lanes):
        steps[_at(base, (lane + 1) * length)] = 0
    for offset in range(length - 1, -1, -1):
        for lane in range(lanes):
            p = lane * length + offset
            steps[_at(base, p)] = advance(table, columns, stage[_at(base, p)], steps[_at(base, p + 1)])
    for lane in range(lanes - 1, 0, -1):
        _settle(table, columns, stage, steps, base, (lane - 1) * length, lane * length)


def _follow(table: Array, columns: Array, outputs: Array, step: int, place: int) -> tuple[int, int]:
    """The output at `place`, which is twice a position plus 1 at the start of a piece, and the next place."""
    taken = int64(step)
    if place & 1:
        taken = advance(table, columns, FRESH_COLUMN, taken)
    output = int64(outputs[ix(taken >> LENGTH_BITS)])
    return output, (place | 1) + 2 * (taken & LENGTH_MASK) - int64((output & FRESH) == 0)


def _walk(
    table: Array,
    columns: Array,
    outputs: Array,
    steps: Array,
    base: int,
    place: int,
    stop: int,
    ids: Array,
    slot: int,
) -> tuple[int, int, int]:
    """Emit the tokens from `place` up to `stop`. Returns the next slot, the next place and the flags seen."""
    flags = 0
    while place < 2 * stop:
        output, place = _follow(table, columns, outputs, steps[_at(base, place >> 1)], place)
        flags |= output
        if not output & SILENT:
            ids[ix(slot)] = output & ID_MASK
            slot += 1
        if place & 1:
            continue
        # The same again, without the cost of what is rare.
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
                while (output & ~ID_MASK) == kind:  # here the next load does not wait for this one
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


def _take(
    outputs: Array, steps: Array, base: int, p: int, ids: Array, spans: Array, slot: int
) -> tuple[int, int]:
    """Emit the token at `p` as if it were not rare. Returns whether it is, and the next position."""
    step = uint32(steps[_at(base, p)])
    output = int64(outputs[ix(step >> LENGTH_BITS)])
    ids[ix(slot)] = output & ID_MASK
    if len(spans) > 0:
        spans[ix(2 * slot)] = p  # which `_walk_spans` makes a span of
    return output & RARE, p + (step & LENGTH_MASK)


def _progress(chunks: Array, c: int) -> tuple[int, int, int]:
    return chunks[ix(c), WALKED], chunks[ix(c), GOAL], chunks[ix(c), SLOT] + chunks[ix(c), COUNT]


def _keep(chunks: Array, c: int, p: int, slot: int) -> None:
    chunks[ix(c), WALKED] = p
    chunks[ix(c), COUNT] = slot - chunks[ix(c), SLOT]


def _walk_together(
    outputs: Array, steps: Array, base: int, chunks: Array, begin: int, end: int, ids: Array, spans: Array
) -> None:
    """Walk four chunks in step, since each token waits on a load. `_walk` finishes what this leaves.

    A chunk that ends, or meets a rare token, gives its place to the next. When there is none, two places
    walk the same chunk, and write the same ids.
    """
    a, b, c, d = begin, begin + 1, min(begin + 2, end - 1), min(begin + 3, end - 1)
    for coming in range(d + 1, end + 4):
        pa, goal_a, slot_a = _progress(chunks, a)
        pb, goal_b, slot_b = _progress(chunks, b)
        pc, goal_c, slot_c = _progress(chunks, c)
        pd, goal_d, slot_d = _progress(chunks, d)
        n = rare_a = rare_b = rare_c = 0
        while pa < goal_a and pb < goal_b and pc < goal_c and pd < goal_d:
            rare_a, after_a = _take(outputs, steps, base, pa, ids, spans, slot_a + n)
            rare_b, after_b = _take(outputs, steps, base, pb, ids, spans, slot_b + n)
            rare_c, after_c = _take(outputs, steps, base, pc, ids, spans, slot_c + n)
            rare_d, after_d = _take(outputs, steps, base, pd, ids, spans, slot_d + n)
            if rare_a | rare_b | rare_c | rare_d:
                break
            pa, pb, pc, pd, n = after_a, after_b, after_c, after_d, n + 1
        _keep(chunks, a, pa, slot_a + n)
        _keep(chunks, b, pb, slot_b + n)
        _keep(chunks, c, pc, slot_c + n)
        _keep(chunks, d, pd, slot_d + n)
        if rare_a or pa >= goal_a:
            a = coming if coming < end else b
        elif rare_b or pb >= goal_b:
            b = coming if coming < end else c
        elif rare_c or pc >= goal_c:
            c = coming if coming < end else d
        else:
            d = coming if coming < end else a


def _walk_spans(
    table: Array,
    columns: Array,
    outputs: Array,
    steps: Array,
    base: int,
    place: int,
    stop: int,
    ids: Array,
    text: Array,
    chunks: Array,
    c: int,
    overlap: int,
    spans: Array,
) -> tuple[int, int, int]:
    """`_walk` for chunk `c`, whose first COUNT tokens end at `place`, with the span of each in its row."""
    origin = chunks[c, ORIGIN]
    shift = chunks[c, STOP] - origin - stop  # from a staged position to one in the row
    slot = chunks[c, SLOT]
    start = GUESS
    if chunks[c, COUNT] > 0:
        if chunks[c, ENTRY] & 1:
            start = spans[ix(2 * slot)] + shift
        for left in range(chunks[c, COUNT] - 1, -1, -1):
            end = (int64(spans[ix(2 * slot + 2)]) if left else place >> 1) + shift
            spans[ix(2 * slot)] = start
            spans[ix(2 * slot + 1)] = end
            start = end
            slot += 1
    flags = 0
    while place < 2 * stop:
        here = (place >> 1) + shift
        if place & 1:
            start = here
        output, place = _follow(table, columns, outputs, steps[_at(base, place >> 1)], place)
        flags |= output
        end = (place >> 1) + shift
        if not output & SILENT:
            if output & PREFIXED and here > 0 and text[ix(origin + here - 1)] == NEWLINE:
                start = here - 1  # Rust aligns a prefix with the line feed before it
            ids[ix(slot)] = output & ID_MASK
            spans[ix(2 * slot)] = here if output & WIDE else start
            spans[ix(2 * slot + 1)] = here + overlap if output & WIDE else end
            slot += 1
        if not output & GLUE:
            start = end
    chunks[c, SPAN_START] = start
    return slot, place, flags


def _map_exits(
    table: Array,
    columns: Array,
    outputs: Array,
    steps: Array,
    base: int,
    start: int,
    stop: int,
    maps: Array,
    c: int,
) -> None:
    """Write the exit for every entry. Right to left, each step is overwritten by its two exits."""
    for p in range(stop - 1, start - 1, -1):
        step = int64(steps[_at(base, p)])
        after = p + (step & LENGTH_MASK)
        usual = advance(table, columns, FRESH_COLUMN, step) == step
        if usual and after < stop and not outputs[ix(step >> LENGTH_BITS)] & FRESH:  # both exits are the same
            steps[_at(base, p)] = (steps[_at(base, after)] & 0xFFFF) * 0x10001
            continue
        exits = 0
        for fresh in range(2):
            _output, place = _follow(table, columns, outputs, step, 2 * p + fresh)
            if place >= 2 * stop:
                exits |= (place - 2 * stop) << (16 * fresh)
            else:
                exits |= ((int64(steps[_at(base, place >> 1)]) >> (16 * (place & 1))) & 0xFFFF) << (
                    16 * fresh
                )
            steps[_at(base, p)] = exits
    for entry in range(maps.shape[1]):
        p = start + (entry >> 1)
        if p >= stop:
            maps[c, entry] = 2 * start + entry - 2 * stop
        else:
            maps[c, entry] = (int64(steps[_at(base, p)]) >> (16 * (entry & 1))) & 0xFFFF


def _warm_start(chunks: Array, c: int, warm: int) -> int:
    """Where staging starts: a chunk that must guess its entry walks up to it from the left."""
    return max(chunks[c, ORIGIN], chunks[c, START] - warm)


def _stage(text: Array, source: int, size: int, stage: Array, base: int, filled: int) -> None:
    copied = 0
    if WIDTH > 1:  # a CPU's compiler widens the plain loop by itself
        copied = size & -8
        for i in range(0, copied, 8):
            word = bytes_at(text, source + i, 8)
            for j in range(8):
                stage[_at(base, filled + i + j)] = ix(word) >> ix(8 * j)
    for i in range(copied, size):
        stage[_at(base, filled + i)] = text[ix(source + i)]
    stage[_at(base, filled + size)] = BOUNDARY


def _enter(
    table: Array,
    columns: Array,
    outputs: Array,
    steps: Array,
    base: int,
    place: int,
    start: int,
    chunks: Array,
    c: int,
) -> None:
    """Begin the walk of chunk `c`, staged at `start`. A missing entry is guessed by a walk from `place`."""
    if chunks[c, ENTRY] == GUESS:
        while place < 2 * start:
            _output, place = _follow(table, columns, outputs, steps[_at(base, place >> 1)], place)
        chunks[c, ENTRY] = place - 2 * start
    stop = start + chunks[c, STOP] - chunks[c, START]
    p = min(start + (chunks[c, ENTRY] >> 1), stop)
    step = int64(steps[_at(base, p)])
    # A first token that the start of a piece changes is not for `_walk_together`.
    usual = not chunks[c, ENTRY] & 1 or advance(table, columns, FRESH_COLUMN, step) == step
    chunks[c, WALKED] = p if usual else stop
    chunks[c, GOAL] = stop
    chunks[c, COUNT] = 0


def _finish(
    table: Array,
    columns: Array,
    outputs: Array,
    steps: Array,
    base: int,
    text: Array,
    chunks: Array,
    c: int,
    overlap: int,
    ids: Array,
    spans: Array,
) -> None:
    """Walk the rest of chunk `c`, and fill in its record."""
    stop = chunks[c, GOAL]
    start = stop - chunks[c, STOP] + chunks[c, START]
    place = 2 * chunks[c, WALKED] if chunks[c, COUNT] > 0 else 2 * start + chunks[c, ENTRY]
    slot, flags = chunks[c, SLOT] + chunks[c, COUNT], 0
    if len(spans) > 0:
        slot, place, flags = _walk_spans(
            table, columns, outputs, steps, base, place, stop, ids, text, chunks, c, overlap, spans
        )
    else:
        slot, place, flags = _walk(table, columns, outputs, steps, base, place, stop, ids, slot)
    # What is refused just past a cut could change the tokens before it.
    for p in range(stop, stop + chunks[c, LIMIT] - chunks[c, STOP]):
        flags |= outputs[ix(steps[_at(base, p)] >> LENGTH_BITS)] & REFUSE
    chunks[c, COUNT] = slot - chunks[c, SLOT]
    chunks[c, IDS_AT] = chunks[c, SLOT]
    chunks[c, FLAGS] = flags
    chunks[c, EXIT] = place - 2 * stop
    chunks[c, STEP_IN] = steps[_at(base, stop)]
    chunks[c, STEP_OUT] = steps[_at(base, start)]
    chunks[c, GOAL] = 0


def encode_chunks(
    first: int,
    last: int,
    thread: int,
    text: Array,
    chunks: Array,
    table: Array,
    columns: Array,
    outputs: Array,
    overlap: int,
    warm: int,
    tile: int,
    stage: Array,
    steps: Array,
    ids: Array,
    spans: Array,
    maps: Array,
) -> None:
    """Encode the pending, dirty chunks or, if `maps` has rows, map their entries to their exits.

    As many chunks as fit in `tile` bytes are staged together, so that short rows fill the lanes too.
    """
    base = (thread // WIDTH) * WIDTH * (tile + 2 * LANES + 1) + thread % WIDTH
    begin = first
    while begin < last:
        end = begin
        filled = 0
        while end < last:
            if chunks[end, PENDING] and chunks[end, DIRTY]:
                source = _warm_start(chunks, end, warm)
                size = chunks[end, LIMIT] - source
                if filled + size >= tile:
                    break
                _stage(text, source, size, stage, base, filled)
                filled += size + 1
            end += 1
        if LANES > 1 and tile == FULL_TILE and filled > FULL_TILE * 7 // 8:
            _scan(table, columns, stage, steps, base, filled, FULL_LANES, FULL_TILE // FULL_LANES)
        else:  # an odd length puts the lanes in different cache sets
            _scan(table, columns, stage, steps, base, filled, LANES, ((filled + LANES - 1) // LANES) | 1)

        filled = 0
        for c in range(begin, end):
            if not (chunks[c, PENDING] and chunks[c, DIRTY]):
                continue
            source = _warm_start(chunks, c, warm)
            place = 2 * filled + int64(source == chunks[c, ORIGIN])
            start = filled + chunks[c, START] - source
            stop = filled + chunks[c, STOP] - source
            if chunks[c, STEP_IN] != GUESS:
                steps[_at(base, stop)] = chunks[c, STEP_IN]
                _settle(table, columns, stage, steps, base, filled, stop)
            filled += chunks[c, LIMIT] - source + 1
            if len(maps) > 0:
                _map_exits(table, columns, outputs, steps, base, start, stop, maps, c)
            else:
                _enter(table, columns, outputs, steps, base, place, start, chunks, c)

        if LANES > 1:
            if end - begin > 1 and len(maps) == 0:
                if len(spans) > 0:
                    _walk_together(outputs, steps, base, chunks, begin, end, ids, spans)
                else:  # the same, so that the compiler makes a loop with no test for spans
                    _walk_together(outputs, steps, base, chunks, begin, end, ids, spans)
        for c in range(begin, end):
            if len(maps) > 0 or not (chunks[c, PENDING] and chunks[c, DIRTY]):
                continue
            if c > first and chunks[c, START] > chunks[c, ORIGIN] and chunks[c, ENTRY] != chunks[c - 1, EXIT]:
                chunks[c, ENTRY] = chunks[c - 1, EXIT]  # which this thread knows, so it need not stay a guess
                chunks[c, COUNT] = 0
            _finish(table, columns, outputs, steps, base, text, chunks, c, overlap, ids, spans)
        begin = end
