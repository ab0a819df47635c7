"""Compile the model's context, which is the added tokens and the normalizer, to a right-to-left automaton.

An added token is recognised at its first character, the last one read. It then overrides the model's
output and ends the model's word, and the walk jumps over whatever the model made of its inside.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hf_dnatok.compiler.models import Machine, explore
from hf_dnatok.compiler.stages import WHITE_SPACE, AddedToken, Normalization
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import FRESH, GLUE, PREFIXED, REFUSE, SILENT, SUSPECT, UNIT, Array

FOREIGN, PIECE_START = 128, 129  # inputs after ASCII: any other byte, and the start of a piece of text
STAY, RESET = -1, -2  # the model reads no symbol, and keeps its state or returns to state 0
_OTHER_BASE = {"T": "U", "U": "T"}


class _ContextState(NamedTuple):
    override: int = REFUSE | UNIT  # the output, or -1 to use the model's
    length: int = 1  # the override's length, or what to add to the model's
    flags: int = 0  # flags to add to the model's output
    partial: frozenset[str] = frozenset()  # the endings of added tokens that match here
    normalized: frozenset[str] = frozenset()  # the same, for tokens that are matched after normalizing
    gap: int = 0  # how many characters of a collapsible run have been read
    at_end: bool = True  # only white space lies between here and the end of the piece
    space: bool = False  # this is white space that is stripped if a piece starts here
    added: bool = False  # an added token starts here
    final: bool = False  # reached by PIECE_START, after which nothing is read


class _AddedTokenMatcher:
    def __init__(self, outputs: dict[str, int]) -> None:
        self.outputs = outputs
        self._endings = {content[i:] for content in outputs for i in range(len(content))}

    def extend(self, partial: frozenset[str], char: str) -> tuple[frozenset[str], str]:
        """Read `char`. Return the endings that now match, and the longest whole token among them."""
        matched = frozenset(char + ending for ending in (*partial, "")) & self._endings
        return matched, max(matched & self.outputs.keys(), key=len, default="")


@dataclass
class Context:
    """An automaton that feeds symbols to the model's machine, and can override its outputs."""

    moves: Array  # [input, state]
    actions: Array  # [input, state]: the symbol that the model reads, STAY or RESET
    overrides: Array  # this and the next two are the first fields of each `_ContextState`
    lengths: Array
    flags: Array
    has_pieces: bool  # whether the start of a piece makes a difference
    lookahead: int
    starters: frozenset[str]  # the characters that can start an added token or a collapsed run
    gap_id: int  # the token of a collapsed run, or -1


def _usable_chars(norm: Normalization, machine: Machine) -> dict[str, str]:
    """Return the normalizer's map, without white space that it acts on and the model could merge."""
    acted_on = WHITE_SPACE if norm.strip_left or norm.strip_right else {"\n"} if norm.prefix else set()
    awkward = acted_on & machine.joins
    return {raw: char for raw, char in norm.chars.items() if char in machine.symbols and char not in awkward}


def _matchers(
    added: list[AddedToken], norm: Normalization, fresh: int
) -> tuple[_AddedTokenMatcher, _AddedTokenMatcher]:
    """Return the matchers of the added tokens that are found before and after normalizing."""
    raw, normalized = {}, {}
    for token in added:
        output = token.id | fresh if token.plain else REFUSE
        name = f"added tokens: {token.content!r}"
        if not norm.character_wise and WHITE_SPACE & set(token.content):
            raise Unsupported(f"{name} holds white space that the normalizer acts on")
        if not token.normalized:
            raw[token.content] = output
            continue
        content = "".join(norm.chars.get(char, "\0") for char in token.content)
        if not norm.chars.keys() >= set(token.content) or content in normalized:
            raise Unsupported(f"{name} is not plain ASCII, or not unique, once normalized")
        if norm.gap and (
            norm.gap_char in content or norm.gap.least <= sum(c in norm.gap.chars for c in content)
        ):
            raise Unsupported(f"{name} could match a collapsed run")
        normalized[content] = output if norm.character_wise else REFUSE
    return _AddedTokenMatcher(raw), _AddedTokenMatcher(normalized)


