"""Lay tokens out as rows: template, truncation, padding and masks, written once to the final arrays."""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import (
    FIRST_SEQUENCE,
    ID_MASK,
    KEEP,
    ROW,
    SINGLE_BYTES,
    SKIP,
    WIDTH,
    WINDOW_FIELDS,
    Array,
    int64,
    ix,
)
from hf_dnatok.kernels.seams import find


def fill_cells(plane: Array, low: int, high: int, value: int) -> None:
    if len(plane) > 0:
        for cell in range(low, high, WIDTH):
            plane[ix(cell)] = value


def _copy(source: Array, shift: int, plane: Array, low: int, high: int) -> None:
    for cell in range(low, high, WIDTH):
        plane[ix(cell)] = source[ix(cell + shift)]


def _offsets(
    tokens: Array,
    spans: Array,
    slot: int,
    shift: int,
    gap_id: int,
    offsets: Array,
    low: int,
    high: int,
    lane: int,
) -> None:
    """Those of the cells from `low` to `high`, from the chunk whose first token is at `slot`."""
    if spans[ix(2 * slot + 1)] == SINGLE_BYTES:
        origin = spans[ix(2 * slot)] + shift - slot
        for i in range(2 * low + lane, 2 * high, WIDTH):
            offsets[ix(i)] = origin + ((i + 1) >> 1)
    elif gap_id < 0:
        _copy(spans, 2 * shift, offsets, 2 * low + lane, 2 * high)
    else:  # Rust gives a collapsed run the offsets of its last character
        for cell in range(low + lane, high, WIDTH):
            start, end = int64(spans[ix(2 * (cell + shift))]), int64(spans[ix(2 * (cell + shift) + 1)])
            offsets[ix(2 * cell)] = end - 1 if tokens[ix(cell + shift)] == gap_id else start
            offsets[ix(2 * cell + 1)] = end


def lay_out(
    first: int,
    last: int,
    thread: int,
    block: int,
    tokens: Array,
    text: Array,
    codes: Array,
    spans: Array,
    slots: Array,
    before: Array,
    row_chunks: Array,
    windows: Array,
    parts: Array,
    bounds: Array,
    pad_left: int,
    pad_id: int,
    pad_type: int,
    gap_id: int,
    ids: Array,
    types: Array,
    attention: Array,
    special: Array,
    offsets: Array,
) -> None:
    """Fill the output cells, `block` to an item, so that one long row is shared like many short ones.

    Output row `r` takes the cells from `bounds[r]`. `before[c]` counts the tokens ahead of chunk `c`,
    whose own start at `slots[c]`, or are the `codes` of the text from `~slots[c]`. A plane with no cells is
    not wanted.
    """
    lane = thread % WIDTH
    low = first * block
    high = min(last * block, len(ids))
    rows = len(windows)
    r = find(bounds, 0, rows, low)
    while r < rows:
        cell = bounds[ix(r)]
        if cell >= high:
            break
        padding = bounds[ix(r + 1)] - cell
        for part in range(len(parts)):
            token = parts[ix(part), 0]
            padding -= (
                1 if token >= 0 else windows[ix(r), ix((FIRST_SEQUENCE - token) * WINDOW_FIELDS + KEEP)]
            )

        start = cell + padding * pad_left
        stop = bounds[ix(r + 1)] - padding * (1 - pad_left)
        fill_cells(attention, max(start, low) + lane, min(stop, high), 1)
        if padding > 0:
            a = cell if pad_left else stop
            b = min(a + padding, high)
            a = max(a, low)
            fill_cells(ids, a + lane, b, pad_id)
            fill_cells(attention, a + lane, b, 0)
            fill_cells(types, a + lane, b, pad_type)
            fill_cells(special, a + lane, b, 1)
            fill_cells(offsets, 2 * a + lane, 2 * b, 0)

        for part in range(len(parts)):
            token = parts[ix(part), 0]
            window = max(0, FIRST_SEQUENCE - token) * WINDOW_FIELDS
            stop = start + (1 if token >= 0 else windows[ix(r), ix(window + KEEP)])
            a = max(start, low)
            b = min(stop, high)
            fill_cells(types, a + lane, b, parts[ix(part), 1])
            fill_cells(special, a + lane, b, 1 if token >= 0 else 0)
            if token >= 0:
                if a < b:
                    ids[ix(a)] = token
                fill_cells(offsets, 2 * a + lane, 2 * b, 0)
            else:
                row = windows[ix(r), ix(window + ROW)]
                c = row_chunks[ix(row)]
                shift = before[ix(c)] + windows[ix(r), ix(window + SKIP)] - start  # from a cell to its token
                c = find(before, c, row_chunks[ix(row + 1)], a + shift)
                while a < b:
                    end = min(b, before[ix(c + 1)] - shift)
                    source = shift + slots[ix(c)] - before[ix(c)]
                    if WIDTH > 1:
                        if slots[ix(c)] < 0:
                            source += ~slots[ix(c)] - slots[ix(c)]
                            for i in range(a + lane, end, WIDTH):
                                ids[ix(i)] = codes[ix(text[ix(i + source)])] & ID_MASK
                            a = end
                    _copy(tokens, source, ids, a + lane, end)
                    if len(offsets) > 0 and a < end:
                        _offsets(tokens, spans, slots[ix(c)], source, gap_id, offsets, a, end, lane)
                    a = end
                    c += 1
            start = stop
        r += 1


cooperative(lay_out)
