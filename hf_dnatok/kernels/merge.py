"""BPE by merging, for any merge list. Words run in parallel; within one, merges keep Rust's order.

A long word is encoded a piece at a time. Each piece starts over from a few tokens back, and stands if its
first token comes out as before: all neighbouring tokens are then compatible, which makes them the encoding.
"""

from hf_dnatok.kernels.fields import (
    ATOM,
    BREAK,
    COUNT,
    ENTRY,
    FLAGS,
    ID_BITS,
    ID_MASK,
    IDS_AT,
    LENGTH_BITS,
    LENGTH_MASK,
    PLACE_BITS,
    REFUSE,
    SLOT,
    START,
    STOP,
    WIDTH,
    WORD_START,
    Array,
    int32,
    int64,
    ix,
)
from hf_dnatok.kernels.seams import continues

NO_MERGE = (1 << 31) - 1
EXACT = 7  # letters that a word's key holds whole
PIECE = 48  # letters that are merged in one go, where the automaton cannot take them
ROLL_BACK = 12  # letters that the next piece covers again, at first
# A thread's scratch holds these arrays, each of `room` cells.
LETTERS, TOKENS, NEXT, PREVIOUS, PRODUCTS, RANKS = range(6)
ARRAYS = 6


def spread(key: int) -> int:
    """A 31-bit hash of a key. The compiler calls this and the next two as well, to fill the tables."""
    product = ((key ^ (key >> 29)) & 0x7FFFFFFF) * 0x9E3779B1
    return (product >> 24) & 0x7FFFFFFF


def roll(key: int, letter: int) -> int:
    """A word's letters so far, in 56 bits: all of them up to EXACT, and then folded."""
    return ((key & 0xFFFFFFFFFFFF) << 8) | ((key >> 48) ^ letter)


def with_size(key: int, size: int) -> int:
    return key | (min(size, 127) << 56)


def _look_up(table: Array, key: int) -> int:
    """The value of a key in a hash table of keys and values, or -1."""
    slot = (2 * spread(key)) & (len(table) - 1)
    while table[ix(slot)] != key and table[ix(slot)] >= 0:
        slot = (slot + 2) & (len(table) - 1)
    return table[ix(slot + 1)]


def _cell(base: int, room: int, array: int, index: int) -> int:
    return ix(base + (array * room + index) * WIDTH)


def _rank(pairs: Array, scratch: Array, base: int, room: int, size: int, i: int) -> None:
    """Note the rank of merging position `i` with the next, above its place."""
    key = NO_MERGE
    right = int64(scratch[_cell(base, room, NEXT, i)])
    if right < size:
        a = int64(scratch[_cell(base, room, TOKENS, i)])
        b = int64(scratch[_cell(base, room, TOKENS, right)])
        merge = _look_up(pairs, (a << ID_BITS) | b)
        if merge >= 0:
            key = ((merge >> ID_BITS) << PLACE_BITS) | i
            scratch[_cell(base, room, PRODUCTS, i)] = merge & ID_MASK
    scratch[_cell(base, room, RANKS, i)] = key


def _least(scratch: Array, base: int, room: int, size: int) -> int:
    """The next merge. Pieces are so short that looking at all beats a heap."""
    least = int32(NO_MERGE)
    for i in range(size):
        least = min(least, scratch[_cell(base, room, RANKS, i)])
    return int64(least)


def _merge(pairs: Array, letter_ids: Array, scratch: Array, base: int, room: int, size: int) -> int:
    """Turn LETTERS into TOKENS, lowest rank and leftmost first. Returns their count."""
    for i in range(size):
        scratch[_cell(base, room, TOKENS, i)] = letter_ids[ix(scratch[_cell(base, room, LETTERS, i)])]
        scratch[_cell(base, room, NEXT, i)] = i + 1
        scratch[_cell(base, room, PREVIOUS, i)] = i - 1
    for i in range(size):
        _rank(pairs, scratch, base, room, size, i)
    key = _least(scratch, base, room, size)
    while key != NO_MERGE:
        i = key & ((1 << PLACE_BITS) - 1)
        gone = int64(scratch[_cell(base, room, NEXT, i)])
        right = int64(scratch[_cell(base, room, NEXT, gone)])
        left = int64(scratch[_cell(base, room, PREVIOUS, i)])
        scratch[_cell(base, room, TOKENS, i)] = scratch[_cell(base, room, PRODUCTS, i)]
        scratch[_cell(base, room, NEXT, i)] = right
        if right < size:
            scratch[_cell(base, room, PREVIOUS, right)] = i
        scratch[_cell(base, room, RANKS, gone)] = NO_MERGE
        _rank(pairs, scratch, base, room, size, i)
        if left >= 0:
            _rank(pairs, scratch, base, room, size, left)
        key = _least(scratch, base, room, size)
    count = 0
    i = 0
    while i < size:
        scratch[_cell(base, room, TOKENS, count)] = scratch[_cell(base, room, TOKENS, i)]
        count += 1
        i = int64(scratch[_cell(base, room, NEXT, i)])
    return count


