"""Compile a pre-tokenizer's regular expressions to two automata that find its words without backtracking.

The first reads from right to left. Its state is the set of places in the pattern from which a match can be
completed, given the rest of the text. The second reads those states from left to right, and at each choice
takes the first branch that will succeed, which is where Rust's backtracking would end up.
"""

import functools
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from tokenizers import PreTokenizedString, Regex, pre_tokenizers

from hf_dnatok.compiler.models import explore
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import Array

NUMERIC = r"\p{Digits}"  # our name for what the `Digits` pre-tokenizer splits off, which no regex matches
SURROGATES = slice(0xD800, 0xE000)
MAX_PATTERN_STATES = 128  # of each automaton; the kernel keeps a state and a flag in one byte

_BRACKETS = r"\[(?:\\.|[^\\\[\]]|\[(?:\\.|[^\\\[\]])+\])+\]"
_CHARACTER = (
    rf"{_BRACKETS}|\\[sSwWdDhHnrtfv]|\\[pP]\{{[^}}]+\}}|\\u\w{{4}}|\\x\{{\w+\}}|\\\W|[^\\\[\]()|^$*+?{{}}]"
)
_LEXEME = re.compile(rf"{_CHARACTER}|\(\?[^:=!)]*[:=!)]|[?*+][?+]?|\{{\d+,?\d*\}}[?+]?|\\?.", re.DOTALL)
# Without case, Rust also matches one character to several: "ss" to ß, and "fi" to its ligature.
_CASELESS = re.compile(r"(?:(?!ss|st|ff|fi|fl)[a-z'|]|\[[a-z]+\])+", re.IGNORECASE | re.ASCII)
_MAX_REPEATS = 64


@dataclass(eq=False)
class _Node:
    """A place in a pattern. It reads a `character` or else is a choice, and goes on to one of `following`."""

    following: list["_Node"]
    character: str = ""  # a regex for one character
    ahead: "_Node | None" = None  # a pattern that must match here or, if `negated`, must not
    negated: bool = False


_MATCH, _GAP = _Node([]), _Node([])  # the end of a pattern, and text between its matches
_Part = Callable[[_Node], _Node]  # makes the nodes of part of a pattern, given the node after it
_Live = frozenset[_Node]  # the nodes that can read the next character and then complete a match


def _first_live(node: _Node, live: _Live) -> _Node | None:
    """Return the node that reads the next character, _MATCH if the match ends here, or None if it fails."""
    if node is _MATCH or node in live:
        return node
    if node.character or (node.ahead and bool(_first_live(node.ahead, live)) == node.negated):
        return None
    return next(filter(None, (_first_live(option, live) for option in node.following)), None)


