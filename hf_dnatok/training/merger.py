"""The loop of training: merge the best pair, with a batch of pairs for each pass over the corpus.

A pass hashes the batch's pairs to buckets, and lists the places that fall in each bucket. A merge
then visits only the places of its bucket. Bucket 0 has no list, and stands for the whole corpus.
"""

import heapq
from collections.abc import Callable, Iterator
from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.engines.vectors import prefetch
from hf_dnatok.files.batch import offsets_of
from hf_dnatok.runtime.jit import allocating, jit
from hf_dnatok.training.cells import HOLE, LEFT, RIGHT, Cells, Integers, Words, pair_key, slot_of, weight_at
from hf_dnatok.training.counts import PairCounts, add_neighbour, empty_neighbours, move_neighbours

Buckets = NDArray[np.uint16]
# (anchor, other, step, made): `anchor` becomes `made` if the next token in the direction `step` is `other`.
Rule = tuple[int, int, int, int]

_BLOCK = 2048  # Cells searched at a time, so that their hits stay in the first-level cache.
_AHEAD = 16  # Places between a prefetch and its use.
_MAX_BATCH = 8192  # Pairs. A bucket's number has 16 bits.
_SLOTS_PER_PAIR, _MIN_SLOTS = 32, 8192  # With 32, 3% of all other pairs fall in a bucket by chance.
_COUNT_SPREAD = 4  # The most that a batch's first count exceeds its last by, which bounds wasted visits.
_THREADED_COUNT = 10_000  # A merge with fewer occurrences is over before a thread has woken.


@jit
def _close_holes(cells: Cells, weights: Integers) -> int:
    kept = 0
    for at, cell in enumerate(cells):
        cells[np.uint64(kept)] = cell
        if len(weights):
            weights[np.uint64(kept)] = weights[np.uint64(at)]
        kept += cell != HOLE
    return kept


@allocating
def _search(cells: Cells, bucket_of: Buckets, cursors: Integers, places: Cells) -> None:
    """Write each pair's place to `places` at its bucket's cursor. With `places` empty, only count them."""
    hits = np.empty(_BLOCK, np.int64)
    for start in range(0, len(cells) - 1, _BLOCK):
        block = cells[start : start + _BLOCK + 1]
        found = 0
        for at in range(len(block) - 1):  # No branch, as hits cannot be predicted.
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
def _next_token(cells: Cells, at: int, step: int) -> int:
    at += step
    while cells[np.uint64(at)] == HOLE:
        at += step
    return at


@jit
def _merge(
    cells: Cells, weights: Integers, places: Cells, everywhere: bool, rule: Rule, neighbours: Integers
) -> None:
    """Apply `rule` from left to right at `places`, which may be false hits, or else everywhere."""
    anchor, other, step, made = rule
    listed = neighbours[1, 0]
    near, far = (LEFT, RIGHT) if step > 0 else (RIGHT, LEFT)
    for index in range(len(cells) if everywhere else len(places)):
        at = index if everywhere else np.int64(places[np.uint64(index)])
        if index + _AHEAD < len(places):
            prefetch(cells, np.int64(places[np.uint64(index + _AHEAD)]))
        if cells[np.uint64(at)] != anchor:
            continue
        partner = _next_token(cells, at, step)
        if cells[np.uint64(partner)] != other:
            continue
        before, after = _next_token(cells, at, -step), _next_token(cells, partner, step)
        weight = weight_at(weights, at)
        listed = add_neighbour(neighbours, listed, 2 * cells[np.uint64(before)] + near, weight)
        listed = add_neighbour(neighbours, listed, 2 * cells[np.uint64(after)] + far, weight)
        cells[np.uint64(at)] = made
        cells[np.uint64(partner)] = HOLE
    neighbours[1, 0] = listed


class Partition:
    """One thread's share of the corpus, with the places of the current batch's pairs in it, by bucket."""

    def __init__(self, words: Words, cell_count: int) -> None:
        (self.cells, self.weights), self.neighbours = words, empty_neighbours(cell_count)
        self._places: Cells = np.empty(0, np.uint32 if len(self.cells) < 2**32 else np.uint64)
        self._edges: list[int] = []

    def compact(self) -> None:
        """Close the holes that merges left. That moves the cells, so the places are dropped."""
        self._places = self._places[:0].copy()
        self.cells = self.cells[: _close_holes(self.cells, self.weights)]

    def locate(self, bucket_of: Buckets, buckets: int) -> None:
        """List the places of the pairs that hash to a bucket other than 0. There must be no holes."""
        sizes = np.zeros(buckets, np.int64)
        _search(self.cells, bucket_of, sizes, self._places)
        edges = offsets_of(sizes)
        self._edges, self._places = edges.tolist(), np.empty(edges[-1], self._places.dtype)
        _search(self.cells, bucket_of, edges, self._places)

    def merge(self, bucket: int, rule: Rule, neighbours: Integers) -> None:
        places = self._places[self._edges[bucket] : self._edges[bucket + 1]] if bucket else self._places[:0]
        _merge(self.cells, self.weights, places, not bucket, rule, neighbours)


