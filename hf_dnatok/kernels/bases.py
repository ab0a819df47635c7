"""Outputs that follow from the spans of the tokens and the text, which has one byte for each character.

All take the same arguments. An item is `block` cells of the plane, of which segment `s` has those from
`edges[s]`. `spans`, `slots`, `before` and `row_chunks` are as for `lay_out`.
"""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import (
    KEEP,
    LETTERS,
    LOWER_A,
    ROW,
    SINGLE_BYTES,
    SKIP,
    WIDTH,
    Array,
    fill_eight,
    float32,
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.layout import fill_cells
from hf_dnatok.kernels.seams import find

# A segment is the tokens of one sequence in one output row. Its columns are those of a window, and then:
PLACE = 3  # of its first token within the output row
SOURCE = 4  # where its text starts
SIZE = 5  # of that text
MIRRORED = 6  # whether that is the reverse strand
CELL = 7  # of its first token, in a plane of tokens
SEGMENT_FIELDS = 8

NO_TOKEN = -1
STRETCH = 128  # bytes that are searched at once for a change of case


def _start_of(token: int, spans: Array, slots: Array, before: Array, low: int, high: int) -> int:
    """Where the span of a token starts that lies in the chunks from `low` to `high`."""
    c = find(before, low, high, token)
    if spans[ix(2 * slots[ix(c)] + 1)] == SINGLE_BYTES:
        return spans[ix(2 * slots[ix(c)])] + token - before[ix(c)]
    return int64(spans[ix(2 * (slots[ix(c)] + token - before[ix(c)]))])


def _map_bytes(
    start: int,
    count: int,
    following: int,
    number: int,
    low: int,
    high: int,
    plane: Array,
    target: int,
    step: int,
    lane: int,
) -> None:
    """`_map_tokens` for tokens that are the bytes from `start`."""
    a = max(start, low)
    b = min(start + count, high)
    lowest = target + a if step > 0 else target - b + 1
    value = number - start + (a if step > 0 else b - 1)
    for i in range(lane, b - a, WIDTH):  # upwards on either strand, so that a CPU does many at a time
        plane[ix(lowest + i)] = value + i * step
    for i in range(max(b, low) + lane, min(following, high), WIDTH):
        plane[ix(target + i * step)] = NO_TOKEN


def _map_tokens(
    spans: Array,
    slot: int,
    count: int,
    following: int,
    number: int,
    low: int,
    high: int,
    plane: Array,
    target: int,
    step: int,
    lane: int,
) -> None:
    """Write the bases from `low` to `high` that lie from the token at `slot` up to `following`.

    The tokens count from `number`, and base `i` goes to `target + i * step`.
    """
    for t in range(lane, count, WIDTH):
        start = int64(spans[ix(2 * (slot + t))])
        end = int64(spans[ix(2 * (slot + t) + 1)])
        after = int64(spans[ix(2 * (slot + t) + 2)]) if t + 1 < count else following
        if WIDTH == 1 and start >= low and start + 16 <= high and after <= min(end, start + 16):
            # The next token overwrites the surplus. A loop's length would be guessed wrong.
            lowest = target + start if step > 0 else target - start - 7
            fill_eight(plane, lowest, number + t)
            if after > start + 8:
                fill_eight(plane, lowest + 8 * step, number + t)
        elif start >= high:
            break
        else:
            for i in range(max(start, low), min(after, high)):
                plane[ix(target + i * step)] = number + t if i < end else NO_TOKEN


def map_bases(
    first: int,
    last: int,
    thread: int,
    block: int,
    text: Array,
    segments: Array,
    edges: Array,
    spans: Array,
    slots: Array,
    before: Array,
    row_chunks: Array,
    plane: Array,
) -> None:
    """Each base's token. Where spans overlap, that is the last one that starts at or before it.

    The bases of a mirrored row are counted from its end.
    """
    lane = thread % WIDTH
    begin = first * block
    end = min(last * block, len(plane))
    for s in range(find(edges, 0, len(segments), begin), find(edges, 0, len(segments), end - 1) + 1):
        edge, size = edges[s], segments[s, SIZE]
        fill_cells(plane, max(edge + size, begin) + lane, min(edges[s + 1], end), NO_TOKEN)
        low, high, target, step = max(begin - edge, 0), min(end - edge, size), edge, 1
        if segments[s, MIRRORED]:
            low, high, target, step = size - high, size - low, edge + size - 1, -1
        c, last_chunk = row_chunks[segments[s, ROW]], row_chunks[segments[s, ROW] + 1]
        token = before[c] + segments[s, SKIP]
        stop = token + segments[s, KEEP]
        shift = segments[s, PLACE] - token  # from a token to its index in the output row
        beyond = stop if low > 0 else token
        while beyond - token > 1:  # to the last token that starts by `low`
            middle = (token + beyond) >> 1
            if _start_of(middle, spans, slots, before, c, last_chunk) <= low:
                token = middle
            else:
                beyond = middle
        reached = _start_of(token, spans, slots, before, c, last_chunk) if token < stop else high
        for i in range(low + lane, min(reached, high), WIDTH):
            plane[ix(target + i * step)] = NO_TOKEN
        while reached < high:
            c = find(before, c, last_chunk, token)
            count = min(stop, before[c + 1]) - token
            slot, number = slots[c] + token - before[c], token + shift
            token += count
            start = reached
            reached = _start_of(token, spans, slots, before, c, last_chunk) if token < stop else high
            if spans[2 * slots[c] + 1] == SINGLE_BYTES:
                _map_bytes(start, count, reached, number, low, high, plane, target, step, lane)
            else:
                _map_tokens(spans, slot, count, reached, number, low, high, plane, target, step, lane)


def _is_lower(byte: int) -> bool:
    return uint8(byte - LOWER_A) < LETTERS


def _end_of_case(text: Array, p: int, limit: int, lower: bool) -> int:
    """The first byte from `p` on whose case is not as `lower` says, or `limit`."""
    others = False
    while p < limit and not others:
        stop = min(p + STRETCH, limit)
        for i in range(p, stop):  # with no early exit, so that a CPU does many at a time
            others |= _is_lower(text[ix(i)]) != lower
        p = p if others else stop
    while p < limit and _is_lower(text[ix(p)]) == lower:
        p += 1
    return p


def _share_tokens(
    text: Array, source: int, spans: Array, slot: int, count: int, plane: Array, cell: int, lane: int
) -> None:
    limit = source + spans[ix(2 * (slot + count) - 1)]
    t = lane
    while t < count:
        a = source + spans[ix(2 * (slot + t))]
        b = source + spans[ix(2 * (slot + t) + 1)]
        lower = 0
        for i in range(a, b):
            lower += int64(_is_lower(text[ix(i)]))
        share = float32(lower / max(1, b - a))
        plane[ix(cell + t)] = share
        t += WIDTH
        if (
            WIDTH == 1 and a < b and (lower == 0 or lower == b - a)
        ):  # as are the tokens up to a change of case
            end = _end_of_case(text, b, limit, lower > 0) - source
            alike = t
            beyond = min(count, t + end + source - b)
            while alike < beyond:
                middle = (alike + beyond) >> 1
                if spans[ix(2 * (slot + middle) + 1)] <= end:
                    alike = middle + 1
                else:
                    beyond = middle
            for i in range(t, alike):
                empty = spans[ix(2 * (slot + i))] == spans[ix(2 * (slot + i) + 1)]
                plane[ix(cell + i)] = float32(0) if empty else share
            t = alike


def share_lower_case(
    first: int,
    last: int,
    thread: int,
    block: int,
    text: Array,
    segments: Array,
    edges: Array,
    spans: Array,
    slots: Array,
    before: Array,
    row_chunks: Array,
    plane: Array,
) -> None:
    """The share of each token's characters that are lower case, and 0 where there is no such token."""
    lane = thread % WIDTH
    begin = first * block
    end = min(last * block, len(plane))
    for s in range(find(edges, 0, len(segments), begin), find(edges, 0, len(segments), end - 1) + 1):
        start = segments[s, CELL]
        stop = start + segments[s, KEEP]
        fill_cells(plane, max(edges[s], begin) + lane, min(start, end), 0)
        fill_cells(plane, max(stop, begin) + lane, min(edges[s + 1], end), 0)
        c, last_chunk = row_chunks[segments[s, ROW]], row_chunks[segments[s, ROW] + 1]
        shift = before[c] + segments[s, SKIP] - start  # from a cell to its token
        cell = max(start, begin)
        while cell < min(stop, end):
            c = find(before, c, last_chunk, cell + shift)
            count = min(min(stop, end), before[c + 1] - shift) - cell
            source, later = segments[s, SOURCE], cell + shift - before[c]
            if spans[2 * slots[c] + 1] == SINGLE_BYTES:
                source += spans[2 * slots[c]] + later
                for t in range(lane, count, WIDTH):
                    plane[ix(cell + t)] = float32(1 if _is_lower(text[ix(source + t)]) else 0)
            else:
                _share_tokens(text, source, spans, slots[c] + later, count, plane, cell, lane)
            cell += count


cooperative(map_bases)
cooperative(share_lower_case)
