"""Build the tables of the merge kernel, for BPE vocabularies that the automaton does not cover."""

import contextlib
from functools import reduce

import numpy as np
from tokenizers import models

from hf_dnatok.compiler.bpe import Merges, bpe_machine
from hf_dnatok.compiler.models import Model
from hf_dnatok.compiler.stages import Run, Splitting
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import (
    ID_BITS,
    ID_MASK,
    LENGTH_BITS,
    LENGTH_MASK,
    WORD_BREAK,
    Array,
    AutomatonTables,
)
from hf_dnatok.kernels.merge import POSITION_BITS, MergeTables, extend_key, hash_key, with_size

MAX_MERGES = (1 << (31 - POSITION_BITS)) - 1
_ACGT = frozenset("ACGT")


def _hash_table(entries: dict[int, int]) -> Array:
    """Build a table with linear probing, at most half full. Earlier entries take fewer probes."""
    size = 2 << len(entries).bit_length()
    slots = [(-1, -1)] * size
    for key, value in entries.items():
        slot = hash_key(key)
        while slots[slot % size][0] >= 0:
            slot += 1
        slots[slot % size] = key, value
    return np.array(slots, np.int64).ravel()


def _dna_automaton(model: Model, merges: Merges, worth_trying: bool) -> AutomatonTables:
    """Compile `merges` of A, C, G and T to an automaton. If that fails, all its columns are -1."""
    columns = np.full(WORD_BREAK, -1, np.int32)
    if worth_trying and model.vocab.keys() >= _ACGT:
        with contextlib.suppress(Unsupported):
            machine = bpe_machine(model, Splitting([Run(_ACGT, 1, None)]), merges)
            if machine.lengths.max() <= LENGTH_MASK:
                moves = machine.moves[[machine.symbols[base] for base in "ACGT"]]
                columns[list(b"ACGT")] = np.arange(4) * moves.shape[1]
                table = (moves << LENGTH_BITS | machine.lengths[moves]).ravel()
                return AutomatonTables(table, columns, machine.outputs & ID_MASK, 0)
    return AutomatonTables(np.zeros(0, np.int32), columns, np.zeros(0, np.int32), 0)


def merge_tables(model: Model, merges: Merges, *, tried_whole: bool) -> tuple[MergeTables, AutomatonTables]:
    """Return the kernel's tables and DNA automaton. `tried_whole` says that `merges` gave no automaton."""
    vocab = model.vocab
    if len(merges) > MAX_MERGES:
        raise Unsupported(f"model: more than {MAX_MERGES:,} merges")
    letter_ids = np.array([vocab.get(chr(byte), -1) for byte in range(WORD_BREAK)], np.int32)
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
            # If two tokens have the same key, the later one is found by merging instead.
            words.setdefault(with_size(reduce(extend_key, token.encode("latin-1")), len(token)), vocab[token])
    bounds = np.cumsum([0, *map(len, spelled)]).astype(np.int32)
    spellings = np.frombuffer("".join(spelled).encode("latin-1"), np.uint8).copy()
    of_bases = [(a, b) for a, b in merges if set(a + b) <= _ACGT]
    dna = _dna_automaton(model, of_bases, not tried_whole or len(of_bases) < len(merges))
    return MergeTables(letter_ids, _hash_table(pairs), _hash_table(words), bounds, spellings), dna
