"""A batch before it has its shape, and the two shapes: padded and packed."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hf_dnatok.collating.labels import LABELS
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.masking import IGNORED
from hf_dnatok.passes.outputs import ATTENTION, IDS
from hf_dnatok.passes.plan import filled_cells

LOSS_WEIGHT = "loss_weight"


@dataclass(slots=True)
class Planes:
    """Values for each token, with no padding. Row `r` has those from `bounds[r]`."""

    per_token: dict[str, Array]
    bounds: Array
    per_row: dict[str, Array] = field(default_factory=dict)
    least_width: int = 0  # to which the rows had been padded

    def keep(self, kept: Array) -> None:
        """Drop the tokens for which `kept` is false."""
        self.per_token = {key: plane[kept] for key, plane in self.per_token.items()}
        self.bounds = np.concatenate([[0], kept.cumsum()])[self.bounds]


def rounded_up(width: int, multiple: int | None) -> int:
    return width + -width % (multiple or 1)


def _as_matrices(
    planes: dict[str, Array],
    shape: tuple[int, int],
    cells: Any,
    fills: dict[str, Any],
    with_mask: bool = False,
) -> dict[str, Array]:
    """`cells` selects where the values go, or is None if they fill `shape`."""
    plain = [
        key
        for key, plane in planes.items()
        if plane.dtype.kind != "f" and plane.ndim == 1 and cells is not None
    ]
    # One block, which if it is large comes from a pool, and so costs no page faults.
    block = CPU.empty((len(plain) + with_mask) * shape[0] * shape[1], np.int64)
    free = list(block.reshape(len(plain) + with_mask, *shape))
    matrices = {}
    for key, plane in planes.items():
        dtype, whole = np.float32 if plane.dtype.kind == "f" else np.int64, shape + plane.shape[1:]
        if cells is None:
            matrices[key] = plane.astype(dtype, copy=False).reshape(whole)
            continue
        matrix = matrices[key] = free.pop() if key in plain else np.empty(whole, dtype)
        matrix.fill(IGNORED if key == LABELS else fills.get(key, 0))
        matrix[cells] = plane
    if with_mask:
        matrices[ATTENTION] = free.pop()
        matrices[ATTENTION][...] = 1 if cells is None else cells
    return matrices


def padded(
    planes: Planes, lengths: Array, width: int, left: bool, fills: dict[str, Any], with_mask: bool
) -> dict[str, Array]:
    """A row of `width` for each row, whose `lengths` are those of `planes`."""
    shape, cells = (len(lengths), width), None
    if planes.bounds[-1] < len(lengths) * width:
        cells = filled_cells(lengths, width, left)
    with_mask = with_mask and ATTENTION not in planes.per_token
    return _as_matrices(planes.per_token, shape, cells, fills, with_mask) | planes.per_row


def packed(planes: Planes, width: int, pad_id: int, first_position: int) -> dict[str, Any]:
    """The rows end to end in rows of `width`, under the keys of `DataCollatorWithFlattening`.

    A segment is a sequence's part in one row, or the padding that ends the last. The boundaries count through
    all rows, as FlashAttention reads them.
    """
    size = int(planes.bounds[-1])
    shape = (max(1, -(-size // width)), width)
    edges = np.union1d(planes.bounds, np.arange(shape[0] + 1) * width)
    starts, lengths = edges[:-1], np.diff(edges)
    cells = np.arange(edges[-1])
    kept = {key: plane for key, plane in planes.per_token.items() if key in (IDS, LABELS, LOSS_WEIGHT)}
    batch: dict[str, Any] = _as_matrices(
        kept, shape, None if size == len(cells) else (cells < size).reshape(shape), {IDS: pad_id}
    )
    batch[LABELS].ravel()[starts] = IGNORED
    cells -= np.repeat(starts - first_position, lengths)
    batch["position_ids"] = cells.reshape(shape)
    batch["seq_idx"] = np.repeat(np.arange(len(starts), dtype=np.int32), lengths).reshape(shape)
    for side in "qk":
        batch[f"cu_seq_lens_{side}"], batch[f"max_length_{side}"] = edges.astype(np.int32), int(lengths.max())
    return batch
