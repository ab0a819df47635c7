"""Tokenize rows that mix text with regions of DNA, as Carbon's do.

The host cuts each row into *stretches*: tags, DNA and text. All the DNA of a batch then goes to the k-mer
lookup, and all its text to the merge kernel, and their tokens are joined.
"""

from dataclasses import replace

import numpy as np

from hf_dnatok.compiler.program import Program, RegionProgram
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.kernels.dna_regions import Placement, place_tokens
from hf_dnatok.kernels.fields import (
    BLANK,
    CASE_BIT,
    MULTIBYTE,
    A,
    Array,
    C,
    G,
    T,
    TokenBuffers,
    TokenIndex,
    ix,
)
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import SHORT_SPANS, Tokens
from hf_dnatok.passes.truncation import tokenize
from hf_dnatok.runtime.jit import allocating, c_function, inlined, jit

# The flags of a *mode*, which says how rows are read.
WRAP = 1  # a row with no opening tag is put between the two tags
DETECT = 2  # runs of bases in text are put between them
SEQUENCE = 4  # a row with no tag is all DNA, and U is read as T
IN_TEMPLATE = 8  # the template adds the tags, so a row's own are left out at its start and its end
MARK_FILLING = 16  # give marked ids

# The kinds of stretch. A tag that the row does not hold is empty.
OPEN, CLOSE, DNA, TEXT, SPACED_DNA = range(5)
# What DETECT takes for DNA: runs of bases; runs of IUPAC codes; and groups of bases with spaces between them.
LEAST_BASES, LEAST_CODES, BASES_PER_CODE = 6, 12, 5
LEAST_GROUPS, LONGEST_GROUP, LEAST_IN_GROUPS = 6, 5, 12
OTHER_CODES = "RYSWKMBDHVN"

# The table of stretches is indexed [kind, field, stretch]. ORIGIN is the start in the row, in characters.
# CELL is first the stretch's number among all kinds, and then that of its first token.
_START, _STOP, _ROW, _ORIGIN, _CELL = range(5)
_KINDS, _FIELDS = 5, 5
# The search's `state` has the count of each kind, and then these. At ROW_ORIGIN, ORIGIN would be 0.
_TOTAL, _THIS_ROW, _ROW_ORIGIN = range(_KINDS, _KINDS + 3)
_LESS, _SLASH, _TAB = b"</\t"
_TAG_END = tuple(b"dna>")
_BASE, _CODE = 1, 2
_LETTERS = np.zeros(256, np.uint8)
_LETTERS[list(b"ACGTacgt")], _LETTERS[list((OTHER_CODES + OTHER_CODES.lower()).encode())] = _BASE, _CODE
_IS_SPACE = np.array([code < 128 and chr(code).isspace() for code in range(256)])
_MANY, _SHORT = 64, 64  # stretches of text, and the bytes of each
_STRIDE = 64  # bytes that are tested at once, with no early exit, so that the loop vectorizes

_memchr = c_function("memchr", "intp", "intp", "intc", "intp")


@inlined
def _next_tag(text: Array, p: int, stop: int, closing: bool) -> tuple[int, int]:
    """Return the start and end of the next tag, or with `closing` of the next `</dna>`. Else `stop` twice."""
    address = np.intp(text.ctypes.data)
    while p < stop:
        found = _memchr(address + p, _LESS, stop - p)
        if not found:
            break
        p = found - address + 1
        name = p + 1 if p < stop and text[ix(p)] == _SLASH else p
        matches = name + len(_TAG_END) <= stop and (name > p or not closing)
        for i, byte in enumerate(_TAG_END):
            matches = matches and text[ix(name + i)] == byte
        if matches:
            return p - 1, name + len(_TAG_END)
    return stop, stop


@inlined
def _add(table: Array, state: Array, kind: int, start: int, stop: int) -> None:
    """Count a stretch, unless it is empty text or DNA, and append it if there is room."""
    if start < stop or kind <= CLOSE:
        at = ix(min(state[kind], table.shape[2] - 1))
        table[kind, _START, at], table[kind, _STOP, at], table[kind, _ROW, at] = start, stop, state[_THIS_ROW]
        table[kind, _ORIGIN, at], table[kind, _CELL, at] = start - state[_ROW_ORIGIN], state[_TOTAL]
        state[kind] += 1
        state[_TOTAL] += 1


@inlined
def _add_dna(text: Array, table: Array, state: Array, start: int, stop: int) -> None:
    while start < stop and _IS_SPACE[text[ix(start)]]:
        start += 1
    while start < stop and _IS_SPACE[text[ix(stop - 1)]]:
        stop -= 1
    _add(table, state, DNA, start, stop)


@inlined
def _add_plain_text(text: Array, table: Array, state: Array, start: int, stop: int) -> None:
    _add(table, state, TEXT, start, stop)
    surplus = 0  # of bytes over characters; DNA that has any is left to the reference
    for p in range(start, stop):
        surplus += text[ix(p)] & 0xC0 == 0x80
    state[_ROW_ORIGIN] += surplus


