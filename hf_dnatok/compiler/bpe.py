"""Compile BPE: to a machine with all its merges applied ahead of time, or to the merge kernel's tables.

Tokens `a` and `b` are compatible when BPE turns their joined text back into `a b`. A sequence of tokens
is an encoding exactly when each encodes to itself and all neighbours are compatible, so the token at a
position is the only one that is compatible with the token at its end. Read from the right, that takes
finite memory: the last token found, and the tokens that are partly matched and would be compatible.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

import numpy as np
from tokenizers import models

from hf_dnatok.compiler.models import Machine, Model, explore, group_chars
from hf_dnatok.compiler.stages import ASCII, AddedToken, Run, Splitting
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels import merge as kernel
from hf_dnatok.kernels.fields import (
    GLUE,
    ID_MASK,
    LENGTH_BITS,
    LENGTH_MASK,
    SILENT,
    UNIT,
    WORD_BREAK,
    Array,
    AutomatonTables,
)
from hf_dnatok.kernels.table_lookup import TABLE_TAIL, VALUE_BITS, first_slot, scaled_hash

MAX_TOKENS = 1 << 16  # for n tokens, the sets of compatible ones take up to 3/8 n^2 bytes
MAX_LETTERS = 32  # letters that take part in merges; each needs a column of the table

Merges = list[tuple[str, str]]


def merges_within_words(model: Model, splitting: Splitting) -> Merges:
    """Return the merges that can apply within a word of ASCII. Dropping the rest enforces word breaks."""
    for run in splitting.runs:
        shared = any(other is not run and other.chars & run.chars for other in splitting.runs)
        if run.least > 1 or run.most not in (1, None) or shared:
            raise Unsupported("pre-tokenizer: BPE on words of limited length")
    alphabets = [run.chars & model.vocab.keys() for run in splitting.runs if run.most is None]
    return [(a, b) for a, b in model.merges or [] if any(letters >= set(a + b) for letters in alphabets)]


def _regular(merges: Merges) -> Merges:
    """Return the merges whose parts can occur. Each token must be made once, and before it is used."""
    products = {a + b for a, b in merges}
    if len(products) < len(merges):
        raise Unsupported("model: a token is made by two merges")
    kept, live = [], set()
    for a, b in merges:
        if a in products or b in products:
            raise Unsupported("model: the merges are out of order")
        products.remove(a + b)
        if (len(a) == 1 or a in live) and (len(b) == 1 or b in live):
            kept.append((a, b))
            live.add(a + b)
    return kept


def _lookahead(merges: Merges) -> int:
    """Return how far past its start the text can affect a token."""
    depth: Counter[str] = Counter()
    for a, b in merges:
        depth[a] = depth[a + b] = max(depth[a], depth[b] + len(a))
    return max(depth.values(), default=0) + max((len(a + b) for a, b in merges), default=0) + 1


def _compatible(merges: Merges, index: dict[str, int]) -> dict[str, int]:
    """Map each token that encodes to itself to the bit set of such tokens that may precede it.

    Merge `(x, y)` crosses the seam of `a b` if `x` is still the right end of `a` when its turn comes, and
    `y` the left end of `b`. On a tie the leftmost merge wins.
    """
    ends_with = {token: 1 << i for token, i in index.items()}  # the tokens that end in it at this rank
    exposed = []
    for x, y in reversed(merges):
        exposed.append(ends_with[x])
        ends_with[y] |= ends_with[x + y]
    del ends_with
    clashes = {token: 0 for token in index if len(token) == 1}
    for x, y in merges:
        clashing = exposed.pop()
        if x in clashes and y in clashes:
            forms = not clashes[y] >> index[x] & 1
            clashes[y] |= clashing
            if forms:
                clashes[x + y] = clashes[x]
    valid = sum(1 << index[token] for token in clashes)
    for token, clashing in clashes.items():
        clashes[token] = valid & ~clashing
    return clashes | {"": valid}


class _Matches:
    """Numbers the partial matches, and caches their moves. Each is a set of tokens with a common ending."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens  # sorted by reversed spelling, so those with one ending are a range
        self._branches: dict[tuple[int, int], list[tuple[str, int, int]]] = {}
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._sets: list[tuple[int, int, int, int]] = []
        self.moves: list[list[tuple[str, str, int]]] = []

    def _split(self, depth: int, low: int, high: int) -> list[tuple[str, int, int]]:
        """Group the tokens from `low` to `high` by the letter before their last `depth`."""
        if (depth, low) not in self._branches:
            longer = range(low + (len(self._tokens[low]) == depth), high)
            groups = (
                (char, list(group)) for char, group in groupby(longer, lambda i: self._tokens[i][~depth])
            )
            self._branches[depth, low] = [(char, group[0], group[-1] + 1) for char, group in groups]
        return self._branches[depth, low]

    def moves_of(self, depth: int, low: int, high: int, bits: int) -> list[tuple[str, str, int]]:
        """Extend the match of `depth` letters that holds the tokens in `bits`, which count from `low`.

        Return (letter, the token completed or "", the next match or -1) for each letter that extends it.
        """
        moves = []
        for char, start, stop in self._split(depth, low, high):
            alive = bits >> (start - low) & ((1 << (stop - start)) - 1)
            if not alive:
                continue
            done = self._tokens[start] if alive & 1 and len(self._tokens[start]) == depth + 1 else ""
            alive -= bool(done)
            number = self._numbers.setdefault((depth + 1, start, alive), len(self._sets)) if alive else -1
            if number == len(self._sets):
                self._sets.append((depth + 1, start, stop, alive))
            moves.append((char, done, number))
        return moves

    def close(self) -> None:
        """Compute the moves of every match that can be reached."""
        self.moves.extend(self.moves_of(*partial) for partial in self._sets)  # `_sets` grows meanwhile


