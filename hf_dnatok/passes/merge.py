"""Tokenize rows with the merge kernel: as byte-level text, or after an automaton has made them symbols."""

import contextlib
from collections.abc import Iterator

import numpy as np
from tokenizers import normalizers

from hf_dnatok.compiler.definition import BARE
from hf_dnatok.compiler.program import MergeProgram
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels import byte_level
from hf_dnatok.kernels.fields import MULTIBYTE, UNNORMALIZED, WHOLE_TOKEN, Array, TokenBuffers
from hf_dnatok.kernels.merge import POSITION_BITS, SCRATCH_ARRAYS, find_words, merge_words
from hf_dnatok.kernels.word_cache import CACHE_CELLS, SHORT_IDS
from hf_dnatok.kernels.words import PLANE_PADDING, PLANES, WordTables
from hf_dnatok.passes.layout import lay_out_planes
from hf_dnatok.passes.outputs import IDS, OFFSETS
from hf_dnatok.passes.plan import Shape, plan_windows
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.scan import scan
from hf_dnatok.passes.tokens import SHORT_SPANS, Chunks, Tokens

_TO_ROW_END = 1 << 60
_LEAST_ROOM = 384
_WORK_PER_CHUNK = 200  # starting one takes as long as scanning this many bytes
_MOST_THREADS = 1 << 15  # each has about 10 KB of scratch


def _merge_scratch(engine: Engine, chunks: Chunks) -> tuple[int, Array, int]:
    """Return (the team, the scratch of `merge_word`, its room)."""
    room = min(max(engine.geometry.chunk, _LEAST_ROOM), 1 << POSITION_BITS)
    team = min(engine.team(chunks.count, 2 * chunks.slots + _WORK_PER_CHUNK * chunks.count), _MOST_THREADS)
    return team, engine.empty(team * SCRATCH_ARRAYS * room, np.int32), room


@contextlib.contextmanager
def _word_cache(engine: Engine, program: MergeProgram, team: int) -> Iterator[Array]:
    """Lend a cache for `team` threads. A call has it to itself, so neither threads nor forks need a lock."""
    if not engine.on_host:
        yield engine.nothing(np.int64)
        return
    cache = engine.nothing(np.int64)
    with contextlib.suppress(IndexError):
        cache = program.idle_caches.pop()
    if len(cache) < team * CACHE_CELLS:
        cells = np.zeros(team * CACHE_CELLS + 8, np.int64)
        cache = cells[-cells.ctypes.data // 8 % 8 :]  # so that two entries fill one line of the CPU's cache
    yield cache
    program.idle_caches.append(cache)


def _encode_text(engine: Engine, program: MergeProgram, lexer: WordTables, rows: Rows, spans: bool) -> Tokens:
    chunks = Chunks(engine, rows, rows.stops, engine.geometry.chunk, _TO_ROW_END)
    count, records, merges = chunks.count, chunks.records, engine.resident(program.merges)
    team, merging, room = _merge_scratch(engine, chunks)
    tile = min(2 * engine.geometry.chunk, chunks.longest_row) if engine.on_host else 0
    overflow = PLANES * team * (tile + PLANE_PADDING)
    beyond = PLANES * (chunks.slots + count * PLANE_PADDING) * (chunks.longest_row > tile)
    cells = engine.empty(overflow + beyond, np.uint8, sparse=True)
    ids = engine.empty(chunks.slots + count * SHORT_IDS, np.int32, sparse=True)
    tables = engine.resident(lexer), merges, engine.resident(program.dna)
    with _word_cache(engine, program, team) as cache:
        scratch = byte_level.TextScratch(cells, tile, overflow, merging, room, cache)
        engine.launch(byte_level.encode_text, count, team, chunks.text, records, *tables, scratch, ids)
    span_dtype = np.int32 if chunks.longest_row < SHORT_SPANS else np.int64
    buffers = TokenBuffers(ids, engine.empty(2 * len(ids) * spans, span_dtype, sparse=True))
    if spans:
        engine.run(byte_level.sum_characters, len(rows), 16 * count, chunks.row_chunks, records)
        engine.run(byte_level.write_spans, count, chunks.slots // 2, records, merges, buffers)
    tokens, flags = chunks.tokens(buffers)
    tokens.flags |= flags & MULTIBYTE
    if flags & UNNORMALIZED:
        on_host, unsure = rows.to_host(), sorted({*chunks.rows_with(UNNORMALIZED)} - {*tokens.refused})
        changed = [row for row in unsure if not _stays_in_nfc(on_host.string(row), lexer)]
        tokens.refused = sorted(tokens.refused + changed)
    return tokens


def _stays_in_nfc(text: str, lexer: WordTables) -> bool:
    if len(lexer.normalized):
        text = text.encode().translate(lexer.normalized.tobytes()).decode()
    return normalizers.NFC().normalize_str(text) == text


def merge(engine: Engine, program: MergeProgram, rows: Rows, spans: bool) -> Tokens:
    """Return the tokens of `rows`, with their spans if `spans` is set."""
    if isinstance(program.lexer, WordTables):
        return _encode_text(engine, program, program.lexer, rows, spans)
    lexed = scan(engine, program.lexer, rows, rows.stops, np.int32, spans)
    gap_symbol, lexed.gap_id = lexed.gap_id, -1  # a collapsed run keeps its whole span until the last layout
    plan = plan_windows(lexed.counts, False, 0, Shape())
    planes = lay_out_planes(engine, lexed, plan, BARE, Shape(), (OFFSETS,) * spans, wide=False)
    symbols = TokenBuffers(planes[IDS], planes[OFFSETS].ravel() if spans else engine.nothing(np.int64))
    lines = Rows(symbols.ids, plan.bounds[:-1], plan.bounds[1:])
    chunks = Chunks(engine, lines, lines.stops, engine.geometry.chunk, 0)
    engine.run(find_words, chunks.count, chunks.slots // 2, chunks.records, symbols.ids)
    team, scratch, room = _merge_scratch(engine, chunks)
    tables = engine.resident(program.merges), engine.resident(program.dna)
    engine.launch(merge_words, chunks.count, team, chunks.records, symbols, *tables, room, scratch)
    tokens, _ = chunks.tokens(symbols)
    tokens.flags, tokens.refused = lexed.flags, sorted({*lexed.refused, *tokens.refused})
    tokens.text, tokens.starts, tokens.gap_id = lexed.text, lexed.starts, max(gap_symbol - WHOLE_TOKEN, -1)
    return tokens
