"""Exact 64-bit counts of adjacent pairs of tokens, and how a merge changes them.

A pair first occurs when the newer of its tokens is made, and its count only falls from then on. So a pair
whose count is below a floor can be forgotten: it cannot be the best while any pair reaches the floor.

A merge counts the tokens next to each pair that it replaces, in an array called `neighbours`. Its row 0 has
the count of each entry `2 * cell + side`. Row 1 has the number of entries in use, and then a list of them.
"""

from collections.abc import Iterator

import numpy as np

from hf_dnatok.runtime.jit import allocating, jit
from hf_dnatok.training.cells import (
    BREAK,
    FIRST,
    LEFT,
    RIGHT,
    Cells,
    Integers,
    Words,
    pair_key,
    slot_of,
    weight_at,
)

# The table of counts is an open-addressed hash table, at most half full. Key 0 marks a free row.
KEY, COUNT = 0, 1
_MIN_ROWS = 1 << 16


def empty_neighbours(cell_count: int) -> Integers:
    return np.zeros((2, 2 * cell_count + 2), np.int64)


@jit
def add_neighbour(neighbours: Integers, listed: int, entry: int, times: int) -> int:
    """Count `entry`. Return the new number of entries in use, which the caller stores when it is done."""
    neighbours[1, np.uint64(listed + 1)] = entry
    listed += neighbours[0, np.uint64(entry)] == 0
    neighbours[0, np.uint64(entry)] += times
    return listed


@jit
def move_neighbours(source: Integers, target: Integers) -> None:
    """Add the counts in `source` to `target`, and clear `source`."""
    for entry in source[1, 1 : source[1, 0] + 1]:
        target[1, 0] = add_neighbour(target, target[1, 0], entry, source[0, entry])
        source[0, entry] = 0
    source[1, 0] = 0


@jit
def find_row(table: Integers, key: int) -> np.uint64:
    """Return the row that holds `key`, or the free one where it belongs."""
    row = slot_of(key, len(table))
    while table[row, KEY] != key and table[row, KEY] != 0:
        row = (row if row else np.uint64(len(table))) - np.uint64(1)
    return row


@jit
def insert_rows(table: Integers, rows: Integers) -> None:
    for at in range(len(rows)):
        row = find_row(table, rows[at, KEY])
        for column in range(rows.shape[1]):
            table[row, column] = rows[at, column]


@jit
def _count(cells: Cells, weights: Integers, table: Integers, room: int, mask: int, part: int) -> int:
    """Count the pairs with `left + right & mask == part`. Return the free rows left, or -1 if none is."""
    for at in range(len(cells) - 1):
        left, right = cells[np.uint64(at)], cells[np.uint64(at + 1)]
        if left == BREAK or right == BREAK or np.int64(left + right) & mask != part:
            continue
        key = pair_key(left, right)
        row = find_row(table, key)
        if table[row, KEY] == 0:
            table[row, KEY] = key
            room -= 1
            if room < 0:
                break
        table[row, COUNT] += weight_at(weights, at)
    return room


def _count_in_parts(corpus: list[Words], rows: int, mask: int = 0, part: int = 0) -> Iterator[Integers]:
    """Yield (key, count) rows for all pairs, split into as many parts as a table of `rows` needs."""
    table, room = np.zeros((rows, 2), np.int64), rows // 2
    if all((room := _count(*words, table, room, mask, part)) >= 0 for words in corpus):
        yield table[table[:, COUNT] > 0]
    else:
        del table
        for half in (part, part + mask + 1):
            yield from _count_in_parts(corpus, rows, 2 * mask + 1, half)


@allocating
def _apply_merge(table: Integers, neighbours: Integers, left: int, right: int, made: int) -> Integers:
    """Lower the counts of the pairs that a merge broke up. Return (key, count) for those that it formed."""
    entries = neighbours[1, 1 : neighbours[1, 0] + 1]
    formed = np.zeros((len(entries), 2), np.int64)
    for at, entry in enumerate(entries):
        cell, side, count = entry >> 1, entry & 1, neighbours[0, entry]
        if cell < FIRST:
            continue
        row = find_row(table, pair_key(cell, left) if side == LEFT else pair_key(right, cell))
        if cell != made and table[row, KEY] != 0:
            table[row, COUNT] -= count
        if side == RIGHT and cell == left:  # Some of these began the next occurrence, and were merged too.
            count -= neighbours[0, 2 * made + LEFT]
        formed[at, KEY] = pair_key(cell, made) if side == LEFT else pair_key(made, cell)
        formed[at, COUNT] = count
    table[find_row(table, pair_key(left, right)), COUNT] = 0
    for entry in entries:
        neighbours[0, entry] = 0
    neighbours[1, 0] = 0
    return formed


