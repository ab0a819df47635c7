"""Which tokens a language model is asked to predict, and the labels that say so."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.masking import DRAW_BITS, IGNORED, mask_tokens

_BASES, _AMINO_ACIDS, _RARE_AMINO_ACIDS = "ACGTU", "ACDEFGHIKLMNPQRSTVWY", "UO"
HAS_T, HAS_U = 1, 2
_WORK_PER_TOKEN = 3  # in bytes that the scan reads in the same time


class Targets:
    """What each id of a vocabulary is, as tables."""

    def __init__(self, tokenizer: Any, bases: list[str]) -> None:
        alphabet, self._bases = tokenizer._alphabet(), bases
        letters = _AMINO_ACIDS + _RARE_AMINO_ACIDS if alphabet.protein else _BASES
        definite = np.array([not spelt.strip(letters) for spelt in bases])
        self.maskable = (definite & np.array(list(map(bool, bases)))).astype(np.uint8)
        self.causal_labels = np.where(definite, np.arange(len(bases)), IGNORED)
        # Prepared sequence never gives a token in the other case, or one with a space or a start mark inside.
        usual = _AMINO_ACIDS if alphabet.protein else _BASES
        usual = usual.lower() if alphabet.lower_case else usual
        plain = [id for token, id in tokenizer.get_vocab().items() if bases[id] and not token.strip(usual)]
        self._replacements = np.array(sorted(plain), np.int32)
        self.t_or_u = None  # HAS_T and HAS_U of each id, where the vocabulary is of both DNA and RNA
        if not alphabet.protein and alphabet.letters >= {"T", "U"}:
            self.t_or_u = np.array(
                [HAS_T * ("T" in spelt) + HAS_U * ("U" in spelt) for spelt in bases], np.uint8
            )

    @classmethod
    def of(cls, tokenizer: Any) -> "Targets":
        """Those of the tokenizer as it is now."""
        bases, made = tokenizer._bases(), tokenizer._encoder().derived
        if cls not in made or made[cls]._bases is not bases:
            made[cls] = cls(tokenizer, bases)
        return made[cls]

    def replacements(self, tokens: Array) -> Array:
        """The ids that may stand in for some of `tokens`. A U among DNA would give itself away."""
        if self.t_or_u is None:
            return self._replacements
        present = np.bitwise_or.reduce(self.t_or_u.take(tokens)) or HAS_T
        return self._replacements[self.t_or_u[self._replacements] | present == present]


@dataclass(frozen=True)
class Masking:
    """A run of tokens is `chosen` with that chance, and then `masked` or `replaced` with these."""

    chosen: float
    masked: float
    replaced: float
    run: int
    mask_id: int


def mask(
    engine: Engine, tokens: Array, bounds: Array, targets: Targets, masking: Masking, key: int
) -> tuple[Array, Array]:
    """The inputs and labels, on `engine`, of flat int32 `tokens`."""
    replacements = targets.replacements(tokens)
    if not len(replacements):
        raise ValueError("this vocabulary has no token that is made of bases, so there is nothing to mask")
    shares = (masking.masked, masking.masked + masking.replaced, 1)
    size, block = len(tokens), engine.geometry.block
    ids, labels = engine.empty(2 * size, np.int64).reshape(2, size)
    engine.run(
        mask_tokens,
        -(-size // block),
        _WORK_PER_TOKEN * size,
        block,
        *engine.upload_all(tokens, bounds, targets.maskable, replacements),
        key,
        masking.run,
        *(round(masking.chosen * share * 2**DRAW_BITS) for share in shares),
        masking.mask_id,
        ids,
        labels,
    )
    return ids, labels
