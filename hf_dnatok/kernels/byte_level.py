"""Encode text with a byte-level BPE vocabulary, and find the spans of its tokens.

Text is encoded a *part* at a time: an added token, a word, or a stretch of a word between two places that no
token spans. Those make the long words of Chinese into parts that recur. On the CPU, each thread keeps the ids
of the parts that it has seen.
"""

from typing import NamedTuple

from hf_dnatok.kernels import chunk, words
from hf_dnatok.kernels.fields import (
    ID_MASK,
    MULTIBYTE,
    REFUSE,
    WIDTH,
    Array,
    AutomatonTables,
    TokenBuffers,
    bytes_within,
    eight_bytes,
    int64,
    ix,
    lowest_bit,
    uint8,
)
from hf_dnatok.kernels.merge import MergeTables, hash_key, merge_word, scratch_base, whole_word
from hf_dnatok.kernels.words import WordTables, find_segment, mark_words, match_added

SPARE_IDS = 4  # slots between segments, since `_recall_short` always writes this many

# A thread's cache has two tables. A short entry is two cells of text and size, and two of ids and count. A
# part may lie in either of two, the one used last first. A long entry is its size, count, text and ids.
_SHORT_TEXT, _SHORT_BITS = 15, 16
_LONG_TEXT, _LONG_BITS, _LONG_CELLS, _LONG_IDS_AT = 64, 12, 64, 10
_LONG_TABLE = 8 << _SHORT_BITS
CACHE_CELLS = _LONG_TABLE + (_LONG_CELLS << _LONG_BITS)


class TextScratch(NamedTuple):
    """The working memory of `encode_text`."""

    cells: Array  # uint8: the planes of `tile` bytes for each thread, and then room for any longer segment
    tile: int
    overflow: int  # where that room starts
    merging: Array  # the scratch of `merge_word`, and its `room`
    room: int
    cache: Array  # int64: CACHE_CELLS for each thread, at first zeros; empty on a GPU


def _text_cell(cells: Array, p: int, size: int) -> int:
    """Return the first `size` bytes at `p` as a number, or 8 of them if `size` is greater."""
    half = 4 * min(size, 8)
    return eight_bytes(cells, p) & ~(-1 << half << half)


def _short_entry(cells: Array, p: int, size: int) -> tuple[int, int, int]:
    """Return where in the cache the part at `p` may be, and its key. No entry has a longer part's key."""
    head = _text_cell(cells, p, size)
    tail = _text_cell(cells, p + 8, max(min(size, _SHORT_TEXT) - 8, 0)) | (min(size, _SHORT_TEXT + 1) << 56)
    return 8 * (hash_key(head + 31 * tail) >> (32 - _SHORT_BITS)), head, tail


def _recall_short(cache: Array, entry: int, ids: Array, out: int) -> int:
    one, two = cache[ix(entry + 2)], cache[ix(entry + 3)]
    ids[ix(out)] = one
    ids[ix(out + 1)] = one >> 32
    ids[ix(out + 2)] = two
    ids[ix(out + 3)] = (two >> 32) & ID_MASK
    return two >> 56


def _long_entry(cells: Array, p: int, size: int) -> int:
    key = size
    for i in range(0, size, 8):
        key = hash_key(key + _text_cell(cells, p + i, size - i))
    return _LONG_TABLE + _LONG_CELLS * (key >> (32 - _LONG_BITS))


