"""Where a batch's randomness comes from."""

import os
import sys

from hf_dnatok.engines.tensors import torch_module

_RANK_STEP = 0x2545F4914F6CDD1D  # odd, and unrelated to the step between a key's counters


def group_rank() -> int | None:
    """This process's rank, if it has joined a group or was forked from one that had."""
    distributed = sys.modules.get("torch.distributed")
    joined = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed.get_rank() if distributed and joined else None


def next_keys(*ranks: int | None) -> list[int]:
    """Two keys from torch's generator, which a DataLoader seeds anew for each worker and epoch.

    Ranks usually share their seed, so the first of `ranks` that is known goes in too.
    """
    torch = torch_module()
    rank = next((rank for rank in ranks if rank is not None), None)
    shift = (int(os.environ.get("RANK") or 0) if rank is None else rank) * _RANK_STEP
    return [
        (key + shift) % 2**63 for key in torch.empty(2, dtype=torch.int64, device="cpu").random_().tolist()
    ]
