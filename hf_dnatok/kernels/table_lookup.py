"""Read the kinds of table that text needs: hash tables, bit sets and small automata."""

from hf_dnatok.kernels.fields import WIDTH, Array, int64, ix

VALUE_BITS = 20  # a slot of a hash table is `key << VALUE_BITS | value`, or -1
TABLE_TAIL = 64  # slots at the end of a hash table at which no search starts, so that none wraps around
_LANE_COUNT = 4  # six are no faster
_MULTIPLIER = ix(0x2545F4914F6CDD1D)


def hash_key(key: Array) -> Array:
    """Return a 32-bit hash, best in its high bits. The compiler also calls this and the next two."""
    return int64((ix(key) * _MULTIPLIER) >> ix(32))


def scaled_hash(key: Array, size: int) -> Array:
    return (hash_key(key) * size) >> 32


def first_slot(key: Array, slots: int) -> Array:
    """Return where the search for `key` starts, in a hash table of that many slots."""
    return scaled_hash(key, slots - TABLE_TAIL)


def has_bit(bits: Array, number: int) -> int:
    return (int64(bits[ix(number >> 3)]) >> (number & 7)) & 1


def look_up(table: Array, key: int) -> int:
    """Return the value of `key` in a hash table, or -1."""
    slot = first_slot(key, len(table))
    while table[ix(slot)] >> VALUE_BITS != key:
        if table[ix(slot)] < 0:
            return -1
        slot += 1
    return table[ix(slot)] & ((1 << VALUE_BITS) - 1)


def _step(table: Array, columns: Array, shift: int, cells: Array, p: int, apart: int, state: int) -> int:
    step = table[ix(int64(columns[ix(cells[ix(p)])]) + (state >> shift))]
    cells[ix(p + apart)] = step
    return int64(step)


def run_automaton(
    table: Array, columns: Array, shift: int, cells: Array, start: int, apart: int, size: int, stride: int
) -> None:
    """Read `size` inputs at `cells[start + i * stride]`, and write the step at each one `apart` cells on.

    A step is `table[columns[input] + (the step before >> shift)]`. It waits for that load, so a CPU runs four
    lanes, each from state 0, and then corrects each from its neighbour until the two agree.
    """
    length = size // _LANE_COUNT if WIDTH == 1 and size >= 8 * _LANE_COUNT else 0
    lane = length * stride
    a = 0
    b, c, d = a, a, a
    for i in range(length):
        p = start + i * stride
        a = _step(table, columns, shift, cells, p, apart, a)
        b = _step(table, columns, shift, cells, p + lane, apart, b)
        c = _step(table, columns, shift, cells, p + 2 * lane, apart, c)
        d = _step(table, columns, shift, cells, p + 3 * lane, apart, d)
    for later in range(1, _LANE_COUNT + 1):
        a = int64(cells[ix(start + later * lane - stride + apart)]) if length > 0 else 0
        for i in range(later * length, (later + 1) * length if later < _LANE_COUNT else size):
            p = start + i * stride
            guess = int64(cells[ix(p + apart)]) if later < _LANE_COUNT else -1
            a = _step(table, columns, shift, cells, p, apart, a)
            if a == guess:
                break
