"""Single bases and clean k-mer runs, straight from a table. Any other chunk is left to the automaton."""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.automaton import advance
from hf_dnatok.kernels.formats import (
    COUNT,
    DIRTY,
    ENTRY,
    EXIT,
    FLAGS,
    GUESS,
    ID_MASK,
    IDS_AT,
    LENGTH_BITS,
    LENGTH_MASK,
    LIMIT,
    ORIGIN,
    PAIRS,
    PENDING,
    REFUSE,
    SILENT,
    SLOT,
    SPAN_START,
    START,
    STOP,
    SUSPECT,
    WIDTH,
    Array,
    bytes_at,
    int16,
    int64,
    ix,
)
from hf_dnatok.kernels.seams import notify

A, C, G, T = b"ACGT"
LONG = 64  # tokens from which `_select` gains
BURST = 256  # tokens between looks at whether the chunk is still clean


def _select(text: Array, start: int, codes: Array, ids: Array, slot: int, low: int, high: int) -> bool:
    """Emit capital bases by comparing, which a CPU does many at a time. Says whether that was all of them."""
    a, c, g, t = int16(codes[A]), int16(codes[C]), int16(codes[G]), int16(codes[T])
    others = False
    for i in range(low, high, WIDTH):
        byte = text[ix(start + i)]
        ids[ix(slot + i)] = a if byte == A else c if byte == C else g if byte == G else t
        others |= (byte != A) & (byte != C) & (byte != G) & (byte != T)
    return not others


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
            p = start + t * hop
            word = 0
            for i in range(0, k - 1, 2):  # a refused byte's flag is shifted too, and so stays above the index
                word = bytes_at(text, p + i, min(k - i, 8) & -2) if i & 7 == 0 else word >> 16
                code |= int64(codes[ix(PAIRS + (word & 0xFFFF))]) << (2 * i)
            if k & 1:
                code |= int64(codes[ix(text[ix(p + k - 1)])]) << (2 * k - 2)
            ids[ix(slot + t)] = kmers[ix(code & ID_MASK)]
        seen |= code
    return seen


def _check(text: Array, start: int, count: int, codes: Array, lane: int) -> int:
    """The codes of `count` bytes, or-ed, as far as they are this lane's."""
    seen = 0
    for i in range(8 * lane, count, 8 * WIDTH):
        size = min(8, count - i)
        word = bytes_at(text, start + i, size)
        for j in range(8):
            if j < size:
                seen |= codes[ix((word >> (8 * j)) & 255)]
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
    signal: Array,
) -> None:
    """Encode the pending chunks as tokens of `k` bytes, `hop` apart, or mark them dirty.

    `codes` holds a byte's output where `k` is 1 and its two bits otherwise, or REFUSE. From
    PAIRS on, it holds the four bits of each two bytes.

    On a GPU, where memory is the limit, single bases are only checked: the layout reads them from the text.
    """
    lane = thread % WIDTH
    unclean = REFUSE if k == 1 else ~ID_MASK
    for c in range(first, last):
        if not chunks[c, PENDING]:
            continue
        if chunks[c, DIRTY]:
            notify(signal)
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
        selecting = count >= LONG and (codes[A] | codes[C] | codes[G] | codes[T]) < 1 << 15
        ids_at = slot
        if WIDTH > 1:
            if k == 1 and len(spans) == 0:
                seen |= _check(text, start, count, codes, lane)
                ids_at = ~start
        for low in range(lane, count if ids_at >= 0 else 0, BURST):
            high = min(low - lane + BURST, count)
            if k == 1:
                selecting = selecting and _select(text, start, codes, ids, slot, low, high)
                if not selecting:
                    seen |= _look_up(text, start, codes, kmers, 1, 1, ids, slot, low, high)
            elif k == 6:  # literal sizes let the compiler unroll the common cases
                seen |= _look_up(text, start, codes, kmers, 6, hop, ids, slot, low, high)
            elif k == 3:
                seen |= _look_up(text, start, codes, kmers, 3, hop, ids, slot, low, high)
            else:
                seen |= _look_up(text, start, codes, kmers, k, hop, ids, slot, low, high)
            if seen & unclean:
                break
        if seen & unclean:
            chunks[c, DIRTY] = 1
            notify(signal)
            continue
        if seen & SUSPECT:
            chunks[c, FLAGS] = SUSPECT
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
            if output & SUSPECT:
                chunks[c, FLAGS] = SUSPECT
            p += max(1, step & LENGTH_MASK)
        chunks[c, COUNT] = count
        chunks[c, IDS_AT] = ids_at
        chunks[c, ENTRY] = entry
        chunks[c, EXIT] = 2 * (p - stop)
        chunks[c, SPAN_START] = p - origin


cooperative(look_up_chunks)