def bpe_machine(model: Model, splitting: Splitting, merges: Merges) -> Machine:
    """Compile `merges`, which are some or all of those that `merges_within_words` returns."""
    joins = frozenset("".join(a + b for a, b in merges))
    if len(merges) > MAX_TOKENS or len(joins) > MAX_LETTERS:
        raise Unsupported(f"model: more than {MAX_TOKENS:,} merges, or merges of over {MAX_LETTERS} letters")
    merges = _regular(merges)
    tokens = sorted([*joins, *(a + b for a, b in merges)], key=lambda token: token[::-1])
    compatible = _compatible(merges, {token: i for i, token in enumerate(tokens)})
    matches = _Matches(tokens)
    after = {b: matches.moves_of(0, 0, len(tokens), bits) if tokens else [] for b, bits in compatible.items()}
    matches.close()

    def trait(char: str) -> object:
        run = splitting.run_of(char)
        return run and (char if char in model.vocab else run)

    encodable = [c for c in ASCII if c in model.vocab or model.unknown is not None or not splitting.run_of(c)]
    symbols, examples = group_chars([char for char in encodable if char not in splitting.refused], trait)

    # A state is (the token that starts here, *partial matches). At a character that is in no merge, it is
    # (its symbol, whether it is an unknown that fuses with the next).
    def successors(state: tuple) -> list[tuple]:
        first, *partial = state
        found: dict[str, list] = defaultdict(lambda: [""])
        if not isinstance(first, str):
            partial = []
        for moves in (after.get(first, after[""]), *(matches.moves[number] for number in partial)):
            for char, done, number in moves:
                if done:
                    found[char][0] = done
                if number >= 0:
                    found[char].append(number)
        return [
            tuple(found[char]) if char in joins else (symbol, first == symbol and char in fusing)
            for symbol, char in enumerate(examples)
        ]

    def output(first: str | int, *rest: int) -> tuple[int, int]:
        if isinstance(first, str):
            return (model.vocab[first], len(first)) if first else (SILENT, 1)
        if rest[0] or not splitting.run_of(examples[first]):
            return SILENT | UNIT | GLUE * rest[0], 1
        return model.vocab.get(examples[first], model.unknown or 0) | UNIT, 1

    unknown = {c for c in symbols if c not in model.vocab and (run := splitting.run_of(c)) and run.most != 1}
    fusing = unknown if model.fuse_unknown else set()
    states, moves = explore(("",), successors)
    outputs, lengths = np.array([output(*state) for state in states], np.int32).T
    all_ascii = all((a + b).isascii() for a, b in model.merges or [])
    known = frozenset(char for char in symbols if char in model.vocab)
    lookahead = _lookahead(merges) + bool(fusing)  # an unknown character may fuse with the next
    return Machine(symbols, moves, outputs, lengths, lookahead if all_ascii else None, known, joins | fusing)


