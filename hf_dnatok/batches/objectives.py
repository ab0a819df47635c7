"""Masked and causal language modelling: which tokens are predicted, the random draws, and packed rows."""

import os
import sys
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.core.flat import FlatBatch
from hf_dnatok.core.labels import LABELS
from hf_dnatok.core.sequence import HAS_T, SequenceEncoder
from hf_dnatok.core.vocabulary import AMINO_ACIDS, TEXT
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.masking import DRAW_BITS, IGNORED, MaskRule, mask_tokens
from hf_dnatok.passes.outputs import IDS

LOSS_WEIGHT = "loss_weight"

_BASES, _RARE_AMINO_ACIDS = "ACGTU", "UO"
_WORK_PER_TOKEN = 3  # masking a token takes as long as scanning this many bytes
_RANK_STEP = 0x2545F4914F6CDD1D  # odd, and unrelated to the step between a key's counters

_targets: "weakref.WeakKeyDictionary[SequenceEncoder, Targets]" = weakref.WeakKeyDictionary()


class Targets:
    """Tables over the ids of a vocabulary, which say what a language model is asked to predict."""

    def __init__(self, encoder: SequenceEncoder) -> None:
        vocabulary, tokens, letters = encoder.vocabulary, encoder.ordinary_tokens, encoder.letters
        if vocabulary.molecule == TEXT:
            definite = np.arange(len(tokens)) != encoder.reference.unknown_id
            maskable = usable = np.array(list(map(bool, tokens)))
        else:
            usual = AMINO_ACIDS if vocabulary.protein else _BASES
            allowed = usual + _RARE_AMINO_ACIDS * vocabulary.protein
            definite = np.array([not spelt.strip(allowed) for spelt in letters])  # no N, and not unknown
            maskable = definite & (encoder.token_lengths > 0)
            # A replacement must be possible in the middle of a row: in the right case, with no start mark.
            written = usual.lower() if vocabulary.lower_case else usual
            usable = maskable & np.array([not token.strip(written) for token in tokens])
            if not usable.any():  # every token has a mark, as ProtT5's and SaProt's do
                usable = maskable & np.array([not spelt.strip(usual) for spelt in letters])
        self.maskable = maskable.astype(np.uint8)
        self.causal_labels = np.where(definite, np.arange(len(tokens)), IGNORED)
        self._replacements = np.flatnonzero(usable).astype(np.int32)
        self._t_and_u = None if vocabulary.molecule == TEXT else encoder.t_and_u

    @classmethod
    def of(cls, encoder: SequenceEncoder) -> "Targets":
        """Return the tables of `encoder`, which are made once."""
        return _targets.get(encoder) or _targets.setdefault(encoder, cls(encoder))

    def replacements(self, ids: Array) -> Array:
        """Return the ids that may stand in for some of `ids`. A U among DNA would give itself away."""
        if self._t_and_u is None:
            return self._replacements
        present = np.bitwise_or.reduce(self._t_and_u.take(ids)) or HAS_T
        return self._replacements[self._t_and_u[self._replacements] | present == present]


@dataclass(frozen=True)
class Masking:
    """Each `run` of tokens is `chosen` with that chance, and then `masked` or `replaced` with those."""

    chosen: float
    masked: float
    replaced: float
    run: int
    mask_id: int


def mask(
    engine: Engine, tokens: Array, bounds: Array, targets: Targets, masking: Masking, key: int
) -> tuple[Array, Array]:
    """Return the inputs and labels, on `engine`, for flat int32 `tokens`. `key` seeds the draws."""
    replacements = targets.replacements(tokens)
    if not len(replacements):
        raise ValueError("this vocabulary has no token that is made of bases, so there is nothing to mask")
    shares = (masking.masked, masking.masked + masking.replaced, 1)
    limits = [round(masking.chosen * share * 2**DRAW_BITS) for share in shares]
    size, block = len(tokens), engine.geometry.block
    tokens, bounds, *tables = engine.upload_all(tokens, bounds, targets.maskable, replacements)
    rule = MaskRule._make([*tables, key, masking.run, *limits, masking.mask_id])
    out = engine.empty(2 * size, np.int64).reshape(2, size)
    engine.run(mask_tokens, -(-size // block), _WORK_PER_TOKEN * size, block, tokens, bounds, rule, out)
    return out[0], out[1]


def packed(batch: FlatBatch, width: int, pad_id: int, first_position: int) -> dict[str, Any]:
    """Lay the rows end to end in rows of `width`, under the keys of `DataCollatorWithFlattening`.

    A segment is a sequence's part in one row, or the padding that ends the last. Their boundaries count
    through all rows, as FlashAttention reads them.
    """
    size = int(batch.bounds[-1])
    row_edges = np.arange(max(1, -(-size // width)) + 1) * width
    kept = {key: values for key, values in batch.per_token.items() if key in (IDS, LABELS, LOSS_WEIGHT)}
    rows = FlatBatch(kept, np.minimum(row_edges, size))
    data: dict[str, Any] = rows.padded(width, False, {IDS: pad_id, LABELS: IGNORED})
    edges = np.union1d(batch.bounds, row_edges)
    starts, lengths = edges[:-1], np.diff(edges)
    data[LABELS].ravel()[starts] = IGNORED
    positions = np.arange(edges[-1]) - np.repeat(starts - first_position, lengths)
    data["position_ids"] = positions.reshape(-1, width)
    data["seq_idx"] = np.repeat(np.arange(len(starts), dtype=np.int32), lengths).reshape(-1, width)
    for side in "qk":
        data[f"cu_seq_lens_{side}"], data[f"max_length_{side}"] = edges.astype(np.int32), int(lengths.max())
    # With a cache, or an attention mask, transformers' models do not look for the boundaries.
    return data | {"use_cache": False}


def group_rank() -> int | None:
    """Return this process's rank, if it has joined a group or was forked from one that had."""
    distributed = sys.modules.get("torch.distributed")
    joined = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed.get_rank() if distributed and joined else None


def next_keys(*ranks: int | None) -> list[int]:
    """Draw two keys from torch's generator, which a DataLoader seeds anew for each worker and epoch.

    Ranks usually share their seed, so the first of `ranks` that is known goes into the keys too.
    """
    torch = torch_module()
    rank = next((rank for rank in ranks if rank is not None), None)
    shift = (int(os.environ.get("RANK") or 0) if rank is None else rank) * _RANK_STEP
    keys = torch.empty(2, dtype=torch.int64, device="cpu").random_().tolist()
    return [(key + shift) % 2**63 for key in keys]
