"""BPE by merging pairs, for any merge list. Words run in parallel; within one, merges keep Rust's order.

A long word is encoded a slice at a time. Each slice starts a few tokens back, and is accepted if its first
token comes out as before. All neighbouring tokens are then compatible, which proves them to be the encoding.
"""

from typing import NamedTuple

from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.automaton import advance
from hf_dnatok.kernels.chunk import continues
from hf_dnatok.kernels.fields import (
    ID_BITS,
    ID_MASK,
    LENGTH_BITS,
    LENGTH_MASK,
    REFUSE,
    WHOLE_TOKEN,
    WIDTH,
    WORD_BREAK,
    WORD_START,
    Array,
    AutomatonTables,
    int32,
    int64,
    ix,
)

NO_MERGE = (1 << 31) - 1
POSITION_BITS = 11  # a candidate merge is `rank << POSITION_BITS | position in the slice`
KEY_LETTERS = 7  # a word's key holds this many letters exactly; longer words are compared in full
SLICE = 48  # letters that are merged at once, where the DNA automaton cannot take them
ROLL_BACK = 12  # letters that the next slice covers again, at the first attempt
# A thread's scratch holds these arrays, each of `room` cells. NEXT and PREVIOUS link the tokens that remain.
INPUT, TOKENS, NEXT, PREVIOUS, PRODUCTS, RANKS = range(6)
SCRATCH_ARRAYS = 6


class MergeTables(NamedTuple):
    """The tables of `merge_words`."""

    letter_ids: Array  # the id of each byte, or -1
    pairs: Array  # a hash table from `left id << ID_BITS | right id` to `rank << ID_BITS | merged id`
    words: Array  # a hash table from a word's key to its id, for the tokens that encode to themselves
    bounds: Array  # where each id's bytes start in `spellings`
    spellings: Array


def hash_key(key: int) -> int:
    """Return a 31-bit hash. The compiler also calls this and the next two functions, to fill the tables."""
    product = ((key ^ (key >> 29)) & 0x7FFFFFFF) * 0x9E3779B1
    return (product >> 24) & 0x7FFFFFFF


def extend_key(key: int, letter: int) -> int:
    """Append a letter to a word's 56-bit key. Beyond KEY_LETTERS, the oldest letter is folded in."""
    return ((key & 0xFFFFFFFFFFFF) << 8) | ((key >> 48) ^ letter)


def with_size(key: int, size: int) -> int:
    return key | (min(size, 127) << 56)


def _look_up(table: Array, key: int) -> int:
    """Return the value of `key` in a hash table of alternating keys and values, or -1."""
    slot = (2 * hash_key(key)) & (len(table) - 1)
    while table[ix(slot)] != key and table[ix(slot)] >= 0:
        slot = (slot + 2) & (len(table) - 1)
    return table[ix(slot + 1)]


def _cell(base: int, room: int, array: int, index: int) -> int:
    return ix(base + (array * room + index) * WIDTH)


def _rank_pair(pairs: Array, scratch: Array, base: int, room: int, size: int, i: int) -> None:
    """Store the rank and product of merging the token at `i` with the next."""
    key = NO_MERGE
    right = int64(scratch[_cell(base, room, NEXT, i)])
    if right < size:
        a = int64(scratch[_cell(base, room, TOKENS, i)])
        b = int64(scratch[_cell(base, room, TOKENS, right)])
        merge = _look_up(pairs, (a << ID_BITS) | b)
        if merge >= 0:
            key = ((merge >> ID_BITS) << POSITION_BITS) | i
            scratch[_cell(base, room, PRODUCTS, i)] = merge & ID_MASK
    scratch[_cell(base, room, RANKS, i)] = key


def _next_merge(scratch: Array, base: int, room: int, size: int) -> int:
    """Return the candidate of lowest rank. Slices are so short that a linear search beats a heap."""
    least = int32(NO_MERGE)
    for i in range(size):
        least = min(least, scratch[_cell(base, room, RANKS, i)])
    return int64(least)


def _merge(tables: MergeTables, scratch: Array, base: int, room: int, size: int) -> int:
    """Merge INPUT into TOKENS, lowest rank first and then leftmost first. Return the number of tokens."""
    pairs, letter_ids = tables.pairs, tables.letter_ids
    for i in range(size):
        scratch[_cell(base, room, TOKENS, i)] = letter_ids[ix(scratch[_cell(base, room, INPUT, i)])]
        scratch[_cell(base, room, NEXT, i)] = i + 1
        scratch[_cell(base, room, PREVIOUS, i)] = i - 1
    for i in range(size):
        _rank_pair(pairs, scratch, base, room, size, i)
    key = _next_merge(scratch, base, room, size)
    while key != NO_MERGE:
        i = key & ((1 << POSITION_BITS) - 1)
        gone = int64(scratch[_cell(base, room, NEXT, i)])
        right = int64(scratch[_cell(base, room, NEXT, gone)])
        left = int64(scratch[_cell(base, room, PREVIOUS, i)])
        scratch[_cell(base, room, TOKENS, i)] = scratch[_cell(base, room, PRODUCTS, i)]
        scratch[_cell(base, room, NEXT, i)] = right
        if right < size:
            scratch[_cell(base, room, PREVIOUS, right)] = i
        scratch[_cell(base, room, RANKS, gone)] = NO_MERGE
        _rank_pair(pairs, scratch, base, room, size, i)
        if left >= 0:
            _rank_pair(pairs, scratch, base, room, size, left)
        key = _next_merge(scratch, base, room, size)
    count = 0
    i = 0
    while i < size:
        scratch[_cell(base, room, TOKENS, count)] = scratch[_cell(base, room, TOKENS, i)]
        count += 1
        i = int64(scratch[_cell(base, room, NEXT, i)])
    return count