def _scan_dna(
    table: Array, columns: Array, outputs: Array, scratch: Array, base: int, room: int, size: int
) -> int:
    """`_merge` for letters that are all bases, by the automaton of the vocabulary's DNA tokens."""
    step = 0
    for i in range(size - 1, -1, -1):
        step = int64(table[ix(columns[ix(scratch[_cell(base, room, LETTERS, i)])] + (step >> LENGTH_BITS))])
        scratch[_cell(base, room, NEXT, i)] = step
    count = 0
    i = 0
    while i < size:
        step = int64(scratch[_cell(base, room, NEXT, i)])
        scratch[_cell(base, room, TOKENS, count)] = outputs[ix(step >> LENGTH_BITS)]
        count += 1
        i += step & LENGTH_MASK
    return count


def _whole_word(
    symbols: Array, start: int, stop: int, key: int, words: Array, bounds: Array, spellings: Array
) -> int:
    """The token that the word encodes to, if that is just one, or -1. `key` is its letters, rolled."""
    token = _look_up(words, with_size(key, stop - start))
    if token >= 0 and stop - start > EXACT:
        spelling = int64(bounds[ix(token)])
        if bounds[ix(token + 1)] - spelling != stop - start:
            return -1
        for i in range(stop - start):
            if symbols[ix(start + i)] != spellings[ix(spelling + i)]:
                return -1
    return token


def find_words(first: int, last: int, thread: int, chunks: Array, symbols: Array) -> None:
    """Set each chunk's ENTRY to the distance to the first word that starts in it, or -1."""
    for c in range(first, last):
        entry = 0
        if continues(chunks, c):
            size = chunks[c, STOP] - chunks[c, START]
            while entry < size:
                if symbols[ix(chunks[c, SLOT] + entry)] >= BREAK:
                    break
                entry += 1
            if entry == size:
                entry = -1
        chunks[c, ENTRY] = entry


def merge_words(
    first: int,
    last: int,
    thread: int,
    chunks: Array,
    symbols: Array,
    letter_ids: Array,
    pairs: Array,
    words: Array,
    bounds: Array,
    spellings: Array,
    table: Array,
    columns: Array,
    outputs: Array,
    room: int,
    scratch: Array,
) -> None:
    """Replace the words that start in each chunk by their tokens, in place."""
    base = (thread // WIDTH) * WIDTH * ARRAYS * room + thread % WIDTH
    for c in range(first, last):
        if chunks[c, ENTRY] < 0:
            continue
        p = chunks[c, SLOT] + chunks[c, ENTRY]
        later = c + 1
        while continues(chunks, later):
            if chunks[later, ENTRY] >= 0:
                break
            later += 1
        stop = chunks[later - 1, SLOT] + chunks[later - 1, STOP] - chunks[later - 1, START]
        if continues(chunks, later):
            stop += chunks[later, ENTRY]
        chunks[c, IDS_AT] = p
        out = p
        while p < stop:
            symbol = int64(symbols[ix(p)]) & (WORD_START - 1)
            if symbol >= BREAK:
                symbols[ix(out)] = symbol - ATOM
                out += int64(symbol != BREAK)
                p += 1
                continue
            symbols[ix(p)] = symbol
            end = p + 1
            key = symbol
            while end < stop:
                if symbols[ix(end)] >= BREAK:
                    break
                key = roll(key, int64(symbols[ix(end)]))
                end += 1
            token = _whole_word(symbols, p, end, key, words, bounds, spellings)
            if token >= 0:
                symbols[ix(out)] = token
                out += 1
                p = end
                continue

            word = out
            reach = ROLL_BACK
            while p < end:
                back = out
                size = 0
                while back > word and size < reach:
                    back -= 1
                    size += bounds[ix(symbols[ix(back)] + 1)] - bounds[ix(symbols[ix(back)])]
                if size + PIECE > room:
                    break
                size = 0
                signs = 0  # negative once a letter is not a base
                for t in range(back, out):
                    for i in range(int64(bounds[ix(symbols[ix(t)])]), int64(bounds[ix(symbols[ix(t)] + 1)])):
                        scratch[_cell(base, room, LETTERS, size)] = spellings[ix(i)]
                        signs |= columns[ix(spellings[ix(i)])]
                        size += 1
                taken = 0
                while taken < min(end - p, room - size):
                    letter = symbols[ix(p + taken)]
                    if (signs | columns[ix(letter)]) < 0:
                        if taken >= PIECE:
                            break
                        signs = -1
                        if letter_ids[ix(letter)] < 0:
                            break
                    scratch[_cell(base, room, LETTERS, size + taken)] = letter
                    taken += 1
                if taken == 0:
                    break
                if signs < 0:
                    count = _merge(pairs, letter_ids, scratch, base, room, size + taken)
                else:
                    count = _scan_dna(table, columns, outputs, scratch, base, room, size + taken)
                if back > word and scratch[_cell(base, room, TOKENS, 0)] != symbols[ix(back)]:
                    reach = 2 * size
                    continue
                for t in range(count):
                    symbols[ix(back + t)] = scratch[_cell(base, room, TOKENS, t)]
                out = back + count
                p += taken
                reach = ROLL_BACK
            if p < end:  # a byte that has no token, or merges that reach further back than there is room
                chunks[c, FLAGS] = REFUSE
                break
        chunks[c, COUNT] = out - chunks[c, IDS_AT]
