"""The neighbours that one merge met, which say how it changed the count of every pair."""

from collections.abc import Iterator

import numpy as np

from hf_dnatok.runtime.jit import allocating, jit
from hf_dnatok.training.cells import BREAK, FIRST, Cells, Integers, pair_key, slot_of

LEFT, RIGHT = 0, 1


@jit
def note(tally: Integers, listed: int, entry: int, times: int) -> int:
    """Add to an entry, and return the new length of the list. The caller stores that at the end."""
    tally[1, np.uint64(listed + 1)] = entry
    listed += tally[0, np.uint64(entry)] == 0
    tally[0, np.uint64(entry)] += times
    return listed


@allocating
def entries(tally: Integers) -> Integers:
    return tally[1, 1 : tally[1, 0] + 1]


@allocating
def clear(tally: Integers) -> None:
    for entry in entries(tally):
        tally[0, entry] = 0
    tally[1, 0] = 0


@allocating
def move_neighbours(source: Integers, target: Integers) -> None:
    """Move everything in `source` to `target`."""
    for entry in entries(source):
        target[1, 0] = note(target, target[1, 0], entry, source[0, entry])
    clear(source)


def empty_neighbours(cell_count: int) -> Integers:
    """Row 0 counts each entry `2 * cell + side`. Row 1 lists the entries in use, after their number."""
    return np.zeros((2, 2 * cell_count + 2), np.int64)


# A table is open-addressed rows of (key, count), at most half of them in use. Key 0 marks a free row.
_KEY, _COUNT = 0, 1
_MIN_ROWS = 1 << 16


@jit
def _row(table: Integers, key: int) -> np.uint64:
    """The row that holds `key`, or the free one where it belongs."""
    row = slot_of(key, len(table))
    while table[row, _KEY] != key and table[row, _KEY] != 0:
        row = (row if row else np.uint64(len(table))) - np.uint64(1)
    return row


@jit
def _get(table: Integers, key: int) -> int:
    return table[_row(table, key), _COUNT]


@jit
def _put(table: Integers, key: int, count: int) -> None:
    row = _row(table, key)
    table[row, _KEY], table[row, _COUNT] = key, count


@jit
def _put_all(table: Integers, pairs: Integers) -> None:
    for at in range(len(pairs)):
        _put(table, pairs[at, _KEY], pairs[at, _COUNT])


@jit
def _count(cells: Cells, table: Integers, room: int, mask: int, part: int) -> int:
    """Count the pairs with `left + right & mask == part`. Returns the room left, negative if too little."""
    for at in range(len(cells) - 1):
        left, right = cells[np.uint64(at)], cells[np.uint64(at + 1)]
        if left == BREAK or right == BREAK or np.int64(left + right) & mask != part:
            continue
        key = pair_key(left, right)
        row = _row(table, key)
        if table[row, _KEY] == 0:
            table[row, _KEY] = key
            room -= 1
            if room < 0:
                break
        table[row, _COUNT] += 1
    return room


def _count_in_parts(shards: list[Cells], rows: int, mask: int = 0, part: int = 0) -> Iterator[Integers]:
    """Every pair with its count, in as many parts as it takes for each to fit a table of `rows`."""
    table, room = np.zeros((rows, 2), np.int64), rows // 2
    if all((room := _count(cells, table, room, mask, part)) >= 0 for cells in shards):
        yield table[table[:, _COUNT] > 0]
    else:
        del table
        for half in (part, part + mask + 1):
            yield from _count_in_parts(shards, rows, 2 * mask + 1, half)


