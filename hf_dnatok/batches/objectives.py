"""Masked and causal language modelling: which tokens are predicted."""

import weakref
from dataclasses import dataclass

import numpy as np

from hf_dnatok.core.sequence import BASES, HAS_T, HAS_U, SequenceEncoder
from hf_dnatok.core.vocabulary import AMINO_ACIDS, TEXT
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.masking import (
    DRAW_BITS,
    IGNORED,
    KEY,
    POOL_START,
    MaskRule,
    choose_one_run,
    mask_tokens,
    thin_repeats,
)

_RARE_AMINO_ACIDS = "UO"
_WORK_PER_TOKEN = 1  # masking a token takes about as long as scanning this many bytes

_targets: "weakref.WeakKeyDictionary[SequenceEncoder, Targets]" = weakref.WeakKeyDictionary()


class Targets:
    """Tables over the ids of a vocabulary, which say what a language model is asked to predict."""

    def __init__(self, encoder: SequenceEncoder) -> None:
        vocabulary, tokens = encoder.vocabulary, encoder.ordinary_tokens
        if vocabulary.molecule == TEXT:
            definite = np.arange(len(tokens)) != encoder.reference.unknown_id
            maskable = np.array(list(map(bool, tokens)))
        else:
            allowed = AMINO_ACIDS + _RARE_AMINO_ACIDS if vocabulary.protein else BASES
            definite = encoder.spelt_with(allowed)  # no N, and not unknown
            maskable = definite & (encoder.token_lengths > 0)
        self.untouchable = len(tokens)  # an id past the vocabulary, which `mask` leaves alone
        self.maskable = np.append(maskable, False).astype(np.uint8)
        self.causal_labels = np.where(definite, np.arange(len(tokens), dtype=np.int32), IGNORED)
        # A U in DNA would be an obvious replacement. So rows with T, with U and with both have a pool each.
        t_and_u = None if vocabulary.molecule == TEXT else encoder.t_and_u
        self._t_and_u = None if t_and_u is None else np.append(t_and_u, np.uint8(0))
        kinds = [HAS_T] if t_and_u is None else [HAS_T, HAS_T, HAS_U, HAS_T | HAS_U]
        pools = list(map(encoder.base_ids, kinds))
        sizes = np.array(list(map(len, pools)))
        self.replacements = np.concatenate(pools, dtype=np.int32)
        self._pools = np.stack([sizes.cumsum() - sizes, sizes], 1)

    @classmethod
    def of(cls, encoder: SequenceEncoder) -> "Targets":
        """Return the tables of `encoder`, which are made once."""
        return _targets.get(encoder) or _targets.setdefault(encoder, cls(encoder))

    def pools(self, tokens: Array, bounds: Array) -> Array:
        """Return the start and size of each row's pool in `replacements`, or of the one that all share."""
        if self._t_and_u is None:
            return self._pools[0]
        present, filled = np.zeros(len(bounds) - 1, np.uint8), bounds[1:] > bounds[:-1]
        present[filled] = np.bitwise_or.reduceat(self._t_and_u.take(tokens), bounds[:-1][filled])
        return self._pools[present]


@dataclass(frozen=True)
class Masking:
    """Each `run` of tokens is `chosen` with that chance, and then `masked` or `replaced` with those."""

    chosen: float
    masked: float
    replaced: float
    run: int
    mask_id: int


def mask(
    engine: Engine, tokens: Array, bounds: Array, targets: Targets, masking: Masking, keys: Array
) -> tuple[Array, Array]:
    """Return the inputs and labels, on `engine`, for flat int32 `tokens`. `keys` seed each row's draws."""
    if not len(targets.replacements):
        raise ValueError("this vocabulary has no token that is made of bases, so there is nothing to mask")
    shares = (masking.masked, masking.masked + masking.replaced, 1)
    limits = [round(masking.chosen * share * 2**DRAW_BITS) for share in shares]
    size, block, rows = len(tokens), engine.geometry.block, np.empty((len(keys), 3), np.int64)
    rows[:, KEY], rows[:, POOL_START:] = keys, targets.pools(tokens, bounds)
    tokens, bounds, *tables = engine.upload_all(tokens, bounds, targets.maskable, targets.replacements, rows)
    rule = MaskRule._make([*tables, masking.run, *limits, masking.mask_id])
    out = engine.empty(2 * size, np.int32).reshape(2, size)
    engine.run(mask_tokens, -(-size // block), _WORK_PER_TOKEN * size, block, tokens, bounds, rule, out)
    if masking.chosen:
        engine.run(choose_one_run, len(rows), len(rows), tokens, bounds, rule, out)
    return out[0], out[1]


def drop_repeats(labels: Array, bounds: Array, shares: Array, kept: float, keys: Array) -> None:
    """Keep each label of a lower-case token with the chance `kept`, in place. `shares` are of lower case."""
    shares = np.require(shares, np.float32, ["C", "W"])
    CPU.run(
        thin_repeats, len(keys), 3 * _WORK_PER_TOKEN * len(labels), bounds, keys, shares, 1.0 - kept, labels
    )
