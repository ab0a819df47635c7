"""Rows to tokens, reading no more of each row than truncation will keep."""

import numpy as np

from hf_dnatok.compiler.program import MergeProgram, Program, ScanProgram
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.formats import Array
from hf_dnatok.passes.merge import merge
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.scan import scan
from hf_dnatok.passes.tokens import Tokens

_SPACE = 32


def first_reach(program: ScanProgram, enough: int) -> int:
    """How many bytes are likely to hold more than `enough` tokens."""
    return int((enough + 1) * program.bytes_per_token) + 16


def cut_too_soon(count: Array, enough: int, next_byte: Array) -> Array:
    """Whether a cut may have cost tokens. White space may be stripped by what lies beyond any look-ahead."""
    return (count <= enough) | (next_byte <= _SPACE)


def tokenize(engine: Engine, program: Program, rows: Rows, *, spans: bool = False, enough: int = 0) -> Tokens:
    """All tokens of each row or, if `enough` is not 0, more than that many of its first."""
    if isinstance(program, MergeProgram):
        return merge(engine, program, rows)
    automaton = program.automaton
    if enough and automaton.lookahead and rows.on_host:
        sizes = rows.stops - rows.starts
        reach: int | np.ndarray = first_reach(program, enough)
        while len(clipped := np.flatnonzero(sizes > reach + automaton.lookahead)):
            stops = rows.stops.copy()
            stops[clipped] = (rows.starts + reach)[clipped] + automaton.lookahead
            visible, cuts = Rows(rows.text, rows.starts, stops), stops.copy()
            cuts[clipped] -= automaton.lookahead
            tokens = scan(engine, automaton, visible, cuts, program.token_dtype, spans)
            next_bytes = rows.text[stops[clipped] - automaton.lookahead]
            unsure = cut_too_soon(tokens.counts[clipped], enough, next_bytes)
            if not unsure.any():
                return tokens
            reach = np.broadcast_to(reach, len(rows)).copy()
            reach[clipped[unsure]] *= 8
    return scan(engine, automaton, rows, rows.stops, program.token_dtype, spans)
