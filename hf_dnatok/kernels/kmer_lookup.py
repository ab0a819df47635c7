"""Encode single bases and runs of k-mers by table lookup. Other text is left to the automaton.

Text is clean if it has only such tokens. Any other token, such as a mask or an N, is a stray.
"""

from typing import NamedTuple

from hf_dnatok.kernels import chunk, cooperative
from hf_dnatok.kernels.chunk import continues, notify
from hf_dnatok.kernels.fields import (
    BLANK,
    CASE_BIT,
    GLUE,
    ID_MASK,
    KMER_OVERLAP,
    LENGTH_BITS,
    LENGTH_MASK,
    LOWER_A,
    REFUSE,
    SILENT,
    SINGLE_BYTES,
    SUSPECT,
    UNIT,
    VECTORS,
    WIDTH,
    A,
    Array,
    AutomatonTables,
    C,
    G,
    T,
    TokenBuffers,
    bytes_at,
    int16,
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.scan import advance
from hf_dnatok.kernels.vector_lookup import (
    MAX_VECTOR_SIZE,
    byte_codes,
    emit_kmer_blocks,
    glue_end_in_blocks,
)

PAIRS = 256  # where the codes of byte pairs start, after those of single bytes
GLUE_AHEAD = 2  # a GLUE byte is sure to join the next token if this many GLUE bytes follow it
MIN_VECTOR_RUN = 64  # `_compare_bases` is faster than the table from this many tokens on
BURST = 256  # tokens that it emits between checks that they were all clean
STRAY_SHARE = 4  # the automaton is faster once the scans for strays cover over 1/4 of the text


class LookupTables(NamedTuple):
    """The tables for tokens of `k` bytes that start `hop` bytes apart. If `hop > k`, spaces separate them."""

    # By byte: its output if tokens are single bytes, or else its 2-bit code. A stray has REFUSE, with GLUE if
    # a run of such bytes is one unknown token, or with UNIT and its output if it is always a token by itself.
    # From PAIRS on: the 4-bit code of each pair of bytes.
    codes: Array
    kmers: Array  # the id of each k-mer, by its code
    k: int
    hop: int
    lookahead: int  # how many bytes the automaton must scan to be sure of a stray


def _compare_bases(text: Array, start: int, codes: Array, ids: Array, slot: int, low: int, high: int) -> bool:
    """Emit bases by comparisons, which vectorize. Return whether all bytes were A, C, G or T."""
    a, c, g, t = codes[A], codes[C], codes[G], codes[T]
    differ = codes[A + CASE_BIT] ^ a | codes[C + CASE_BIT] ^ c | codes[G + CASE_BIT] ^ g
    case_mask = uint8(255 if differ | codes[T + CASE_BIT] ^ t else 255 - CASE_BIT)
    others = (a | c | g | t) >= 1 << 15
    for i in range(low, high, WIDTH):
        byte = uint8(text[ix(start + i)] & case_mask)
        ids[ix(slot + i)] = (
            int16(a) if byte == A else int16(c) if byte == C else int16(g) if byte == G else int16(t)
        )
        others |= (byte != A) & (byte != C) & (byte != G) & (byte != T)
    return not others


def _emit_bases(
    text: Array, start: int, count: int, codes: Array, ids: Array, slot: int, lane: int
) -> tuple[int, int]:
    """Emit up to `count` one-byte tokens. Return (this lane's first stray or `count`, flags seen)."""
    flags = 0
    comparing = count >= MIN_VECTOR_RUN
    for low in range(lane, count, BURST):
        high = min(low - lane + BURST, count)
        comparing = comparing and _compare_bases(text, start, codes, ids, slot, low, high)
        for t in range(low, low if comparing else high, WIDTH):
            code = int64(codes[ix(text[ix(start + t)])])
            if code & REFUSE:
                return t, flags
            ids[ix(slot + t)] = code & ID_MASK
            flags |= code
    return count, flags


def _check_bases(text: Array, start: int, count: int, codes: Array, lane: int) -> int:
    """Return the or-ed codes of this lane's share of `count` bytes."""
    seen = 0
    for i in range(8 * lane, count, 8 * WIDTH):
        size = min(8, count - i)
        word = bytes_at(text, start + i, size)
        for j in range(8):
            if j < size:
                seen |= codes[ix((word >> (8 * j)) & 255)]
    return seen


def _emit_kmers(
    text: Array, start: int, count: int, lookup: LookupTables, k: int, ids: Array, slot: int, lane: int
) -> int:
    """Emit up to `count` k-mers. Return the index of this lane's first stray, or `count`."""
    codes, kmers, hop = lookup.codes, lookup.kmers, lookup.hop
    for t in range(lane, count, WIDTH):
        p = start + t * hop
        code = 0
        word = 0
        for i in range(0, k - 1, 2):  # REFUSE is shifted too, so it stays above the k-mer's code
            word = bytes_at(text, p + i, min(k - i, 8) & -2) if i & 7 == 0 else word >> 16
            code |= int64(codes[ix(PAIRS + (word & 0xFFFF))]) << (2 * i)
        if k & 1:
            code |= int64(codes[ix(text[ix(p + k - 1)])]) << (2 * k - 2)
        if code > ID_MASK or (hop > k and text[ix(p + k)] != BLANK):
            return t
        ids[ix(slot + t)] = kmers[ix(code)]
    return count


def _emit_units(
    text: Array, start: int, stop: int, codes: Array, origin: int, tokens: TokenBuffers, slot: int
) -> tuple[int, int]:
    """Emit the bytes from `start` on that are always tokens by themselves. Return (count, flags seen)."""
    flags = 0
    count = 0
    while start + count < stop:
        code = int64(codes[ix(text[ix(start + count)])])
        if not code & UNIT:
            break
        tokens.ids[ix(slot + count)] = code & ID_MASK
        flags |= code
        count += 1
    for i in range(2 * count if len(tokens.spans) > 0 else 0):
        tokens.spans[ix(2 * slot + i)] = start - origin + ((i + 1) >> 1)
    return count, flags & SUSPECT


def _scan_stray(text: Array, p: int, limit: int, automaton: AutomatonTables) -> tuple[int, int]:
    """Return (output, length) of the token at `p`, with REFUSE set if any byte up to `limit` has it."""
    outputs = automaton.outputs
    step = 0
    refused = 0
    for i in range(limit - 1, p - 1, -1):
        step = advance(automaton, text[ix(i)], step)
        refused |= outputs[ix(step >> LENGTH_BITS)] & REFUSE
    return int64(outputs[ix(step >> LENGTH_BITS)]) | refused, max(1, step & LENGTH_MASK)


def _glue_end(text: Array, p: int, stop: int, codes: Array) -> int:
    """Return the first position from `p` whose byte lacks GLUE, or `stop` if there is none before that."""
    while p < stop and codes[ix(text[ix(p)])] & GLUE:
        p += 1
    return p


def look_up_chunks(
    first: int,
    last: int,
    thread: int,
    text: Array,
    chunks: Array,
    automaton: AutomatonTables,
    lookup: LookupTables,
    tokens: TokenBuffers,
    signal: Array,
) -> None:
    """Encode the pending chunks by lookup, or mark them dirty and set `signal`. An item is a chunk.

    Reads `text`, and writes `tokens` and the results in `chunks`. A stray comes from a short scan with the
    automaton. On a GPU the only stray allowed is the remainder of the row. The same holds in a row of
    several chunks, unless the chunk has a UNIT byte. K-mers start afresh after that, so the chunk's exit does
    not depend on its entry.

    A GPU is limited by memory traffic, so there single bases are only checked. `lay_out` reads the text.
    """
    codes, k, hop, reach = lookup.codes, lookup.k, lookup.hop, lookup.lookahead
    ids, spans = tokens
    lane = thread % WIDTH
    size = max(k, hop)
    if VECTORS:
        table = byte_codes(codes)
    for c in range(first, last):
        if not chunks[c, chunk.PENDING]:
            continue
        if chunks[c, chunk.DIRTY]:
            notify(signal)
            continue
        entry = chunks[c, chunk.ENTRY]
        if entry == chunk.GUESS:
            entry = chunks[c - 1, chunk.EXIT] if c > first and not chunks[c - 1, chunk.DIRTY] else 0
        origin, stop, limit = chunks[c, chunk.ORIGIN], chunks[c, chunk.STOP], chunks[c, chunk.LIMIT]
        slot, p = chunks[c, chunk.SLOT], chunks[c, chunk.START] + (entry >> 1)
        ending = min(stop, limit - size + 1)  # a token can be looked up if it starts before here
        count = 0
        flags = 0
        ids_at = slot
        strays = 0
        glued = 0  # bytes before `p` that belong to the span of the next token
        whole = WIDTH == 1 and not (continues(chunks, c) or continues(chunks, c + 1))
        lenient = whole or (WIDTH == 1 and (codes[LOWER_A] & UNIT) != 0)  # whether strays are looked at
        restarted = 0  # UNIT, once there has been such a byte
        edges = 0
        if not whole and hop <= k:  # `start_maps` assumes that a clean chunk is clean in every frame
            for i in range(chunks[c, chunk.START] + lane, min(p, limit), WIDTH):
                edges |= codes[ix(text[ix(i)])] & REFUSE
            for i in range(max(p, ending) + lane, min(stop + k - 1, limit), WIDTH):
                edges |= codes[ix(text[ix(i)])] & REFUSE
        if not lenient:
            flags = edges

        if stop < limit and not continues(chunks, c + 1):  # text past a cut may change the tokens before it
            output, length = _scan_stray(text, stop, limit, automaton)
            flags |= output & REFUSE

        while p < stop and not flags & REFUSE:
            if WIDTH == 1:
                if lenient and glued == 0 and codes[ix(text[ix(p)])] & UNIT:
                    done, seen = _emit_units(text, p, stop, codes, origin, tokens, slot + count)
                    p, count, flags, restarted = p + done, count + done, flags | seen, UNIT
            run = (ending - p + hop - 1) // hop if p < ending else 0
            done = run
            if size == 1:
                if WIDTH > 1:
                    if len(spans) == 0:
                        flags |= _check_bases(text, p, run, codes, lane)
                        ids_at = ~p
                if ids_at >= 0:
                    done, seen = _emit_bases(text, p, run, codes, ids, slot + count, lane)
                    flags |= seen
            elif VECTORS:
                if run == 0 or codes[ix(text[ix(p)])] & REFUSE:  # strays often come in a row
                    done = 0
                elif k > 1 and size <= MAX_VECTOR_SIZE:
                    done = emit_kmer_blocks(text, p, run, table, lookup.kmers, k, hop, ids, slot + count)
                else:
                    done = _emit_kmers(text, p, run, lookup, k, ids, slot + count, lane)
            elif k == 6:  # constant sizes let the compiler unroll the common cases
                done = _emit_kmers(text, p, run, lookup, 6, ids, slot + count, lane)
            elif k == 3:
                done = _emit_kmers(text, p, run, lookup, 3, ids, slot + count, lane)
            else:
                done = _emit_kmers(text, p, run, lookup, k, ids, slot + count, lane)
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
            if done < run and not (
                lenient and (strays - k - 2) * reach * STRAY_SHARE < p - chunks[c, chunk.START]
            ):
                flags |= REFUSE
            if p >= stop or flags & REFUSE:
                break

            output, length = _scan_stray(text, p, min(p + reach, limit), automaton)
            flags |= output
            if not whole and (output & GLUE or (count == 0 and continues(chunks, c))):
                flags |= REFUSE  # the span may cross a seam
            if lane == 0 and not output & SILENT:
                ids[ix(slot + count)] = output & ID_MASK
                if len(spans) > 0:
                    spans[ix(2 * (slot + count))] = p - origin - glued
                    spans[ix(2 * (slot + count) + 1)] = p - origin + (k if output & KMER_OVERLAP else length)
                count += 1
            if output & GLUE:  # skip the bytes that are sure to join the next token
                if VECTORS:
                    end = glue_end_in_blocks(text, p + length, stop, table)
                else:
                    end = _glue_end(text, p + length, stop, codes)
                length = max(length, end - GLUE_AHEAD - p)
            glued = glued + length if output & GLUE else 0
            p += length
        if flags & REFUSE or (not whole and not restarted and (edges | strays) != 0):
            chunks[c, chunk.DIRTY] = 1
            notify(signal)
            continue
        if (flags & SUSPECT) | restarted:
            chunks[c, chunk.FLAGS] = (flags & SUSPECT) | restarted
        if lane == 0:
            chunks[c, chunk.COUNT] = count
            chunks[c, chunk.IDS_AT] = ids_at
            chunks[c, chunk.ENTRY] = entry
            chunks[c, chunk.EXIT] = 2 * (p - stop)
            chunks[c, chunk.SPAN_START] = p - origin


cooperative(look_up_chunks)
