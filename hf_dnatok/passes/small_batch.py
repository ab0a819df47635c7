"""Run every pass in one compiled call, for batches so small that calls from Python are their main cost."""

import operator

import numpy as np

from hf_dnatok.compiler.definition import Template
from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.engines.cpu import CPU, LANES, for_cpu
from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.automaton import encode_chunks
from hf_dnatok.kernels.fields import BOUNDARY, REFUSE, Array, AutomatonTables, TokenBuffers, TokenIndex, ix
from hf_dnatok.kernels.layout import OutputPlanes, RowLayout, TokenSource, lay_out
from hf_dnatok.kernels.scan import ScanScratch, scratch_cells
from hf_dnatok.passes.outputs import ATTENTION, OFFSETS, SPECIAL, TYPES
from hf_dnatok.passes.plan import Plan, Shape, checked_plan, plan_rows
from hf_dnatok.passes.truncation import cut_too_soon, first_reach
from hf_dnatok.runtime.jit import allocating

MAX_ROWS = 64

_plan_chunks, _encode_chunks, _lay_out = for_cpu(chunk.plan_chunks), for_cpu(encode_chunks), for_cpu(lay_out)
_cut_too_soon, _scratch_cells = for_cpu(cut_too_soon), for_cpu(scratch_cells)
_SEPARATOR = chr(BOUNDARY)
_EMPTY: dict[type, Array] = {dtype: np.zeros(0, dtype) for dtype in (np.int16, np.int32)}


def _encode(
    joined: bytes,
    rows: int,
    automaton: tuple[Array, Array, Array, int],
    id_type: Array,
    gap_id: int,
    cut: tuple[int, int, int],
    template: tuple[Array, bool, int],
    rules: tuple,
    padding: tuple[int, int, int],
    wanted: tuple[bool, bool, bool, bool],
) -> tuple[Array, Array, Array, int, int, int]:
    """Encode `rows` texts that are `joined` by BOUNDARY. Return (block, the result of `plan_rows`, flags).

    The arguments are plain tuples, which Numba unboxes faster than named ones. The kernels get the same types
    as from the passes, so that Numba builds each only once.
    """
    text, size = np.frombuffer(joined, np.uint8), len(joined)
    (enough, reach, clip), (parts, pair, added) = cut, template
    with_types, with_attention, with_special, with_offsets = wanted
    row_table = np.empty((chunk.ROW_FIELDS, rows + 1), np.int64)
    row_chunks, slots, start = row_table[chunk.FIRST_CHUNK], row_table[chunk.FIRST_SLOT], 0
    for row in range(rows):
        stop = start if row < rows - 1 else size
        while stop < size and text[ix(stop)] != BOUNDARY:
            stop += 1
        row_table[chunk.ROW_START, row], row_table[chunk.ROW_STOP, row] = start, stop
        row_table[chunk.ROW_CUT, row] = start + reach if stop - start == clip else stop
        row_chunks[row], slots[row], start = row, 2 * start, stop + 1
    row_chunks[rows] = rows
    chunks = np.empty((rows, chunk.CHUNK_FIELDS), np.int64)
    _plan_chunks(0, rows, 0, row_table, row_chunks, size, 0, 2, 1, chunks)  # one dirty chunk for each row

    tile, room = size + 1, _scratch_cells(size + 1, LANES)
    scratch = ScanScratch(np.empty(room, np.uint8), np.empty(room, np.int32), tile, warm=0)
    tokens = TokenBuffers(np.empty(2 * size, id_type.dtype), np.empty(4 * size * with_offsets, np.int32))
    no_maps = np.empty((0, 0), np.int16)
    _encode_chunks(0, rows, 0, text, chunks, AutomatonTables(*automaton), scratch, tokens, no_maps)
    counts, before, flags = np.empty(rows, np.int64), np.empty(rows + 1, np.int64), 0
    before[0] = 0
    for row in range(rows):
        counts[row] = chunks[row, chunk.COUNT]
        before[row + 1] = before[row] + counts[row]
        flags |= chunks[row, chunk.FLAGS]
        end = row_table[chunk.ROW_CUT, row]
        if end < row_table[chunk.ROW_STOP, row] and _cut_too_soon(counts[row], enough, text[end]):
            flags |= REFUSE

    windows, bounds, narrowest, widest = plan_rows(counts, pair, added, rules)
    cells = bounds[-1] if widest >= 0 else 0
    a = cells + cells * with_types  # a, b and c are where the masks end in the block
    b = a + cells * with_attention
    c = b + cells * with_special
    block = np.empty(c + 2 * cells * with_offsets, np.int64)
    planes = OutputPlanes(block[:cells], block[cells:a], block[a:b], block[b:c], block[c:])
    # No slot is negative, so `text` and `codes` are never read. The scratch has their types.
    source = TokenSource(tokens.ids, tokens.spans, text=scratch.staged, codes=scratch.steps, gap_id=gap_id)
    layout = RowLayout(windows, bounds, parts, *padding)
    _lay_out(0, 1, 0, cells, source, TokenIndex(row_chunks, before, slots), layout, planes)
    return block, windows, bounds, narrowest, widest, flags


_encode_compiled = allocating(_encode, nogil=False)


def fits_small(texts: tuple[str, ...]) -> bool:
    """Return whether the texts are few and short enough for `encode_small`, even without truncation."""
    return len(texts) <= MAX_ROWS and sum(map(operator.length_hint, texts)) <= CPU.geometry.chunk


def encode_small(
    program: ScanProgram,
    texts: tuple[str, ...],
    pair: bool,
    template: Template,
    shape: Shape,
    keys: tuple[str, ...],
) -> tuple[Array, Plan, int] | None:
    """Return (the block that `split_block` takes, the plan, the tokens' flags).

    Return None unless the texts are few, ASCII, and short once truncation is taken into account.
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
        if reach < CPU.geometry.chunk:  # otherwise the slices would be copied only to be turned down
            texts = tuple([text[: cut[2]] for text in texts])
    if sum(map(len, texts)) > CPU.geometry.chunk:
        return None
    block, windows, bounds, narrowest, widest, flags = _encode_compiled(
        _SEPARATOR.join(texts).encode("latin-1"),
        len(texts),
        (automaton.table, automaton.columns, automaton.outputs, automaton.overlap),
        _EMPTY[program.token_dtype],
        automaton.gap_id,
        cut,
        (template.parts, pair, template.added),
        shape.rules(),
        (int(shape.pad_left), shape.pad_id, shape.pad_type),
        (TYPES in keys, ATTENTION in keys, SPECIAL in keys, OFFSETS in keys),
    )
    return None if flags & REFUSE else (block, checked_plan(windows, bounds, narrowest, widest), flags)
