"""BPE by merging pairs, for any merge list. Words run in parallel; within one, merges keep Rust's order.

A long word is encoded a slice at a time. Each slice starts a few tokens back, and is accepted if its first
token comes out as before. All neighbouring tokens are then compatible, which proves them to be the encoding.
"""

from typing import NamedTuple

from hf_dnatok.kernels import chunk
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
    Array,
    AutomatonTables,
    TokenBuffers,
    int32,
    int64,
    ix,
)

NO_MERGE = (1 << 31) - 1
POSITION_BITS = 11  # a candidate merge is `rank << POSITION_BITS | position in the slice`
KEY_LETTERS = 7  # a word's key holds this many letters exactly; longer words are compared in full
KEY_REACH = 32  # and depends on this many, and on its size
SLICE = 48  # letters that are merged at once, where the DNA automaton cannot take them
ROLL_BACK = 12  # letters that the next slice covers again, at the first attempt
# A thread's scratch holds these arrays, each of `room` cells. NEXT and PREVIOUS link the tokens that remain.
INPUT, TOKENS, NEXT, PREVIOUS, PRODUCTS, RANKS = range(6)
SCRATCH_ARRAYS = 6
ONLY_WHOLE = 1 << ID_BITS  # marks a token that `ignore_merges` finds as a whole word, and that no merges make
TABLE_TAIL = 64  # slots at the end of a hash table at which no search starts, so that none wraps around
_MULTIPLIER = ix(0x2545F4914F6CDD1D)


class MergeTables(NamedTuple):
    """The tables of a BPE model."""

    letter_ids: Array  # the id of each byte, or -1
    pairs: Array  # a hash table from `left id << ID_BITS | right id` to `rank << ID_BITS | merged id`
    words: Array  # a hash table from a word's key to its id, for the words that are one token
    bounds: Array  # where each id's bytes start in `spellings`
    spellings: Array
    widths: Array  # for each id, twice the characters that start in it, plus 1 if it starts inside one


def hash_key(key: int) -> int:
    """Return a 32-bit hash, best in its high bits. The compiler also calls this and the next three."""
    return int64((ix(key) * _MULTIPLIER) >> ix(32))


def first_slot(key: Array, cells: int) -> Array:
    """Return where the search for `key` starts, in a table of that many alternating keys and values."""
    return 2 * ((hash_key(key) * ((cells >> 1) - TABLE_TAIL)) >> 32)


def extend_key(key: int, letter: int) -> int:
    """Append a letter to a word's 56-bit key. Beyond KEY_LETTERS, the oldest letter is folded in."""
    return ((key & 0xFFFFFFFFFFFF) << 8) | ((key >> 48) ^ letter)


def with_size(key: int, size: int) -> int:
    return key | (min(size, 127) << 56)


def look_up(table: Array, key: int) -> int:
    """Return the value of `key` in a hash table, or -1."""
    slot = first_slot(key, len(table))
    while table[ix(slot)] != key and table[ix(slot)] >= 0:
        slot += 2
    return table[ix(slot + 1)]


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
    length = size >> 2 if WIDTH == 1 and size >= 32 else 0
    lane = length * stride
    a = 0
    b, c, d = a, a, a
    for i in range(length):
        p = start + i * stride
        a = _step(table, columns, shift, cells, p, apart, a)
        b = _step(table, columns, shift, cells, p + lane, apart, b)
        c = _step(table, columns, shift, cells, p + 2 * lane, apart, c)
        d = _step(table, columns, shift, cells, p + 3 * lane, apart, d)
    for later in range(1, 5):
        a = int64(cells[ix(start + later * lane - stride + apart)]) if length > 0 else 0
        for i in range(later * length, (later + 1) * length if later < 4 else size):
            p = start + i * stride
            guess = int64(cells[ix(p + apart)]) if later < 4 else -1
            a = _step(table, columns, shift, cells, p, apart, a)
            if a == guess:
                break


