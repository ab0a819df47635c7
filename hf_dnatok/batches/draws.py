"""The key of each row of a batch: the seed from which its strand and its mask are drawn."""

import itertools
import os
import sys

import numpy as np
from isal.isal_zlib import crc32

from hf_dnatok.core.flat import FlatColumn
from hf_dnatok.core.request import Texts
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.masking import DRAW_BITS, random_bits
from hf_dnatok.passes.rows import Rows


def group_rank() -> int | None:
    """Return this process's rank, if it has joined a group or was forked from one that had."""
    distributed = sys.modules.get("torch.distributed")
    joined = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed.get_rank() if distributed and joined else None


def _mixed(key: int, numbers: Array) -> Array:
    """Return a key for each of `numbers`, whose draws are unrelated to those of the others."""
    return random_bits(np.uint64(key % 2**64), numbers).view(np.int64)


def fresh_keys(rows: int, *ranks: int | None) -> Array:
    """Draw keys from torch's generator, which a DataLoader seeds anew for each worker and epoch.

    Ranks usually share their seed, so the first of `ranks` that is known goes into the keys too.
    """
    torch = torch_module()
    rank = next((rank for rank in ranks if rank is not None), None)
    rank = int(os.environ.get("RANK") or 0) if rank is None else int(rank)
    keys = torch.empty(rows, dtype=torch.int64, device="cpu").random_().numpy()
    return _mixed(rank, keys) if rank else keys


def seeded_keys(seed: int, rows: Texts | FlatColumn) -> Array:
    """Return keys that depend only on `seed` and on each row's own sequence or ids."""
    if isinstance(rows, FlatColumn):
        data, places = rows.values.data, itertools.pairwise(rows.bounds.tolist())
        sums = [crc32(data[start:stop]) for start, stop in places]
    elif isinstance(rows, Rows):
        rows = rows.to_host()
        data, starts, stops = rows.text.data, rows.starts.tolist(), rows.stops.tolist()
        sums = [crc32(data[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    else:  # a row that is not valid text is reported when it is encoded
        sums = [crc32(str(row).encode(errors="replace")) for row in rows]
    return _mixed(int(_mixed(seed, np.ones(1, np.int64))[0]), np.array(sums, np.int64))


def strands(keys: Array, chance: float) -> Array:
    """Return which rows are flipped."""
    return keys & (2**DRAW_BITS - 1) < chance * 2**DRAW_BITS
