"""Labels for each row, and how labels for each base become labels for each token."""

from typing import Any

import numpy as np

from hf_dnatok.collating.items import as_numbers, for_torch
from hf_dnatok.core.request import Texts
from hf_dnatok.kernels.fields import Array, ix
from hf_dnatok.kernels.masking import IGNORED
from hf_dnatok.runtime.jit import jit

LABELS = "labels"


def _are_scalars(rows: Any) -> bool:
    return type(rows) in (list, tuple) and set(map(type, rows)) <= {int, float}


def sizes_of(rows: Any) -> Array:
    """The length of each row's labels, or -1 for a scalar."""
    if _are_scalars(rows):
        return np.full(len(rows), -1)
    if set(map(type, rows)) == {np.ndarray}:
        return np.array([len(row) if row.ndim else -1 for row in rows])
    sized = (hasattr(row, "__len__") and getattr(row, "ndim", 1) and not isinstance(row, str) for row in rows)
    return np.array([len(row) if has else -1 for row, has in zip(rows, sized, strict=True)], np.int64)


def lengths_of(texts: Texts) -> Array:
    if isinstance(texts, tuple):
        return np.array([len(text) if isinstance(text, str) else 0 for text in texts], np.int64)
    return texts.stops - texts.starts


def one_for_each(sizes: Array, lengths: Array, said: bool | None, unit: str, rows: Any = None) -> bool:
    """Whether rows of these `lengths` have a label for each `unit`: as was `said`, or as most of them do.

    If so, then all must. `rows` numbers them for the error.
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


def stacked(rows: Any) -> Array:
    """Labels that are for whole rows: a number or a vector each."""
    if _are_scalars(rows) and (values := np.array(rows)).dtype != object:
        return for_torch(values)
    arrays = [as_numbers(row, number, LABELS) for number, row in enumerate(rows)]
    for number, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"the labels of rows 0 and {number} have the shapes {arrays[0].shape} and {array.shape}: "
                "they must be alike, or one for each base, or in tokenized rows one for each token"
            )
    return for_torch(np.array(arrays))


@jit
def _pick(
    values: Array, edges: Array, flipped: Array, samples: Array, offsets: Array, bounds: Array, labels: Array
) -> None:
    for row, sample in enumerate(samples):
        size = edges[sample + 1] - edges[sample]
        origin, step = (edges[sample + 1] - 1, -1) if flipped[sample] else (edges[sample], 1)
        for cell in range(bounds[row], bounds[row + 1]):
            start, end = offsets[ix(cell), 0], offsets[ix(cell), 1]
            middle = origin + step * ((start + end - 1) >> 1)
            labels[ix(cell)] = values[ix(middle)] if start < end <= size else IGNORED


def token_labels(
    values: Array, edges: Array, offsets: Array, bounds: Array, reverse: Array, samples: Array = None
) -> Array:
    """For each token, the label of its middle base, or the first of two; and -100 if it has no base.

    Sequence `s` has the signed `values` from `edges[s]`, on the strand as given, and was flipped where
    `reverse` says. Row `r` is from sequence `samples[r]`, and has the `offsets` from `bounds[r]`.
    """
    if values.ndim > 1:
        picked = token_labels(np.arange(len(values)), edges, offsets, bounds, reverse, samples)
        labels = values.take(picked, axis=0, mode="clip")
        labels[picked < 0] = IGNORED
        return labels
    sequences, labels = len(edges) - 1, np.empty(len(offsets), values.dtype)
    samples = np.arange(sequences) if samples is None else samples
    arrays = (values, edges, np.broadcast_to(reverse, sequences), samples, offsets, bounds)
    _pick(*(np.require(array, None, ["C", "W"]) for array in arrays), labels)  # one kind, so one compilation
    return labels
