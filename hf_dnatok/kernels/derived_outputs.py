"""Compute `base_to_token` and `soft_mask` from the tokens' spans and text of one byte per character.

Both kernels take the same arguments. An item is `block` cells of `plane`, the only array that they write.
"""

from typing import NamedTuple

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
    TokenIndex,
    bisect,
    fill_eight,
    float32,
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.layout import fill_cells

# A segment is the tokens of one sequence in one output row. It has the fields of a window, and then these:
FIRST_COLUMN = 3  # the index of its first token within the output row
TEXT_START = 4  # where its source row starts in the text
TEXT_SIZE = 5
MIRRORED = 6  # whether that row was reverse-complemented
FIRST_CELL = 7  # the cell of its first token, in a plane that has a cell for each token
SEGMENT_FIELDS = 8

NO_TOKEN = -1
STRETCH = 128  # bytes that are searched at once for a change of case


class Derivation(NamedTuple):
    block: int
    text: Array
    segments: Array
    edges: Array  # segment `s` owns the cells from `edges[s]` to `edges[s + 1]`
    spans: Array
    overlapping: int  # whether the tokens are overlapping k-mers


def _span_edge(token: int, side: int, spans: Array, index: TokenIndex, low: int, high: int) -> int:
    """Return the start (`side` 0) or end (1) of the span of `token`, in a chunk from `low` to `high`."""
    c = bisect(index.before, low, high, token)
    slot, later = index.slots[ix(c)], token - index.before[ix(c)]
    if spans[ix(2 * slot + 1)] == SINGLE_BYTES:
        return spans[ix(2 * slot)] + later + side
    return int64(spans[ix(2 * (slot + later) + side)])


def _takeover(previous_end: int, start: int, end: int) -> int:
    """Return the first base of an overlapping k-mer: its middle one, unless it begins a run of k-mers."""
    return (start + end - 1) >> 1 if previous_end > start else start


def _first_base(token: int, opening: int, job: Derivation, index: TokenIndex, low: int, high: int) -> int:
    """Return the first base that maps to `token`, in a segment whose first token is `opening`."""
    start = _span_edge(token, 0, job.spans, index, low, high)
    if job.overlapping > 0 and token > opening:
        previous_end = _span_edge(token - 1, 1, job.spans, index, low, high)
        return _takeover(previous_end, start, _span_edge(token, 1, job.spans, index, low, high))
    return start


def _map_tokens(
    job: Derivation,
    slot: int,
    count: int,
    opening: int,
    following: int,
    number: int,
    low: int,
    high: int,
    plane: Array,
    target: int,
    step: int,
    lane: int,
) -> None:
    """Map the bases from `opening` up to `following`, as far as they lie from `low` to `high`.

    The tokens start at `slot` and are numbered from `number`. Base `i` goes to cell `target + i * step`.
    """
    spans = job.spans
    for t in range(lane, count, WIDTH):
        start = int64(spans[ix(2 * (slot + t))])
        end = int64(spans[ix(2 * (slot + t) + 1)])
        after = int64(spans[ix(2 * (slot + t) + 2)]) if t + 1 < count else following
        if job.overlapping > 0:
            start = _takeover(int64(spans[ix(2 * (slot + t) - 1)]), start, end) if t > 0 else opening
            if t + 1 < count:
                after = _takeover(end, after, int64(spans[ix(2 * (slot + t) + 3)]))
        if WIDTH == 1 and start >= low and start + 16 <= high and after <= min(end, start + 16):
            # The next token overwrites the surplus. A loop of varying length would be mispredicted.
            lowest = target + start if step > 0 else target - start - 7
            fill_eight(plane, lowest, number + t)
            if after > start + 8:
                fill_eight(plane, lowest + 8 * step, number + t)
        elif start >= high:
            break
        else:
            for i in range(max(start, low), min(after, high)):
                plane[ix(target + i * step)] = number + t if i < end else NO_TOKEN


