"""Cut rows into chunks, and make the chunks agree where they meet.

A chunk guesses two things about its neighbours: the step at its right end and its entry. When every
guess equals what the neighbour found, the tokens are those of the whole row, by induction from its ends.
"""

from hf_dnatok.kernels.formats import (
    CHUNK_FIELDS,
    COUNT,
    DIRTY,
    ENTRY,
    EXIT,
    FLAGS,
    GUESS,
    LIMIT,
    ORIGIN,
    PENDING,
    SLOT,
    SPAN_START,
    START,
    STEP_IN,
    STEP_OUT,
    STOP,
    WRONG_ENTRY,
    WRONG_STEP,
    Array,
    int64,
    ix,
)

FAN = 64  # maps that are composed into one at each level


def find(bounds: Array, low: int, high: int, value: int) -> int:
    """The last index from `low`, and below `high`, whose bound is at most `value`."""
    while high - low > 1:
        middle = (low + high) >> 1
        if bounds[ix(middle)] <= value:
            low = middle
        else:
            high = middle
    return low


def plan_chunks(
    first: int,
    last: int,
    thread: int,
    starts: Array,
    cuts: Array,
    stops: Array,
    row_chunks: Array,
    row_slots: Array,
    size: int,
    warm: int,
    growth: int,
    dirty: int,
    chunks: Array,
) -> None:
    """Fill in the records. A row's tokens start before its cut, but may depend on all of it."""
    row = find(row_chunks, 0, len(starts), first)
    for c in range(first, last):
        if c == row_chunks[row + 1]:
            row += 1
        offset = (c - row_chunks[row]) * size
        stop = min(starts[row] + offset + size, cuts[row])
        for field in range(CHUNK_FIELDS):
            chunks[c, field] = 0
        chunks[c, ORIGIN] = starts[row]
        chunks[c, START] = starts[row] + offset
        chunks[c, STOP] = stop
        chunks[c, LIMIT] = stops[row] if stop == cuts[row] else min(stop + warm, stops[row])
        chunks[c, SLOT] = row_slots[row] + offset * growth
        chunks[c, PENDING] = 1
        chunks[c, DIRTY] = dirty
        chunks[c, STEP_IN] = GUESS
        chunks[c, ENTRY] = GUESS if offset > 0 else 1


def continues(chunks: Array, c: int) -> bool:
    """Whether there is a chunk `c`, and it goes on with the row of the one before."""
    if c >= len(chunks):
        return False
    return chunks[c, START] != chunks[c, ORIGIN]


def check_seams(
    first: int, last: int, thread: int, chunks: Array, entries: Array, check_steps: int, report: Array
) -> None:
    """Correct each wrong guess and mark its chunk pending. Entries come from `entries` if it has any."""
    for c in range(first, last):
        pending = 0
        if check_steps and continues(chunks, c + 1):
            if chunks[c, STEP_IN] != chunks[c + 1, STEP_OUT]:
                chunks[c, STEP_IN] = chunks[c + 1, STEP_OUT]
                report[WRONG_STEP] = 1
                pending = 1
        if continues(chunks, c):
            entry = int64(entries[c]) if len(entries) > 0 else chunks[c - 1, EXIT]
            if chunks[c, ENTRY] != entry:
                chunks[c, ENTRY] = entry
                report[WRONG_ENTRY] = 1
                pending = 1
        chunks[c, PENDING] = pending
        if pending:
            chunks[c, FLAGS] = 0


def start_maps(first: int, last: int, thread: int, chunks: Array, hop: int, maps: Array) -> None:
    """Write each chunk's map from entry to exit without a scan, and mark those that a scan should redo.

    That of a clean chunk follows from its size. A dirty one is taken to leave by its last exit.
    """
    for c in range(first, last):
        ends_row = not continues(chunks, c + 1)
        chunks[c, PENDING] = int64(not ends_row)
        size = chunks[c, STOP] - chunks[c, START]
        for entry in range(maps.shape[1]):
            beyond = (entry >> 1) - size
            leaves = chunks[c, EXIT] if chunks[c, DIRTY] else 2 * max(beyond, beyond % hop)
            maps[c, entry] = 1 if ends_row else leaves


def compose_maps(first: int, last: int, thread: int, maps: Array, composed: Array) -> None:
    """Compose each group of FAN maps. An item is one entry of one group."""
    for item in range(first, last):
        group = item // int64(maps.shape[1])
        entry = item % int64(maps.shape[1])
        for c in range(group * FAN, min(group * FAN + FAN, len(maps))):
            entry = int64(maps[c, entry])
        composed[group, item % int64(maps.shape[1])] = entry


def spread_entries(
    first: int, last: int, thread: int, maps: Array, group_entries: Array, entries: Array
) -> None:
    """From the entry of each group of FAN maps, find the entry of each map in it."""
    for group in range(first, last):
        entry = int64(group_entries[group])
        for c in range(group * FAN, min(group * FAN + FAN, len(maps))):
            entries[c] = entry
            entry = int64(maps[c, entry])


def join_spans(first: int, last: int, thread: int, chunks: Array, spans: Array) -> None:
    """Find the start of each chunk's first span, where that lies in an earlier chunk."""
    for c in range(first, last):
        if chunks[c, COUNT] > 0 and spans[2 * chunks[c, SLOT]] == GUESS:
            before = c - 1
            while chunks[before, SPAN_START] == GUESS:
                before -= 1
            spans[2 * chunks[c, SLOT]] = chunks[before, SPAN_START]
