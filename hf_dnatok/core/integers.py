"""Batches of ids, as Python holds them, to one flat array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import Array
from hf_dnatok.runtime.gate import LISTS
from hf_dnatok.runtime.jit import allocating, c_function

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


_read_lists = allocating(_read, nogil=False)


def _on_host(values: Any) -> Any:
    return values.numpy(force=True) if hasattr(values, "is_cuda") else values


def _joined_vectors(rows: Sequence[Any], narrow: bool) -> tuple[Array, Array]:
    vectors = rows if set(map(type, rows)) == {np.ndarray} else list(map(_on_host, rows))
    kinds: set[tuple[int, Any]] = {
        (v.ndim, v.dtype) if isinstance(v, np.ndarray) else (0, None) for v in vectors
    }
    if not all(ndim == 1 and dtype.kind in "iu" for ndim, dtype in kinds):
        raise Unsupported("not rows of integers")
    wide = not narrow or any(dtype.itemsize > 1 for _, dtype in kinds)
    values = np.concatenate(vectors, dtype=np.int64 if wide else np.int16, casting="unsafe")
    return values, np.cumsum([0, *map(len, vectors)])


def flatten(rows: Any, *, narrow: bool = False) -> tuple[Array, Array]:
    """The int64 values of a matrix, or of lists or vectors of integers, and where each row starts.

    With `narrow`, vectors of single bytes give int16.
    """
    rows = _on_host(rows)
    if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "iu":
        return np.ascontiguousarray(rows, np.int64).ravel(), np.arange(len(rows) + 1) * rows.shape[1]
    if not isinstance(rows, list | tuple) or not rows:
        raise Unsupported("not a batch")
    if not isinstance(rows[0], list):
        return _joined_vectors(rows, narrow)
    held = list(rows)
    if not (LISTS.open or LISTS.ready(len(held) * len(held[0]), len(held))):
        raise Unsupported("the kernels are not ready")
    flat, bounds, good = _read_lists(id(held), len(held))
    if not (good and all(type(row[0]) is int for row in held if row)):
        raise Unsupported("not rows of integers")
    return flat, bounds
