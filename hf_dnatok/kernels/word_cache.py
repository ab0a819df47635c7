"""The ids of the parts of text that a CPU thread has seen, in two hash tables of a fixed size.

A short entry is two cells of text and size, and two of ids and their count. A part may lie in either of two
entries, the one used last first. A long entry is the part's size, its count of ids, its text and its ids.
Every function takes the `cache` of all threads, and the cell at which this thread's `own` starts.
"""

import numpy as np

from hf_dnatok.kernels.fields import ID_MASK, Array, eight_bytes, ix
from hf_dnatok.kernels.table_lookup import hash_key

SHORT_TEXT, SHORT_IDS = 15, 4
QUEUE_CELLS = 1024  # the first cells are not cache, but the queue of byte_level.py
_SHORT_BITS = 16
_LONG_TEXT, _LONG_BITS, _LONG_CELLS, _LONG_IDS_AT = 64, 12, 64, 10
_LONG_HASHES = QUEUE_CELLS + (8 << _SHORT_BITS)  # of the long entries, so that most misses touch no entry
_LONG_TABLE = _LONG_HASHES + (1 << _LONG_BITS)
CACHE_CELLS = _LONG_TABLE + (_LONG_CELLS << _LONG_BITS)

_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1] * 9)  # masks, by their size
_LATER_BYTES = _FIRST_BYTES[np.clip(np.arange(17) - 8, 0, 7)]


def text_cell(cells: Array, p: int, size: int) -> int:
    """Return the first `size` bytes at `p` as a number, or 8 of them if `size` is greater."""
    return eight_bytes(cells, p) & _FIRST_BYTES[ix(min(size, 8))]


def short_entry(own: int, cells: Array, p: int, size: int) -> tuple[int, int, int]:
    """Return the first entry in which the part at `p` may be, and its key. None has a longer part's key."""
    size = min(size, SHORT_TEXT + 1)
    head = eight_bytes(cells, p) & _FIRST_BYTES[ix(size)]
    tail = (eight_bytes(cells, p + 8) & _LATER_BYTES[ix(size)]) | (size << 56)
    return own + QUEUE_CELLS + 8 * (hash_key(head + 9 * tail) >> (32 - _SHORT_BITS)), head, tail


def holds(cache: Array, entry: int, head: int, tail: int) -> bool:
    return (cache[ix(entry)] ^ head) | (cache[ix(entry + 1)] ^ tail) == 0


def emit_short(cache: Array, entry: int, ids: Array, out: int) -> int:
    """Write SHORT_IDS ids, and return how many of them count."""
    one, two = cache[ix(entry + 2)], cache[ix(entry + 3)]
    ids[ix(out)] = one
    ids[ix(out + 1)] = one >> 32
    ids[ix(out + 2)] = two
    ids[ix(out + 3)] = (two >> 32) & ID_MASK
    return two >> 56


def _long_entry(own: int, cells: Array, p: int, size: int) -> tuple[int, int, int]:
    """Return (the entry in which the part at `p` may be, the cell of that entry's hash, the part's hash)."""
    key = size
    for i in range(0, size, 8):
        key = hash_key(key + text_cell(cells, p + i, size - i))
    number = key >> (32 - _LONG_BITS)
    return own + _LONG_TABLE + _LONG_CELLS * number, own + _LONG_HASHES + number, key


def recall(cache: Array, own: int, cells: Array, p: int, size: int, ids: Array, out: int) -> int:
    """Emit a part that is not in its first entry. Return the number of its ids, or 0 if it is in no other."""
    entry, head, tail = short_entry(own, cells, p, size)
    if holds(cache, entry + 4, head, tail):
        for i in range(entry, entry + 4):
            cache[ix(i)], cache[ix(i + 4)] = cache[ix(i + 4)], cache[ix(i)]
        return emit_short(cache, entry, ids, out)
    if size <= SHORT_IDS or size > _LONG_TEXT:
        return 0
    entry, hashed, key = _long_entry(own, cells, p, size)
    if cache[ix(hashed)] != key or cache[ix(entry)] != size:
        return 0
    for i in range(0, size, 8):
        if cache[ix(entry + 2 + (i >> 3))] != text_cell(cells, p + i, size - i):
            return 0
    count = cache[ix(entry + 1)]
    for i in range(count):
        ids[ix(out + i)] = cache[ix(entry + _LONG_IDS_AT + i)]
    return count


def remember(
    cache: Array, own: int, cells: Array, p: int, size: int, ids: Array, out: int, count: int
) -> None:
    """Store the `count` ids at `out` for the part at `p`, if they fit in an entry."""
    if size <= SHORT_TEXT and count <= SHORT_IDS:
        entry, head, tail = short_entry(own, cells, p, size)
        for i in range(entry, entry + 4):
            cache[ix(i + 4)] = cache[ix(i)]
        cache[ix(entry)], cache[ix(entry + 1)] = head, tail
        cache[ix(entry + 2)] = (ids[ix(out)] & ID_MASK) | (ids[ix(out + 1)] & ID_MASK) << 32
        cache[ix(entry + 3)] = (ids[ix(out + 2)] & ID_MASK) | (ids[ix(out + 3)] & ID_MASK) << 32 | count << 56
    elif size <= _LONG_TEXT and count <= _LONG_CELLS - _LONG_IDS_AT:
        entry, hashed, key = _long_entry(own, cells, p, size)
        cache[ix(hashed)], cache[ix(entry)], cache[ix(entry + 1)] = key, size, count
        for i in range(0, size, 8):
            cache[ix(entry + 2 + (i >> 3))] = text_cell(cells, p + i, size - i)
        for i in range(count):
            cache[ix(entry + _LONG_IDS_AT + i)] = ids[ix(out + i)]
