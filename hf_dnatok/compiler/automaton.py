"""Combine the model's machine and its context into the automaton that the kernels run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hf_dnatok.compiler.context import FOREIGN, PIECE_START, STAY, Context
from hf_dnatok.compiler.models import Machine, check_size
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import (
    BLANK,
    FRESH,
    FRESH_COLUMN,
    GLUE,
    ID_MASK,
    KMER_OVERLAP,
    LENGTH_BITS,
    LENGTH_MASK,
    REFUSE,
    SILENT,
    SUSPECT,
    UNIT,
    Array,
    AutomatonTables,
)
from hf_dnatok.kernels.kmer_lookup import GLUE_AHEAD, LookupTables

MAX_CELLS = 1 << 26  # in the table; the pairs of states that are searched for it may be 4 times as many
MAX_LOOKUP_K = 10


@dataclass(eq=False)
class Automaton:
    """The fields of `AutomatonTables` and `LookupTables`, and the limits that the passes plan with."""

    table: Array
    columns: Array
    outputs: Array
    longest: int  # the greatest length in a step
    lookahead: int | None  # how far past its start the text can affect a token, or None if there is no limit
    overhang: int  # the most bytes that a token can have, even one that is left to Rust
    growth: int  # the most tokens that one byte can give
    gap_id: int  # the token that stands for a collapsed run, or -1
    overlap: int = 0
    k: int = 0  # 0 if there are no lookup tables
    hop: int = 1
    codes: Array = None
    kmers: Array = None

    @cached_property
    def tables(self) -> AutomatonTables:
        return AutomatonTables(self.table, self.columns, self.outputs, self.overlap)

    @cached_property
    def lookup(self) -> LookupTables:
        return LookupTables(self.codes, self.kmers, self.k, self.hop, self.lookahead or 0)

    @property
    def frame(self) -> int:
        """The `hop` of k-mers whose starts depend on where the row began; otherwise 0."""
        return self.hop if 1 < self.hop <= self.k else 0


def _product(context: Context, machine: Machine, inputs: list[int]) -> tuple[Array, Array, Array]:
    """Find the reachable pairs of states. Return (context states, model states, moves[input, pair])."""
    size = machine.moves.shape[1]
    if size * context.moves.shape[1] > 4 * MAX_CELLS:
        raise Unsupported("added tokens: too many for the automaton")
    # Two extra rows, which RESET (-2) and STAY (-1) index.
    model_moves = np.vstack([machine.moves, np.zeros(size, np.int32), np.arange(size, dtype=np.int32)])
    assert STAY == -1
    outer_moves, actions = context.moves[inputs], context.actions[inputs]
    # Each pair's number plus 1. With 0 for unseen pairs, most pages are never touched.
    numbers = np.zeros(size * context.moves.shape[1], np.int32)
    numbers[0] = count = 1
    levels, moves = [np.zeros(1, np.int32)], []
    while len(levels[-1]):
        outer, inner = np.divmod(levels[-1], size)
        reached = outer_moves[:, outer] * size + model_moves[actions[:, outer], inner]
        new = np.unique(reached[numbers[reached] == 0])
        numbers[new] = np.arange(count + 1, count + 1 + len(new))
        count += len(new)
        check_size(count)
        if count * len(inputs) > MAX_CELLS:
            raise Unsupported(f"model: the automaton would have more than {MAX_CELLS:,} cells")
        levels.append(new)
        moves.append(numbers[reached] - 1)
    return *np.divmod(np.concatenate(levels), size), np.hstack(moves)


def build_automaton(context: Context, machine: Machine, overlap: int = 0) -> Automaton:
    """Return the product of `context` and `machine`. Bytes that behave alike share a column."""
    behaviours: dict[bytes, list[int]] = {}
    for code in range(PIECE_START + 1):
        behaviour = context.moves[code].tobytes() + context.actions[code].tobytes()
        behaviours.setdefault(behaviour, []).append(code)
    groups = list(behaviours.values())
    outer, inner, moves = _product(context, machine, [group[0] for group in groups])

    from_model = context.overrides[outer] < 0
    lengths = context.lengths[outer] + machine.lengths[inner] * from_model
    outputs = np.where(from_model, machine.outputs[inner] | context.flags[outer], context.overrides[outer])
    outputs[(lengths != 1) | (outputs & FRESH != 0)] &= ~UNIT
    if lengths.max() > LENGTH_MASK:
        raise Unsupported(f"model: a token is longer than {LENGTH_MASK} characters")

    column_of = {code: number * len(outer) for number, group in enumerate(groups) for code in group}
    columns = np.array([column_of[min(byte, FOREIGN)] for byte in range(FRESH_COLUMN + 1)], np.int32)
    columns[FRESH_COLUMN] = column_of[PIECE_START]
    table = (moves << LENGTH_BITS | lengths[moves]).astype(np.int32).ravel()
    lookahead = machine.lookahead and machine.lookahead + context.lookahead
    longest = int(lengths.max())
    overhang, growth = max(longest, context.lookahead), 2 if lengths.min() == 0 else 1
    outputs = outputs.astype(np.int32)
    return Automaton(table, columns, outputs, longest, lookahead, overhang, growth, context.gap_id, overlap)


def _first_steps(automaton: Automaton, texts: Array) -> tuple[Array, Array]:
    """Return the (outputs, lengths) of the first token in each row of the matrix `texts`."""
    steps = np.zeros(len(texts), np.int32)
    for column in texts.T[::-1]:
        steps = automaton.table[automaton.columns[column] + (steps >> LENGTH_BITS)]
    return automaton.outputs[steps >> LENGTH_BITS], steps & LENGTH_MASK


def _add_byte_table(automaton: Automaton, plain: list[int], spaced: bool) -> None:
    texts = np.array([[byte, BLANK][: 1 + spaced] for byte in plain], np.uint8).reshape(-1, 1 + spaced)
    outputs, lengths = _first_steps(automaton, texts)
    stray = (lengths != 1) | (outputs & (SILENT | REFUSE | SUSPECT * spaced) != 0)
    codes, kmers = np.full(256, REFUSE, np.int32), np.zeros(0, np.int32)
    if spaced:  # the kernel reads spaced letters as 1-mers
        codes[plain], kmers = np.where(stray, REFUSE, np.arange(len(plain))), outputs & ID_MASK
    else:
        codes[plain] = np.where(stray, REFUSE, outputs & (ID_MASK | SUSPECT))
    if codes[ord("A")] != REFUSE:
        automaton.k, automaton.hop, automaton.codes, automaton.kmers = 1, 1 + spaced, codes, kmers


def _add_kmer_tables(automaton: Automaton, plain: dict[int, str], bases: bytes, k: int, spaced: bool) -> None:
    codes = np.full(256, REFUSE, np.int32)
    for code, base in enumerate(bases):
        codes[[byte for byte, char in plain.items() if char == plain[base]]] = code
    words = np.full((4**k, k + spaced), BLANK, np.uint8)
    words[:, :k] = np.frombuffer(bases, np.uint8)[np.arange(4**k)[:, None] >> 2 * np.arange(k) & 3]
    outputs, lengths = _first_steps(automaton, words)
    length = int(lengths[0]) if outputs[0] & KMER_OVERLAP else k
    if (lengths == length).all() and not (outputs & (SILENT | REFUSE)).any():
        pairs = np.minimum(codes[:, None].astype(np.int64) << 2 | codes, REFUSE).astype(np.int32)
        automaton.k, automaton.hop, automaton.kmers = k, length + spaced, outputs & ID_MASK
        automaton.codes = np.concatenate([codes, pairs.ravel()])


def _mark_glue(automaton: Automaton) -> None:
    """Give GLUE to the codes of N and lower-case bases, if a run of them is always one unknown token."""
    letters = np.frombuffer(b"acgtnN", np.uint8)
    glue = letters[_first_steps(automaton, letters[:, None].repeat(1 + GLUE_AHEAD, 1))[0] & GLUE != 0]
    columns, states = np.unique(automaton.columns[glue])[:, None], np.arange(len(automaton.outputs))
    for _ in range(1 + GLUE_AHEAD):
        states = np.unique(automaton.table[columns + states] >> LENGTH_BITS)
    if (automaton.outputs[states] & (GLUE | REFUSE) == GLUE).all():
        automaton.codes[glue] = REFUSE | GLUE


def _mark_units(automaton: Automaton) -> None:
    """Give UNIT and its output to the code of each stray byte that is the same token wherever it stands."""
    states = len(automaton.outputs)
    for column in np.unique(automaton.columns[:FOREIGN]):
        steps = automaton.table[column : column + states]
        outputs = automaton.outputs[steps >> LENGTH_BITS] & ~UNIT
        if (outputs == outputs[0] & (ID_MASK | SUSPECT)).all() and (steps & LENGTH_MASK == 1).all():
            strays = (automaton.columns[:FOREIGN] == column) & (automaton.codes[:FOREIGN] == REFUSE)
            automaton.codes[:FOREIGN][strays] |= UNIT | outputs[0]


def add_lookup_tables(
    automaton: Automaton, context: Context, chars: dict[str, str], machine: Machine, k: int, spaced: bool
) -> None:
    """Add the lookup tables to `automaton`, if text can consist of tokens of `k` bytes.

    With `spaced`, each token is followed by a space, which must belong to no word.
    """
    plain = {
        ord(raw): char
        for raw, char in chars.items()
        if raw not in context.starters and char in machine.symbols
    }
    if spaced and BLANK not in plain:
        return
    bases = b"ACGU" if chars.get("U") in machine.known and chars.get("T") not in machine.known else b"ACGT"
    if k == 1:
        alone = [byte for byte, char in plain.items() if spaced or char not in machine.joins]
        _add_byte_table(automaton, alone, spaced)
    elif k <= MAX_LOOKUP_K and plain.keys() >= set(bases):
        _add_kmer_tables(automaton, plain, bases, k, spaced)
    if automaton.k:
        _mark_glue(automaton)
    if automaton.k > 1:
        _mark_units(automaton)
