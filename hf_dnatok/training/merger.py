"""One thread's part of the corpus: a pass that finds a batch of pairs, and the merges at those places."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.runtime.jit import allocating, emit_prefetch, intrinsic, jit
from hf_dnatok.training.cells import HOLE, Cells, Integers, pair_cells, pair_key, slot_of
from hf_dnatok.training.counts import LEFT, RIGHT, PairCounts, empty_neighbours, move_neighbours, note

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


_MAX_BATCH = 8192  # pairs; a bucket's number has 16 bits
_SLOTS_PER_PAIR = 32  # so that 3% of the other pairs land in a bucket by chance
_MIN_SLOTS = 8192
_COUNT_SPREAD = 4  # a batch's first count over its last, which bounds the places checked in vain
_THREADED_COUNT = 10_000  # a merge with fewer occurrences is over before a thread has woken


@allocating
def _assign_buckets(keys: Integers, bucket_of: Buckets) -> Integers:
    """Give each key's slot a bucket, and return the keys' buckets. Keys that collide share one."""
    buckets = np.empty(len(keys), np.int64)
    for at in range(len(keys)):
        slot = slot_of(keys[at], len(bucket_of))
        if bucket_of[slot] == 0:
            bucket_of[slot] = at + 1
        buckets[at] = bucket_of[slot]
    return buckets


class Merger:
    """Iterate to get the best pair of cells, and call `merge` before taking the next."""

    def __init__(self, shards: list[Cells], counts: PairCounts, cell_count: int, pool: Executor) -> None:
        self._shards = [Shard(cells) for cells in shards]
        self._tallies = [empty_neighbours(cell_count) for _ in shards]
        self._counts = counts
        self._pool = pool
        self._size = sum(map(len, shards))
        # Of the current batch:
        self._queue: list[tuple[int, int]] = []  # (-count, key); a count may have fallen since
        self._last = (0, 0)  # every pair that the pass did not look for ranks after this
        self._pair_buckets: dict[int, int] = {}
        self._token_buckets: dict[int, int] = {}  # for the tokens that the batch has made

    def __iter__(self) -> Iterator[int]:
        self._recount()
        while self._start_batch():
            while self._queue:
                queued, key = heapq.heappop(self._queue)
                count = self._counts[key]
                if count == -queued and count >= self._counts.floor:
                    yield key
                else:
                    self._enqueue(key, count)

    def merge(self, key: int, made: int) -> None:
        left, right = pair_cells(key)
        # A pair with a token of this batch was not there at the pass, but lies in that token's bucket.
        if left in self._token_buckets:
            plan = (self._token_buckets[left], left, right, 1, made)
        elif right in self._token_buckets:
            plan = (self._token_buckets[right], right, left, -1, made)
        else:
            plan = (self._pair_buckets[key], left, right, 1, made)
        self._token_buckets[made] = plan[0]

        total = self._tallies[0]
        if self._counts[key] < _THREADED_COUNT:
            for shard in self._shards:
                shard.merge(*plan, total)
        else:
            self._in_parallel(lambda shard, tally: shard.merge(*plan, tally), self._tallies)
            for tally in self._tallies[1:]:
                move_neighbours(tally, total)
        for born in self._counts.settle(total, left, right, made, -self._last[0]):
            self._enqueue(born, self._counts[born])

    def census(self, cell_count: int) -> Integers:
        """How many cells there are of each value."""
        counts = np.zeros(cell_count, np.int64)
        for shard in self._shards:
            for start in range(0, len(shard.cells), 1 << 20):  # bincount widens its input to 8 bytes a cell
                counts += np.bincount(shard.cells[start : start + (1 << 20)], minlength=cell_count)
        return counts

    def _enqueue(self, key: int, count: int) -> None:
        """The cut: a pair stays in the batch only while it beats every pair outside."""
        if count >= self._counts.floor and (-count, key) <= self._last:
            heapq.heappush(self._queue, (-count, key))

    def _start_batch(self) -> bool:
        """Pass over the corpus to find the places of the best pairs. False if no pair is left."""
        self._in_parallel(Shard.compact)
        keys, counts = self._counts.ranked(_MAX_BATCH)
        if not len(keys) and not self._counts.complete:
            self._recount()
            keys, counts = self._counts.ranked(_MAX_BATCH)
        if not len(keys):
            return False

        # A place takes 4 bytes, so these come to half a byte for each character read.
        most_places = min(self._size // 8, sum(len(shard.cells) for shard in self._shards) // 3)
        size = int(np.sum((counts.cumsum() <= most_places) & (counts * _COUNT_SPREAD >= counts[0])))
        if size:
            keys = keys[:size].copy()
            bucket_of = np.zeros(max(_SLOTS_PER_PAIR * size, _MIN_SLOTS), np.uint16)
            buckets = _assign_buckets(keys, bucket_of).tolist()
            self._in_parallel(lambda shard: shard.locate(bucket_of, size + 1))
        else:  # the best pair is too common to list
            keys, buckets = keys[:1], [0]
        self._pair_buckets = dict(zip(keys.tolist(), buckets, strict=True))
        self._token_buckets = {}
        self._queue = list(zip((-counts[: len(keys)]).tolist(), keys.tolist(), strict=True))
        self._last = self._queue[-1]
        return True

    def _recount(self) -> None:
        self._counts.recount([shard.cells for shard in self._shards], table_bytes=self._size // 2)

    def _in_parallel(self, work: Callable[..., None], *arguments: Iterable[Any]) -> None:
        own, *others = zip(self._shards, *arguments, strict=True)
        futures = [self._pool.submit(work, *call) for call in others]
        work(*own)
        for future in futures:
            future.result()
