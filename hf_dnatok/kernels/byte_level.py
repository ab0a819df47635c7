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
    int64,
    ix,
    uint8,
)
from hf_dnatok.kernels.merge import MergeTables, merge_word, scratch_base, whole_word, word_slot
from hf_dnatok.kernels.simd import lowest_bit, prefetch
from hf_dnatok.kernels.word_cache import (
    CACHE_CELLS,
    SHORT_IDS,
    emit_short,
    holds,
    recall,
    remember,
    short_entry,
    text_cell,
)
from hf_dnatok.kernels.words import WordTables, find_segment, mark_words, match_added

# The parts that are looked up together wait in a queue, with these cells each. The list of misses follows it.
_PART_END, _PART_ENTRY, _PART_HEAD, _PART_TAIL = range(4)
_QUEUED = 200


class TextScratch(NamedTuple):
    """The working memory of `encode_text`."""

    cells: Array  # uint8: the planes of `tile` bytes for each thread, and then room for any longer segment
    tile: int
    overflow: int  # where that room starts
    merging: Array  # the scratch of `merge_word`, and its `room`
    room: int
    cache: Array  # int64: CACHE_CELLS for each thread, at first zeros; empty on a GPU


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
        count = recall(scratch.cache, thread * CACHE_CELLS, cells, p, size, ids, out)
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
            remember(scratch.cache, thread * CACHE_CELLS, cells, p, size, ids, out, count)
    return count


def _queue_parts(
    cells: Array, p: int, block: int, limit: int, plane: int, cache: Array, own: int
) -> tuple[int, int]:
    """Queue the parts from `p` that end from `block` on. Return (the end of the queue, the next block).

    A lookup mostly waits for memory. So the entries of all these parts are fetched at once, and then the
    vocabulary's slots for those that are missing.
    """
    queued = own
    while block <= limit and queued <= own + 4 * (_QUEUED - 64):
        ends = bytes_within(cells, block + words.FORWARD_PLANE * plane, words.STARTS_WORD, 128)
        ends |= bytes_within(
            cells, block + words.CODE_PLANE * plane, words.FIRST_SEVERED, words.INVALID_CLASS
        )
        while ends:
            end = block + lowest_bit(ends)
            ends &= ends - ix(1)
            entry, head, tail = short_entry(own, cells, p, end - p)
            prefetch(cache, entry)
            cache[ix(queued + _PART_END)], cache[ix(queued + _PART_ENTRY)] = end, entry
            cache[ix(queued + _PART_HEAD)], cache[ix(queued + _PART_TAIL)] = head, tail
            queued += 4
            p = end
        block += 64
    return queued, block


def _is_cached(cache: Array, queued: int) -> bool:
    return holds(
        cache, cache[ix(queued + _PART_ENTRY)], cache[ix(queued + _PART_HEAD)], cache[ix(queued + _PART_TAIL)]
    )


def _fetch_missing(cells: Array, first: int, cache: Array, own: int, stop: int, tables: MergeTables) -> None:
    missing = own + 4 * _QUEUED
    for queued in range(own, stop, 4):  # with no branch to mispredict
        cache[ix(missing)] = queued
        missing += 1 - _is_cached(cache, queued)
    for i in range(own + 4 * _QUEUED, missing):
        queued = cache[ix(i)]
        p = cache[ix(queued - 4 + _PART_END)] if queued > own else first
        size = cache[ix(queued + _PART_END)] - p
        head, rest = text_cell(cells, p, min(size, 7)), text_cell(cells, p + 7, max(min(size, 12) - 7, 0))
        prefetch(tables.words, word_slot(head | min(size, 127) << 56, rest, len(tables.words)))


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
    codes, forward = words.CODE_PLANE * plane, words.FORWARD_PLANE * plane
    for i in range(64):  # the end of the segment ends a word, and nothing after it does
        cells[ix(limit + codes + i)] = uint8(0)
    for i in range(64):
        cells[ix(limit + forward + i)] = uint8(words.STARTS_WORD * int64(i == 0))
    p, block, queued, stop = at, at + 1, own, own
    while p < limit:
        end = p + 1
        if WIDTH == 1:
            if queued == stop:
                queued = own
                stop, block = _queue_parts(cells, p, block, limit, plane, cache, own)
                _fetch_missing(cells, p, cache, own, stop, tables)
            while queued < stop and _is_cached(cache, queued):
                out += emit_short(cache, cache[ix(queued + _PART_ENTRY)], ids, out)
                p = cache[ix(queued + _PART_END)]
                queued += 4
            if queued == stop:
                continue
            end = cache[ix(queued + _PART_END)]
            queued += 4
        else:
            while (
                cells[ix(end + forward)] < words.STARTS_WORD and cells[ix(end + codes)] < words.FIRST_SEVERED
            ):
                end += 1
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
        slot += c * SHORT_IDS  # `emit_short` may write beyond the segment's ids
        out = -1
        if not flags & REFUSE:
            out = _encode_parts(at, size, thread, lexer, tables, dna, scratch, ids, slot)
        characters = size
        for p in range(start, stop if flags & MULTIBYTE else start):
            characters -= int64((text[ix(p)] & 0xC0) == 0x80)
        chunks[c, chunk.IDS_AT] = slot
        chunks[c, chunk.COUNT] = max(0, out - slot)
        chunks[c, chunk.SPAN_START] = characters
        chunks[c, chunk.FLAGS] = flags | REFUSE * int64(out < 0)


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
