"""The tables of the merge kernel, for vocabularies that the automaton does not cover."""

import contextlib
from dataclasses import dataclass
from functools import reduce

import numpy as np
from tokenizers import models

from hf_dnatok.compiler.bpe import Merges, bpe_machine
from hf_dnatok.compiler.models import Model
from hf_dnatok.compiler.stages import Run, Splitting
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import BREAK, ID_BITS, LENGTH_BITS, LENGTH_MASK, PLACE_BITS, Array
from hf_dnatok.kernels.merge import roll, spread, with_size

MAX_MERGES = (1 << (31 - PLACE_BITS)) - 1
_BASES = frozenset("ACGT")


@dataclass(eq=False)
class MergeTables:
    """In the order in which `merge_words` takes them. A letter's number is its byte."""

    letter_ids: Array
    pairs: Array  # a hash table of (left and right id, rank and merged id)
    words: Array  # a hash table of the tokens that encode to themselves
    bounds: Array  # of each id's letters in `spellings`
    spellings: Array
    table: Array  # these three are the automaton of the tokens that are all bases
    columns: Array  # -1 for any other letter
    outputs: Array


def _hash_table(entries: dict[int, int]) -> Array:
    """Open addressing, at most half full. Earlier entries are found sooner."""
    size = 2 << len(entries).bit_length()
    slots = [(-1, -1)] * size
    for key, value in entries.items():
        slot = spread(key)
        while slots[slot % size][0] >= 0:
            slot += 1
        slots[slot % size] = key, value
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
    pairs = {
        vocab[a] << ID_BITS | vocab[b]: rank << ID_BITS | vocab[a + b] for rank, (a, b) in enumerate(merges)
    }
    tokens = [*(chr(byte) for byte in np.flatnonzero(letter_ids >= 0)), *(a + b for a, b in merges)]
    reference = models.BPE(vocab, merges)
    words: dict[int, int] = {}
    spelled = [""] * (max(vocab.values()) + 1)
    for token in tokens:
        spelled[vocab[token]] = token
        if [piece.value for piece in reference.tokenize(token)] == [token]:
            # Of two with one key, the rarer is merged.
            words.setdefault(with_size(reduce(roll, token.encode("latin-1")), len(token)), vocab[token])
    bounds = np.cumsum([0, *map(len, spelled)]).astype(np.int32)
    spellings = np.frombuffer("".join(spelled).encode("latin-1"), np.uint8).copy()
    of_bases = [(a, b) for a, b in merges if set(a + b) <= _BASES]
    dna = _dna_automaton(model, of_bases, not tried_whole or len(of_bases) < len(merges))
    return MergeTables(letter_ids, _hash_table(pairs), _hash_table(words), bounds, spellings, *dna)
