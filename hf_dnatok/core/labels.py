"""How labels for each base become labels for each token."""

import numpy as np

from hf_dnatok.core.flat import FlatBatch, FlatColumn
from hf_dnatok.kernels.fields import Array, ix
from hf_dnatok.kernels.masking import IGNORED
from hf_dnatok.passes.outputs import OFFSETS, SAMPLES
from hf_dnatok.runtime.jit import jit

LABELS = "labels"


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


@jit
def _pick_middles(
    values: Array, edges: Array, flipped: Array, samples: Array, offsets: Array, bounds: Array, labels: Array
) -> None:
    for row, sample in enumerate(samples):
        size = edges[sample + 1] - edges[sample]
        origin, step = (edges[sample + 1] - 1, -1) if flipped[sample] else (edges[sample], 1)
        for cell in range(bounds[row], bounds[row + 1]):
            start, end = offsets[ix(cell), 0], offsets[ix(cell), 1]
            middle = origin + step * ((start + end - 1) >> 1)
            labels[ix(cell)] = values[ix(middle)] if start < end <= size else IGNORED


def token_labels(base_labels: FlatColumn, batch: FlatBatch, reverse: Array) -> Array:
    """Give each token the label of its middle base, or of the first of two, and -100 if it has no base.

    `base_labels` are of a signed type, and follow the sequences as given. `batch` has their offsets and
    samples, from after they were flipped where `reverse` says.
    """
    values, edges = base_labels
    if values.ndim > 1:
        picked = token_labels(FlatColumn(np.arange(len(values)), edges), batch, reverse)
        labels = values.take(picked, axis=0, mode="clip")
        labels[picked < 0] = IGNORED
        return labels
    offsets, flipped = batch.per_token[OFFSETS], np.broadcast_to(reverse, len(edges) - 1)
    labels, arrays = np.empty(len(offsets), values.dtype), (values, edges, flipped, batch.per_row[SAMPLES])
    # Numba would compile again for a read-only or a strided array.
    _pick_middles(*(np.require(a, None, ["C", "W"]) for a in (*arrays, offsets, batch.bounds)), labels)
    return labels
