"""Batches of ids, as Python holds them, to one flat array."""

import sys
from typing import Any

import numba
import numpy as np

from hf_dnatok.engines.jit import jit
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.formats import Array

# From Python's stable ABI. NumPy takes six times as long to read a list.
_size = numba.types.ExternalFunction("PyList_Size", numba.intp(numba.intp))
_item = numba.types.ExternalFunction("PyList_GetItem", numba.intp(numba.intp, numba.intp))
_value = numba.types.ExternalFunction("PyLong_AsLongLong", numba.int64(numba.intp))
_failed = numba.types.ExternalFunction("PyErr_Occurred", numba.intp())
_clear_error = numba.types.ExternalFunction("PyErr_Clear", numba.void())


def _read(rows: int, count: int) -> tuple[Array, Array, bool]:
    bounds = np.zeros(count + 1, np.int64)
    for row in range(count):
        bounds[row + 1] = bounds[row] + max(0, _size(_item(rows, row)))
    flat = np.empty(bounds[-1], np.int64)
    good = not _failed()
    for row in range(count if good else 0):
        values, out = _item(rows, row), flat[bounds[row] : bounds[row + 1]]
        for i in range(len(out)):
            out[i] = _value(_item(values, i))
            if out[i] == -1 and _failed():
                _clear_error()
                return flat, bounds, False
    _clear_error()
    return flat, bounds, good


_read_lists = jit(_read, nogil=False)


def _on_host(values: Any) -> Any:
    torch = sys.modules.get("torch")
    return values.numpy(force=True) if torch and isinstance(values, torch.Tensor) else values


def flatten(rows: Any) -> tuple[Array, Array]:
    """The int64 values of a matrix, or of lists or vectors of integers, and where each row starts."""
    rows = _on_host(rows)
    if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "iu":
        return np.ascontiguousarray(rows, np.int64).ravel(), np.arange(len(rows) + 1) * rows.shape[1]
    if not isinstance(rows, list | tuple) or not rows:
        raise Unsupported("not a batch")
    if isinstance(rows[0], list):
        held = list(rows)
        flat, bounds, good = _read_lists(id(held), len(held))
        if good and all(type(row[0]) is int for row in held if row):
            return flat, bounds
    else:
        vectors = [_on_host(row) for row in rows]
        if all(isinstance(v, np.ndarray) and v.ndim == 1 and v.dtype.kind in "iu" for v in vectors):
            return np.concatenate(vectors, dtype=np.int64, casting="unsafe"), np.cumsum(
                [0, *map(len, vectors)]
            )
    raise Unsupported("not rows of integers")
