"""Find where the words of UTF-8 text start, for a byte-level vocabulary.

A chunk takes a *segment* of its row: the text from its first safe cut, where a word starts whatever lies
further off, to the next chunk's. The segment is copied to `cells`, where it has four planes, each as long as
itself: the text, its codes, and the states of the two automata of compiler/pattern.py.
"""

from typing import NamedTuple

from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.chunk import continues
from hf_dnatok.kernels.fields import (
    MULTIBYTE,
    REFUSE,
    UNNORMALIZED,
    WIDTH,
    Array,
    bytes_within,
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.simd import lowest_bit
from hf_dnatok.kernels.table_lookup import has_bit, hash_key, look_up, run_automaton

TEXT_PLANE, CODE_PLANE, BACKWARD_PLANE, FORWARD_PLANE = range(4)
PLANES = 4
PLANE_PADDING = 80  # bytes after each plane, which wide loads may read

# A code is an ASCII character, or one of these. A character of several bytes has its code at the first.
INSIDE = 128  # any byte but the first of a character or of an added token
ADDED = 129  # the first byte of an added token
FIRST_CLASS = 130  # added to the class of a character
INVALID_CLASS = 61  # the last class, for bytes that are not UTF-8
SEVERED = 64  # also added, if no token spans this character and the one before
FIRST_SEVERED = FIRST_CLASS + SEVERED
STARTS_WORD = 128  # added to a forward state

ALWAYS_CHECKED = 255  # in place of the combining class, for a character that NFC may change or join
NOT_MATCHED, RUST_MATCHES = -1, -2  # in place of the id of an added token
SPANNED_BITS = (1 << 20) + (1 << 16)
_CUT_SEARCH = 200  # bytes of a chunk that are searched for a safe cut; DNA would be searched to its end


class WordTables(NamedTuple):
    """The tables of a byte-level pre-tokenizer, its normalizer and its added tokens."""

    characters: Array  # for each code point, its class plus `NFC combining class << 8`
    backward: Array  # `backward[backward_columns[code] + state]` is the state at a byte
    backward_columns: Array
    forward: Array  # the same, with the backward state at the byte in place of its code
    forward_columns: Array
    independent: Array  # [class, class]: whether the pattern allows a safe cut between them
    added_pairs: Array  # [byte, byte]: whether an added token holds them in a row
    added_starts: Array  # for each byte, whether an added token starts with it
    trie: Array  # of the added tokens: a hash table from `node << 8 | byte` to the next node
    trie_ids: Array  # the id at each node
    first_start: int  # added tokens that start in ASCII start in `range(first_start, first_start + starts)`
    starts: int
    spanned: Array  # a bit set of hashes of the neighbouring characters, not ASCII, that a token spans
    normalized: Array  # the byte that the normalizer makes of each byte, or empty if it changes none


def match_added(cells: Array, start: int, limit: int, tables: WordTables) -> tuple[int, int]:
    """Return (id, size) of the longest added token at `start`, or (NOT_MATCHED, 0)."""
    token = NOT_MATCHED
    size = 0
    node = 0
    for p in range(start, limit):
        node = look_up(tables.trie, (node << 8) | cells[ix(p)])
        if node < 0:
            break
        if tables.trie_ids[ix(node)] != NOT_MATCHED:
            token = int64(tables.trie_ids[ix(node)])
            size = p + 1 - start
    return token, size


def _decode(text: Array, p: int, limit: int) -> tuple[int, int]:
    """Return (code point, size) of the character at `p`. Invalid bytes give a surrogate, of size 1."""
    code = int64(text[ix(p)])
    size = 1
    if code >= 0x80:
        size = 2 + int64(code >= 0xE0) + int64(code >= 0xF0)
        valid = code >= 0xC2 and code <= 0xF4 and p + size <= limit
        code &= 0x7F >> size
        for i in range(1, 4):
            if valid and i < size:
                valid = (text[ix(p + i)] & 0xC0) == 0x80
                code = (code << 6) | (text[ix(p + i)] & 0x3F)
        if not valid or code > 0x10FFFF or (size > 2 and code < 1 << (5 * size - 4)):
            code = 0xD800
            size = 1
    return code, size


def _first_cut(text: Array, chunks: Array, c: int, tables: WordTables) -> int:
    """Return a safe cut near the start of chunk `c`, or -1."""
    start, stop = chunks[c, chunk.START], chunks[c, chunk.STOP]
    if not continues(chunks, c):
        return start
    left = INVALID_CLASS
    p = start - 1
    while p < min(stop, start + _CUT_SEARCH):
        code, size = _decode(text, p, chunks[c, chunk.LIMIT])
        right = int64(tables.characters[ix(code)])
        if left != INVALID_CLASS and right < INVALID_CLASS:  # so not before a combining mark
            if tables.independent[left, right] and not tables.added_pairs[text[ix(p - 1)], text[ix(p)]]:
                return p
        left = right & 255
        p += size
    return -1


def find_segment(text: Array, chunks: Array, c: int, tables: WordTables) -> tuple[int, int]:
    """Return (start, stop) of the segment of chunk `c`, which may be empty. Its LIMIT must end its row."""
    start = _first_cut(text, chunks, c, tables)
    stop = -1
    later = c + 1
    while start >= 0 and stop < 0:
        stop = _first_cut(text, chunks, later, tables) if continues(chunks, later) else chunks[c, chunk.LIMIT]
        later += 1
    return start, stop


def pair_bit(left: Array, right: Array, partial: Array) -> Array:
    """Return the bit of `spanned` for two code points. The few pairs that are `partial` have their own range.

    Where a token holds only part of a character, the byte next to the other one stands in, as a surrogate.
    """
    return (hash_key((left << 21) | right) >> (12 + 4 * partial)) + (partial << 20)


def _is_spanned(spanned: Array, left: int, last_byte: int, right: int, first_byte: int) -> int:
    found = has_bit(spanned, pair_bit(left, right, 0)) | has_bit(
        spanned, pair_bit(left, 0xDC00 + first_byte, 1)
    )
    found |= has_bit(spanned, pair_bit(0xDC00 + last_byte, right, 1))
    return found | has_bit(spanned, pair_bit(0xDC00 + last_byte, 0xDC00 + first_byte, 1))


def _write_codes(cells: Array, start: int, limit: int, plane: int, tables: WordTables) -> int:
    """Give their codes to the added tokens and to the characters beyond ASCII. Return the flags."""
    flags = 0
    previous = 0  # the code point before `p` if it is beyond ASCII, and its combining class
    combining = 0
    p = start
    while p < limit:
        byte = int64(cells[ix(p)])
        token = NOT_MATCHED
        size = 0
        if tables.added_starts[ix(byte)]:
            token, size = match_added(cells, p, limit, tables)
        if size > 0:
            cells[ix(p + plane)] = uint8(ADDED)
            for i in range(1, size):
                cells[ix(p + plane + i)] = uint8(INSIDE)
                flags |= MULTIBYTE * int64(cells[ix(p + i)] >= 0x80)
            flags |= REFUSE * int64(token == RUST_MATCHES)
            previous = 0
            combining = 0
        elif byte < 0x80:
            size = 1
            if WIDTH == 1:
                beyond = bytes_within(cells, p + 1, 0x80, 0x80)
                size += lowest_bit(beyond | bytes_within(cells, p + 1, tables.first_start, tables.starts))
            previous = 0
            combining = 0
        else:
            code, size = _decode(cells, p, limit)
            entry = int64(tables.characters[ix(code)])
            if entry >= INVALID_CLASS:
                flags |= REFUSE * int64(entry == INVALID_CLASS)
                flags |= UNNORMALIZED * int64(entry >> 8 == ALWAYS_CHECKED or entry >> 8 < combining)
            flags |= MULTIBYTE
            joined = _is_spanned(tables.spanned, previous, cells[ix(p - 1)], code, byte) if previous else 1
            for i in range(3):  # a loop of `size` would become a call of memset
                cells[ix(p + plane + min(i + 1, size - 1))] = uint8(INSIDE)
            cells[ix(p + plane)] = uint8(FIRST_CLASS + (entry & 255) + SEVERED * (1 - joined))
            previous = code
            combining = entry >> 8
        p += size
    return flags


def mark_words(text: Array, start: int, size: int, cells: Array, at: int, tables: WordTables) -> int:
    """Fill the planes of a segment, from `cells[at]` on. Return its flags."""
    plane = size + PLANE_PADDING
    codes, behind, ahead = at + CODE_PLANE * plane, at + BACKWARD_PLANE * plane, at + FORWARD_PLANE * plane
    for i in range(size):
        cells[ix(at + i)] = text[ix(start + i)]
    for i in range(size):
        cells[ix(codes + i)] = text[ix(start + i)]
    flags = _write_codes(cells, at, at + size, plane, tables)
    run_automaton(
        tables.backward, tables.backward_columns, 0, cells, codes + size - 1, behind - codes, size, -1
    )
    run_automaton(tables.forward, tables.forward_columns, 0, cells, behind, ahead - behind, size, 1)
    return flags
