"""Read the model stage of a definition, and define the machine that each kind of model compiles to."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hf_dnatok.compiler.stages import Json
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import ID_MASK, MAX_STATES, Array

MAX_ID = ID_MASK // 2  # the upper half is left for added tokens
State = TypeVar("State", bound=Hashable)


@dataclass
class Model:
    """A vocabulary. `merges` is None where words are looked up whole."""

    vocab: dict[str, int]
    merges: list[tuple[str, str]] | None
    unknown: int | None  # the unknown id, or None if rows with unknown characters are left to Rust
    fuse_unknown: bool
    largest_id: int
    ignore_merges: bool  # a word that is in the vocabulary is one token, whatever the merges would make


def byte_spellings() -> dict[str, str]:
    """Map each character of the byte-level alphabet to `chr` of the byte that it stands for."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = sorted(set(range(256)) - set(printable))
    return {chr(b): chr(b) for b in printable} | {chr(256 + i): chr(b) for i, b in enumerate(moved)}


def read_model(stage: Json, *, byte_level: bool) -> Model:
    """Parse the `model` stage. With `byte_level`, tokens are respelt with one character for each byte."""
    kind = stage["type"]
    if kind not in ("BPE", "WordLevel", "WordPiece"):
        raise Unsupported(f"model: {kind}")
    vocab: dict[str, int] = stage["vocab"]
    largest_id = max(vocab.values(), default=0)
    if largest_id > MAX_ID or len(set(vocab.values())) < len(vocab):
        raise Unsupported(f"model: ids above {MAX_ID:,}, or one id for two tokens")
    unknown = vocab.get(stage["unk_token"])
    if kind == "WordPiece":  # without continuation pieces, it looks words up whole
        if any(token.startswith(stage["continuing_subword_prefix"]) for token in vocab):
            raise Unsupported("model: WordPiece with continuation pieces")
        vocab = {token: id for token, id in vocab.items() if len(token) <= stage["max_input_chars_per_word"]}
    merges = None
    if kind == "BPE":
        for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
            if stage.get(option):
                raise Unsupported(f"model: BPE with {option}")
        merges = [(left, right) for left, right in stage["merges"] if left and right]
        if any(stage["unk_token"] in (left, right) for left, right in merges):
            raise Unsupported("model: the unknown token takes part in a merge")
        unknown = None if stage.get("byte_fallback") else unknown
    if byte_level:
        spellings = byte_spellings()
        table = str.maketrans(spellings)
        vocab = {token.translate(table): id for token, id in vocab.items() if spellings.keys() >= set(token)}
        if merges:
            spelled = (merge for merge in merges if spellings.keys() >= set("".join(merge)))
            merges = [(a.translate(table), b.translate(table)) for a, b in spelled]
    return Model(
        vocab, merges, unknown, bool(stage.get("fuse_unk")), largest_id, bool(stage.get("ignore_merges"))
    )


def read_letters(stage: Json, mark: str) -> tuple[Model, frozenset[str]]:
    """Parse a Unigram model whose pieces are `mark` and one letter, apart from tags such as `<pad>`.

    Return the same model in other terms, and the characters that it leaves to Rust since a tag needs them.
    With a mark, it looks up words of one letter. Without, it is BPE with no merges.
    """
    pieces = {piece: id for id, (piece, _) in enumerate(stage["vocab"]) if piece}
    vocab = {piece[-1]: id for piece, id in pieces.items() if piece[:-1] == mark and id != stage["unk_id"]}
    others = [piece.removeprefix(mark) for piece in pieces if mark not in (piece, piece[:-1])]
    refused = [next((char for char in piece if char not in vocab), "") for piece in others]
    if not all(refused) or len(pieces) > MAX_ID:
        raise Unsupported("model: Unigram, with pieces that are not single letters")
    unknown = None if mark or stage["byte_fallback"] else stage["unk_id"]
    return Model(vocab, None if mark else [], unknown, True, len(stage["vocab"]) - 1, False), frozenset(
        refused
    )


@dataclass
class Machine:
    """The model as a right-to-left automaton over normalized characters. State 0 is the end of a word."""

    symbols: dict[str, int]  # each character's input; a character with none sends its row to Rust
    moves: Array  # [symbol, state]
    outputs: Array  # for each state, the id and flags of the token that starts at the last character read
    lengths: Array  # the length of that token
    lookahead: int | None  # how far past its start the text can affect a token
    known: frozenset[str]  # the characters that occur in tokens other than tags such as [CLS]
    joins: frozenset[str]  # the characters that can share a token with a neighbour


def explore(start: State, successors: Callable[[State], Iterable[State]]) -> tuple[list[State], Array]:
    """Find all states that can be reached from `start`. Return (states, moves[symbol, state])."""
    states, numbers = [start], {start: 0}
    moves: list[int] = []
    for state in states:
        for successor in successors(state):
            number = numbers.get(successor)
            if number is None:
                number = numbers[successor] = len(states)
                states.append(successor)
            moves.append(number)
        check_size(len(states))
    return states, np.array(moves, np.int32).reshape(len(states), -1).T


def check_size(states: int) -> None:
    if states > MAX_STATES:
        raise Unsupported(f"model: the automaton would have more than {MAX_STATES:,} states")


def group_chars(
    chars: Iterable[str], trait: Callable[[str], Hashable]
) -> tuple[dict[str, int], Sequence[str]]:
    """Give characters with the same trait one symbol. Return (symbols, one character for each symbol)."""
    examples: dict[Hashable, str] = {}
    for char in chars:
        examples.setdefault(trait(char), char)
    numbers = {key: number for number, key in enumerate(examples)}
    return {char: numbers[trait(char)] for char in chars}, list(examples.values())