def scratch_base(thread: int, room: int) -> int:
    """Return a thread's first cell of scratch. The cells of the threads in a warp are interleaved."""
    return (thread // WIDTH) * WIDTH * SCRATCH_ARRAYS * room + thread % WIDTH


def _cell(base: int, room: int, array: int, index: int) -> int:
    return ix(base + (array * room + index) * WIDTH)


def _rank_pair(pairs: Array, scratch: Array, base: int, room: int, size: int, i: int) -> None:
    """Store the rank and product of merging the token at `i` with the next."""
    key = NO_MERGE
    right = int64(scratch[_cell(base, room, NEXT, i)])
    if right < size:
        a = int64(scratch[_cell(base, room, TOKENS, i)])
        b = int64(scratch[_cell(base, room, TOKENS, right)])
        merge = look_up(pairs, (a << ID_BITS) | b)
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
    end = int64(_cell(base, room, INPUT, size - 1))
    run_automaton(dna.table, dna.columns, LENGTH_BITS, scratch, end, NEXT * room * WIDTH, size, -WIDTH)
    count = 0
    i = 0
    while i < size:
        step = int64(scratch[_cell(base, room, NEXT, i)])
        scratch[_cell(base, room, TOKENS, count)] = dna.outputs[ix(step >> LENGTH_BITS)]
        count += 1
        i += step & LENGTH_MASK
    return count


def whole_word(letters: Array, start: int, stop: int, tables: MergeTables) -> int:
    """Return the id of the word from `start` to `stop` if it is one token, perhaps with ONLY_WHOLE, or -1."""
    words, bounds, spellings, size = tables.words, tables.bounds, tables.spellings, stop - start
    key = 0
    for i in range(start, min(stop, start + KEY_REACH)):
        key = extend_key(key, int64(letters[ix(i)]))
    key = with_size(key, size)
    slot = first_slot(key, len(words))
    while words[ix(slot)] >= 0:
        if words[ix(slot)] == key:
            token = words[ix(slot + 1)]
            if size <= KEY_LETTERS:
                return token
            spelling = int64(bounds[ix(token & ID_MASK)])
            differ = bounds[ix((token & ID_MASK) + 1)] - spelling - size
            for i in range(size if differ == 0 else 0):
                differ |= letters[ix(start + i)] ^ spellings[ix(spelling + i)]
            if differ == 0:
                return token
        slot += 2
    return -1


def _size(bounds: Array, token: int) -> int:
    return int64(bounds[ix(token + 1)] - bounds[ix(token)])


def merge_word(
    letters: Array,
    p: int,
    end: int,
    ids: Array,
    word: int,
    tables: MergeTables,
    dna: AutomatonTables,
    scratch: Array,
    base: int,
    room: int,
) -> int:
    """Write the ids of `letters[p:end]` from `ids[word]` on, and return their number. The two may overlap.

    Return -1 if a letter has no token, or if merges reach further back than the scratch has room for. `dna`
    is the automaton of the tokens that are all bases, with a negative column for any other byte.
    """
    letter_ids, bounds, spellings, columns = tables.letter_ids, tables.bounds, tables.spellings, dna.columns
    out = word
    reach = ROLL_BACK
    while p < end:
        back = out
        size = 0
        while back > word and size < reach:
            back -= 1
            size += _size(bounds, ids[ix(back)])
        if size + SLICE > room:
            return -1
        size = 0
        signs = 0  # negative once a letter is not a base
        for t in range(back, out):
            for i in range(int64(bounds[ix(ids[ix(t)])]), int64(bounds[ix(ids[ix(t)] + 1)])):
                scratch[_cell(base, room, INPUT, size)] = spellings[ix(i)]
                signs |= columns[ix(spellings[ix(i)])]
                size += 1
        taken = 0
        while taken < min(end - p, room - size):
            letter = letters[ix(p + taken)]
            if (signs | columns[ix(letter)]) < 0:
                if taken >= SLICE:
                    break
                signs = -1
                if letter_ids[ix(letter)] < 0:
                    return -1
            scratch[_cell(base, room, INPUT, size + taken)] = letter
            taken += 1
        if signs < 0:
            count = _merge(tables, scratch, base, room, size + taken)
        else:
            count = _scan_dna(dna, scratch, base, room, size + taken)
        if back > word and scratch[_cell(base, room, TOKENS, 0)] != ids[ix(back)]:
            reach = 2 * size
            continue
        for t in range(count):
            ids[ix(back + t)] = scratch[_cell(base, room, TOKENS, t)]
        out = back + count
        p += taken
        reach = ROLL_BACK
    return out - word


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
    tokens: TokenBuffers,
    tables: MergeTables,
    dna: AutomatonTables,
    room: int,
    scratch: Array,
) -> None:
    """Overwrite the symbols in `tokens` with the ids of their words, and their spans likewise.

    An item is a chunk, which takes the words that start in it and gets their results.
    """
    symbols, spans = tokens
    base = scratch_base(thread, room)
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
            token, end = int64(symbols[ix(p)]) - WHOLE_TOKEN, p + 1
            count = int64(token >= 0)
            letters = symbols[ix(p)] < WORD_BREAK
            if letters:
                while end < stop and symbols[ix(end)] < WORD_BREAK:
                    end += 1
                token = whole_word(symbols, p, end, tables)
                count = 1
                if token < 0:
                    count = merge_word(symbols, p, end, symbols, out, tables, dna, scratch, base, room)
            if count < 0:
                chunks[c, chunk.FLAGS] = REFUSE
                break
            if token >= 0:
                symbols[ix(out)] = token
            for t in range(out, out + count if len(spans) > 0 else out):
                spans[ix(2 * t)] = spans[ix(2 * p)]
                p += _size(tables.bounds, symbols[ix(t)]) if letters else 1
                spans[ix(2 * t + 1)] = spans[ix(2 * p - 1)]
            out += count
            p = end
        chunks[c, chunk.COUNT] = out - chunks[c, chunk.IDS_AT]
