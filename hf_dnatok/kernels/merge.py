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
from hf_dnatok.kernels.simd import prefetch
from hf_dnatok.kernels.table_lookup import first_slot, has_bit, look_up, run_automaton, scaled_hash

MAX_MERGES = (1 << 20) - 1
POSITION_BITS = 11  # a candidate merge is `rank << POSITION_BITS | position in the slice`
NO_MERGE = MAX_MERGES << POSITION_BITS  # or any greater number
KEY_LETTERS, EXACT_LETTERS = 7, 12  # a word's slot holds this many letters in its key, and in all
SLICE = 48  # letters that are merged at once, where the DNA automaton cannot take them
DNA_RUN = 12  # such a slice ends after this many bases, so that the automaton can take the next
ROLL_BACK = 7  # letters that the next slice covers again, at the first attempt
# A thread's scratch holds these arrays, each of `room` cells. NEXT and PREVIOUS link the tokens that remain.
INPUT, TOKENS, NEXT, PREVIOUS, RANKS = range(5)
SCRATCH_ARRAYS = 5
PAIR_ID_BITS = 21
ONLY_WHOLE = 1 << ID_BITS  # marks a token that `ignore_merges` finds as a whole word, and that no merges make


class MergeTables(NamedTuple):
    """The tables of a BPE model."""

    letter_ids: Array  # the id of each byte, or -1
    letter_pairs: Array  # by `left byte << 8 | right byte`: the rank of their merge, or MAX_MERGES
    pairs: Array  # a hash table from `left id << PAIR_ID_BITS | right id` to that rank
    pair_filter: Array  # a bit set of hashes of those keys, which unlike the table stays in the CPU's cache
    products: Array  # the id that each merge makes, or empty if they count up from `first_product`
    first_product: int
    words: Array  # the words that are one token: `size << 56 | first letters`, then `next letters << 24 | id`
    bounds: Array  # where each id's bytes start in `spellings`
    spellings: Array
    widths: Array  # for each id, twice the characters that start in it, plus 1 if it starts inside one


def scratch_base(thread: int, room: int) -> int:
    """Return a thread's first cell of scratch. The cells of the threads in a warp are interleaved."""
    return (thread // WIDTH) * WIDTH * SCRATCH_ARRAYS * room + thread % WIDTH


def _cell(base: int, room: int, array: int, index: int) -> int:
    return ix(base + (array * room + index) * WIDTH)


def _candidate(tables: MergeTables, key: int, i: int) -> int:
    """Return the candidate for merging the tokens in `key` at position `i`. `key` is negative if none can."""
    rank = -1
    if key >= 0:
        if has_bit(tables.pair_filter, scaled_hash(key, 8 * len(tables.pair_filter))):
            rank = look_up(tables.pairs, key)
    return ((rank & MAX_MERGES) << POSITION_BITS) | i


def _next_merge(scratch: Array, base: int, room: int, size: int) -> int:
    """Return the candidate of lowest rank. Slices are so short that a linear search beats a heap."""
    least = int32(NO_MERGE)
    for i in range(size):
        least = min(least, scratch[_cell(base, room, RANKS, i)])
    return int64(least)


def _merge(tables: MergeTables, scratch: Array, base: int, room: int, size: int) -> int:
    """Merge INPUT into TOKENS, lowest rank first and then leftmost first. Return the number of tokens."""
    before = 0
    for i in range(size):
        letter = int64(scratch[_cell(base, room, INPUT, i)])
        scratch[_cell(base, room, TOKENS, i)] = tables.letter_ids[ix(letter)]
        scratch[_cell(base, room, NEXT, i)] = i + 1
        scratch[_cell(base, room, PREVIOUS, i)] = i - 1
        rank = int64(tables.letter_pairs[ix((before << 8) | letter)])
        scratch[_cell(base, room, RANKS, max(i - 1, 0))] = (rank << POSITION_BITS) | max(i - 1, 0)
        before = letter
    scratch[_cell(base, room, RANKS, size - 1)] = NO_MERGE
    best = _next_merge(scratch, base, room, size)
    while best < NO_MERGE:
        i, rank = best & ((1 << POSITION_BITS) - 1), best >> POSITION_BITS
        token = tables.first_product + rank if len(tables.products) == 0 else int64(tables.products[ix(rank)])
        gone = int64(scratch[_cell(base, room, NEXT, i)])
        right = int64(scratch[_cell(base, room, NEXT, gone)])
        left = int64(scratch[_cell(base, room, PREVIOUS, i)])
        scratch[_cell(base, room, TOKENS, i)] = token
        scratch[_cell(base, room, NEXT, i)] = right
        scratch[_cell(base, room, RANKS, gone)] = NO_MERGE
        left_key = -1
        right_key = -1
        if left >= 0:
            left_key = (int64(scratch[_cell(base, room, TOKENS, left)]) << PAIR_ID_BITS) | token
            prefetch(tables.pairs, first_slot(left_key, len(tables.pairs)))  # while the other is looked up
        if right < size:
            right_key = (token << PAIR_ID_BITS) | scratch[_cell(base, room, TOKENS, right)]
            scratch[_cell(base, room, PREVIOUS, right)] = i
        scratch[_cell(base, room, RANKS, i)] = _candidate(tables, right_key, i)
        if left >= 0:
            scratch[_cell(base, room, RANKS, left)] = _candidate(tables, left_key, left)
        best = _next_merge(scratch, base, room, size)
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


def word_slot(key: Array, rest: Array, cells: int) -> Array:
    """Return where the search for a word starts, in a table that has two of its `cells` for each slot."""
    return 2 * first_slot(key + (rest << 12), cells >> 1)


def whole_word(letters: Array, start: int, stop: int, tables: MergeTables) -> int:
    """Return the id of the word from `start` to `stop` if it is one token, perhaps with ONLY_WHOLE, or -1."""
    words, bounds, spellings, size = tables.words, tables.bounds, tables.spellings, stop - start
    key = min(size, 127) << 56
    rest = 0
    for i in range(min(size, EXACT_LETTERS)):
        key |= int64(letters[ix(start + i)]) << (8 * i) if i < KEY_LETTERS else 0
        rest |= 0 if i < KEY_LETTERS else int64(letters[ix(start + i)]) << (8 * (i - KEY_LETTERS))
    slot = word_slot(key, rest, len(words))
    while words[ix(slot)] >= 0:
        if words[ix(slot)] == key and (words[ix(slot + 1)] >> 24) & 0xFFFFFFFFFF == rest:
            token = words[ix(slot + 1)] & 0xFFFFFF
            if size <= EXACT_LETTERS:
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
        most = min(end - p, room - size)
        taken = 0
        while taken < most and (signs | columns[ix(letters[ix(p + taken)])]) >= 0:
            scratch[_cell(base, room, INPUT, size + taken)] = letters[ix(p + taken)]
            taken += 1
        bases = 0
        while taken < min(most, SLICE) and bases < DNA_RUN:
            letter = letters[ix(p + taken)]
            if letter_ids[ix(letter)] < 0:
                return -1
            scratch[_cell(base, room, INPUT, size + taken)] = letter
            bases = (bases + 1) * int64(columns[ix(letter)] >= 0)
            signs = -1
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