def _scan_dna(dna: AutomatonTables, scratch: Array, base: int, room: int, size: int) -> int:
    """Do as `_merge` for INPUT that is all A, C, G and T, with the automaton of the DNA tokens."""
    step = 0
    for i in range(size - 1, -1, -1):
        step = advance(dna, scratch[_cell(base, room, INPUT, i)], step)
        scratch[_cell(base, room, NEXT, i)] = step
    count = 0
    i = 0
    while i < size:
        step = int64(scratch[_cell(base, room, NEXT, i)])
        scratch[_cell(base, room, TOKENS, count)] = dna.outputs[ix(step >> LENGTH_BITS)]
        count += 1
        i += step & LENGTH_MASK
    return count


def _whole_word(symbols: Array, start: int, stop: int, key: int, tables: MergeTables) -> int:
    """Return the id of the word from `start` to `stop`, whose key is `key`, if it is one token, or -1."""
    words, bounds, spellings = tables.words, tables.bounds, tables.spellings
    token = _look_up(words, with_size(key, stop - start))
    if token >= 0 and stop - start > KEY_LETTERS:
        spelling = int64(bounds[ix(token)])
        if bounds[ix(token + 1)] - spelling != stop - start:
            return -1
        for i in range(stop - start):
            if symbols[ix(start + i)] != spellings[ix(spelling + i)]:
                return -1
    return token


def find_words(first: int, last: int, thread: int, chunks: Array, symbols: Array) -> None:
    """Set a chunk's ENTRY to the distance to its first word in `symbols`, or -1. An item is a chunk."""
    for c in range(first, last):
        entry = 0
        if continues(chunks, c):
            size = chunks[c, chunk.STOP] - chunks[c, chunk.START]
            while entry < size:
                if symbols[ix(chunks[c, chunk.SLOT] + entry)] >= WORD_BREAK:
                    break
                entry += 1
            if entry == size:
                entry = -1
        chunks[c, chunk.ENTRY] = entry


def merge_words(
    first: int,
    last: int,
    thread: int,
    chunks: Array,
    symbols: Array,
    tables: MergeTables,
    dna: AutomatonTables,
    room: int,
    scratch: Array,
) -> None:
    """Overwrite the words in `symbols` with their ids, and write the results in `chunks`.

    An item is a chunk, which takes the words that start in it. `dna` is the automaton of the tokens that are
    all bases, with a negative column for any other byte.
    """
    letter_ids, bounds, spellings, columns = tables.letter_ids, tables.bounds, tables.spellings, dna.columns
    base = (thread // WIDTH) * WIDTH * SCRATCH_ARRAYS * room + thread % WIDTH
    for c in range(first, last):
        if chunks[c, chunk.ENTRY] < 0:
            continue
        p = chunks[c, chunk.SLOT] + chunks[c, chunk.ENTRY]
        later = c + 1
        while continues(chunks, later):
            if chunks[later, chunk.ENTRY] >= 0:
                break
            later += 1
        stop = chunks[later - 1, chunk.SLOT] + chunks[later - 1, chunk.STOP] - chunks[later - 1, chunk.START]
        if continues(chunks, later):
            stop += chunks[later, chunk.ENTRY]
        chunks[c, chunk.IDS_AT] = p
        out = p
        while p < stop:
            symbol = int64(symbols[ix(p)]) & (WORD_START - 1)
            if symbol >= WORD_BREAK:
                symbols[ix(out)] = symbol - WHOLE_TOKEN
                out += int64(symbol != WORD_BREAK)
                p += 1
                continue
            symbols[ix(p)] = symbol
            end = p + 1
            key = symbol
            while end < stop:
                if symbols[ix(end)] >= WORD_BREAK:
                    break
                key = extend_key(key, int64(symbols[ix(end)]))
                end += 1
            token = _whole_word(symbols, p, end, key, tables)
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
                if size + SLICE > room:
                    break
                size = 0
                signs = 0  # negative once a letter is not a base
                for t in range(back, out):
                    for i in range(int64(bounds[ix(symbols[ix(t)])]), int64(bounds[ix(symbols[ix(t)] + 1)])):
                        scratch[_cell(base, room, INPUT, size)] = spellings[ix(i)]
                        signs |= columns[ix(spellings[ix(i)])]
                        size += 1
                taken = 0
                while taken < min(end - p, room - size):
                    letter = symbols[ix(p + taken)]
                    if (signs | columns[ix(letter)]) < 0:
                        if taken >= SLICE:
                            break
                        signs = -1
                        if letter_ids[ix(letter)] < 0:
                            break
                    scratch[_cell(base, room, INPUT, size + taken)] = letter
                    taken += 1
                if taken == 0:
                    break
                if signs < 0:
                    count = _merge(tables, scratch, base, room, size + taken)
                else:
                    count = _scan_dna(dna, scratch, base, room, size + taken)
                if back > word and scratch[_cell(base, room, TOKENS, 0)] != symbols[ix(back)]:
                    reach = 2 * size
                    continue
                for t in range(count):
                    symbols[ix(back + t)] = scratch[_cell(base, room, TOKENS, t)]
                out = back + count
                p += taken
                reach = ROLL_BACK
            if p < end:  # a byte has no token, or merges reach further back than the scratch has room for
                chunks[c, chunk.FLAGS] = REFUSE
                break
        chunks[c, chunk.COUNT] = out - chunks[c, chunk.IDS_AT]