def _recall(cache: Array, own: int, cells: Array, p: int, size: int, ids: Array, out: int) -> int:
    """Emit a part that is in the cache at `own`, but not in its first place. Return the count, or 0."""
    entry, head, tail = _short_entry(cells, p, size)
    entry += own
    if cache[ix(entry + 4)] == head and cache[ix(entry + 5)] == tail:
        for i in range(entry, entry + 4):
            cache[ix(i)], cache[ix(i + 4)] = cache[ix(i + 4)], cache[ix(i)]
        return _recall_short(cache, entry, ids, out)
    if size <= SPARE_IDS or size > _LONG_TEXT:
        return 0
    entry = own + _long_entry(cells, p, size)
    if cache[ix(entry)] != size:
        return 0
    for i in range(0, size, 8):
        if cache[ix(entry + 2 + (i >> 3))] != _text_cell(cells, p + i, size - i):
            return 0
    count = cache[ix(entry + 1)]
    for i in range(count):
        ids[ix(out + i)] = cache[ix(entry + _LONG_IDS_AT + i)]
    return count


def _remember(
    cache: Array, own: int, cells: Array, p: int, size: int, ids: Array, out: int, count: int
) -> None:
    if size <= _SHORT_TEXT and count <= SPARE_IDS:
        entry, head, tail = _short_entry(cells, p, size)
        entry += own
        for i in range(entry, entry + 4):
            cache[ix(i + 4)] = cache[ix(i)]
        cache[ix(entry)], cache[ix(entry + 1)] = head, tail
        cache[ix(entry + 2)] = (ids[ix(out)] & ID_MASK) | (ids[ix(out + 1)] & ID_MASK) << 32
        cache[ix(entry + 3)] = (ids[ix(out + 2)] & ID_MASK) | (ids[ix(out + 3)] & ID_MASK) << 32 | count << 56
    elif size <= _LONG_TEXT and count <= _LONG_CELLS - _LONG_IDS_AT:
        entry = own + _long_entry(cells, p, size)
        cache[ix(entry)], cache[ix(entry + 1)] = size, count
        for i in range(0, size, 8):
            cache[ix(entry + 2 + (i >> 3))] = _text_cell(cells, p + i, size - i)
        for i in range(count):
            cache[ix(entry + _LONG_IDS_AT + i)] = ids[ix(out + i)]


def _encode_part(
    p: int,
    size: int,
    plane: int,
    thread: int,
    lexer: WordTables,
    tables: MergeTables,
    dna: AutomatonTables,
    scratch: TextScratch,
    ids: Array,
    out: int,
) -> int:
    """Emit the part at `cells[p]`. Return the number of its tokens, or -1 if Rust must encode it."""
    cells, letters = scratch.cells, p + words.BACKWARD_PLANE * plane  # that plane is no longer needed
    count = 0
    if WIDTH == 1:
        count = _recall(scratch.cache, thread * CACHE_CELLS, cells, p, size, ids, out)
    if count > 0:
        return count
    token = 0
    if cells[ix(p + words.CODE_PLANE * plane)] == words.ADDED:
        token, _size = match_added(cells, p, p + size, lexer)
    else:
        for i in range(size if len(lexer.normalized) > 0 else 0):
            cells[ix(letters + i)] = lexer.normalized[ix(cells[ix(p + i)])]
        letters = letters if len(lexer.normalized) > 0 else p
        token = whole_word(cells, letters, letters + size, tables)
    forward = p + words.FORWARD_PLANE * plane
    if token >= 0 and (
        token <= ID_MASK or min(cells[ix(forward)], cells[ix(forward + size)]) >= words.STARTS_WORD
    ):
        ids[ix(out)] = token & ID_MASK
        count = 1
    else:
        room, base = scratch.room, scratch_base(thread, scratch.room)
        count = merge_word(cells, letters, letters + size, ids, out, tables, dna, scratch.merging, base, room)
    if WIDTH == 1:
        if count > 0 and token <= ID_MASK:
            _remember(scratch.cache, thread * CACHE_CELLS, cells, p, size, ids, out, count)
    return count


