"""Define the chunk table, cut rows into chunks, and make the chunks agree at their seams.

A chunk guesses two things about its neighbours: the step at its right end and its entry. When every
guess equals what the neighbour found, the tokens are those of the whole row, by induction from its ends.
Where entries are hard to guess, each chunk gets a map from every entry to its exit, and maps are composed.
"""

from hf_dnatok.kernels.fields import ID_MASK, UNIT, Array, TokenIndex, bisect, int64, ix

# The row table is indexed [field, row], with one extra column for the totals.
ROW_START = 0
ROW_CUT = 1  # only tokens that start before here are wanted, though the text up to ROW_STOP can affect them
ROW_STOP = 2
FIRST_CHUNK = 3
FIRST_SLOT = 4
ROW_FIELDS = 5

# The chunk table is indexed [chunk, field]. Positions index the text. A slot is an index in the token buffer.
ORIGIN = 0  # where the chunk's row starts
START = 1  # the chunk owns the tokens that start from here ...
STOP = 2  # ... up to here
LIMIT = 3  # how far right it may read
SLOT = 4  # the first slot that it may write
COUNT = 5  # how many tokens it has
FLAGS = 6  # the flags of its tokens, or-ed
PENDING = 7  # why the next round must encode it, or 0
DIRTY = 8  # whether it needs the automaton, because the k-mer lookup cannot encode it
STEP_IN = 9  # the step that it assumed at STOP, or GUESS
STEP_OUT = 10  # the step that it found at START
ENTRY = 11  # twice the distance from START to its first token, plus 1 if a piece starts there; or GUESS
EXIT = 12  # the same from STOP to the next token, which must equal the next chunk's ENTRY
SPAN_START = 13  # where the span of that next token starts, or GUESS if in an earlier chunk
IDS_AT = 14  # the slot of its first id or, if its ids are to be read from the text, `~position`
WALKED = 15  # during the walk: where its first COUNT tokens end in the scratch ...
GOAL = 16  # ... and where its STOP lies in the scratch; otherwise 0
CHUNK_FIELDS = 17
GUESS = -1
# The values of PENDING. They lie below the flags of tokens, so that one number can report both.
NEW = 1
WRONG_STEP = 2
WRONG_ENTRY = 4

FAN = 64  # maps that are composed into one at each level of the tree
MAX_PERIOD = 96  # the longest period of a repeat that is looked for
MIN_REPEAT = 16  # bytes that must recur for text to count as a repeat
NO_CHUNKS, REPEATS, ALL_CHUNKS = range(3)  # which dirty chunks are scanned for their exact maps


def notify(signal: Array) -> None:
    """Tell the host that work is left for another kernel, unless `signal` is empty."""
    if len(signal) > 0:
        signal[0] = 1


def plan_chunks(
    first: int,
    last: int,
    thread: int,
    rows: Array,
    row_chunks: Array,
    size: int,
    warm: int,
    growth: int,
    dirty: int,
    chunks: Array,
) -> None:
    """Initialize `chunks` from the row table, whose FIRST_CHUNK is `row_chunks`. An item is a chunk.

    A chunk has `size` bytes, may read `warm` bytes beyond them, and gets `growth` slots for each byte.
    """
    row = bisect(row_chunks, 0, len(row_chunks) - 1, first)
    for c in range(first, last):
        if c == row_chunks[row + 1]:
            row += 1
        offset = (c - row_chunks[row]) * size
        origin, cut, end = rows[ROW_START, row], rows[ROW_CUT, row], rows[ROW_STOP, row]
        stop = min(origin + offset + size, cut)
        for field in range(CHUNK_FIELDS):
            chunks[c, field] = 0
        chunks[c, ORIGIN] = origin
        chunks[c, START] = origin + offset
        chunks[c, STOP] = stop
        chunks[c, LIMIT] = end if stop == cut else min(stop + warm, end)
        chunks[c, SLOT] = rows[FIRST_SLOT, row] + offset * growth
        chunks[c, PENDING] = NEW
        chunks[c, DIRTY] = dirty
        chunks[c, STEP_IN] = GUESS
        chunks[c, ENTRY] = GUESS if offset > 0 else 1


def continues(chunks: Array, c: int) -> bool:
    """Return whether chunk `c` exists and belongs to the same row as the chunk before it."""
    if c >= len(chunks):
        return False
    return chunks[c, START] != chunks[c, ORIGIN]


def check_seams(
    first: int, last: int, thread: int, chunks: Array, entries: Array, check_steps: int, signal: Array
) -> None:
    """Correct each wrong guess in `chunks`, mark its chunk pending and set `signal`. An item is a chunk.

    The true entries are `entries` or, if that is empty, the exits of the chunks before.
    """
    for c in range(first, last):
        pending = 0
        if check_steps and continues(chunks, c + 1):
            if chunks[c, STEP_IN] != chunks[c + 1, STEP_OUT]:
                chunks[c, STEP_IN] = chunks[c + 1, STEP_OUT]
                pending = WRONG_STEP
        if continues(chunks, c):
            entry = int64(entries[c]) if len(entries) > 0 else chunks[c - 1, EXIT]
            if chunks[c, ENTRY] != entry:
                chunks[c, ENTRY] = entry
                pending |= WRONG_ENTRY
        chunks[c, PENDING] = pending
        if pending:
            chunks[c, FLAGS] = 0
            notify(signal)


