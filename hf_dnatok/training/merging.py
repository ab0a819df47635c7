"""Which pair is best, and merging it, a batch of pairs to each pass over the corpus."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from hf_dnatok.runtime.jit import allocating
from hf_dnatok.training.cells import Cells, Integers, pair_cells, slot_of
from hf_dnatok.training.counts import PairCounts
from hf_dnatok.training.shard import Buckets, Shard
from hf_dnatok.training.tally import empty_tally, pour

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
        self._tallies = [empty_tally(cell_count) for _ in shards]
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
                pour(tally, total)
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
