"""Compile models that look words up whole: single bases, k-mers, spaced k-mers and phrases.

A phrase is one alternative of a `Split` pattern, such as `<mask>` or `[ACGT]{6}`. Text is split by the
longest match among the phrases, and then at white space.
"""

import itertools
import math
import re
from collections.abc import Iterable

import numpy as np

from hf_dnatok.compiler.models import Machine, Model, check_size, explore, group_chars
from hf_dnatok.compiler.stages import ASCII, WHITE_SPACE, Json, Normalization, Run, Splitting, steps_of
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import GLUE, KMER_OVERLAP, REFUSE, SILENT, SUSPECT, UNIT, Array

# A state is (text, lost). `text` is what follows, as far as a word could reach. In a word of unlimited
# length, `lost` is 0 while the text ends a known word, 1 at the character that rules that out, and then 2.
_WordState = tuple[str, int]


def _reach(run: Run, text: str) -> int:
    """Return how many leading characters of `text` the run matches, ignoring its minimum length."""
    text = text[: run.most]
    return next((i for i, char in enumerate(text) if char not in run.chars), len(text))


def word_machine(model: Model, splitting: Splitting, overlap: int) -> Machine:
    """Compile a lookup of whole words or, where `overlap` is not 0, of the windows of that size."""
    runs, refused = splitting.runs, splitting.refused
    if overlap:
        # The brackets of tags are left out, because k-mers of the tags' letters would multiply the states.
        brackets = set("<>[]").intersection("".join(word for word in model.vocab if len(word) > 1))
        letters = frozenset(
            c for c in ASCII if c.isalnum() or (splitting.spaces_in_kmers and c not in brackets)
        )
        runs = [Run(letters, overlap, max(overlap, splitting.shift))]
        refused = frozenset(ASCII) - letters - WHITE_SPACE
    for run in runs:
        if run.most is None and (run.least > 1 or any(r is not run and r.chars & run.chars for r in runs)):
            raise Unsupported("pre-tokenizer: a run of unlimited length that competes with another")

    words = [w for w in model.vocab if any(run.least <= len(w) == _reach(run, w) for run in runs)]
    spelled = frozenset("".join(words))
    known = frozenset("".join(word for word in words if word.isalpha() or len(word) == 1))
    endings = {word[i:] for word in words for i in range(len(word))}
    symbols, examples = group_chars(
        [char for char in ASCII if char not in refused],
        lambda char: char if char in spelled else tuple(char in run.chars for run in runs),
    )
    candidates = [(char, [run for run in runs if char in run.chars]) for char in examples]

    def extend(state: _WordState, char: str, possible: list[Run]) -> _WordState:
        text, lost = state
        if not possible:
            return "", 0
        if possible[0].most is not None:
            text = char + text
            text = text[: max(_reach(run, text) for run in possible)]
            # Of the characters between one window and the next, only the number matters.
            return text[:overlap].ljust(len(text), "A") if overlap else text, 0
        if text[:1] not in possible[0].chars:
            text, lost = "", 0
        if char + text in endings and not lost:
            return char + text, 0
        filler = min(possible[0].chars)  # only the length matters from here on
        return (filler, 2) if lost else (filler * (len(text) + 1), 1)

    unknown = REFUSE if model.unknown is None else model.unknown

    def output(text: str, lost: int) -> tuple[int, int]:
        if lost:
            of_bases = any({"A", text[0]} <= run.chars for run in runs)
            return (unknown | SUSPECT * of_bases, len(text)) if lost == 1 else (SILENT | GLUE, 1)
        length = next((reach for run in runs if (reach := _reach(run, text)) >= run.least), 0)
        if not length:
            return SILENT, 1
        if splitting.whole_codons and length < 3:
            return REFUSE, length
        word = text[: overlap or length]
        # Letters that are in no token share a symbol, so a U may be spelt otherwise.
        suspect = word.isalpha() if len(word) > 1 else word in "ACGTU"
        token = model.vocab.get(word, unknown | SUSPECT * suspect)
        return (token | KMER_OVERLAP, min(splitting.shift, length)) if overlap else (token, length)

    states, moves = explore(("", 0), lambda state: [extend(state, *candidate) for candidate in candidates])
    outputs, lengths = np.array([output(*state) for state in states], np.int32).T
    joins = frozenset().union(*(run.chars for run in runs if run.most != 1))
    # A partial codon is an error even beyond the tokens that truncation keeps, so the whole row is read.
    lookahead = None if splitting.whole_codons else max(len(text) for text, _ in states) + 1
    return Machine(
        symbols, moves, outputs | (lengths == 1) * np.int32(UNIT), lengths, lookahead, known, joins
    )


SPACE = r"\s\x1c-\x1f"  # Python's `str.split` also splits at the four separator controls
# Only syntax that Python and Rust read alike: a literal or a class of literals, perhaps repeated.
_LITERAL = r"(?:\\[^A-Za-z0-9]|[^\\\[\]()|^$*+?{}.&-])"
_ELEMENT = rf"({_LITERAL}|\[\^?{_LITERAL}+\])(?:\{{([1-9]\d?)\}})?"

Phrase = list[str]  # the pattern of each character


