"""How labels for each base become labels for each token."""

import math
from typing import NamedTuple

import numpy as np

from hf_dnatok.core.flat import FlatBatch, FlatColumn
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.kernels.fields import Array, ix
from hf_dnatok.kernels.masking import IGNORED
from hf_dnatok.passes.outputs import OFFSETS, SAMPLES
from hf_dnatok.runtime.jit import inlined, jit

LABELS = "labels"
MIDDLE, MAX, MEAN, UNPOOLED = "middle", "max", "mean", "none"
POOLINGS = (None, MIDDLE, MAX, MEAN, UNPOOLED)
_WORK_PER_TOKEN = 4  # pooling a token's labels takes about as long as scanning this many bytes
_STRETCH = 32  # labels that are searched at once for the end of a run


def one_for_each(sizes: Array, lengths: Array, said: bool | None, unit: str, rows: Array = None) -> bool:
    """Return whether rows with `sizes` labels have one for each of their `lengths` bases or tokens.

    Unless the user has `said` so, most rows decide, and then all must agree. `rows` numbers them for errors.
    """
    agree = sizes == lengths
    if not (2 * agree.sum() > len(agree) if said is None else said):
        return False
    if not agree.all():
        bad = int(agree.argmin())
        found = f"{sizes[bad]} labels" if sizes[bad] >= 0 else "no list of labels"
        raise ValueError(
            f"row {bad if rows is None else rows[bad]} has {lengths[bad]} {unit}s but {found}. "
            f"If the labels are not one for each {unit}, pass base_labels=False"
        )
    return True


class _Tokens(NamedTuple):
    """Where the tokens of a batch lie among the labels of its bases."""

    bounds: Array  # of the rows, among the tokens
    origins: Array  # for each row, where the label of the base that is read first is
    steps: Array  # for each row, 1, or -1 if it was flipped
    sizes: Array  # for each row, the number of bases
    offsets: Array  # the bases that each token spells
    owned: Array  # those that `base_to_token` gives it, which are fewer where k-mers overlap


def _locate(edges: Array, batch: FlatBatch, reverse: Array, overlapping: bool) -> _Tokens:
    samples = batch.per_row[SAMPLES]
    owned = offsets = batch.per_token[OFFSETS]
    if overlapping:  # a k-mer takes over from the one before it at its middle base
        starts, ends = offsets.T
        follows = np.flatnonzero((starts[1:] < ends[:-1]) & (starts[1:] < ends[1:])) + 1
        follows, owned = follows[~np.isin(follows, batch.bounds)], offsets.copy()
        owned[follows, 0] = owned[follows - 1, 1] = (starts[follows] + ends[follows] - 1) >> 1
    origins, stops, steps = edges[samples], edges[1:][samples], np.ones(len(samples), np.int64)
    sizes = stops - origins
    if reverse is not False:
        flipped = np.full(len(edges) - 1, reverse)[samples]
        origins[flipped], steps[flipped] = stops[flipped] - 1, -1
    return _Tokens(batch.bounds, origins, steps, sizes, offsets, owned)


@inlined
def _middle(offsets: Array, cell: int) -> int:
    """Return a token's middle base, or of two the first."""
    return (offsets[ix(cell), 0] + offsets[ix(cell), 1] - 1) >> 1


@inlined
def _pick_middles(values: Array, tokens: _Tokens, row: int, labels: Array) -> bool:
    """Give each token of a row the label of its middle base. Return whether any token has other bases."""
    origin, step, size, longer = tokens.origins[row], tokens.steps[row], tokens.sizes[row], False
    for cell in range(tokens.bounds[row], tokens.bounds[row + 1]):
        start, end = tokens.offsets[ix(cell), 0], tokens.offsets[ix(cell), 1]
        middle = origin + step * _middle(tokens.offsets, cell)
        labels[ix(cell)] = values[ix(middle)] if start < end <= size else IGNORED
        longer |= end - start > 1
    return longer