@jit
def _end_of_run(text: Array, p: int, stop: int) -> tuple[int, int]:
    """Return where the run of IUPAC codes from `p` ends, and how many of them are not A, C, G or T."""
    others = 0
    while p < stop and _LETTERS[text[ix(p)]]:
        odd = p + _STRIDE > stop
        for i in range(0 if odd else _STRIDE):
            base = np.uint8(text[ix(p + i)] & ~CASE_BIT)
            odd |= (base != A) & (base != C) & (base != G) & (base != T)
        end = min(p + _STRIDE, stop)
        while odd and p < end and _LETTERS[text[ix(p)]]:
            others += _LETTERS[text[ix(p)]] == _CODE
            p += 1
        p = p if odd else end
    return p, others


@jit
def _add_text(text: Array, table: Array, state: Array, start: int, stop: int, mode: int) -> None:
    """Append a stretch of text. With DETECT, its runs of bases become regions of DNA."""
    p, groups = start if mode & DETECT else stop, 0
    while p < stop:
        if not _LETTERS[text[ix(p)]]:
            groups *= text[ix(p)] == BLANK or text[ix(p)] == _TAB
            p += 1
            continue
        end, others = _end_of_run(text, p, stop)
        groups = groups + 1 if end - p <= LONGEST_GROUP and not others else 0
        if groups == LEAST_GROUPS:  # perhaps; the reference decides, and joins the groups
            _add(table, state, SPACED_DNA, p, end)
        if end - p >= (max(LEAST_CODES, BASES_PER_CODE * others) if others else LEAST_BASES):
            _add_plain_text(text, table, state, start, p)
            _add(table, state, OPEN, p, p)
            _add(table, state, DNA, p, end)
            _add(table, state, CLOSE, end, end)
            start = end
        p = end
    _add_plain_text(text, table, state, start, stop)


@inlined
def _add_row(text: Array, table: Array, state: Array, first: int, last: int, mode: int) -> None:
    """Append the stretches of one row, as `RegionReader.stretches` in core/class_readers.py yields them."""
    start, end = opening, after = _next_tag(text, first, last, False)
    while mode & WRAP and opening < last and text[ix(opening + 1)] == _SLASH:
        opening, after = _next_tag(text, after, last, False)
    wrapped, p = mode & WRAP != 0 and opening == last, first
    inside = wrapped or (mode & SEQUENCE != 0 and start == last)
    if wrapped:
        _add(table, state, OPEN, first, first)
    while True:
        closes = start < last and text[ix(start + 1)] == _SLASH
        if closes or inside or wrapped:
            _add_dna(text, table, state, p, start)
        else:
            _add_text(text, table, state, p, start, mode)
        if start == last:
            break
        if not (mode & IN_TEMPLATE and (end == last if closes else start == first)):
            _add(table, state, CLOSE if closes else OPEN, start, end)
        p, inside = end, not closes
        start, end = _next_tag(text, p, last, inside)
    if wrapped:
        _add(table, state, CLOSE, last, last)


@jit
def _add_rows(text: Array, starts: Array, stops: Array, mode: int, table: Array, state: Array) -> None:
    for row in range(len(starts)):
        state[_THIS_ROW], state[_ROW_ORIGIN] = row, starts[row]
        _add_row(text, table, state, starts[row], stops[row], mode)


def _find_stretches(rows: Rows, mode: int) -> tuple[Array, Array]:
    """Return the table of the stretches of rows on the host, and the count of each kind."""
    room = len(rows) + 8  # a guess; if the rows have more of a kind, they are searched again
    while True:
        table = CPU.empty(_KINDS * _FIELDS * room, np.int64).reshape(_KINDS, _FIELDS, room)
        _add_rows(
            rows.text, rows.starts, rows.stops, mode, table, state := np.zeros(_ROW_ORIGIN + 1, np.int64)
        )
        if (most := max(state[:_KINDS].tolist())) <= room:
            return table, state[:_KINDS]
        room = most


def dna_ranges(rows: Rows) -> Array:
    """Return the starts and the stops of the DNA in rows of sequence, which must be on the host."""
    table, counts = _find_stretches(rows, SEQUENCE)
    return table[DNA, _START : _STOP + 1, : counts[DNA]]


@allocating
def _number_tokens(table: Array, counts: Array, rows: int, dna_sizes: Array, text_sizes: Array) -> Array:
    """Set each stretch's CELL, given how many tokens the DNA and the text have. Return the rows' bounds."""
    cells, bounds = np.zeros(counts.sum() + 1, np.int64), np.zeros(rows + 1, np.int64)
    for kind in range(SPACED_DNA):
        for at in range(counts[kind]):
            size = dna_sizes[at] if kind == DNA else text_sizes[at] if kind == TEXT else 1
            cells[ix(table[kind, _CELL, at] + 1)] = size
            bounds[ix(table[kind, _ROW, at] + 1)] += size
    for sums in (cells, bounds):
        for at in range(1, len(sums)):
            sums[ix(at)] += sums[ix(at - 1)]
    for kind in range(SPACED_DNA):
        for at in range(counts[kind]):
            table[kind, _CELL, at] = cells[ix(table[kind, _CELL, at])]
    return bounds


