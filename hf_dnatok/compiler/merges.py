"""The tables of the merge kernel, for vocabularies that the automaton does not cover."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from tokenizers import models

from hf_dnatok.compiler.bpe import Merges, bpe_machine
from hf_dnatok.compiler.models import Model
from hf_dnatok.compiler.stages import Run, Splitting
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.formats import BREAK, ID_BITS, LENGTH_BITS, LENGTH_MASK, PLACE_BITS, Array
from hf_dnatok.kernels.merge import mix

MAX_MERGES = (1 << (31 - PLACE_BITS)) - 1
_BASES = frozenset("ACGT")


@dataclass(eq=False)
class MergeTables:
    """In the order in which `merge_words` takes them. A letter's number is its byte."""

    letter_ids: Array
    pairs: Array  # a hash table of (left and right id, rank and merged id)
    words: Array  # a hash table of the tokens that encode to themselves, below their hash
    bounds: Array  # of each id's letters in `spellings`
    spellings: Array
    table: Array  # these three are the automaton of the tokens that are all bases
    columns: Array  # -1 for any other letter
    outputs: Array
    longest: int


def _hash_table(entries: Iterable[tuple[int, tuple[int, ...]]], count: int, width: int) -> Array:
    """Open addressing, at most half full. An entry is a hash and the `width` values to store."""
    size = 2 << count.bit_length()
    slots: list[tuple[int, ...]] = [(-1,) * width] * size
    for slot, values in entries:
        while slots[slot % size][0] >= 0:
            slot += 1
        slots[slot % size] = values
    return np.array(slots, np.int64).ravel()


def _dna_automaton(model: Model, merges: Merges, worth_trying: bool) -> tuple[Array, Array, Array]:
    columns = np.full(BREAK, -1, np.int32)
    if worth_trying and model.vocab.keys() >= _BASES:
        with contextlib.suppress(Unsupported):
            machine = bpe_machine(model, Splitting([Run(_BASES, 1, None)]), merges)
            if machine.lengths.max() <= LENGTH_MASK:
                moves = machine.moves[[machine.symbols[base] for base in "ACGT"]]
                columns[list(b"ACGT")] = np.arange(4) * moves.shape[1]
                table = (moves << LENGTH_BITS | machine.lengths[moves]).ravel()
                return table, columns, machine.outputs & ((1 << ID_BITS) - 1)
    return np.zeros(0, np.int32), columns, np.zeros(0, np.int32)


def merge_tables(model: Model, merges: Merges, *, tried_whole: bool) -> MergeTables:
    """`tried_whole` says that the automaton has been refused for all of `merges`."""
    vocab = model.vocab
    if len(merges) > MAX_MERGES:
        raise Unsupported(f"model: more than {MAX_MERGES:,} merges")
    letter_ids = np.array([vocab.get(chr(byte), -1) for byte in range(BREAK)], np.int32)
    pairs = _hash_table(
        (
            (
                mix(mix(1, vocab[a]), vocab[b]),
                (vocab[a] << ID_BITS | vocab[b], rank << ID_BITS | vocab[a + b]),
            )
            for rank, (a, b) in enumerate(merges)
        ),
        len(merges),
        2,
    )
    products = dict.fromkeys(a + b for a, b in merges)  # commonest first, so that they get their own slots
    reference = models.BPE(vocab, merges)
    whole = [word for word in products if [token.value for token in reference.tokenize(word)] == [word]]
    keys = [reduce(mix, word.encode("latin-1"), 1) for word in whole]
    words = _hash_table(
        ((key, (key << ID_BITS | vocab[word],)) for key, word in zip(keys, whole, strict=True)), len(whole), 1
    )

    spelled = [""] * (max(vocab.values()) + 1)
    for token in [*products, *(chr(byte) for byte in np.flatnonzero(letter_ids >= 0))]:
        spelled[vocab[token]] = token
    bounds = np.cumsum([0, *map(len, spelled)]).astype(np.int32)
    spellings = np.frombuffer("".join(spelled).encode("latin-1"), np.uint8).copy()
    of_bases = [(a, b) for a, b in merges if set(a + b) <= _BASES]
    dna = _dna_automaton(model, of_bases, not tried_whole or len(of_bases) < len(merges))
    return MergeTables(letter_ids, pairs, words, bounds, spellings, *dna, max(map(len, whole), default=1))