def _pool(
    first: int, last: int, thread: int, values: Array, tokens: _Tokens, mean: bool, labels: Array
) -> None:
    """Write the mean or the maximum of the labels of each token's bases, leaving out those that are -100."""
    bounds, origins, steps, sizes, _, owned = tokens
    for row in range(first, last):
        if not _pick_middles(values, tokens, row, labels):  # each token is one base, and has its label
            continue
        origin, step, size = origins[row], steps[row], sizes[row]
        for cell in range(bounds[row], bounds[row + 1]):
            pooled, count = 0.0 if mean else -np.inf, 0
            for base in range(owned[ix(cell), 0], min(owned[ix(cell), 1], size)):
                value = values[ix(origin + step * base)]
                if value != IGNORED:
                    pooled, count = pooled + value if mean else np.maximum(pooled, value), count + 1
            labels[ix(cell)] = IGNORED if not count else pooled / count if mean else pooled


@inlined
def _end_of_run(values: Array, origin: int, step: int, start: int, stop: int) -> int:
    """Return the first base after `start` that has another label, or `stop`."""
    kind, end = values[ix(origin + step * start)], start + 1
    others = end + 3 < stop and values[ix(origin + step * (end + 3))] != kind  # so the run is short
    while end + _STRETCH <= stop and not others:
        lowest = origin + end if step > 0 else origin - end - _STRETCH + 1
        for place in range(lowest, lowest + _STRETCH):  # no early exit, so that the loop vectorizes
            others |= values[ix(place)] != kind
        end += 0 if others else _STRETCH
    while end < stop and values[ix(origin + step * end)] == kind:
        end += 1
    return end


@inlined
def _is_free(label: int) -> bool:
    """Return whether a label is no feature's."""
    return (label == 0) | (label == IGNORED)


@inlined
def _claim_token(
    kind: int, start: int, end: int, first: int, last: int, tokens: _Tokens, labels: Array
) -> bool:
    """Give a feature the free token from `first` to `last` that it overlaps most, unless it holds a middle.

    Return whether it is crowded out: it holds none, and no token that it overlaps is free.
    """
    best, most, has_middle = -1, 0, False
    for cell in range(first, last + 1):
        overlap = min(end, tokens.owned[ix(cell), 1]) - max(start, tokens.owned[ix(cell), 0])
        middle = _middle(tokens.offsets, cell)
        has_middle |= (overlap > 0) & (start <= middle) & (middle < end)
        better = (overlap > most) & _is_free(labels[ix(cell)])
        best, most = (cell, overlap) if better else (best, most)
    if best >= 0 and not has_middle:
        labels[ix(best)] = kind
    return best < 0 and not has_middle


@jit  # Inlined, it takes twice as long where the labels change at every base.
def _keep_features(values: Array, tokens: _Tokens, row: int, counting: bool, labels: Array) -> int:
    """Give a token to each feature of a row that holds no token's middle base. Return how many got none.

    A feature is a run of one class other than 0. If it holds no middle base, it overlaps at most two tokens.
    Without `counting`, only the runs that overlap a free token are looked at, so the number is too low.
    """
    origin, step, offsets, owned = tokens.origins[row], tokens.steps[row], tokens.offsets, tokens.owned
    first, last = tokens.bounds[row], tokens.bounds[row + 1] - 1
    while first < last and owned[first, 0] == owned[first, 1]:  # special tokens and padding
        first += 1
    while first < last and owned[last, 0] == owned[last, 1]:
        last -= 1
    # `end` is where the last run that was found ends.
    cell, end, stop, crowded = first, owned[first, 0], min(owned[last, 1], tokens.sizes[row]), 0
    while end < stop:
        # Go to the next token that is free, or any if counting, and that has bases from `end` on.
        while cell <= last and owned[ix(cell), 1] <= end:
            cell += 1
        while not counting and cell <= last and not _is_free(labels[ix(cell)]):
            cell += 1
        if cell > last or owned[ix(cell), 0] >= stop:
            break
        start, before = max(end, owned[ix(cell), 0]), max(cell - 1, first)
        kind, floor = values[ix(origin + step * start)], max(end, _middle(offsets, before))
        # The run may begin in the token before, where it matters only back to that token's middle.
        while start > floor and values[ix(origin + step * (start - 1))] == kind:
            start -= 1
        end = _end_of_run(values, origin, step, start, stop)
        if not _is_free(kind):
            crowded += _claim_token(kind, start, end, before, min(cell + 1, last), tokens, labels)
    return crowded