def _gap_id(norm: Normalization, machine: Machine) -> int:
    if not norm.gap:
        return -1
    if norm.gap_char in machine.joins or norm.gap_char not in machine.known:
        raise Unsupported(
            f"normalizer: a collapsed run becomes {norm.gap_char!r}, which is not a token of its own"
        )
    return int(machine.outputs[machine.moves[machine.symbols[norm.gap_char], 0]]) & ~UNIT


def build_context(added: list[AddedToken], norm: Normalization, machine: Machine) -> Context:
    """Compile the added tokens and the normalizer, for the symbols that `machine` reads."""
    if norm.prefix and norm.prefix not in machine.known:
        raise Unsupported(f"normalizer: the prefix {norm.prefix!r} is not in the vocabulary")
    chars, gap_id = _usable_chars(norm, machine), _gap_id(norm, machine)
    has_pieces = bool(norm.prefix or norm.strip_left)
    raw_tokens, normalized_tokens = _matchers(added, norm, FRESH * has_pieces)
    known = {raw for raw, char in chars.items() if char in machine.known}
    suspect = {raw for raw in chars.keys() - known if known & {raw.upper(), _OTHER_BASE.get(raw.upper(), "")}}
    foreign = _ContextState()

    def read(state: _ContextState, raw: str) -> tuple[_ContextState, int]:
        partial, token = raw_tokens.extend(state.partial, raw)
        if token:
            return _ContextState(raw_tokens.outputs[token], len(token), partial=partial, added=True), RESET
        if raw not in chars:
            return _ContextState(partial=partial), RESET
        char = chars[raw]
        normalized, token = normalized_tokens.extend(state.normalized, char)
        space = char in WHITE_SPACE
        new = _ContextState(-1, 0, 0, partial, normalized, 0, space and state.at_end and norm.strip_right)
        if token:
            return new._replace(override=normalized_tokens.outputs[token], length=len(token)), RESET
        if new.at_end:
            return new._replace(override=SILENT | UNIT, length=1), RESET
        if norm.gap and char in norm.gap.chars:
            new = new._replace(gap=min(state.gap, norm.gap.least) + 1)
            if new.gap > norm.gap.least:
                return new._replace(override=SILENT | GLUE | UNIT, length=1), RESET
            if new.gap == norm.gap.least:
                return new._replace(override=gap_id, length=new.gap), RESET
        flags = SUSPECT * (raw in suspect) | FRESH * bool(norm.prefix and char == "\n")
        return new._replace(flags=flags, space=space and norm.strip_left), machine.symbols[char]

    def start_piece(state: _ContextState) -> tuple[_ContextState, int]:
        if state.space:
            return _ContextState(SILENT | FRESH, final=True), RESET
        if norm.prefix and not state.added and not (state.override >= 0 and state.override & REFUSE):
            return _ContextState(-1, -1, PREFIXED, final=True), machine.symbols[norm.prefix]
        return state, STAY

    actions: list[list[int]] = []

    def successors(state: _ContextState) -> list[_ContextState]:
        steps = [(foreign, RESET)] * (PIECE_START + 1)
        if not state.final:
            steps[:FOREIGN] = [read(state, chr(code)) for code in range(FOREIGN)]
            steps[PIECE_START] = start_piece(state)
        actions.append([action for _, action in steps])
        return [successor for successor, _ in steps]

    states, moves = explore(foreign, successors)
    overrides, lengths, flags = np.array([state[:3] for state in states], np.int32).T
    first_chars = {content[0] for content in normalized_tokens.outputs}
    first_chars |= norm.gap.chars if norm.gap else set()
    starters = {content[0] for content in raw_tokens.outputs} | {r for r in chars if chars[r] in first_chars}
    longest = max((len(token.content) for token in added), default=0)
    lookahead = 2 * longest + (norm.gap.least if norm.gap else 0)
    fed = np.array(actions, np.int32).T
    return Context(moves, fed, overrides, lengths, flags, has_pieces, lookahead, frozenset(starters), gap_id)