class _Pattern:
    """A regular expression in Rust's syntax, as a graph from `start`."""

    def __init__(self, regex: str, drops_gaps: bool) -> None:
        self.regex, self.drops_gaps, self._lexemes = regex, drops_gaps, _LEXEME.findall(regex)[::-1]
        self.readers: list[_Node] = []  # the nodes that read a character
        self.start = self._not_empty(self._choice("{}"))(_MATCH)

    def refuse(self, what: str) -> NoReturn:
        raise Unsupported(f"pre-tokenizer: {what}, in the pattern {self.regex!r}")

    def _not_empty(self, part: _Part) -> _Part:
        def reaches_end(node: _Node) -> bool:
            return node is _MATCH or (not node.character and any(map(reaches_end, node.following)))

        known = len(self.readers)
        if reaches_end(part(_MATCH)):
            self.refuse("a match or a repeated part that can be empty")
        del self.readers[known:]
        return part

    def _choice(self, template: str) -> _Part:
        """Parse alternatives, up to the end of their group. Each character is wrapped in `template`."""
        options: list[list[_Part]] = [[]]
        while self._lexemes and (lexeme := self._lexemes.pop()) != ")":
            if lexeme == "|":
                options.append([])
            else:
                options[-1].append(self._repeated(self._element(lexeme, template), lexeme))
        return lambda after: _Node(
            [functools.reduce(lambda node, part: part(node), parts[::-1], after) for parts in options]
        )

    def _reader(self, character: str, after: _Node) -> _Node:
        self.readers.append(_Node([after], character))
        return self.readers[-1]

    def _element(self, lexeme: str, template: str) -> _Part:
        if re.fullmatch(_CHARACTER, lexeme, re.DOTALL):
            return functools.partial(self._reader, template.format(lexeme))
        if lexeme in ("(", "(?:"):
            return self._choice(template)
        if lexeme == "(?i:":
            if not _CASELESS.fullmatch(inside := "".join(self._lexemes[::-1]).partition(")")[0]):
                self.refuse(f"(?i:{inside})")
            return self._choice("(?i:{})")
        if lexeme not in ("(?=", "(?!", "$"):
            self.refuse(repr(lexeme))
        ahead = self._element(r"[^\n]", "{}") if lexeme == "$" else self._choice(template)
        return lambda after: _Node([after], ahead=ahead(_MATCH), negated=lexeme != "(?=")

    def _repeated(self, part: _Part, opening: str) -> _Part:
        """Apply the next lexeme to `part`, whose first lexeme is `opening`, if it is a quantifier."""
        found = re.fullmatch(r"([?*+])(\+?)|\{(\d+)(,?)(\d*)\}", self._lexemes[-1] if self._lexemes else "")
        if not found:
            return part
        sign, possessive, low, comma, high = found.groups("")
        least = int(low or sign == "+")
        most = 1 if sign == "?" else int(high) if high else None if sign or comma else least
        if (possessive and opening[0] == "(") or not least <= (
            least if most is None else most
        ) <= _MAX_REPEATS:
            self.refuse(f"{found[0]!r} after {opening!r}")
        self._lexemes.pop()
        self._not_empty(part)

        def build(after: _Node) -> _Node:
            leave = _Node([after], ahead=part(_MATCH), negated=True) if possessive else after
            node = _Node([leave]) if most is None else after
            if most is None:
                node.following.insert(0, part(node))
            for _ in range(least, most or 0):
                node = _Node([part(node), leave])
            for _ in range(least):
                node = part(node)
            return node

        return build


def _runs_of(character: str) -> Any:
    """Return a pre-tokenizer that cuts text wherever it starts or stops matching `character`."""
    if character == NUMERIC:
        return pre_tokenizers.Digits(individual_digits=False)
    return pre_tokenizers.Split(Regex(f"(?:{character})++"), "isolated")


def _matching(character: str, chars: Sequence[str]) -> list[bool]:
    if character == NUMERIC:
        digits = pre_tokenizers.Digits(individual_digits=True)
        return [len(digits.pre_tokenize_str(2 * char)) == 2 for char in chars]
    others = pre_tokenizers.Split(Regex(character), "removed")
    return [not others.pre_tokenize_str(char) for char in chars]


def _classify(characters: list[str]) -> tuple[Array, list[set[str]]]:
    """Ask Rust which of `characters` match each code point. Return (its class, what each class matches)."""
    codes = np.arange(sys.maxunicode + 1, dtype="<u4")
    codes[SURROGATES] = 0
    everything = PreTokenizedString(codes.tobytes().decode("utf-32-le"))
    pre_tokenizers.Sequence([_runs_of(character) for character in characters]).pre_tokenize(everything)
    runs = [run for run, _, _ in everything.get_splits(offset_type="byte")]
    matches = np.array([_matching(character, [run[0] for run in runs]) for character in characters])
    kinds, classes = np.unique(matches.T, axis=0, return_inverse=True)
    matched = [{characters[i] for i in np.flatnonzero(kind)} for kind in kinds]
    return np.repeat(classes.ravel(), list(map(len, runs))), matched


class Splitter(NamedTuple):
    """The two automata. State 0 of `backward` is the end of the text, and of `forward` its start."""

    backward: Array  # [class of a character, state after it]: the backward state at the character
    forward: Array  # [backward state at a character, state before it]: the forward state after it
    cuts: Array  # indexed like `forward`: whether a word starts at the character

    def independent(self) -> Array:
        """Return, for each two classes, whether text can be cut between them without changing its words."""
        backward, forward, cuts = self
        result = np.zeros((len(backward), len(backward)), bool)
        for left, right in np.ndindex(result.shape):
            last, first = backward[left, 0], backward[right]
            meeting = np.ix_(first, forward[last])
            restarts = cuts[meeting].all() and (forward[meeting] == forward[first, :1]).all()
            result[left, right] = restarts and (backward[left, first] == last).all()
        return result


