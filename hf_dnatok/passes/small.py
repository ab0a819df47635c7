"""Every pass in one compiled call, for batches so small that calls from Python are their main cost."""

import operator

import numpy as np

from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.compiler.template import Template
from hf_dnatok.engines.cpu import CPU, LANES, for_cpu
from hf_dnatok.engines.jit import jit
from hf_dnatok.kernels.automaton import encode_chunks
from hf_dnatok.kernels.formats import BOUNDARY, CHUNK_FIELDS, COUNT, FLAGS, REFUSE, Array
from hf_dnatok.kernels.layout import lay_out
from hf_dnatok.kernels.seams import plan_chunks
from hf_dnatok.passes.outputs import ATTENTION, OFFSETS, SPECIAL, TYPES
from hf_dnatok.passes.tokenize import cut_too_soon, first_reach
from hf_dnatok.passes.windows import Plan, Shape, checked_plan, plan_rows

MAX_ROWS = 64

_plan_chunks, _encode_chunks, _lay_out = for_cpu(plan_chunks), for_cpu(encode_chunks), for_cpu(lay_out)
_cut_too_soon = for_cpu(cut_too_soon)
_SEPARATOR = chr(BOUNDARY)


def _encode(
    text: bytes,
    rows: int,
    table: Array,
    columns: Array,
    outputs: Array,
    k: int,
    cut: tuple[int, int, int],
    parts: Array,
    pair: bool,
    added: int,
    rules: tuple,
    pad_left: bool,
    pad_id: int,
    pad_type: int,
    wanted: tuple[bool, bool, bool, bool],
) -> tuple[Array, Array, Array, int, int, int]:
    size = len(text)
    starts, stops, before = np.zeros(rows, np.int64), np.full(rows, size), np.zeros(rows + 1, np.int64)
    row = 0
    for p in range(size if rows > 1 else 0):
        if text[p] == BOUNDARY:
            stops[row], starts[row + 1] = p, p + 1
            row += 1
    chunks, row_chunks, slots = np.empty((rows, CHUNK_FIELDS), np.int64), np.arange(rows + 1), 2 * starts
    enough, reach, clip = cut
    cuts = stops.copy()
    for row in range(rows):
        if stops[row] - starts[row] == clip:
            cuts[row] = starts[row] + reach
    _plan_chunks(0, rows, 0, starts, cuts, stops, row_chunks, slots, size, 0, 2, 1, chunks)

    tile = size + 1
    stage, steps = np.empty(tile + 2 * LANES + 1, np.uint8), np.empty(tile + 2 * LANES + 1, np.int32)
    tokens, spans = np.empty(2 * size, np.int32), np.empty(4 * size * wanted[3], np.int32)
    no_maps = np.empty((0, 0), np.int16)
    _encode_chunks(
        0, rows, 0, text, chunks, table, columns, outputs, k, 0, tile, stage, steps, tokens, spans, no_maps
    )
    counts, flags = np.empty(rows, np.int64), 0
    for row in range(rows):
        counts[row] = chunks[row, COUNT]
        before[row + 1] = before[row] + counts[row]
        flags |= chunks[row, FLAGS]
        if cuts[row] < stops[row] and _cut_too_soon(counts[row], enough, text[cuts[row]]):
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
        spans,
        slots,
        before,
        row_chunks,
        windows,
        parts,
        bounds,
        int(pad_left),
        pad_id,
        pad_type,
        block[:a],
        block[a:b],
        block[b:c],
        block[c:d],
        block[d:],
    )
    return block, windows, bounds, narrowest, widest, flags


_encode_compiled = jit(_encode, nogil=False)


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
        automaton.k,
        cut,
        template.parts,
        pair,
        template.added,
        shape.rules(),
        shape.pad_left,
        shape.pad_id,
        shape.pad_type,
        (TYPES in keys, ATTENTION in keys, SPECIAL in keys, OFFSETS in keys),
    )
    return None if flags & REFUSE else (block, checked_plan(windows, bounds, narrowest, widest), flags)
