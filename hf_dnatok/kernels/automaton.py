"""Scan right to left for the token that starts at each byte, then walk left to right over those tokens."""

from hf_dnatok.kernels.formats import (
    BOUNDARY,
    COUNT,
    DIRTY,
    ENTRY,
    EXIT,
    FLAGS,
    FRESH,
    FRESH_COLUMN,
    GLUE,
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
    WIDE,
    WIDTH,
    Array,
    bytes_at,
    int64,
    ix,
)

NEWLINE = 10


def _at(base: int, position: int) -> int:
    """An index into a thread's scratch, which is interleaved with that of the threads in its lockstep."""
    return ix(base + position * WIDTH)


def advance(table: Array, columns: Array, byte: int, step: int) -> int:
    """The step at `byte`, given the step to its right."""
    return int64(table[ix(int64(columns[ix(byte)]) + (int64(step) >> LENGTH_BITS))])


def _settle(table: Array, columns: Array, stage: Array, steps: Array, base: int, low: int, high: int) -> None:
    """Rescan leftwards from the step at `high` until the steps already there agree."""
    step = int64(steps[_at(base, high)])
    for p in range(high - 1, low - 1, -1):
        step = advance(table, columns, stage[_at(base, p)], step)
        if step == steps[_at(base, p)]:
            break
        steps[_at(base, p)] = step


def _scan(table: Array, columns: Array, stage: Array, steps: Array, base: int, size: int) -> None:
    """Fill `steps` for the staged bytes. Each lane starts from a guess, which is then settled."""
    length = ((size + LANES - 1) // LANES) | 1  # odd, so that the lanes fall in different cache sets
    for p in range(size, length * LANES):
        stage[_at(base, p)] = BOUNDARY
    for lane in range(LANES):
        steps[_at(base, (lane + 1) * length)] = 0
    for offset in range(length - 1, -1, -1):
        for lane in range(LANES):
            p = lane * length + offset
            steps[_at(base, p)] = advance(table, columns, stage[_at(base, p)], steps[_at(base, p + 1)])
    for lane in range(LANES - 1, 0, -1):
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


def _walk_spans(
    table: Array,
    columns: Array,
    outputs: Array,
    steps: Array,
    base: int,
    place: int,
    stop: int,
    text: Array,
    chunks: Array,
    c: int,
    k: int,
    spans: Array,
) -> None:
    """Write where each token of chunk `c` starts and ends in its row."""
    origin = chunks[c, ORIGIN]
    shift = chunks[c, STOP] - origin - stop  # from a staged position to one in the row
    slot = chunks[c, SLOT]
    start = 0 if chunks[c, START] == origin else GUESS
    while place < 2 * stop:
        here = (place >> 1) + shift
        if place & 1:
            start = here
        output, after = _follow(table, columns, outputs, steps[_at(base, place >> 1)], place)
        end = (after >> 1) + shift
        if not output & SILENT:
            if output & PREFIXED and here > 0 and text[ix(origin + here - 1)] == NEWLINE:
                start = here - 1  # Rust aligns a prefix with the line feed before it
            spans[ix(2 * slot)] = here if output & WIDE else start
            spans[ix(2 * slot + 1)] = here + k if output & WIDE else end
            slot += 1
        if not output & GLUE:
            start = end
        place = after
    chunks[c, SPAN_START] = start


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
        if usual and after < stop and not outputs[ix(step >> LENGTH_BITS)] & FRESH:  # as below, but sooner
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


def encode_chunks(
    first: int,
    last: int,
    thread: int,
    text: Array,
    chunks: Array,
    table: Array,
    columns: Array,
    outputs: Array,
    k: int,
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
                filled += size + 1
            end += 1
        _scan(table, columns, stage, steps, base, filled)

        filled = 0
        for c in range(begin, end):
            if not (chunks[c, PENDING] and chunks[c, DIRTY]):
                continue
            source = _warm_start(chunks, c, warm)
            place = 2 * filled + int64(source == chunks[c, ORIGIN])
            start = filled + chunks[c, START] - source
            stop = filled + chunks[c, STOP] - source
            limit = filled + chunks[c, LIMIT] - source
            if chunks[c, STEP_IN] != GUESS:
                steps[_at(base, stop)] = chunks[c, STEP_IN]
                _settle(table, columns, stage, steps, base, filled, stop)
            filled = limit + 1
            if len(maps) > 0:
                _map_exits(table, columns, outputs, steps, base, start, stop, maps, c)
                continue
            if chunks[c, ENTRY] == GUESS and c > first:
                chunks[c, ENTRY] = chunks[c - 1, EXIT]
            if chunks[c, ENTRY] == GUESS:
                while place < 2 * start:
                    _output, place = _follow(table, columns, outputs, steps[_at(base, place >> 1)], place)
                chunks[c, ENTRY] = place - 2 * start
            place = 2 * start + chunks[c, ENTRY]
            if len(spans) > 0:
                _walk_spans(table, columns, outputs, steps, base, place, stop, text, chunks, c, k, spans)
            slot, place, flags = _walk(
                table, columns, outputs, steps, base, place, stop, ids, chunks[c, SLOT]
            )
            for p in range(stop, limit):  # what is refused just past a cut could change the tokens before it
                flags |= outputs[ix(steps[_at(base, p)] >> LENGTH_BITS)] & REFUSE
            chunks[c, COUNT] = slot - chunks[c, SLOT]
            chunks[c, IDS_AT] = chunks[c, SLOT]
            chunks[c, FLAGS] = flags
            chunks[c, EXIT] = place - 2 * stop
            chunks[c, STEP_IN] = steps[_at(base, stop)]
            chunks[c, STEP_OUT] = steps[_at(base, start)]
        begin = end
