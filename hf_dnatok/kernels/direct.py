"""Single bases and clean k-mer runs, straight from a table. Other text is left to the automaton."""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.automaton import advance
from hf_dnatok.kernels.fields import (
    BLANK,
    CASE_BIT,
    COUNT,
    DIRTY,
    ENTRY,
    EXIT,
    FLAGS,
    GLUE,
    GLUE_AHEAD,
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
    SINGLE_BYTES,
    SLOT,
    SPAN_START,
    START,
    STOP,
    SUSPECT,
    WIDE,
    WIDTH,
    A,
    Array,
    C,
    G,
    T,
    bytes_at,
    int16,
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.seams import continues, notify

LONG = 64  # tokens from which `_select` gains
BURST = 256  # tokens between looks at whether they were all clean
STRAY_SHARE = 4  # the automaton is quicker where strays cost scans of over this part of the text


def _select(text: Array, start: int, codes: Array, ids: Array, slot: int, low: int, high: int) -> bool:
    """Emit bases by comparing, which a CPU does many at a time. Says whether that was all of the bytes."""
    a, c, g, t = codes[A], codes[C], codes[G], codes[T]
    differ = codes[A + CASE_BIT] ^ a | codes[C + CASE_BIT] ^ c | codes[G + CASE_BIT] ^ g
    kept = uint8(255 if differ | codes[T + CASE_BIT] ^ t else 255 - CASE_BIT)
    others = (a | c | g | t) >= 1 << 15
    for i in range(low, high, WIDTH):
        byte = uint8(text[ix(start + i)] & kept)
        ids[ix(slot + i)] = (
            int16(a) if byte == A else int16(c) if byte == C else int16(g) if byte == G else int16(t)
        )
        others |= (byte != A) & (byte != C) & (byte != G) & (byte != T)
    return not others


def _bases(
    text: Array, start: int, count: int, codes: Array, ids: Array, slot: int, lane: int
) -> tuple[int, int]:
    """Emit up to `count` single bytes. Returns this lane's first that is refused, and the flags seen."""
    flags = 0
    selecting = count >= LONG
    for low in range(lane, count, BURST):
        high = min(low - lane + BURST, count)
        selecting = selecting and _select(text, start, codes, ids, slot, low, high)
        for t in range(low, low if selecting else high, WIDTH):
            code = int64(codes[ix(text[ix(start + t)])])
            if code & REFUSE:
                return t, flags
            ids[ix(slot + t)] = code & ID_MASK
            flags |= code
    return count, flags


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


def _kmers(
    text: Array,
    start: int,
    count: int,
    codes: Array,
    kmers: Array,
    k: int,
    hop: int,
    ids: Array,
    slot: int,
    lane: int,
) -> int:
    """Emit up to `count` k-mers. Returns the first of this lane's that is not clean, or `count`."""
    for t in range(lane, count, WIDTH):
        p = start + t * hop
        code = 0
        word = 0
        for i in range(0, k - 1, 2):  # a refused byte's flag is shifted too, and so stays above the index
            word = bytes_at(text, p + i, min(k - i, 8) & -2) if i & 7 == 0 else word >> 16
            code |= int64(codes[ix(PAIRS + (word & 0xFFFF))]) << (2 * i)
        if k & 1:
            code |= int64(codes[ix(text[ix(p + k - 1)])]) << (2 * k - 2)
        if code > ID_MASK or (hop > k and text[ix(p + k)] != BLANK):
            return t
        ids[ix(slot + t)] = kmers[ix(code)]
    return count


def _stray(text: Array, p: int, limit: int, table: Array, columns: Array, outputs: Array) -> tuple[int, int]:
    """The output and length of the token at `p`, from the text up to `limit`, with REFUSE if any has it."""
    step = 0
    refused = 0
    for i in range(limit - 1, p - 1, -1):
        step = advance(table, columns, text[ix(i)], step)
        refused |= outputs[ix(step >> LENGTH_BITS)] & REFUSE
    return int64(outputs[ix(step >> LENGTH_BITS)]) | refused, max(1, step & LENGTH_MASK)


def _run_of_glue(text: Array, p: int, stop: int, codes: Array) -> int:
    """Where to go on from `p`, past the bytes that are sure to join the next."""
    end = p
    while end < stop and codes[ix(text[ix(end)])] & GLUE:
        end += 1
    return max(p, end - GLUE_AHEAD)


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
    reach: int,
    ids: Array,
    spans: Array,
    signal: Array,
) -> None:
    """Encode the pending chunks as tokens of `k` bytes, `hop` apart, or mark them dirty.

    `codes` holds a byte's output where tokens are single bytes and its two bits otherwise; or REFUSE, with
    GLUE if a run of such bytes is one unknown token. From PAIRS on, it holds the four bits of each
    two bytes. Where `hop` is over `k`, a space follows each token.

    A stray token, such as a mask, an N or the remainder of the row, comes from a scan of `reach` bytes. Only
    the remainder is found that way on a GPU, or in a chunk that has a seam.

    On a GPU, where memory is the limit, single bases are only checked: the layout reads them from the text.
    """
    lane = thread % WIDTH
    size = max(k, hop)
    for c in range(first, last):
        if not chunks[c, PENDING]:
            continue
        if chunks[c, DIRTY]:
            notify(signal)
            continue
        entry = chunks[c, ENTRY]
        if entry == GUESS:
            entry = chunks[c - 1, EXIT] if c > first and not chunks[c - 1, DIRTY] else 0
        origin, stop, limit, slot = chunks[c, ORIGIN], chunks[c, STOP], chunks[c, LIMIT], chunks[c, SLOT]
        p = chunks[c, START] + (entry >> 1)
        ending = min(
            stop, limit - size + 1
        )  # where the last token that can be looked up starts, and one more
        count = 0
        flags = 0
        ids_at = slot
        strays = 0
        glued = 0  # bytes before `p` that belong to the span of the next token
        whole = WIDTH == 1 and not (continues(chunks, c) or continues(chunks, c + 1))
        if not whole and hop <= k:  # a chunk that is clean in every frame has a formula for its map of exits
            for i in range(chunks[c, START] + lane, min(p, limit), WIDTH):
                flags |= codes[ix(text[ix(i)])] & REFUSE
            for i in range(max(p, ending) + lane, min(stop + k - 1, limit), WIDTH):
                flags |= codes[ix(text[ix(i)])] & REFUSE

        if stop < limit and not continues(
            chunks, c + 1
        ):  # what is refused past a cut may change what is kept
            output, length = _stray(text, stop, limit, table, columns, outputs)
            flags |= output & REFUSE

        while p < stop and not flags & REFUSE:
            run = (ending - p + hop - 1) // hop if p < ending else 0
            done = run
            if size == 1:
                if WIDTH > 1:
                    if len(spans) == 0:
                        flags |= _check(text, p, run, codes, lane)
                        ids_at = ~p
                if ids_at >= 0:
                    done, seen = _bases(text, p, run, codes, ids, slot + count, lane)
                    flags |= seen
            elif k == 6:  # literal sizes let the compiler unroll the common cases
                done = _kmers(text, p, run, codes, kmers, 6, hop, ids, slot + count, lane)
            elif k == 3:
                done = _kmers(text, p, run, codes, kmers, 3, hop, ids, slot + count, lane)
            else:
                done = _kmers(text, p, run, codes, kmers, k, hop, ids, slot + count, lane)
            spanned = done if len(spans) > 0 else 0
            if spanned > 0 and size == 1 and count == 0 and done == run:
                spanned = 0
                if lane == 0:
                    spans[ix(2 * slot)] = p - origin
                    spans[ix(2 * slot + 1)] = SINGLE_BYTES
            for t in range(lane, spanned, WIDTH):
                spans[ix(2 * (slot + count + t))] = p - origin + t * hop
                spans[ix(2 * (slot + count + t) + 1)] = p - origin + t * hop + k
            count += done
            p += done * hop
            strays += int64(done < run)
            if done < run and not (whole and (strays - k - 2) * reach * STRAY_SHARE < p - origin):
                flags |= REFUSE
            if p >= stop or flags & REFUSE:
                break

            output, length = _stray(text, p, min(p + reach, limit), table, columns, outputs)
            flags |= output
            if not whole and (output & GLUE or (count == 0 and continues(chunks, c))):
                flags |= REFUSE  # since the span may cross a seam
            if lane == 0 and not output & SILENT:
                ids[ix(slot + count)] = output & ID_MASK
                if len(spans) > 0:
                    spans[ix(2 * (slot + count))] = p - origin - glued
                    spans[ix(2 * (slot + count) + 1)] = p - origin + (k if output & WIDE else length)
                count += 1
            if output & GLUE:
                length = _run_of_glue(text, p + length, stop, codes) - p
            glued = glued + length if output & GLUE else 0
            p += length
        if flags & REFUSE:
            chunks[c, DIRTY] = 1
            notify(signal)
            continue
        if flags & SUSPECT:
            chunks[c, FLAGS] = SUSPECT
        if lane == 0:
            chunks[c, COUNT] = count
            chunks[c, IDS_AT] = ids_at
            chunks[c, ENTRY] = entry
            chunks[c, EXIT] = 2 * (p - stop)
            chunks[c, SPAN_START] = p - origin


cooperative(look_up_chunks)
