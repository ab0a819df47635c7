"""Tokenize rows with the merge kernel, after a lexer has turned their text into symbols."""

import numpy as np

from hf_dnatok.compiler.definition import BARE
from hf_dnatok.compiler.program import MergeProgram
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.byte_level import WordTables, split_words
from hf_dnatok.kernels.fields import TokenBuffers
from hf_dnatok.kernels.merge import POSITION_BITS, SCRATCH_ARRAYS, find_words, merge_words
from hf_dnatok.passes.layout import lay_out_planes
from hf_dnatok.passes.outputs import IDS
from hf_dnatok.passes.plan import Shape, plan_windows
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.scan import scan
from hf_dnatok.passes.tokens import Chunks, Tokens

_TO_ROW_END = 1 << 60
_LEAST_ROOM = 384
_MOST_THREADS = 1 << 15  # each has about 10 KB of scratch


def merge(engine: Engine, program: MergeProgram, rows: Rows) -> Tokens:
    """Return the tokens of `rows`, which have no spans."""
    lexer, size, lexed = program.lexer, engine.geometry.chunk, None
    if isinstance(lexer, WordTables):
        chunks = Chunks(engine, rows, rows.stops, size, warm=_TO_ROW_END)
        symbols = engine.empty(chunks.slots, np.int32)
        tables = engine.resident(lexer)
        engine.run(split_words, chunks.count, 2 * chunks.slots, chunks.text, chunks.records, tables, symbols)
    else:
        lexed = scan(engine, lexer, rows, rows.stops, np.int32, False)
        plan = plan_windows(lexed.counts, False, 0, Shape())
        symbols = lay_out_planes(engine, lexed, plan, BARE, Shape(), (), wide=False)[IDS]
        lines = Rows(symbols, plan.bounds[:-1], plan.bounds[1:])
        chunks = Chunks(engine, lines, lines.stops, size, warm=0)

    records = chunks.records
    engine.run(find_words, chunks.count, chunks.slots // 2, records, symbols)
    room = min(max(size, _LEAST_ROOM), 1 << POSITION_BITS)
    team = min(engine.team(chunks.count, 8 * chunks.slots), _MOST_THREADS)
    scratch = engine.empty(team * SCRATCH_ARRAYS * room, np.int32)
    merges, dna = engine.resident(program.merges), engine.resident(program.dna)
    engine.launch(merge_words, chunks.count, team, records, symbols, merges, dna, room, scratch)
    tokens, _ = chunks.tokens(TokenBuffers(ids=symbols, spans=engine.nothing(np.int32)))
    if lexed:
        tokens.flags, tokens.refused = lexed.flags, sorted({*lexed.refused, *tokens.refused})
    return tokens