@jit
def _assign_buckets(keys: Integers, bucket_of: Buckets, buckets: Integers) -> None:
    """Give each key's slot a bucket, and write the keys' `buckets`. Keys that collide share one."""
    for at in range(len(keys)):
        slot = slot_of(keys[at], len(bucket_of))
        buckets[at] = bucket_of[slot] = bucket_of[slot] or at + 1


class Merger:
    """Yields the best pair as (left cell, right cell, count). Call `merge` before taking the next."""

    def __init__(self, corpus: list[Words], counts: PairCounts, cell_count: int, pool: Executor) -> None:
        self._parts = [Partition(words, cell_count) for words in corpus]
        self._counts, self._pool, self._size = counts, pool, sum(len(words.cells) for words in corpus)
        self._queue: list[tuple[int, int]] = []  # A heap of (-count, key). A count may have fallen since.
        self._last = (0, 0)  # The batch's worst pair at its start. All pairs outside it rank lower.
        self._pair_buckets: dict[int, int] = {}
        self._token_buckets: dict[int, int] = {}  # The buckets of the tokens that this batch has made.

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        while self._start_batch():
            while self._queue:
                queued, key = heapq.heappop(self._queue)
                count = self._counts[key]
                if count == -queued and count >= self._counts.floor:
                    yield *divmod(key, 1 << 32), count
                else:
                    self._enqueue(key, count)

    def merge(self, left: int, right: int, count: int, made: int) -> None:
        """Replace each occurrence of a pair with the cell `made`, and update the counts."""
        # A new token takes its anchor's place. So a pair that did not exist at the pass is found by
        # anchoring on its new token, in that token's bucket.
        buckets = self._token_buckets
        rule = (right, left, -1, made) if right in buckets and left not in buckets else (left, right, 1, made)
        bucket = buckets[rule[0]] if rule[0] in buckets else self._pair_buckets[left << 32 | right]
        buckets[made] = bucket
        neighbours = self._parts[0].neighbours
        if count < _THREADED_COUNT:
            for part in self._parts:
                part.merge(bucket, rule, neighbours)
        else:
            self._in_parallel(lambda part: part.merge(bucket, rule, part.neighbours))
            for part in self._parts[1:]:
                move_neighbours(part.neighbours, neighbours)
        for pair in self._counts.update(neighbours, left, right, made, -self._last[0]):
            self._enqueue(*pair)

    def compact(self) -> int:
        """End the batch and close all holes. Return the number of cells that remain."""
        self._in_parallel(Partition.compact)
        return sum(len(part.cells) for part in self._parts)

    def _enqueue(self, key: int, count: int) -> None:
        """Keep a pair in the batch, but only while it beats every pair outside."""
        if count >= self._counts.floor and (-count, key) <= self._last:
            heapq.heappush(self._queue, (-count, key))

    def _start_batch(self) -> bool:
        """Pass over the corpus to find the places of the best pairs. Return False if no pair is left."""
        remaining = self.compact()
        keys, counts = self._counts.best(_MAX_BATCH)
        if not len(keys) and not self._counts.complete:
            corpus = [Words(part.cells, part.weights) for part in self._parts]
            self._counts.recount(corpus, table_bytes=self._size // 2)
            keys, counts = self._counts.best(_MAX_BATCH)
        if not len(keys):
            return False

        # A place takes 4 bytes, so these come to half a byte for each character read. A weighted count says
        # little about the number of places, which then take less memory than the weights do.
        most_places = np.inf if len(self._parts[0].weights) else min(self._size // 8, remaining // 3)
        size = int(np.sum((counts.cumsum() <= most_places) & (counts * _COUNT_SPREAD >= counts[0])))
        keys = keys[: max(size, 1)].copy()
        batch, buckets = keys.tolist(), np.zeros_like(keys)
        if size:  # Otherwise the best pair has too many places to list, and keeps bucket 0.
            bucket_of = np.zeros(max(_SLOTS_PER_PAIR * size, _MIN_SLOTS), np.uint16)
            _assign_buckets(keys, bucket_of, buckets)
            self._in_parallel(lambda part: part.locate(bucket_of, size + 1))
        self._pair_buckets, self._token_buckets = dict(zip(batch, buckets.tolist(), strict=True)), {}
        self._queue = list(zip((-counts[: len(batch)]).tolist(), batch, strict=True))
        self._last = self._queue[-1]
        return True

    def _in_parallel(self, work: Callable[[Partition], None]) -> None:
        others = self._pool.map(work, self._parts[1:])
        work(self._parts[0])
        list(others)