@allocating
def _distinct(text: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return the stretches that equal no recent one, and for each stretch the one of those that it equals."""
    kept, equals, count = np.zeros(len(starts), np.int64), np.empty(len(starts), np.int64), 0
    recent = np.zeros(256, np.int64)  # by a hash of the size and two bytes
    for at in range(len(starts)):
        start, size = starts[at], stops[at] - starts[at]
        key = 31 * size + 7 * text[ix(start + size // 4)] + text[ix(start + size // 2)]
        other = kept[recent[key & 255]]
        differ = count == 0 or stops[other] - starts[other] != size
        for i in range(0 if differ else size):
            differ |= text[ix(start + i)] != text[ix(starts[other] + i)]
        if differ:
            recent[key & 255], kept[count], count = count, at, count + 1
        equals[at] = recent[key & 255]
    return kept[:count], equals


def _tokenize_text(engine: Engine, program: Program, rows: Rows, *, spans: bool, enough: int) -> Tokens:
    """Tokenize stretches of text. Of many short ones, such as tags of species, each is encoded only once."""
    short = min(_SHORT, engine.geometry.chunk)
    if not engine.on_host or len(rows) < _MANY or (rows.stops - rows.starts).max() > short:
        return tokenize(engine, program, rows, spans=spans, enough=enough)
    kept, equals = _distinct(rows.text, rows.starts, rows.stops)
    tokens = tokenize(engine, program, Rows(rows.text, rows.starts[kept], rows.stops[kept]), spans=spans)
    before = np.concatenate([[0], (counts := tokens.counts[equals]).cumsum()])
    index = TokenIndex(np.arange(len(before)), before, tokens.index.slots[equals])  # each is one chunk
    refused = np.flatnonzero(np.isin(equals, tokens.refused)).tolist() if tokens.refused else []
    return replace(tokens, index=index, counts=counts, refused=refused)


def tokenize_regions(
    engine: Engine, program: RegionProgram, rows: Rows, mode: int, spans: bool, enough: int
) -> Tokens:
    """Return the tokens of `rows`, as `tokenize` does."""
    table, counts = _find_stretches(rows.to_host(), mode)
    stretches = [table[kind, :, :count] for kind, count in enumerate(counts.tolist())]
    parts = {DNA: program.dna_or_rna if mode & SEQUENCE else program.dna, TEXT: program.text}
    found, refused = {}, set(stretches[SPACED_DNA][_ROW].tolist())
    for kind, part in parts.items():
        if stretches[kind].size:
            own = Rows(rows.text, stretches[kind][_START], stretches[kind][_STOP], rows.tensor)
            encode = tokenize if kind == DNA else _tokenize_text
            found[kind] = tokens = encode(engine, part, own, spans=spans, enough=enough)
            refused.update(stretches[kind][_ROW, stretch].item() for stretch in tokens.refused)
    sizes = (found[kind].counts if kind in found else counts[:0] for kind in parts)
    bounds = _number_tokens(table, counts, len(rows), *sizes)

    total, narrow = int(bounds[-1]), not spans or (rows.stops - rows.starts).max(initial=0) < SHORT_SPANS
    ids, edges = (
        engine.empty(total, np.int32),
        engine.empty(2 * total * spans, np.int32 if narrow else np.int64),
    )
    dna_ids = engine.resident(program.dna_ids)[bool(mode & MARK_FILLING)]
    for kind, tokens in found.items():
        cells, origins = engine.upload_all(
            stretches[kind][_CELL], stretches[kind][_ORIGIN, : None if spans else 0]
        )
        placement = Placement(cells, origins, dna_ids if kind == DNA else engine.nothing(np.int32))
        arguments = (
            TokenBuffers(tokens.ids, tokens.spans),
            tokens.index,
            placement,
            TokenBuffers(ids, edges),
        )
        engine.run(place_tokens, len(tokens.index.slots), total if kind == DNA else len(cells), *arguments)
    for kind in (OPEN, CLOSE):
        start, stop, _, origin, cell = stretches[kind]
        ids[cells := engine.upload(cell)] = program.open_id + kind
        if spans:
            tag_spans = np.stack([origin, origin + stop - start], 1, dtype=edges.dtype)
            edges.reshape(-1, 2)[cells] = engine.upload(tag_spans)
    index = TokenIndex(*engine.upload_all(np.arange(len(rows) + 1), bounds, bounds[:-1]))
    flags = found[TEXT].flags & MULTIBYTE if TEXT in found else 0
    return Tokens(ids, edges, index, bounds[1:] - bounds[:-1], flags, sorted(refused), None, rows.starts)
