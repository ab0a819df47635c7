"""Single bases and clean k-mer runs, straight from a table. Any other chunk is left to the automaton."""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.automaton import advance
from hf_dnatok.kernels.formats import (
    ANY_DIRTY,
    COUNT,
    DIRTY,
    ENTRY,
    EXIT,
    FLAGS,
    GUESS,
    ID_MASK,
    LENGTH_BITS,
    LENGTH_MASK,
    LIMIT,
    LOWER,
    ORIGIN,
    PENDING,
    REFUSE,
    SILENT,
    SLOT,
    SPAN_START,
    START,
    STOP,
    WIDTH,
    Array,
    int64,
    ix,
)

BURST = 256  # tokens between looks at whether the chunk is still clean


def _look_up(
    text: Array,
    start: int,
    codes: Array,
    kmers: Array,
    k: int,
    hop: int,
    ids: Array,
    slot: int,
    low: int,
    high: int,
) -> int:
    """Emit tokens `low` to `high` of a run. Returns the codes of its bytes, or-ed."""
    seen = 0
    for t in range(low, high, WIDTH):
        if k == 1:
            code = int64(codes[ix(text[ix(start + t)])])
            ids[ix(slot + t)] = code & ID_MASK
        else:
            code = 0
            for i in range(k):  # a refused byte's flag is shifted too, and so is still above the index
                code += int64(codes[ix(text[ix(start + t * hop + i)])]) << (2 * i)
            ids[ix(slot + t)] = kmers[ix(code & ID_MASK)]
        seen |= code
    return seen


def look_up_chunks(
    first: int,
    last: int,
    thread: int,
    text: Array,
    chunks: Array,
    table: Array,
    columns: Array,
    outputs: Array,
    codes: Array,
    kmers: Array,
    k: int,
    hop: int,
    ids: Array,
    spans: Array,
    report: Array,
) -> None:
    """Encode the pending chunks as tokens of `k` bytes, `hop` apart, or mark them dirty.

    `codes` holds a byte's output where `k` is 1 and its two bits otherwise, or REFUSE.
    """
    lane = thread % WIDTH
    unclean = REFUSE if k == 1 else ~ID_MASK
    for c in range(first, last):
        if not chunks[c, PENDING]:
            continue
        if chunks[c, DIRTY]:
            report[ANY_DIRTY] = 1
            continue
        entry = chunks[c, ENTRY]
        if entry == GUESS:
            entry = chunks[c - 1, EXIT] if c > first and not chunks[c - 1, DIRTY] else 0
        start = chunks[c, START] + (entry >> 1)
        stop = chunks[c, STOP]
        limit = chunks[c, LIMIT]
        slot = chunks[c, SLOT]
        count = max(0, (min(stop, limit - k + 1) - start + hop - 1) // hop)
        p = start + count * hop

        # A clean chunk is clean in every frame, which is what makes its map of exits a formula.
        seen = 0
        for i in range(chunks[c, START] + lane, min(start, limit), WIDTH):
            seen |= codes[ix(text[ix(i)])] & REFUSE
        for i in range(p + lane, min(stop + k - 1, limit), WIDTH):
            seen |= codes[ix(text[ix(i)])] & REFUSE
        for low in range(lane, count, BURST):
            high = min(low - lane + BURST, count)
            if k == 1:  # literal sizes let the compiler unroll the common cases
                seen |= _look_up(text, start, codes, kmers, 1, 1, ids, slot, low, high)
            elif k == 6:
                seen |= _look_up(text, start, codes, kmers, 6, hop, ids, slot, low, high)
            elif k == 3:
                seen |= _look_up(text, start, codes, kmers, 3, hop, ids, slot, low, high)
            else:
                seen |= _look_up(text, start, codes, kmers, k, hop, ids, slot, low, high)
            if seen & unclean:
                break
        if seen & unclean:
            chunks[c, DIRTY] = 1
            report[ANY_DIRTY] = 1
            continue
        if seen & LOWER:
            chunks[c, FLAGS] = LOWER
        origin = chunks[c, ORIGIN]
        if len(spans) > 0:
            for t in range(lane, count, WIDTH):
                spans[ix(2 * (slot + t))] = start - origin + t * hop
                spans[ix(2 * (slot + t) + 1)] = start - origin + t * hop + k
        if lane > 0:
            continue

        while p < stop:  # the remainder of the row, shorter than a k-mer
            step = 0
            for i in range(limit - 1, p - 1, -1):
                step = advance(table, columns, text[ix(i)], step)
            output = outputs[ix(step >> LENGTH_BITS)]
            if not output & SILENT:
                ids[ix(slot + count)] = output & ID_MASK
                if len(spans) > 0:
                    spans[ix(2 * (slot + count))] = p - origin
                    spans[ix(2 * (slot + count) + 1)] = p - origin + (step & LENGTH_MASK)
                count += 1
            p += max(1, step & LENGTH_MASK)
        chunks[c, COUNT] = count
        chunks[c, ENTRY] = entry
        chunks[c, EXIT] = 2 * (p - stop)
        chunks[c, SPAN_START] = p - origin


cooperative(look_up_chunks)