@jit
def _classify(values: Array, tokens: _Tokens, keep_features: bool, counting: bool, labels: Array) -> int:
    """Write the label of each token's middle base, or of a feature that needs the token.

    Return the number of features that got none.
    """
    crowded = 0
    for row in range(len(tokens.sizes)):
        if _pick_middles(values, tokens, row, labels) and keep_features:
            crowded += _keep_features(values, tokens, row, counting, labels)
    return crowded


def _one_track(values: Array, tokens: _Tokens, pooling: str | None, counting: bool) -> tuple[Array, int]:
    values = np.require(values, None, ["C", "W"])  # or Numba would compile again
    labels = CPU.empty(len(tokens.offsets), values.dtype)
    if pooling in (MAX, MEAN):
        rows, work = len(tokens.sizes), _WORK_PER_TOKEN * len(labels)
        CPU.run(_pool, rows, work, values, tokens, pooling == MEAN, labels)
        return labels, 0
    return labels, _classify(values, tokens, not pooling, counting, labels)


def token_labels(
    base_labels: FlatColumn,
    batch: FlatBatch,
    reverse: Array,
    pooling: str | None,
    overlapping: bool,
    counting: bool,
) -> tuple[Array, int]:
    """Return each token's label, or -100 if it has no base, and the number of features that got no token.

    That number is complete only with `counting`, which takes longer.
    `base_labels` are of a signed type, and follow the sequences as given. `batch` has their offsets and
    samples, from after they were flipped where `reverse` says. A vector for each base is pooled by column.
    """
    values, edges = base_labels
    if values.dtype.kind == "f":
        pooling = pooling or MEAN
    elif pooling == MEAN:
        values = values.astype(np.float32)
    tokens = _locate(edges, batch, reverse, overlapping)
    if values.ndim == 1:
        return _one_track(values, tokens, pooling, counting)
    columns = values.reshape(len(values), math.prod(values.shape[1:])).T
    labels, crowded = zip(*(_one_track(column, tokens, pooling, counting) for column in columns), strict=True)
    return np.stack(labels, 1).reshape(-1, *values.shape[1:]), sum(crowded)


@jit
def _copy_unpooled(values: Array, firsts: Array, tokens: Array, bounds: Array, labels: Array) -> None:
    for row, first in enumerate(firsts):
        for cell in range(bounds[row], bounds[row + 1]):
            for column in range(labels.shape[1]):
                known = tokens[ix(cell)] >= 0
                labels[ix(cell), column] = (
                    values[ix(first + cell - bounds[row]), column] if known else IGNORED
                )


def unpooled_labels(base_labels: FlatColumn, samples: Array, base_to_token: FlatColumn) -> Array:
    """Return the label for each cell of `base_to_token`, or -100 where that has no token."""
    (values, edges), (tokens, bounds) = base_labels, base_to_token
    table = np.require(values.reshape(len(values), math.prod(values.shape[1:])), None, ["C", "W"])
    labels = CPU.empty(len(tokens) * table.shape[1], values.dtype).reshape(-1, table.shape[1])
    _copy_unpooled(table, edges[samples], tokens, bounds, labels)
    return labels.reshape(len(tokens), *values.shape[1:])