@allocating
def _settle(
    table: Integers,
    tally: Integers,
    left: int,
    right: int,
    made: int,
    lengths: Integers,
    length_limit: int,
    floor: int,
    born: Integers,
    rival: int,
) -> tuple[int, int]:
    """Apply and clear a merge's tally. Returns how many pairs it added, and how many it put in `born`."""
    added = rivals = 0
    for entry in entries(tally):
        cell, side, count = entry >> 1, entry & 1, tally[0, entry]
        if cell < FIRST:
            continue
        old = pair_key(cell, left) if side == LEFT else pair_key(right, cell)
        row = _row(table, old)
        if cell != made and table[row, _KEY] != 0:
            table[row, _COUNT] -= count
        if side == RIGHT and cell == left:  # some of these began the next occurrence, and were merged too
            count -= tally[0, 2 * made + LEFT]
        if count >= floor and lengths[cell] + lengths[made] < length_limit:
            new = pair_key(cell, made) if side == LEFT else pair_key(made, cell)
            _put(table, new, count)
            added += 1
            if count >= rival:
                born[rivals] = new
                rivals += 1
    table[_row(table, pair_key(left, right)), _COUNT] = 0
    clear(tally)
    return added, rivals


class PairCounts:
    """The count of every pair that may be merged and occurs at least `floor` times."""

    def __init__(self, lengths: Integers, *, keep: int, min_count: int, length_limit: int | None) -> None:
        """`lengths` gives each cell's characters, and about `keep` pairs survive when the table fills."""
        self._lengths = lengths
        # Rust wants a token to be shorter than the limit, but does not check pairs of two characters.
        self._length_limit = 2**62 if length_limit is None else max(length_limit, 3)
        self._keep = keep
        self._min_count = self.floor = min_count
        self._born = np.empty(2 * len(lengths), np.int64)
        self._store(np.empty((0, 2), np.int64))

    def __getitem__(self, key: int) -> int:
        return _get(self._table, key)

    @property
    def complete(self) -> bool:
        """Whether no pair that could be merged has been forgotten."""
        return self.floor == self._min_count

    def recount(self, shards: list[Cells], table_bytes: int) -> None:
        """Start again from compact cells, counting in a table of about `table_bytes`."""
        self.floor = self._min_count
        pairs = np.empty((0, 2), np.int64)
        present = int(np.count_nonzero(self._lengths))
        # A part can shrink to one pair for each token and no further, so the table must hold those.
        rows = max(_MIN_ROWS, 2 * present, min(2 * present**2, table_bytes // 16))
        for part in _count_in_parts(shards, rows):
            length = self._lengths[part[:, _KEY] >> 32] + self._lengths[part[:, _KEY] & 0xFFFFFFFF]
            pairs = self._thin(np.concatenate((pairs, part[length < self._length_limit])))
        self._store(pairs)

    def ranked(self, most: int) -> tuple[Integers, Integers]:
        """The keys and counts of the `most` best pairs: the highest count first, then the lowest key."""
        pairs = self._pairs()
        if len(pairs) > most:
            pairs = pairs[pairs[:, _COUNT] >= np.partition(pairs[:, _COUNT], -most)[-most]]
        pairs = pairs[np.lexsort((pairs[:, _KEY], -pairs[:, _COUNT]))[:most]]
        return pairs[:, _KEY], pairs[:, _COUNT]

    def settle(self, tally: Integers, left: int, right: int, made: int, rival: int) -> list[int]:
        """Account for a merge. Returns the keys of the new pairs that occur at least `rival` times."""
        if self._room < (needed := len(entries(tally))):
            self._store(self._thin(self._pairs()), needed)
        added, rivals = _settle(
            self._table,
            tally,
            left,
            right,
            made,
            self._lengths,
            self._length_limit,
            self.floor,
            self._born,
            rival,
        )
        self._room -= added
        return self._born[:rivals].tolist()

    def _pairs(self) -> Integers:
        return self._table[self._table[:, _COUNT] >= self.floor]

    def _thin(self, pairs: Integers) -> Integers:
        """Raise the floor until at most `keep` pairs reach it, but never above the best."""
        counts = pairs[:, _COUNT]
        if len(pairs) > self._keep:
            first_dropped = np.partition(counts, -self._keep - 1)[-self._keep - 1]
            self.floor = max(self.floor, int(min(first_dropped + 1, counts.max())))
        return pairs[counts >= self.floor]

    def _store(self, pairs: Integers, needed: int = 0) -> None:
        self._room = len(pairs) + needed
        self._table = np.zeros((2 * (len(pairs) + self._room) + 1, 2), np.int64)
        _put_all(self._table, pairs)