def read_phrases(stage: Json | None) -> list[Phrase]:
    """Return the phrases of a pre-tokenizer of this kind, longest first, or [] for any other kind."""
    steps = steps_of(stage, "pretokenizers")
    kinds = [(step["type"], step.get("behavior"), step.get("invert")) for step in steps]
    if kinds != [("Split", "Isolated", False), ("Split", "Removed", False)]:
        return []
    choice, space = (step["pattern"].get("Regex", "") for step in steps)
    if space != f"[{SPACE}]" or not re.fullmatch(rf"(?:{_ELEMENT})+(?:\|(?:{_ELEMENT})+)*", choice):
        return []
    phrases = [
        [position for position, times in re.findall(_ELEMENT, phrase[0]) for _ in range(int(times or 1))]
        for phrase in re.finditer(rf"(?:{_ELEMENT})+", choice)
    ]
    return phrases if all(len(a) >= len(b) for a, b in itertools.pairwise(phrases)) else []


def _spell_out(phrases: list[Phrase], vocab: Iterable[str]) -> tuple[dict[str, int], set[str]]:
    """Return each character's symbol, and every word that a phrase matches, in one character per symbol."""
    positions = {
        position: frozenset(filter(re.compile(position).match, ASCII)) for position in set().union(*phrases)
    }
    spelled = frozenset("".join(vocab))
    symbols, examples = group_chars(
        ASCII, lambda c: c if c in spelled else (c.isspace(), *(c in chars for chars in positions.values()))
    )
    choices = [[positions[position].intersection(examples) for position in phrase] for phrase in phrases]
    check_size(sum(math.prod(map(len, choice)) for choice in choices))
    return symbols, {"".join(word) for choice in choices for word in itertools.product(*choice)}


def _aho_corasick(words: set[str], symbols: dict[str, int]) -> tuple[Array, list[str]]:
    """Build a right-to-left matcher. Return (moves[state, symbol], the longest word at each state)."""
    endings = sorted({word[i:] for word in words for i in range(len(word) + 1)}, key=lambda e: (len(e), e))
    check_size(2 * len(endings))
    numbers = {ending: number for number, ending in enumerate(endings)}
    moves = np.zeros((len(endings), max(symbols.values()) + 1), np.int32)
    fallback = np.zeros(len(endings), np.int32)  # the longest other ending that each one starts with
    longest = [""]
    for _, level in itertools.groupby(endings[1:], len):
        new = list(level)
        states, parents, read = np.array([(numbers[e], numbers[e[1:]], symbols[e[0]]) for e in new]).T
        fallback[states] = moves[parents, read]
        moves[parents, read] = states
        moves[states] = moves[fallback[states]]
        longest += [e if e in words else longest[f] for e, f in zip(new, fallback[states], strict=True)]
    return moves, longest


def phrase_machine(model: Model, phrases: list[Phrase]) -> tuple[Machine, int]:
    """Return the machine, and the length of the longest phrase that starts with a base."""
    vocab = {token: id for token, id in model.vocab.items() if token.isascii()}
    symbols, words = _spell_out(phrases, vocab)
    if model.merges is not None or model.unknown is None or not words >= vocab.keys() or not words:
        raise Unsupported("pre-tokenizer: a choice of phrases that is not the model's vocabulary")
    moves, longest = _aho_corasick(words, symbols)
    outputs = np.array([vocab.get(w, REFUSE) if w.split() == [w] else REFUSE for w in longest], np.int32)
    lengths = np.array([len(word) for word in longest], np.int32)

    # The matcher's states are copied three times: for a phrase or white space, for the last character of
    # unknown text, and for its other characters.
    count = len(longest)
    space = np.isin(np.arange(moves.shape[1]), [symbols[char] for char in ASCII if char.isspace()])
    unknown = (lengths[moves] == 0) & ~space
    moves = np.vstack([moves + count * unknown, *[moves + 2 * count * unknown] * 2])
    outputs = np.concatenate(
        [np.where(lengths, outputs, SILENT), np.repeat([model.unknown, SILENT | GLUE], count)]
    )
    lengths = np.concatenate([np.maximum(lengths, 1), np.ones(2 * count, np.int32)])
    outputs = (outputs | (lengths == 1) * UNIT).astype(np.int32)

    known = frozenset("".join(word for word in vocab if word.isalpha() or len(word) == 1))
    alone = {word for word in words if len(word) == 1} - {word[0] for word in words if len(word) > 1}
    joins = frozenset(char for char in ASCII if char not in alone and not char.isspace())
    machine = Machine(symbols, moves.T, outputs, lengths, len(phrases[0]) + 2, known, joins)
    return machine, max((len(word) for word in words if word[0] in "ACGTU"), default=0)


def unmatched_by_phrases(added: list[Json], norm: Normalization, model: Model) -> list[Json]:
    """Return the added tokens, without those single words that the phrases match in the same places."""
    tags = {token["content"] for token in added if not token["single_word"]}
    if not norm.character_wise or not all(w.isalnum() for w in model.vocab.keys() - tags if len(w) > 1):
        return added
    return [
        token
        for token in added
        if (word := token["content"]) in tags
        or not (word in model.vocab and word.isalnum() and all(norm.chars.get(c) == c for c in word))
    ]
