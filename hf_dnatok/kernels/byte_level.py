"""GPT-2's pre-tokenizer, from a table of character classes: UTF-8 in, one symbol for each byte out."""

from hf_dnatok.kernels.fields import (
    ATOM,
    BLANK,
    BREAK,
    CHECK,
    DIGIT,
    END,
    FLAGS,
    INVALID,
    LIMIT,
    ORIGIN,
    REFUSE,
    SLOT,
    SPACE,
    START,
    STOP,
    WORD_START,
    Array,
    int64,
    ix,
)
from hf_dnatok.kernels.seams import continues

APOSTROPHE, DELETE = b"'\x7f"
D, E, L, M, R, S, T, V = b"delmrstv"


def _added_at(text: Array, p: int, limit: int, added: Array, spellings: Array) -> int:
    """The row of `added`, which is (start, stop, id) longest first, that matches at `p`, or -1."""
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


def _character(
    text: Array, p: int, limit: int, byte_classes: Array, classes: Array, added: Array, spellings: Array
) -> tuple[int, int]:
    """The class and size of the character at `p`."""
    kind = END
    size = 1
    if p < limit:
        code = int64(text[ix(p)])
        kind = int64(byte_classes[ix(code)])
        if kind >= CHECK:
            kind -= CHECK
            if code > DELETE:
                size = 2 + int64(code >= 0xE0) + int64(code >= 0xF0)
                valid = code >= 0xC2 and code <= 0xF4 and p + size <= limit
                code &= 0x7F >> size
                for i in range(1, min(size, limit - p)):
                    valid = valid and (text[ix(p + i)] & 0xC0) == 0x80
                    code = (code << 6) | (text[ix(p + i)] & 0x3F)
                kind = INVALID
                if valid and code < len(classes) and (size == 2 or code >= 1 << (5 * size - 4)):
                    kind = int64(classes[ix(code)])
            if _added_at(text, p, limit, added, spellings) >= 0:
                kind = END
    return kind, size


def _contraction(text: Array, p: int, limit: int) -> int:
    """The size of the English ending whose apostrophe is at `p`, or 0."""
    one = int64(text[ix(p + 1)]) if p + 1 < limit else 0
    two = int64(text[ix(p + 2)]) if p + 2 < limit else 0
    if one == S or one == T or one == M or one == D:
        return 2
    return 3 if ((one == R or one == V) and two == E) or (one == L and two == L) else 0


def _first_cut(text: Array, chunks: Array, c: int) -> int:
    """The first place in a chunk where a word must start, whatever lies further off, or -1."""
    if chunks[c, START] == chunks[c, ORIGIN]:
        return chunks[c, START]
    for p in range(chunks[c, START], chunks[c, STOP]):
        if text[ix(p)] <= BLANK and text[ix(p - 1)] > BLANK and text[ix(p - 1)] < DELETE:
            if text[ix(p)] == BLANK or text[ix(p)] == 10:
                return p
    return -1


def split_words(
    first: int,
    last: int,
    thread: int,
    text: Array,
    chunks: Array,
    byte_classes: Array,
    classes: Array,
    added: Array,
    spellings: Array,
    letters: Array,
    symbols: Array,
) -> None:
    """Write the symbols from each chunk's first cut to the next chunk's. LIMIT must be the row's end."""
    for c in range(first, last):
        p = _first_cut(text, chunks, c)
        if p < 0:
            continue
        limit = chunks[c, LIMIT]
        stop = -1
        later = c + 1
        while stop < 0:
            stop = _first_cut(text, chunks, later) if continues(chunks, later) else limit
            later += 1
        shift = chunks[c, SLOT] - chunks[c, START]
        for i in range(p, stop):
            symbols[ix(i + shift)] = letters[ix(text[ix(i)])]
        while p < stop:
            kind, size = _character(text, p, limit, byte_classes, classes, added, spellings)
            symbols[ix(p + shift)] += WORD_START
            end = p + size
            if kind == END:
                row = _added_at(text, p, limit, added, spellings)
                end = p + added[row, 1] - added[row, 0]
                for i in range(p, end):
                    symbols[ix(i + shift)] = BREAK
                symbols[ix(p + shift)] = ATOM + max(0, added[row, 2])
                if added[row, 2] < 0:
                    kind = INVALID
            if kind == INVALID:
                chunks[c, FLAGS] = REFUSE
                break
            if kind == END or kind == DIGIT:
                p = end
                continue
            if text[ix(p)] == APOSTROPHE:
                ending = _contraction(text, p, limit)
                for i in range(1, ending):
                    following, size = _character(text, p + i, limit, byte_classes, classes, added, spellings)
                    if following == END:
                        ending = 0
                if ending > 0:
                    p += ending
                    continue
            following, size = _character(text, end, limit, byte_classes, classes, added, spellings)
            if text[ix(p)] == BLANK and following < SPACE:
                kind = following
            before = p  # where the word's last character starts
            while following == kind:
                before = end
                end += size
                while end < limit and kind != SPACE:
                    if byte_classes[ix(text[ix(end)])] != kind:
                        break
                    end += 1
                following, size = _character(text, end, limit, byte_classes, classes, added, spellings)
            p = before if kind == SPACE and following < SPACE and before > p else end
