"""One thread's part of the corpus: a pass that finds a batch of pairs, and the merges at those places."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.runtime.jit import allocating, emit_prefetch, intrinsic, jit
from hf_dnatok.training.cells import HOLE, Cells, Integers, pair_key, slot_of
from hf_dnatok.training.tally import LEFT, RIGHT, note

Buckets = NDArray[np.uint16]

_BLOCK = 2048  # cells searched at a time, so that their hits stay in the first-level cache
_AHEAD = 16  # places between a prefetch and its use


@intrinsic
def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    from numba import types

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        emit_prefetch(builder, builder.gep(data, [values[1]]), for_writing=True)

    return types.void(array, types.intp), generate


@jit
def _close_holes(cells: Cells) -> int:
    kept = 0
    for cell in cells:
        cells[np.uint64(kept)] = cell
        kept += cell != HOLE
    return kept


@allocating
def _search(cells: Cells, bucket_of: Buckets, cursors: Integers, places: Cells) -> None:
    """Advance the cursor of each pair's bucket, writing the pair's place there unless `places` is empty."""
    hits = np.empty(_BLOCK, np.int64)
    for start in range(0, len(cells) - 1, _BLOCK):
        block = cells[start : start + _BLOCK + 1]
        found = 0
        for at in range(len(block) - 1):  # without a branch: which pairs hit cannot be predicted
            key = pair_key(block[np.uint64(at)], block[np.uint64(at + 1)])
            bucket = bucket_of[slot_of(key, len(bucket_of))]
            hits[np.uint64(found)] = at << 16 | bucket
            found += bucket != 0
        for hit in hits[:found]:
            bucket = np.uint64(hit & 0xFFFF)
            if len(places):
                places[np.uint64(cursors[bucket])] = start + (hit >> 16)
            cursors[bucket] += 1


@jit
def _neighbour(cells: Cells, at: int, step: int) -> int:
    at += step
    while cells[np.uint64(at)] == HOLE:
        at += step
    return at


@jit
def _merge(
    cells: Cells,
    places: Cells,
    everywhere: bool,
    held: int,
    other: int,
    step: int,
    made: int,
    tally: Integers,
) -> None:
    """Going left to right, turn `held` at one of `places`, and `other` a `step` away, into `made`."""
    listed = tally[1, 0]
    near, far = (LEFT, RIGHT) if step > 0 else (RIGHT, LEFT)
    for index in range(len(cells) if everywhere else len(places)):
        at = index if everywhere else np.int64(places[np.uint64(index)])
        if index + _AHEAD < len(places):
            _prefetch(cells, places[np.uint64(index + _AHEAD)])
        if cells[np.uint64(at)] != held:
            continue
        partner = _neighbour(cells, at, step)
        if cells[np.uint64(partner)] != other:
            continue
        listed = note(tally, listed, 2 * cells[np.uint64(_neighbour(cells, at, -step))] + near, 1)
        listed = note(tally, listed, 2 * cells[np.uint64(_neighbour(cells, partner, step))] + far, 1)
        cells[np.uint64(at)] = made
        cells[np.uint64(partner)] = HOLE
    tally[1, 0] = listed


class Shard:
    """Whole words as cells, and the places in them of the current batch's pairs, grouped in buckets."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self._places: Cells = np.empty(0, np.uint32 if len(cells) < 2**32 else np.uint64)
        self._edges: list[int] = []

    def compact(self) -> None:
        """Close the holes, which makes the places meaningless."""
        self._places = self._places[:0].copy()
        self.cells = self.cells[: _close_holes(self.cells)]

    def locate(self, bucket_of: Buckets, buckets: int) -> None:
        """Find, in compact cells, the pairs that hash to a bucket other than 0."""
        sizes = np.zeros(buckets, np.int64)
        _search(self.cells, bucket_of, sizes, self._places)
        edges = np.concatenate(([0], sizes.cumsum()))
        self._edges = edges.tolist()
        self._places = np.empty(edges[-1], self._places.dtype)
        _search(self.cells, bucket_of, edges, self._places)

    def merge(self, bucket: int, held: int, other: int, step: int, made: int, tally: Integers) -> None:
        """Merge at the places of `bucket`, or everywhere for bucket 0.

        A place is only a hint and is checked. The new token takes the cell of `held`, so all its
        occurrences are in the same bucket, and so are the pairs that it forms.
        """
        places = self._places[self._edges[bucket] : self._edges[bucket + 1]] if bucket else self._places[:0]
        _merge(self.cells, places, not bucket, held, other, step, made, tally)