def map_bases(first: int, last: int, thread: int, job: Derivation, index: TokenIndex, plane: Array) -> None:
    """Write the index of each base's token. Where spans overlap, the last token to start wins.

    Of overlapping k-mers, a base gets the one whose middle it is, or the nearest, as labels do.
    The bases of a mirrored row are written in reverse, so they follow the order of the caller's text.
    """
    block, _text, segments, edges, spans, _overlapping = job
    row_chunks, before, slots = index
    lane = thread % WIDTH
    begin = first * block
    end = min(last * block, len(plane))
    for s in range(bisect(edges, 0, len(segments), begin), bisect(edges, 0, len(segments), end - 1) + 1):
        edge, size = edges[s], segments[s, TEXT_SIZE]
        fill_cells(plane, max(edge + size, begin) + lane, min(edges[s + 1], end), NO_TOKEN)
        low, high, target, step = max(begin - edge, 0), min(end - edge, size), edge, 1
        if segments[s, MIRRORED]:
            low, high, target, step = size - high, size - low, edge + size - 1, -1
        first_chunk, last_chunk = row_chunks[segments[s, ROW]], row_chunks[segments[s, ROW] + 1]
        token = before[first_chunk] + segments[s, SKIP]
        opening, stop = token, token + segments[s, KEEP]
        c = first_chunk
        shift = segments[s, FIRST_COLUMN] - token  # from a token to its index in the output row
        beyond = stop if low > 0 else token
        while beyond - token > 1:  # find the last token whose bases start at or before `low`
            middle = (token + beyond) >> 1
            if _first_base(middle, opening, job, index, first_chunk, last_chunk) <= low:
                token = middle
            else:
                beyond = middle
        reached = _first_base(token, opening, job, index, first_chunk, last_chunk) if token < stop else high
        for i in range(low + lane, min(reached, high), WIDTH):
            plane[ix(target + i * step)] = NO_TOKEN
        while reached < high:
            c = bisect(before, c, last_chunk, token)
            count = min(stop, before[c + 1]) - token
            slot, number = slots[c] + token - before[c], token + shift
            token += count
            start = reached
            reached = (
                _first_base(token, opening, job, index, first_chunk, last_chunk) if token < stop else high
            )
            if spans[2 * slots[c] + 1] == SINGLE_BYTES:
                left, right = max(start, low), min(start + count, high)
                lowest = target + left if step > 0 else target - right + 1
                value = number - start + (left if step > 0 else right - 1)
                for i in range(lane, right - left, WIDTH):  # ascending on both strands, so that it vectorizes
                    plane[ix(lowest + i)] = value + i * step
                for i in range(max(right, low) + lane, min(reached, high), WIDTH):
                    plane[ix(target + i * step)] = NO_TOKEN
            else:
                _map_tokens(job, slot, count, start, reached, number, low, high, plane, target, step, lane)


def _is_lower(byte: int) -> bool:
    return uint8(byte - LOWER_A) < LETTERS


def _end_of_case(text: Array, p: int, limit: int, lower: bool) -> int:
    """Return the first position from `p` whose case differs from `lower`, or `limit`."""
    others = False
    while p < limit and not others:
        stop = min(p + STRETCH, limit)
        for i in range(p, stop):  # no early exit, so that the loop vectorizes
            others |= _is_lower(text[ix(i)]) != lower
        p = p if others else stop
    while p < limit and _is_lower(text[ix(p)]) == lower:
        p += 1
    return p


def _write_shares(
    text: Array, source: int, spans: Array, slot: int, count: int, plane: Array, cell: int, lane: int
) -> None:
    """Write the lower-case shares of `count` tokens from `slot`, whose row starts at `text[source]`."""
    limit = source + spans[ix(2 * (slot + count) - 1)]
    t = lane
    while t < count:
        start = source + spans[ix(2 * (slot + t))]
        stop = source + spans[ix(2 * (slot + t) + 1)]
        lower = 0
        for i in range(start, stop):
            lower += int64(_is_lower(text[ix(i)]))
        share = float32(lower / max(1, stop - start))
        plane[ix(cell + t)] = share
        t += WIDTH
        if WIDTH == 1 and start < stop and (lower == 0 or lower == stop - start):
            # This token has one case, so all tokens up to the next change of case have the same share.
            end = _end_of_case(text, stop, limit, lower > 0) - source
            alike = t
            beyond = min(count, t + end + source - stop)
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
    first: int, last: int, thread: int, job: Derivation, index: TokenIndex, plane: Array
) -> None:
    """Write the share of each token's characters that are lower case. Special tokens and padding get 0."""
    block, text, segments, edges, spans, _overlapping = job
    row_chunks, before, slots = index
    lane = thread % WIDTH
    begin = first * block
    end = min(last * block, len(plane))
    for s in range(bisect(edges, 0, len(segments), begin), bisect(edges, 0, len(segments), end - 1) + 1):
        start = segments[s, FIRST_CELL]
        stop = start + segments[s, KEEP]
        fill_cells(plane, max(edges[s], begin) + lane, min(start, end), 0)
        fill_cells(plane, max(stop, begin) + lane, min(edges[s + 1], end), 0)
        c, last_chunk = row_chunks[segments[s, ROW]], row_chunks[segments[s, ROW] + 1]
        shift = before[c] + segments[s, SKIP] - start  # from a cell to its token
        cell = max(start, begin)
        while cell < min(stop, end):
            c = bisect(before, c, last_chunk, cell + shift)
            count = min(min(stop, end), before[c + 1] - shift) - cell
            source, later = segments[s, TEXT_START], cell + shift - before[c]
            if spans[2 * slots[c] + 1] == SINGLE_BYTES:
                source += spans[2 * slots[c]] + later
                for t in range(lane, count, WIDTH):
                    plane[ix(cell + t)] = float32(1 if _is_lower(text[ix(source + t)]) else 0)
            else:
                _write_shares(text, source, spans, slots[c] + later, count, plane, cell, lane)
            cell += count


cooperative(map_bases)
cooperative(share_lower_case)
