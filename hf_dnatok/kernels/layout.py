"""Lay rows out end to end: tokens with their template, truncation, padding and masks, or bytes of text.

An output array is a plane: a flat run of cells, in which the output rows lie end to end.
"""

from typing import NamedTuple

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import (
    BOUNDARY,
    CASE_BIT,
    FIRST_SEQUENCE,
    ID_MASK,
    KEEP,
    ROW,
    SINGLE_BYTES,
    SKIP,
    UNMAPPED,
    VECTORS,
    WIDTH,
    WINDOW_FIELDS,
    A,
    Array,
    C,
    G,
    N,
    T,
    TokenIndex,
    bisect,
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.simd import WORDS, load, load_part, spread, store, store_part


class TokenSource(NamedTuple):
    """What `lay_out` copies ids and offsets from."""

    ids: Array
    spans: Array
    text: Array  # for a chunk with a negative slot, the ids are `codes[byte]` for the bytes from `~slot`
    codes: Array
    gap_id: int  # the token that stands for a collapsed run, such as N{10,}, or -1


class RowLayout(NamedTuple):
    """What each output row holds."""

    windows: Array  # [output row, (ROW, SKIP, KEEP) for each sequence]
    bounds: Array  # the first cell of each output row, and then the number of cells
    parts: Array  # the template: [part, (id or FIRST_SEQUENCE or SECOND_SEQUENCE, type id)]
    pad_left: int
    pad_id: int
    pad_type: int


class OutputPlanes(NamedTuple):
    """What `lay_out` writes. A plane that is not wanted is empty."""

    ids: Array
    type_ids: Array
    attention: Array
    special: Array
    offsets: Array  # two numbers for each cell


def fill_cells(plane: Array, low: int, high: int, value: int) -> None:
    if len(plane) > 0:
        if VECTORS:
            values = spread(plane.dtype.type(value), WORDS)
            while low + WORDS < high:
                store(plane, low, values)
                low += WORDS
            store_part(plane, low, values, max(high - low, 0))
        else:
            for cell in range(low, high, WIDTH):
                plane[ix(cell)] = value


def _copy(source: Array, shift: int, plane: Array, low: int, high: int) -> None:
    if VECTORS:  # LLVM's own vector loop ends in a scalar one, which is most of a short row's time
        while low + WORDS < high:
            store(plane, low, load(source, low + shift, WORDS))
            low += WORDS
        left = max(high - low, 0)
        store_part(plane, low, load_part(source, low + shift, WORDS, left), left)
    else:
        for cell in range(low, high, WIDTH):
            plane[ix(cell)] = source[ix(cell + shift)]


def _write_offsets(
    source: TokenSource, slot: int, shift: int, offsets: Array, low: int, high: int, lane: int
) -> None:
    """Write the offsets of cells `low` to `high`, from slots `cell + shift` of the chunk at `slot`."""
    spans, gap_id = source.spans, source.gap_id
    if spans[ix(2 * slot + 1)] == SINGLE_BYTES:
        origin = spans[ix(2 * slot)] + shift - slot
        for i in range(2 * low + lane, 2 * high, WIDTH):
            offsets[ix(i)] = origin + ((i + 1) >> 1)
    elif gap_id < 0:
        _copy(spans, 2 * shift, offsets, 2 * low + lane, 2 * high)
    else:  # Rust gives a collapsed run the offsets of its last character
        for cell in range(low + lane, high, WIDTH):
            start, end = int64(spans[ix(2 * (cell + shift))]), int64(spans[ix(2 * (cell + shift) + 1)])
            offsets[ix(2 * cell)] = end - 1 if source.ids[ix(cell + shift)] == gap_id else start
            offsets[ix(2 * cell + 1)] = end


def lay_out(
    first: int,
    last: int,
    thread: int,
    block: int,
    source: TokenSource,
    index: TokenIndex,
    layout: RowLayout,
    planes: OutputPlanes,
) -> None:
    """Fill `planes` from `source`. An item is `block` cells, so that threads can share one long row."""
    row_chunks, before, slots = index
    windows, bounds, parts, pad_left, pad_id, pad_type = layout
    ids, type_ids, attention, special, offsets = planes
    lane = thread % WIDTH
    low = first * block
    high = min(last * block, len(ids))
    rows = len(windows)
    r = bisect(bounds, 0, rows, low)
    while r < rows:
        cell = bounds[ix(r)]
        if cell >= high:
            break
        padding = bounds[ix(r + 1)] - cell
        for part in range(len(parts)):
            token = parts[ix(part), 0]
            window = max(0, FIRST_SEQUENCE - token) * WINDOW_FIELDS
            padding -= 1 if token >= 0 else windows[ix(r), ix(window + KEEP)]

        start = cell + padding * pad_left
        stop = bounds[ix(r + 1)] - padding * (1 - pad_left)
        fill_cells(attention, max(start, low) + lane, min(stop, high), 1)
        if padding > 0:
            begin = cell if pad_left else stop
            end = min(begin + padding, high)
            begin = max(begin, low)
            fill_cells(ids, begin + lane, end, pad_id)
            fill_cells(attention, begin + lane, end, 0)
            fill_cells(type_ids, begin + lane, end, pad_type)
            fill_cells(special, begin + lane, end, 1)
            fill_cells(offsets, 2 * begin + lane, 2 * end, 0)

        for part in range(len(parts)):
            token = parts[ix(part), 0]
            window = max(0, FIRST_SEQUENCE - token) * WINDOW_FIELDS
            stop = start + (1 if token >= 0 else windows[ix(r), ix(window + KEEP)])
            begin = max(start, low)
            end = min(stop, high)
            fill_cells(type_ids, begin + lane, end, parts[ix(part), 1])
            fill_cells(special, begin + lane, end, 1 if token >= 0 else 0)
            if token >= 0:
                if begin < end:
                    ids[ix(begin)] = token
                fill_cells(offsets, 2 * begin + lane, 2 * end, 0)
            else:
                row = windows[ix(r), ix(window + ROW)]
                c = row_chunks[ix(row)]
                shift = before[ix(c)] + windows[ix(r), ix(window + SKIP)] - start  # from a cell to its token
                c = bisect(before, c, row_chunks[ix(row + 1)], begin + shift)
                while begin < end:
                    reached = min(end, before[ix(c + 1)] - shift)
                    to_slot = shift + slots[ix(c)] - before[ix(c)]
                    if WIDTH > 1:
                        if slots[ix(c)] < 0:
                            to_slot += ~slots[ix(c)] - slots[ix(c)]
                            for i in range(begin + lane, reached, WIDTH):
                                ids[ix(i)] = source.codes[ix(source.text[ix(i + to_slot)])] & ID_MASK
                            begin = reached
                    _copy(source.ids, to_slot, ids, begin + lane, reached)
                    if len(offsets) > 0 and begin < reached:
                        _write_offsets(source, slots[ix(c)], to_slot, offsets, begin, reached, lane)
                    begin = reached
                    c += 1
            start = stop
        r += 1


def _mirror_bases(text: Array, mirror: int, complements: Array, gathered: Array, low: int, high: int) -> bool:
    """Reverse-complement by comparisons, which vectorize. Return whether all bytes were in ACGTN."""
    a, c, g, t, n = complements[A], complements[C], complements[G], complements[T], complements[N]
    others = max(max(a, c), max(max(g, t), n)) == BOUNDARY
    for i in range(low, high, WIDTH):
        byte = text[ix(mirror - i)]
        base = uint8(byte & ~CASE_BIT)
        paired = a if base == A else c if base == C else g if base == G else t if base == T else n
        gathered[ix(i)] = uint8(paired | byte & CASE_BIT)
        others |= (base != A) & (base != C) & (base != G) & (base != T) & (base != N)
    return not others


def gather_rows(
    first: int,
    last: int,
    thread: int,
    block: int,
    text: Array,
    starts: Array,
    bounds: Array,
    complements: Array,
    gathered: Array,
    marks: Array,
) -> None:
    """Copy each row from `text[starts[r]]` to `gathered[bounds[r]]`. An item is `block` bytes of output.

    A row whose mark is REVERSED is reversed and mapped through `complements`. If a byte has no complement,
    which that table gives as BOUNDARY, the row's mark is changed to UNMAPPED.
    """
    lane = thread % WIDTH
    low = first * block
    high = min(last * block, len(gathered))
    for r in range(bisect(bounds, 0, len(starts), low), bisect(bounds, 0, len(starts), high - 1) + 1):
        begin, end = max(bounds[r], low) + lane, min(bounds[r + 1], high)
        if marks[r] > 0:
            mirror = starts[r] + bounds[r + 1] - 1
            if not _mirror_bases(text, mirror, complements, gathered, begin, end):
                for i in range(begin, end, WIDTH):
                    gathered[ix(i)] = complements[ix(text[ix(mirror - i)])]
                    if gathered[ix(i)] == BOUNDARY:
                        marks[r] = UNMAPPED
        else:
            shift = starts[r] - bounds[r]
            for i in range(begin, end, WIDTH):
                gathered[ix(i)] = text[ix(i + shift)]


cooperative(lay_out)
cooperative(gather_rows)
