"""Walk left to right over the steps that scan.py left, from each token to the next, and emit the tokens.

A `place` is twice a staged position, plus 1 if a piece starts at it. The fast walks, `walk_together` here and
`walk_blocks` in the vector form, take common tokens from WALKED on. `walk` and `walk_spans` take the rest.
"""

from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.chunk import continues
from hf_dnatok.kernels.fields import (
    FRESH,
    FRESH_COLUMN,
    GLUE,
    ID_MASK,
    KMER_OVERLAP,
    LENGTH_BITS,
    LENGTH_MASK,
    NEWLINE,
    PREFIXED,
    RARE,
    SILENT,
    UNIT,
    Array,
    AutomatonTables,
    TokenBuffers,
    int64,
    ix,
    uint32,
)
from hf_dnatok.kernels.scan import (
    advance,
    cell_of,
)

TOGETHER = 4  # chunks that `walk_together` interleaves


def follow(automaton: AutomatonTables, step: int, place: int) -> tuple[int, int]:
    """Return the output of the token at `place`, whose step is `step`, and the place after the token."""
    taken = int64(step)
    if place & 1:
        taken = advance(automaton, FRESH_COLUMN, taken)
    output = int64(automaton.outputs[ix(taken >> LENGTH_BITS)])
    return output, (place | 1) + 2 * (taken & LENGTH_MASK) - int64((output & FRESH) == 0)


def walk(
    automaton: AutomatonTables, steps: Array, base: int, place: int, stop: int, ids: Array, slot: int
) -> tuple[int, int, int]:
    """Emit the ids from `place` up to position `stop`. Return (next slot, next place, flags seen)."""
    outputs = automaton.outputs
    flags = 0
    while place < 2 * stop:
        output, place = follow(automaton, steps[cell_of(base, place >> 1)], place)
        flags |= output
        if not output & SILENT:
            ids[ix(slot)] = output & ID_MASK
            slot += 1
        if place & 1:
            continue
        # The fast path, for as long as no token needs `follow`.
        p = place >> 1
        while p < stop:
            step = int64(steps[cell_of(base, p)])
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
                    output = int64(outputs[ix(steps[cell_of(base, p)] >> LENGTH_BITS)])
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
        tokens.spans[ix(2 * slot)] = p  # `walk_spans` turns this into a span


def begin_walk(
    automaton: AutomatonTables, steps: Array, base: int, chunks: Array, c: int, tokens: TokenBuffers
) -> None:
    """Set WALKED for the fast walks. If the start of a piece changes the first token, emit that for them."""
    stop, entry = chunks[c, chunk.GOAL], chunks[c, chunk.ENTRY]
    p = min(stop - chunks[c, chunk.STOP] + chunks[c, chunk.START] + (entry >> 1), stop)
    step = int64(steps[cell_of(base, p)])
    first = advance(automaton, FRESH_COLUMN, step) if entry & 1 else step
    if first != step and p < stop:
        output = automaton.outputs[ix(first >> LENGTH_BITS)]
        if output & RARE or continues(chunks, c):
            p = stop  # which leaves the whole chunk to `walk` or `walk_spans`
        else:
            _write_token(output, p, tokens, chunks[c, chunk.SLOT])
            p += first & LENGTH_MASK
            chunks[c, chunk.COUNT] = 1
    chunks[c, chunk.WALKED] = p


def _take(
    outputs: Array, steps: Array, base: int, p: int, tokens: TokenBuffers, slot: int
) -> tuple[int, int]:
    """Emit the token at `p`, ignoring its flags. Return (its RARE flags, the next position)."""
    step = uint32(steps[cell_of(base, p)])
    output = int64(outputs[ix(step >> LENGTH_BITS)])
    _write_token(output, p, tokens, slot)
    return output & RARE, p + (step & LENGTH_MASK)


def _progress(chunks: Array, c: int) -> tuple[int, int, int]:
    slot = chunks[ix(c), chunk.SLOT] + chunks[ix(c), chunk.COUNT]
    return chunks[ix(c), chunk.WALKED], chunks[ix(c), chunk.GOAL], slot


def _save_progress(chunks: Array, c: int, p: int, slot: int) -> None:
    chunks[ix(c), chunk.WALKED] = p
    chunks[ix(c), chunk.COUNT] = slot - chunks[ix(c), chunk.SLOT]


def walk_together(
    outputs: Array, steps: Array, base: int, chunks: Array, begin: int, end: int, tokens: TokenBuffers
) -> None:
    """Walk the chunks from `begin` to `end`, four at a time, so that their loads overlap.

    A chunk that ends or meets a rare token is replaced by the next, and is left for `walk`. When no chunk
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


def walk_spans(
    automaton: AutomatonTables,
    steps: Array,
    base: int,
    place: int,
    text: Array,
    chunks: Array,
    c: int,
    tokens: TokenBuffers,
) -> tuple[int, int, int]:
    """Do as `walk` for chunk `c`, whose first COUNT tokens end at `place`, and write all its spans."""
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
        output, place = follow(automaton, steps[cell_of(base, place >> 1)], place)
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