_ACGT = frozenset("ACGT")


def _placed(entries: Array, slots: int, home: Callable[[int], Array]) -> Array:
    """Build a table with linear probing. `home` gives each entry's first slot, for a number of slots."""
    slots += 2 * TABLE_TAIL
    while True:
        order, numbers = home(slots).argsort(kind="stable"), np.arange(len(entries))
        places = np.maximum.accumulate(home(slots)[order] - numbers) + numbers
        if places.max(initial=0) < slots - 1:  # so every search ends at an empty slot
            table = np.full((slots, *entries.shape[1:]), -1, np.int64)
            table[places] = entries[order]
            return table.ravel()
        slots += slots // 8


def hash_table(keys: Array, values: Array) -> Array:
    """Build a table for `look_up`."""
    keys, values = np.array([keys, values], np.int64)
    return _placed(keys << VALUE_BITS | values, 2 * len(keys), lambda slots: first_slot(keys, slots))


def bit_set(numbers: Array, size: int) -> Array:
    """Build a table for `has_bit`."""
    return np.packbits(np.bincount(numbers, minlength=size) > 0, bitorder="little")


def _word_table(words: list[str], ids: list[int]) -> Array:
    """Build `MergeTables.words`."""
    letters = np.array([word.encode("latin-1") for word in words], f"S{kernel.EXACT_LETTERS}")
    cells = np.zeros((len(words), 16), np.uint8)
    cells[:, np.r_[: kernel.KEY_LETTERS, 11:16]] = letters.view(np.uint8).reshape(-1, kernel.EXACT_LETTERS)
    cells[:, kernel.KEY_LETTERS] = [min(len(word), 127) for word in words]
    entries = cells.view("<i8")
    entries[:, 1] |= np.array(ids, np.int64)
    rests = entries[:, 1] >> 24 & (1 << 40) - 1
    return _placed(
        entries, 2 * len(words), lambda slots: kernel.word_slot(entries[:, 0], rests, 2 * slots) // 2
    )


def _pair_tables(vocab: dict[str, int], merges: Merges) -> tuple[Array, Array, Array, Array, int]:
    """Build `letter_pairs` and the next four of `MergeTables`. A repeated merge has its last rank."""
    ranks = {vocab[a] << kernel.PAIR_ID_BITS | vocab[b]: rank for rank, (a, b) in enumerate(merges)}
    keys, letter_pairs = np.array([*ranks], np.int64), np.full(1 << 16, kernel.MAX_MERGES, np.int32)
    for rank, (a, b) in enumerate(merges):
        if len(a) == len(b) == 1:
            letter_pairs[ord(a) << 8 | ord(b)] = rank
    bits = 8 * (len(keys) + 1)
    pairs, pair_filter = hash_table(keys, [*ranks.values()]), bit_set(scaled_hash(keys, bits), bits)
    products = np.array([vocab[a + b] for a, b in merges], np.int32)
    listed = products[:0] if (np.diff(products) == 1).all() else products
    return letter_pairs, pairs, pair_filter, listed, int(products[0]) if merges else 0


