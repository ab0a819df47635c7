"""Tokenize rows, reading little more of each than truncation will keep."""

import numpy as np

from hf_dnatok.compiler.program import MergeProgram, Program, ScanProgram
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.fields import BLANK, Array
from hf_dnatok.passes.merge import merge
from hf_dnatok.passes.rows import Rows, all_ascii
from hf_dnatok.passes.scan import forgets_entry, scan
from hf_dnatok.passes.tokens import SHORT_SPANS, Omissions, Tokens, restore_spans

_MEETING = 64  # bytes within which walks from different starts meet, unless they are in a repeat


def first_reach(program: ScanProgram, enough: int) -> int:
    """Return a number of bytes that is likely to hold more than `enough` tokens."""
    return int((enough + 1) * program.bytes_per_token) + 16


def cut_too_soon(count: Array, enough: int, next_byte: Array) -> Array:
    """Return whether a cut may have lost tokens. White space at it may be stripped by a distant token."""
    return (count <= enough) | (next_byte <= BLANK)


def _first_tokens(
    engine: Engine, program: ScanProgram, rows: Rows, spans: bool, enough: int
) -> Tokens | None:
    """Tokenize only the starts of long rows. Return None if every row must be read whole."""
    automaton, sizes = program.automaton, rows.stops - rows.starts
    lookahead = automaton.lookahead or 0
    reach: int | np.ndarray = first_reach(program, enough)
    while len(clipped := np.flatnonzero(sizes > reach + lookahead)):
        stops = rows.stops.copy()
        stops[clipped] = (rows.starts + reach)[clipped] + lookahead
        visible, cuts = Rows(rows.text, rows.starts, stops), stops.copy()
        cuts[clipped] -= lookahead
        tokens = scan(engine, automaton, visible, cuts, program.token_dtype, spans)
        unsure = cut_too_soon(tokens.counts[clipped], enough, rows.text[cuts[clipped]])
        if not unsure.any():
            return tokens
        reach = np.broadcast_to(reach, len(rows)).copy()
        reach[clipped[unsure]] *= 8
    return None


def _last_tokens(engine: Engine, program: ScanProgram, rows: Rows, spans: bool, enough: int) -> Tokens | None:
    """Tokenize only the ends of long rows. Return None if every row must be read whole.

    Each end begins with `head` bytes whose tokens may be wrong, and which truncation then drops.
    """
    automaton, sizes, dtype = program.automaton, rows.stops - rows.starts, program.token_dtype
    head = automaton.overhang + _MEETING
    enough += head * automaton.growth + 1  # a span may start where the token before it ends
    reach = np.full(len(rows), first_reach(program, enough))
    while len(clipped := np.flatnonzero(sizes > 2 * reach)):
        starts = rows.starts.copy()
        starts[clipped] = (rows.stops - reach)[clipped]
        ends = Rows(rows.text, starts[clipped], rows.stops[clipped])
        sure = forgets_entry(engine, automaton, ends, head, dtype)
        # An added token further left could strip any amount of white space.
        sure &= rows.text[ends.starts[:, None] + np.arange(head)].min(axis=1) > BLANK
        if sure.all():
            tokens = scan(engine, automaton, Rows(rows.text, starts, rows.stops), rows.stops, dtype, spans)
            sure = tokens.counts[clipped] > enough
            if sure.all():
                if spans:
                    restore_spans(tokens, Omissions.at_start(starts - rows.starts))
                return tokens
        reach[clipped[~sure]] *= 8
    return None


def _can_restore(engine: Engine, rows: Rows) -> bool:
    """Return whether `restore_spans` could account for the characters that are skipped."""
    return engine.on_host and (rows.stops - rows.starts).max(initial=0) < SHORT_SPANS and all_ascii(rows)


def tokenize(
    engine: Engine, program: Program, rows: Rows, *, spans: bool = False, enough: int = 0, from_end: int = 0
) -> Tokens:
    """Return the tokens of `rows`, with their spans if `spans` is set.

    With `enough`, a row may be cut short after more than that many tokens. With `from_end`, it may have only
    its last tokens, more than that many.
    """
    if isinstance(program, MergeProgram):
        return merge(engine, program, rows, spans)
    assert isinstance(program, ScanProgram)
    automaton, tokens = program.automaton, None
    if automaton.lookahead and rows.on_host:
        if enough:
            tokens = _first_tokens(engine, program, rows, spans, enough)
        elif from_end and not automaton.frame and (not spans or _can_restore(engine, rows)):
            tokens = _last_tokens(engine, program, rows, spans, from_end)
    return tokens or scan(engine, automaton, rows, rows.stops, program.token_dtype, spans)
