"""Rows to tokens, reading no more of each row than truncation will keep."""

import numpy as np

from hf_dnatok.compiler.program import MergeProgram, Program
from hf_dnatok.engines.base import Engine
from hf_dnatok.passes.merge import merge
from hf_dnatok.passes.rows import Rows, to_engine
from hf_dnatok.passes.scan import scan
from hf_dnatok.passes.tokens import Tokens

_SPACE = 32


def tokenize(engine: Engine, program: Program, rows: Rows, *, spans: bool = False, enough: int = 0) -> Tokens:
    """All tokens of each row or, if `enough` is not 0, more than that many of its first."""
    if isinstance(program, MergeProgram):
        return merge(engine, program, to_engine(engine, rows))
    automaton = program.automaton
    if enough and automaton.lookahead and rows.on_host:
        sizes = rows.stops - rows.starts
        reach: int | np.ndarray = int((enough + 1) * program.bytes_per_token) + 16
        while len(clipped := np.flatnonzero(sizes > reach + automaton.lookahead)):
            stops = rows.stops.copy()
            stops[clipped] = (rows.starts + reach)[clipped] + automaton.lookahead
            visible = to_engine(engine, Rows(rows.text, rows.starts, stops))
            cuts = visible.stops.copy()
            cuts[clipped] -= automaton.lookahead
            tokens = scan(engine, automaton, visible, cuts, program.token_dtype, spans)
            # Whether white space is stripped can depend on text beyond any look-ahead.
            unsure = (tokens.counts[clipped] <= enough) | (
                rows.text[stops[clipped] - automaton.lookahead] <= _SPACE
            )
            if not unsure.any():
                return tokens
            reach = np.broadcast_to(reach, len(rows)).copy()
            reach[clipped[unsure]] *= 8
    rows = to_engine(engine, rows)
    return scan(engine, automaton, rows, rows.stops, program.token_dtype, spans)