def _ever_applied(merges: Merges) -> Merges:
    """Keep the merges that end the encoding of their own text. No other applies in any text.

    Vocabularies from tiktoken, such as Llama 3's, list every way to make a token.
    """
    ranks, applied = {merge: rank for rank, merge in enumerate(merges)}, set()
    for token in {a + b for a, b in merges}:
        parts = list(token)
        while found := [(ranks[pair], i) for i, pair in enumerate(pairwise(parts)) if pair in ranks]:
            rank, i = min(found)
            parts[i : i + 2] = [parts[i] + parts[i + 1]]
            if len(parts) == 1:
                applied.add(rank)
    return [merges[rank] for rank in sorted(applied)]


def _dna_automaton(model: Model, merges: Merges, worth_trying: bool) -> AutomatonTables:
    """Compile `merges` of A, C, G and T to an automaton. If that fails, all its columns are -1."""
    columns = np.full(WORD_BREAK, -1, np.int32)
    if worth_trying and model.vocab.keys() >= _ACGT:
        with contextlib.suppress(Unsupported):
            machine = bpe_machine(model, Splitting([Run(_ACGT, 1, None)]), _ever_applied(merges))
            if machine.lengths.max() <= LENGTH_MASK:
                moves = machine.moves[[machine.symbols[base] for base in "ACGT"]]
                columns[list(b"ACGT")] = np.arange(4) * moves.shape[1]
                table = (moves << LENGTH_BITS | machine.lengths[moves]).ravel()
                return AutomatonTables(table, columns, machine.outputs & ID_MASK, 0)
    return AutomatonTables(np.zeros(0, np.int32), columns, np.zeros(0, np.int32), 0)


def merge_tables(
    model: Model, merges: Merges, added: Sequence[AddedToken] = (), *, tried_whole: bool
) -> tuple[kernel.MergeTables, AutomatonTables]:
    """Return the kernel's tables and DNA automaton. `tried_whole` says that `merges` gave no automaton."""
    vocab = model.vocab
    if len(merges) > kernel.MAX_MERGES or model.largest_id >> kernel.PAIR_ID_BITS:
        raise Unsupported(
            f"model: more than {kernel.MAX_MERGES:,} merges, or ids of over {kernel.PAIR_ID_BITS} bits"
        )
    letter_ids = np.array([vocab.get(chr(byte), -1) for byte in range(WORD_BREAK)], np.int32)
    made = {*(chr(byte) for byte in np.flatnonzero(letter_ids >= 0)), *(a + b for a, b in merges)}
    tokens = sorted(filter(None, vocab if model.ignore_merges else made), key=vocab.__getitem__)
    tokenize = models.BPE(vocab, merges).tokenize
    merged = {token for token in made if [piece.id for piece in tokenize(token)] == [vocab[token]]}
    words = tokens if model.ignore_merges else [token for token in tokens if token in merged]
    word_ids = [vocab[word] | kernel.ONLY_WHOLE * (word not in merged) for word in words]

    by_id = {token.id: token.content.encode().decode("latin-1") for token in added}
    by_id |= {vocab[token]: token for token in tokens}
    spelled = [by_id.get(id, "") for id in range(max(by_id, default=0) + 1)]
    bounds = np.cumsum([0, *map(len, spelled)]).astype(np.int32)
    spellings = np.frombuffer("".join(spelled).encode("latin-1") + b"\0", np.uint8).copy()
    inside = spellings & 0xC0 == 0x80
    widths = 2 * np.diff(np.append(0, (~inside).cumsum())[bounds]) + inside[bounds[:-1]]

    of_bases = [(a, b) for a, b in merges if not (a + b).strip("ACGT")]
    dna = _dna_automaton(model, of_bases, not tried_whole or len(of_bases) < len(merges))
    tables = *_pair_tables(vocab, merges), _word_table(words, word_ids)
    return kernel.MergeTables(letter_ids, *tables, bounds, spellings, widths.astype(np.int32)), dna