def _ends_in_repeat(text: Array, origin: int, stop: int) -> bool:
    period = 1
    same = 0
    while same < MIN_REPEAT and period <= MAX_PERIOD and stop - period - MIN_REPEAT >= origin:
        if text[ix(stop - 1 - same)] == text[ix(stop - 1 - same - period)]:
            same += 1
        else:
            same = 0
            period += 1
    return same == MIN_REPEAT


def start_maps(
    first: int, last: int, thread: int, text: Array, chunks: Array, frame: int, extent: int, maps: Array
) -> None:
    """Write each chunk's map without a scan, and mark those in `extent` pending. An item is a chunk.

    For a clean chunk of k-mers of size `frame`, the map follows from its size. Any other chunk, such as one
    whose lookup met a UNIT, is assumed to keep its present exit, whatever its entry.
    """
    for c in range(first, last):
        ends_row = not continues(chunks, c + 1)
        scanned = extent == ALL_CHUNKS
        if extent == REPEATS:
            scanned = chunks[c, PENDING] > 0 or _ends_in_repeat(text, chunks[c, ORIGIN], chunks[c, STOP])
        chunks[c, PENDING] = int64(scanned and not ends_row)
        size = chunks[c, STOP] - chunks[c, START]
        clean = frame > 0 and chunks[c, DIRTY] == 0 and (chunks[c, FLAGS] & UNIT) == 0
        for entry in range(maps.shape[1]):
            beyond = (entry >> 1) - size
            leaves = 2 * max(beyond, beyond % frame) if clean else chunks[c, EXIT]
            maps[c, entry] = 1 if ends_row else leaves


def compose_maps(first: int, last: int, thread: int, maps: Array, composed: Array) -> None:
    """Write to `composed` one map for each group of FAN `maps`. An item is one entry of one group."""
    for item in range(first, last):
        group = item // int64(maps.shape[1])
        entry = item % int64(maps.shape[1])
        for c in range(group * FAN, min(group * FAN + FAN, len(maps))):
            entry = int64(maps[c, entry])
        composed[group, item % int64(maps.shape[1])] = entry


def spread_entries(
    first: int, last: int, thread: int, maps: Array, group_entries: Array, entries: Array
) -> None:
    """Follow `maps` from each group's entry, and write the `entries` of its FAN maps. An item is a group.

    If `group_entries` is empty, a row must end in every group, so that the group before gives the entry.
    """
    known = len(group_entries) > 0
    for group in range(first, last):
        entry = int64(group_entries[group]) if known else 1
        for c in range(max(0, group - int64(not known)) * FAN, min(group * FAN + FAN, len(maps))):
            if c >= group * FAN:
                entries[c] = entry
            entry = int64(maps[c, entry])


def join_spans(first: int, last: int, thread: int, chunks: Array, spans: Array) -> None:
    """Complete a chunk's first span where it starts in an earlier chunk. An item is a chunk."""
    for c in range(first, last):
        if chunks[c, COUNT] > 0 and spans[2 * chunks[c, SLOT]] == GUESS:
            before = c - 1
            while chunks[before, SPAN_START] == GUESS:
                before -= 1
            spans[2 * chunks[c, SLOT]] = chunks[before, SPAN_START]


def count_tokens(
    first: int,
    last: int,
    thread: int,
    size: int,
    chunks: Array,
    sums: Array,
    index: TokenIndex,
    summary: Array,
    final: int,
) -> None:
    """Number the tokens of `chunks`, by a prefix sum. An item is `size` chunks.

    With several items, a first launch writes each item's count and flags to `sums`. The `final` launch writes
    `index.before`, `index.slots` and `summary`: each row's first token, the total, and all FLAGS and PENDING.
    """
    row_chunks, before, slots = index
    for item in range(first, last):
        total = 0
        flags = 0
        for earlier in range(item * final):
            total += sums[ix(2 * earlier)]
            flags |= sums[ix(2 * earlier + 1)]
        stop = min(item * size + size, len(chunks))
        row = bisect(row_chunks, 0, len(row_chunks), item * size - 1) + int64(item > 0)
        for c in range(item * size, stop):
            if final:
                slots[c] = chunks[c, IDS_AT]
                before[c] = total
                if c == row_chunks[row]:
                    summary[row] = total
                    row += 1
            total += chunks[c, COUNT]
            flags |= (chunks[c, FLAGS] & ~ID_MASK) | chunks[c, PENDING]
        if not final:
            sums[2 * item] = total
            sums[2 * item + 1] = flags
        elif stop == len(chunks):
            before[stop] = total
            summary[row] = total
            summary[row + 1] = flags
