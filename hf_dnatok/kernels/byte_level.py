"""Split UTF-8 into words as GPT-2's pre-tokenizer does, and write them as symbols for the merge kernel."""

from typing import NamedTuple

from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.chunk import continues
from hf_dnatok.kernels.fields import (
    BLANK,
    NEWLINE,
    REFUSE,
    WHOLE_TOKEN,
    WORD_BREAK,
    WORD_START,
    Array,
    int64,
    ix,
)

APOSTROPHE, DELETE = b"'\x7f"
LOWER_D, LOWER_E, LOWER_L, LOWER_M, LOWER_R, LOWER_S, LOWER_T, LOWER_V = b"delmrstv"

# The classes of characters. A digit is a number that the `Digits` pre-tokenizer splits off. END_CLASS stands
# for the end of the row, or an added token.
OTHER_CLASS, LETTER_CLASS, NUMBER_CLASS, SPACE_CLASS, DIGIT_CLASS, INVALID_CLASS, END_CLASS = range(7)
SLOW_PATH = 8  # added to the class of a byte that is not ASCII, or that may start an added token


class WordTables(NamedTuple):
    """The tables of `split_words`."""

    byte_classes: Array  # the class of each byte
    classes: Array  # the class of each code point
    added: Array  # [added token, (start, stop, id)], longest first; the id is -1 if Rust must match the token
    spellings: Array  # the bytes of the added tokens, which `start` and `stop` index
    normalized: Array  # the byte that the normalizer makes of each byte


def _added_at(text: Array, p: int, limit: int, tables: WordTables) -> int:
    """Return the index of the longest added token that starts at `p`, or -1."""
    added, spellings = tables.added, tables.spellings
    for row in range(len(added)):
        size = added[row, 1] - added[row, 0]
        same = 0
        while same < size and p + same < limit:
            if text[ix(p + same)] != spellings[added[row, 0] + same]:
                break
            same += 1
        if same == size:
            return row
    return -1


def _character(text: Array, p: int, limit: int, tables: WordTables) -> tuple[int, int]:
    """Return (class, size in bytes) of the character at `p`."""
    kind = END_CLASS
    size = 1
    if p < limit:
        code = int64(text[ix(p)])
        kind = int64(tables.byte_classes[ix(code)])
        if kind >= SLOW_PATH:
            kind -= SLOW_PATH
            if code > DELETE:
                size = 2 + int64(code >= 0xE0) + int64(code >= 0xF0)
                valid = code >= 0xC2 and code <= 0xF4 and p + size <= limit
                code &= 0x7F >> size
                for i in range(1, min(size, limit - p)):
                    valid = valid and (text[ix(p + i)] & 0xC0) == 0x80
                    code = (code << 6) | (text[ix(p + i)] & 0x3F)
                kind = INVALID_CLASS
                if valid and code < len(tables.classes) and (size == 2 or code >= 1 << (5 * size - 4)):
                    kind = int64(tables.classes[ix(code)])
            if _added_at(text, p, limit, tables) >= 0:
                kind = END_CLASS
    return kind, size


def _contraction(text: Array, p: int, limit: int) -> int:
    """Return the size of the contraction, such as 's or 'll, whose apostrophe is at `p`, or 0."""
    one = int64(text[ix(p + 1)]) if p + 1 < limit else 0
    two = int64(text[ix(p + 2)]) if p + 2 < limit else 0
    if one == LOWER_S or one == LOWER_T or one == LOWER_M or one == LOWER_D:
        return 2
    re_or_ve = (one == LOWER_R or one == LOWER_V) and two == LOWER_E
    return 3 if re_or_ve or (one == LOWER_L and two == LOWER_L) else 0


def _first_cut(text: Array, chunks: Array, c: int) -> int:
    """Return the first position in chunk `c` where a word starts whatever the context, or -1."""
    if chunks[c, chunk.START] == chunks[c, chunk.ORIGIN]:
        return chunks[c, chunk.START]
    for p in range(chunks[c, chunk.START], chunks[c, chunk.STOP]):
        if text[ix(p)] <= BLANK and text[ix(p - 1)] > BLANK and text[ix(p - 1)] < DELETE:
            if text[ix(p)] == BLANK or text[ix(p)] == NEWLINE:
                return p
    return -1


def split_words(
    first: int, last: int, thread: int, text: Array, chunks: Array, tables: WordTables, symbols: Array
) -> None:
    """Write `symbols` for `text`, and flag the chunks that Rust must encode. An item is a chunk.

    A chunk covers the text from its first cut to the next chunk's, so its LIMIT must be the end of its row.
    """
    added = tables.added
    for c in range(first, last):
        p = _first_cut(text, chunks, c)
        if p < 0:
            continue
        limit = chunks[c, chunk.LIMIT]
        stop = -1
        later = c + 1
        while stop < 0:
            stop = _first_cut(text, chunks, later) if continues(chunks, later) else limit
            later += 1
        shift = chunks[c, chunk.SLOT] - chunks[c, chunk.START]
        for i in range(p, stop):
            symbols[ix(i + shift)] = tables.normalized[ix(text[ix(i)])]
        while p < stop:
            kind, size = _character(text, p, limit, tables)
            symbols[ix(p + shift)] += WORD_START
            end = p + size
            if kind == END_CLASS:
                row = _added_at(text, p, limit, tables)
                end = p + added[row, 1] - added[row, 0]
                for i in range(p, end):
                    symbols[ix(i + shift)] = WORD_BREAK
                symbols[ix(p + shift)] = WHOLE_TOKEN + max(0, added[row, 2])
                if added[row, 2] < 0:
                    kind = INVALID_CLASS
            if kind == INVALID_CLASS:
                chunks[c, chunk.FLAGS] = REFUSE
                break
            if kind == END_CLASS or kind == DIGIT_CLASS:
                p = end
                continue
            if text[ix(p)] == APOSTROPHE:
                ending = _contraction(text, p, limit)
                for i in range(1, ending):
                    following, size = _character(text, p + i, limit, tables)
                    if following == END_CLASS:
                        ending = 0
                if ending > 0:
                    p += ending
                    continue
            following, size = _character(text, end, limit, tables)
            if text[ix(p)] == BLANK and following < SPACE_CLASS:
                kind = following
            before = p  # where the word's last character starts
            while following == kind:
                before = end
                end += size
                while end < limit and kind != SPACE_CLASS:
                    if tables.byte_classes[ix(text[ix(end)])] != kind:
                        break
                    end += 1
                following, size = _character(text, end, limit, tables)
            p = before if kind == SPACE_CLASS and following < SPACE_CLASS and before > p else end
