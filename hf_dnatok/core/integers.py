"""Batches of ids, as Python holds them, to one flat array."""

import sys
from typing import Any

import numpy as np

from hf_dnatok.engines.jit import c_function, jit
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.formats import Array
from hf_dnatok.startup import LISTS

# NumPy takes six times as long to read a list.
_size = c_function("PyList_Size", "intp", "intp")
_item = c_function("PyList_GetItem", "intp", "intp", "intp")
_value = c_function("PyLong_AsLongLong", "int64", "intp")
_failed = c_function("PyErr_Occurred", "intp")
_clear_error = c_function("PyErr_Clear", "void")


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
        if not (LISTS.open or LISTS.ready(len(held) * len(held[0]), len(held))):
            raise Unsupported("the kernels are not ready")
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