def _alike(outputs: Array, moves: Array) -> tuple[Array, Array]:
    """Group the states that no input tells apart. Return (each one's group, a state from each group)."""
    groups, count = np.zeros(moves.shape[1], np.int64), 0
    while count <= groups.max():
        count, numbers = groups.max() + 1, dict[bytes, int]()
        traits = np.vstack([groups, outputs, groups[moves]]).T
        groups = np.array([numbers.setdefault(trait.tobytes(), len(numbers)) for trait in traits])
    return groups, np.unique(groups, return_index=True)[1]


def _minimized(backward: Array, forward: Array, cuts: Array) -> Splitter:
    groups, kept = _alike(cuts, forward)
    forward, cuts = groups[forward[:, kept]], cuts[:, kept]
    groups, kept = _alike(np.hstack([forward, cuts]).T, backward)
    return Splitter(groups[backward[:, kept]], forward[kept], cuts[kept])


def _split_further(earlier: Splitter, pattern: _Pattern, matched: list[set[str]]) -> Splitter:
    """Return the splitter that applies `pattern` to each word of `earlier`.

    Where those words end can depend on the text to the left. So a backward state holds, beside its state in
    `earlier`, one set of live nodes for each forward state that `earlier` could be in.
    """
    backward, forward, cuts = (table.tolist() for table in earlier)
    first_live, nothing = functools.cache(_first_live), _Live()

    @functools.cache
    def read(kind: int, live: _Live) -> _Live:
        readers = (node for node in pattern.readers if node.character in matched[kind])
        return frozenset(node for node in readers if first_live(node.following[0], live))

    def leftwards(state: tuple[int, tuple[_Live, ...]]) -> list[tuple[int, tuple[_Live, ...]]]:
        after, lives = state
        beyond = [nothing if cut else live for cut, live in zip(cuts[after], lives, strict=True)]
        return [
            (moves[after], tuple(read(kind, beyond[reached]) for reached in forward[moves[after]]))
            for kind, moves in enumerate(backward)
        ]

    starts: list[bool] = []

    def rightwards(state: tuple[int, _Node]) -> list[tuple[int, _Node]]:
        before, node = state
        successors = []
        for here, lives in ahead:
            cut = cuts[here][before]
            reader = None if cut else first_live(node, lives[before])
            if reader in (None, _MATCH):
                reader = first_live(pattern.start, lives[before])
                cut = cut or bool(reader) or node is not _GAP
            if here and not reader and pattern.drops_gaps:
                pattern.refuse("a Split that removes text")
            starts.append(cut)
            successors.append((forward[here][before], reader.following[0] if reader else _GAP))
        return successors

    ahead, new_backward = explore((0, (nothing,) * len(forward[0])), leftwards)
    states, new_forward = explore((0, _GAP), rightwards)
    result = _minimized(new_backward, new_forward, np.reshape(starts, (len(states), -1)).T)
    if max(result.forward.shape) > MAX_PATTERN_STATES:
        pattern.refuse(f"more than {MAX_PATTERN_STATES} states")
    return result


def _splitter(patterns: list[_Pattern], matched: list[set[str]]) -> Splitter:
    """Apply each pattern in turn to the splitter for which all text is one word."""
    cuts = np.array([[True, True], [True, False]])
    splitter = Splitter(np.ones((len(matched), 2), np.int64), np.array([[0, 0], [1, 1]]), cuts)
    for pattern in patterns:
        splitter = _split_further(splitter, pattern, matched)
    return splitter


def compile_patterns(splits: list[tuple[str, bool]]) -> tuple[Array, Splitter]:
    """Compile splits that apply in turn. Return (the class of each code point, the splitter).

    Each split is a regular expression, and whether the text between its matches is removed.
    """
    patterns = [_Pattern(*split) for split in splits]
    classes, matched = _classify(sorted({node.character for p in patterns for node in p.readers}))
    return classes, _splitter(patterns, matched)
