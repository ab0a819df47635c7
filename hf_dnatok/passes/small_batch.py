"""Every pass in one compiled call, for batches so small that calls from Python are their main cost."""

import operator

import numpy as np

from hf_dnatok.compiler.definition import Template
from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.engines.cpu import CPU, LANES, for_cpu
from hf_dnatok.kernels.automaton import encode_chunks
from hf_dnatok.kernels.fields import (
    BOUNDARY,
    CHUNK_FIELDS,
    COUNT,
    FIRST_CHUNK,
    FIRST_SLOT,
    FLAGS,
    REFUSE,
    ROW_CUT,
    ROW_FIELDS,
    ROW_START,
    ROW_STOP,
    Array,
    ix,
)
from hf_dnatok.kernels.layout import lay_out
from hf_dnatok.kernels.seams import plan_chunks
from hf_dnatok.passes.outputs import ATTENTION, OFFSETS, SPECIAL, TYPES
from hf_dnatok.passes.plan import Plan, Shape, checked_plan, plan_rows
from hf_dnatok.passes.truncation import cut_too_soon, first_reach
from hf_dnatok.runtime.jit import allocating

MAX_ROWS = 64

_plan_chunks, _encode_chunks, _lay_out = for_cpu(plan_chunks), for_cpu(encode_chunks), for_cpu(lay_out)
_cut_too_soon = for_cpu(cut_too_soon)
_SEPARATOR = chr(BOUNDARY)
_LIKE: dict[type, Array] = {dtype: np.zeros(0, dtype) for dtype in (np.int16, np.int32)}


def _encode(
    joined: bytes,
    rows: int,
    table: Array,
    columns: Array,
    outputs: Array,
    like: Array,
    overlap: int,
    gap_id: int,
    cut: tuple[int, int, int],
    parts: Array,
    pair: bool,
    added: int,
    rules: tuple,
    pad_left: int,
    pad_id: int,
    pad_type: int,
    wanted: tuple[bool, bool, bool, bool],
) -> tuple[Array, Array, Array, int, int, int]:
    """The kernels get the types that the passes give them, so that Numba builds each only once."""
    text, size = np.frombuffer(joined, np.uint8), len(joined)
    enough, reach, clip = cut
    places = np.empty((ROW_FIELDS, rows + 1), np.int64)
    row_chunks, slots, start = places[FIRST_CHUNK], places[FIRST_SLOT], 0
    for row in range(rows):
        stop = start if row < rows - 1 else size
        while stop < size and text[ix(stop)] != BOUNDARY:
            stop += 1
        places[ROW_START, row], places[ROW_STOP, row] = start, stop
        places[ROW_CUT, row] = start + reach if stop - start == clip else stop
        row_chunks[row], slots[row], start = row, 2 * start, stop + 1
    row_chunks[rows] = rows
    chunks = np.empty((rows, CHUNK_FIELDS), np.int64)
    _plan_chunks(0, rows, 0, places, row_chunks, size, 0, 2, 1, chunks)

    tile = size + 1
    stage, steps = np.empty(tile + 2 * LANES + 1, np.uint8), np.empty(tile + 2 * LANES + 1, np.int32)
    tokens, spans = np.empty(2 * size, like.dtype), np.empty(4 * size * wanted[3], np.int32)
    no_maps = np.empty((0, 0), np.int16)
    _encode_chunks(
        0,
        rows,
        0,
        text,
        chunks,
        table,
        columns,
        outputs,
        overlap,
        0,
        tile,
        stage,
        steps,
        tokens,
        spans,
        no_maps,
    )
    counts, before, flags = np.empty(rows, np.int64), np.empty(rows + 1, np.int64), 0
    before[0] = 0
    for row in range(rows):
        counts[row] = chunks[row, COUNT]
        before[row + 1] = before[row] + counts[row]
        flags |= chunks[row, FLAGS]
        end = places[ROW_CUT, row]
        if end < places[ROW_STOP, row] and _cut_too_soon(counts[row], enough, text[end]):
            flags |= REFUSE

    windows, bounds, narrowest, widest = plan_rows(counts, pair, added, *rules)
    cells = bounds[-1] if widest >= 0 else 0
    a = cells
    b = a + cells * wanted[0]
    c = b + cells * wanted[1]
    d = c + cells * wanted[2]
    block = np.empty(d + 2 * cells * wanted[3], np.int64)
    _lay_out(
        0,
        1,
        0,
        cells,
        tokens,
        stage,  # no slot is negative, so this and the next are never read
        steps,
        spans,
        slots,
        before,
        row_chunks,
        windows,
        parts,
        bounds,
        pad_left,
        pad_id,
        pad_type,
        gap_id,
        block[:a],
        block[a:b],
        block[b:c],
        block[c:d],
        block[d:],
    )
    return block, windows, bounds, narrowest, widest, flags


_encode_compiled = allocating(_encode, nogil=False)


def fits_small(texts: tuple[str, ...]) -> bool:
    """Whether the texts are few and short, with no help from truncation."""
    return len(texts) <= MAX_ROWS and sum(map(operator.length_hint, texts)) <= CPU.geometry.chunk


def encode_small(
    program: ScanProgram,
    texts: tuple[str, ...],
    pair: bool,
    template: Template,
    shape: Shape,
    keys: tuple[str, ...],
) -> tuple[Array, Plan, int] | None:
    """The planes as the block of `split_block`, their plan and the tokens' flags.

    None unless the texts are few, ASCII, and short as far as they matter.
    """
    if not 0 < len(texts) <= MAX_ROWS:
        return None
    for text in texts:
        if not (isinstance(text, str) and text.isascii()):
            return None
    automaton, cut = program.automaton, (0, 0, -1)
    if shape.strategy and automaton.lookahead and (enough := shape.enough(pair)):
        reach = first_reach(program, enough)
        cut = (enough, reach, reach + automaton.lookahead)
        if reach < CPU.geometry.chunk:  # or slicing would copy much for nothing
            texts = tuple([text[: cut[2]] for text in texts])
    if sum(map(len, texts)) > CPU.geometry.chunk:
        return None
    block, windows, bounds, narrowest, widest, flags = _encode_compiled(
        _SEPARATOR.join(texts).encode("latin-1"),
        len(texts),
        automaton.table,
        automaton.columns,
        automaton.outputs,
        _LIKE[program.token_dtype],
        automaton.overlap,
        automaton.gap_id,
        cut,
        template.parts,
        pair,
        template.added,
        shape.rules(),
        int(shape.pad_left),
        shape.pad_id,
        shape.pad_type,
        (TYPES in keys, ATTENTION in keys, SPECIAL in keys, OFFSETS in keys),
    )
    return None if flags & REFUSE else (block, checked_plan(windows, bounds, narrowest, widest), flags)