@jit
def _filter(pairs: Integers, least: int, lengths: Integers, length_limit: int) -> int:
    """Move the pairs that are frequent and short enough to the front, and return how many they are."""
    kept = 0
    for at in range(len(pairs)):
        key, count = pairs[at, KEY], pairs[at, COUNT]
        pairs[kept, KEY], pairs[kept, COUNT] = key, count
        kept += count >= least and lengths[key >> 32] + lengths[key & 0xFFFFFFFF] < length_limit
    return kept


@allocating
def _update(
    table: Integers, neighbours: Integers, merge: tuple, floor: int, least: int, lengths: Integers, limit: int
) -> tuple[int, Integers]:
    """Apply a merge. Insert the new pairs that reach `floor`; return their number and those at `least`."""
    formed = _apply_merge(table, neighbours, *merge)
    formed = formed[: _filter(formed, floor, lengths, limit)]
    insert_rows(table, formed)
    return len(formed), formed[: _filter(formed, least, lengths, limit)]


class PairCounts:
    """The count of every pair that may be merged and occurs at least `floor` times."""

    def __init__(self, lengths: Integers, keep: int, min_count: int, length_limit: int | None) -> None:
        """`lengths` has each cell's length in characters. About `keep` pairs stay when the table fills."""
        self._lengths, self._keep = lengths, keep
        # Rust wants a token to be shorter than the limit, but does not check pairs of two characters.
        self._length_limit = 2**62 if length_limit is None else max(length_limit, 3)
        self._min_count = self.floor = min_count
        self.complete = False  # whether the pairs have been counted, and none forgotten since
        self._rebuild(np.empty((0, 2), np.int64))

    def __getitem__(self, key: int) -> int:
        return self._table.item(find_row(self._table, key), COUNT)

    def recount(self, corpus: list[Words], table_bytes: int) -> None:
        """Count again from cells that have no holes, in a table of about `table_bytes`."""
        self.floor, self.complete = self._min_count, True
        pairs = np.empty((0, 2), np.int64)
        present = int(np.count_nonzero(self._lengths))
        # A part can shrink to one pair for each token and no further, so the table must hold those.
        rows = max(_MIN_ROWS, 2 * present, min(2 * present**2, table_bytes // 16))
        for part in _count_in_parts(corpus, rows):
            kept = _filter(part, self.floor, self._lengths, self._length_limit)
            pairs = self._drop_rare(np.concatenate((pairs, part[:kept])))
        self._rebuild(pairs)

    def best(self, most: int) -> tuple[Integers, Integers]:
        """Return the keys and counts of the `most` best pairs: highest count first, then lowest key."""
        pairs = self._pairs()
        if len(pairs) > most:
            pairs = pairs[pairs[:, COUNT] >= np.partition(pairs[:, COUNT], -most)[-most]]
        pairs = pairs[np.lexsort((pairs[:, KEY], -pairs[:, COUNT]))[:most]]
        return pairs[:, KEY], pairs[:, COUNT]

    def update(self, neighbours: Integers, left: int, right: int, made: int, least: int) -> list[list[int]]:
        """Apply and clear a merge's `neighbours`. Return each new pair's [key, count], from `least` up."""
        if self._room < (most := neighbours.item(1, 0)):
            self._rebuild(self._drop_rare(self._pairs()), most)
        added, frequent = _update(
            self._table, neighbours, (left, right, made), self.floor, least, self._lengths, self._length_limit
        )
        self._room -= added
        return frequent.tolist()

    def _pairs(self) -> Integers:
        return self._table.compress(self._table[:, COUNT] >= self.floor, axis=0)

    def _drop_rare(self, pairs: Integers) -> Integers:
        """Raise the floor until at most `keep` pairs reach it, but never above the best. Return those."""
        counts = pairs[:, COUNT]
        if len(pairs) > self._keep:
            first_dropped = np.partition(counts, -self._keep - 1)[-self._keep - 1]
            self.floor = max(self.floor, int(min(first_dropped + 1, counts.max())))
            self.complete = self.floor == self._min_count
        return pairs[counts >= self.floor]

    def _rebuild(self, pairs: Integers, needed: int = 0) -> None:
        self._room = len(pairs) + needed
        self._table = np.zeros((2 * (len(pairs) + self._room) + 1, 2), np.int64)
        insert_rows(self._table, pairs)