def _encode_parts(
    at: int,
    size: int,
    thread: int,
    lexer: WordTables,
    tables: MergeTables,
    dna: AutomatonTables,
    scratch: TextScratch,
    ids: Array,
    out: int,
) -> int:
    """Emit the segment whose planes are at `at`. Return the next slot, or -1 if Rust must encode it."""
    cells, cache, plane = scratch.cells, scratch.cache, size + words.PLANE_PADDING
    own, limit = thread * CACHE_CELLS, at + size
    for i in range(limit, limit + 64):  # the end of the segment ends a word, and nothing after it does
        cells[ix(i + words.CODE_PLANE * plane)] = uint8(0)
        cells[ix(i + words.FORWARD_PLANE * plane)] = uint8(words.STARTS_WORD * int64(i == limit))
    p = at
    for block in range(at + 1, limit + 1, 64):
        ends = bytes_within(cells, block + words.FORWARD_PLANE * plane, words.STARTS_WORD, 128)
        ends |= bytes_within(
            cells, block + words.CODE_PLANE * plane, words.FIRST_SEVERED, words.INVALID_CLASS
        )
        while ends:
            end = block + lowest_bit(ends)
            ends &= ends - ix(1)
            if WIDTH == 1:
                entry, head, tail = _short_entry(cells, p, end - p)
                if (cache[ix(own + entry)] ^ head) | (cache[ix(own + entry + 1)] ^ tail) == 0:
                    out += _recall_short(cache, own + entry, ids, out)
                    p = end
                    continue
            count = _encode_part(p, end - p, plane, thread, lexer, tables, dna, scratch, ids, out)
            if count < 0:
                return -1
            out += count
            p = end
    return out


def encode_text(
    first: int,
    last: int,
    thread: int,
    text: Array,
    chunks: Array,
    lexer: WordTables,
    tables: MergeTables,
    dna: AutomatonTables,
    scratch: TextScratch,
    ids: Array,
) -> None:
    """Write `ids` and the results in `chunks`. SPAN_START gets a count of characters. An item is a chunk."""
    for c in range(first, last):
        start, stop = find_segment(text, chunks, c, lexer)
        size, slot = stop - start, chunks[c, chunk.SLOT] + start - chunks[c, chunk.START]
        if size == 0:
            continue
        at = words.PLANES * thread * (scratch.tile + words.PLANE_PADDING)
        if size > scratch.tile:
            at = scratch.overflow + words.PLANES * (slot + c * words.PLANE_PADDING)
        flags = mark_words(text, start, size, scratch.cells, at, lexer)
        slot += c * SPARE_IDS
        out = -1
        if not flags & REFUSE:
            out = _encode_parts(at, size, thread, lexer, tables, dna, scratch, ids, slot)
        characters = 0
        for p in range(start, stop):
            characters += int64((text[ix(p)] & 0xC0) != 0x80)
        chunks[c, chunk.IDS_AT] = slot
        chunks[c, chunk.COUNT] = max(0, out - slot)
        chunks[c, chunk.SPAN_START] = characters
        chunks[c, chunk.FLAGS] = flags | REFUSE * int64(out < 0) | MULTIBYTE * int64(characters < size)


def sum_characters(first: int, last: int, thread: int, row_chunks: Array, chunks: Array) -> None:
    """Turn each chunk's SPAN_START into the number of characters before its segment. An item is a row."""
    for row in range(first, last):
        total = 0
        for c in range(row_chunks[row], row_chunks[row + 1]):
            characters = chunks[c, chunk.SPAN_START]
            chunks[c, chunk.SPAN_START] = total
            total += characters


def write_spans(
    first: int, last: int, thread: int, chunks: Array, tables: MergeTables, tokens: TokenBuffers
) -> None:
    """Give each token the span of the characters of which it holds any byte. An item is a chunk."""
    ids, spans = tokens
    for c in range(first, last):
        end = chunks[c, chunk.SPAN_START]
        for slot in range(chunks[c, chunk.IDS_AT], chunks[c, chunk.IDS_AT] + chunks[c, chunk.COUNT]):
            width = int64(tables.widths[ix(ids[ix(slot)])])
            spans[ix(2 * slot)] = end - (width & 1)
            end += width >> 1
            spans[ix(2 * slot + 1)] = end
