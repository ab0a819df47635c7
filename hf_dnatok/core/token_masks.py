"""Carbon's `token_mask`: -1 on text, 0 on a tag or `<oov>`, and else the number of real bases in a token.

The last k-mer of a region is filled up. A filling of A does not show in its id, so only this mask tells it.
"""

from typing import Any

import numpy as np

from hf_dnatok.compiler.class_rules import FILLING_SHIFT, DnaRegions, unmarked
from hf_dnatok.core.flat import FlatBatch, FlatColumn, flatten
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import TOKEN_MASK

ON_TEXT = -1
ONLY_CARBON = "token_mask and auto_dna_tags are for a tokenizer with <dna> tags, such as Carbon's"


class TokenMasks:
    """Works the mask out from ids."""

    def __init__(self, rule: DnaRegions | None) -> None:
        if not rule:
            raise ValueError(ONLY_CARBON)
        self._rule, self._tokens = rule, rule.tokens()
        sizes = [0 if token[0] == "<" else len(token.rstrip("N")) for token in self._tokens]
        self._masks = np.array([ON_TEXT, *sizes, ON_TEXT], np.int8)

    def of(self, ids: Array) -> Array:
        """Return the mask of marked ids. Of plain ones, it counts a filling of A as bases."""
        sizes = self._masks.take(unmarked(ids) - (self._rule.first_id - 1), mode="clip")
        return sizes - (ids >> FILLING_SHIFT).astype(np.int8)

    def proved(self, ids: FlatColumn, cure: str) -> Array:
        """Return the mask of plain ids. If some may hide a filling, raise and name the `cure`."""
        (values, bounds), rule, mask = ids, self._rule, self.of(ids.values)
        ends_dna = np.roll((mask <= 0) & (values != rule.oov_id), -1)
        ends_dna[bounds[1:][bounds[1:] > 0] - 1] = True
        for cell in np.flatnonzero(ends_dna & (mask > 1)).tolist() if rule.filling == "A" else ():
            if (kmer := self._tokens[values[cell] - rule.first_id]).endswith("A"):
                row = bounds.searchsorted(cell, "right") - 1
                raise ValueError(f"DNA in row {row} ends with {kmer}, whose last A may be filling: {cure}")
        return mask

    def drop_filling(self, texts: list[str], ids: FlatColumn, lengths: Array, token_mask: Any) -> None:
        """Take the filling out of the `texts` that `ids` spell. Each id spells `lengths[id]` letters."""
        whole = f"token_mask={self._rule.k}"
        if token_mask is None:
            self.proved(
                ids, f"give the call's token_mask, or {whole} if no k-mer was filled, as in generation"
            )
        elif np.isscalar(token_mask):
            if token_mask != self._rule.k:
                raise ValueError(f"give a mask for each token, or {whole} to say that no k-mer was filled")
        else:
            batch, sizes = FlatBatch({}, ids.bounds), lengths[ids.values].astype(np.int64)
            batch.add(TOKEN_MASK, flatten(token_mask, TOKEN_MASK))
            real, starts = batch.per_token[TOKEN_MASK], np.concatenate([[0], sizes.cumsum()])
            for cell in np.flatnonzero((real > 0) & (real < sizes))[::-1].tolist():
                row = ids.bounds.searchsorted(cell, "right") - 1
                start, stop = starts[cell : cell + 2] - starts[ids.bounds[row]]
                texts[row] = texts[row][: start + real[cell]] + texts[row][stop:]
