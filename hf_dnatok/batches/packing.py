"""Packed rows for causal language modelling, under the keys of `DataCollatorWithFlattening`."""

import sys
from typing import Any

import numpy as np

from hf_dnatok.batches.trainer_use import LOSS_WEIGHT, TrainerUse
from hf_dnatok.core.flat import FlatBatch
from hf_dnatok.core.labels import LABELS
from hf_dnatok.kernels.masking import IGNORED
from hf_dnatok.passes.outputs import IDS, TOKEN_MASK

_READ_POSITIONS = (None, "eager", "sdpa", "flex_attention")  # the others need `cu_seq_lens_q`
_WHOLE_BATCHES = 'pass accelerator_config={"dispatch_batches": False} to TrainingArguments'


def require_whole_segments(use: TrainerUse) -> None:
    """Raise if the model would not get the boundaries of a packed batch as they were made."""
    if (torch := sys.modules.get("torch")) and torch.__version__ < "2.6":  # which compares as a version
        raise ValueError(
            f"pack=True needs torch 2.6 or later: under {torch.__version__}, transformers lets segments see "
            "each other"
        )
    if use.dispatched_to > 1:
        raise ValueError(
            "Trainer shares out the rows of an iterable dataset's batches among its processes, which it "
            f"cannot do with packed ones: {_WHOLE_BATCHES}"
        )
    if (use.parallel or use.dispatched_to) and use.attention not in _READ_POSITIONS:
        cure = "start a process for each GPU with torchrun" if use.parallel else _WHOLE_BATCHES
        raise ValueError(
            f"Trainer would cut the boundaries that {use.attention} reads, as if they were rows, so that "
            f'packed segments saw each other: {cure}, or load the model with attn_implementation="sdpa"'
        )


def packed(batch: FlatBatch, width: int, pad_id: int, first_position: int, use: TrainerUse) -> dict[str, Any]:
    """Lay the items end to end in rows of `width`. For evaluation, each has a row, in segments of `width`.

    A segment is an item's part in one row, or the padding that ends a row. Their boundaries count through all
    rows, as FlashAttention reads them.
    """
    kept = {
        key: values
        for key, values in batch.per_token.items()
        if key in (IDS, LABELS, LOSS_WEIGHT, TOKEN_MASK)
    }
    if use.evaluating:  # Trainer gathers as many rows from each rank, and drops those past the last item
        rows, longest = FlatBatch(kept, batch.bounds), max(1, int(batch.lengths.max()))
        row_edges = np.arange(len(batch) + 1) * longest
        cuts = (row_edges[:-1, None] + np.arange(0, longest, width)).ravel()
        edges, width = np.union1d(np.append(cuts, row_edges[-1]), row_edges[:-1] + batch.lengths), longest
    else:
        size = int(batch.bounds[-1])
        row_edges = np.arange(max(1, -(-size // width)) + 1) * width
        rows, edges = FlatBatch(kept, np.minimum(row_edges, size)), np.union1d(batch.bounds, row_edges)
    data: dict[str, Any] = rows.padded(width, False, {IDS: pad_id, LABELS: IGNORED})
    starts, lengths = edges[:-1], np.diff(edges)
    data[LABELS].ravel()[starts] = IGNORED
    positions = np.arange(edges[-1]) - np.repeat(starts - first_position, lengths)
    data["position_ids"] = positions.reshape(-1, width)
    data["seq_idx"] = np.repeat(np.arange(len(starts), dtype=np.int32), lengths).reshape(-1, width)
    for side in "qk":
        data[f"cu_seq_lens_{side}"], data[f"max_length_{side}"] = edges.astype(np.int32), int(lengths.max())
    # With a cache, or an attention mask, transformers' models do not look for the boundaries.
    return data | {"use_cache": False}
