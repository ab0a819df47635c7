"""Batches whose rows lie end to end: reading them from lists, and padding them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.engines.cpu import CPU
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import ATTENTION, IDS, OUTPUTS
from hf_dnatok.runtime.gate import LISTS
from hf_dnatok.runtime.jit import allocating, c_function

_FILLS = {key: output.fill for key, output in OUTPUTS.items()}
_PADDED_TYPES = frozenset(map(np.dtype, (np.int8, np.int32, np.int64, np.float32)))  # compiled ahead of time


class FlatColumn(NamedTuple):
    """One key of a batch. Row `r` is `values[bounds[r]:bounds[r + 1]]`."""

    values: Array
    bounds: Array


@dataclass(slots=True)
class FlatBatch:
    """A batch on the host. For each key of `per_token`, row `r` has the values from `bounds[r]`."""

    per_token: dict[str, Array]
    bounds: Array
    per_row: dict[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    def add(self, key: str, column: FlatColumn) -> None:
        """Add a column, which must have a value for each token."""
        if not np.array_equal(column.bounds, self.bounds):
            found = np.diff(column.bounds)
            row = np.argmax(found != self.lengths)
            raise ValueError(f"row {row} has {self.lengths[row]} {IDS} but {found[row]} values of {key}")
        self.per_token[key] = column.values

    def keep(self, kept: Array) -> None:
        """Drop the tokens for which `kept` is false."""
        self.per_token = {key: values[kept] for key, values in self.per_token.items()}
        self.bounds = self.bounds - np.flatnonzero(~kept).searchsorted(self.bounds)

    def rows(self, start: int, stop: int | None = None) -> "FlatBatch":
        """Return a view of the rows from `start` to `stop`."""
        bounds = self.bounds[start : None if stop is None else stop + 1]
        return FlatBatch(
            {key: values[bounds[0] : bounds[-1]] for key, values in self.per_token.items()},
            bounds - bounds[0],
            {key: values[start:stop] for key, values in self.per_row.items()},
        )

    def padded(
        self, width: int, left: bool, fills: Mapping[str, Any], with_mask: bool = False
    ) -> dict[str, Array]:
        """Return each key as a matrix of int64 or float32, and then `per_row`.

        Padding has the key's value in `fills`, or else its `fill` in OUTPUTS, or else 0. `with_mask` adds an
        attention mask if there is none.
        """
        starts, lengths = self.bounds[:-1], self.lengths
        full, matrices = self.bounds[-1] == len(self) * width, {}
        for key, values in self.per_token.items():
            if full and values.dtype == _wide_type(values):
                matrices[key] = values.reshape(len(self), width, *values.shape[1:])
            else:
                fill = fills.get(key, _FILLS.get(key)) or 0
                matrices[key] = _pad(values, starts, lengths, width, left, fill)
        if with_mask and ATTENTION not in matrices:
            matrices[ATTENTION] = _pad(np.ones(width, np.int8), starts * 0, lengths, width, left, 0)
        return matrices | self.per_row


def _pad_rows(
    first: int,
    last: int,
    thread: int,
    values: Array,
    starts: Array,
    lengths: Array,
    left: bool,
    fill: Any,
    out: Array,
) -> None:
    """Copy each row of `values` to one side of a row of `out`, and fill the rest. An item is a row."""
    for row in range(first, last):
        source, spare = values[starts[row] : starts[row] + lengths[row]], out.shape[1] - lengths[row]
        target = out[row, spare:] if left else out[row]
        padding = out[row, :spare] if left else out[row, lengths[row] :]
        for i in range(len(source)):
            target[i] = source[i]
        for i in range(len(padding)):
            padding[i] = fill


def _pad(values: Array, starts: Array, lengths: Array, width: int, left: bool, fill: Any) -> Array:
    """Return ranges of `values` as the rows of an int64 or float32 matrix. A value may be a vector."""
    values = values if values.dtype in _PADDED_TYPES else widened(values)
    out = _empty((len(starts), width, *values.shape[1:]), _wide_type(values))
    if (size := math.prod(values.shape[1:])) != 1:
        starts, lengths = starts * size, lengths * size
    cells = out.reshape(len(out), width * size)
    arguments = values.ravel(), starts, lengths, bool(left), int(fill), cells
    if LISTS.open or LISTS.ready(out.size, len(out)):
        CPU.run(_pad_rows, len(out), out.size // 2, *arguments)
    else:  # it is not compiled yet
        _pad_rows(0, len(out), 0, *arguments)
    return out


def _empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return `np.empty` in memory from the engine's pool, which costs no page faults."""
    return CPU.empty(math.prod(shape), dtype).reshape(shape)


def _wide_type(values: Array) -> Any:
    return np.float32 if values.dtype.kind == "f" else np.int64


def rounded_up(width: int, multiple: int | None) -> int:
    return width + -width % (multiple or 1)


# Lists are read through Python's C API, since NumPy takes six times as long.
_size = c_function("PyList_Size", "intp", "intp")
_item = c_function("PyList_GetItem", "intp", "intp", "intp")
_value = c_function("PyLong_AsLongLong", "int64", "intp")
_failed = c_function("PyErr_Occurred", "intp")
_clear_error = c_function("PyErr_Clear", "void")


def _read(rows: int, count: int) -> tuple[Array, Array, bool]:
    """Read the list of lists at the address `rows`. Return the values, the bounds, and whether it could."""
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


def to_numpy(values: Any) -> Any:
    """Return a torch tensor as a NumPy array, and anything else as it is."""
    return values.numpy(force=True) if hasattr(values, "is_cuda") else values


def _joined(rows: Sequence[Array], dtype: Any) -> FlatColumn:
    bounds = np.array([0, *itertools.accumulate(map(len, rows))])
    filled = list(filter(len, rows)) or [np.zeros(0)]
    values = _empty((bounds.item(-1), *filled[0].shape[1:]), dtype)
    return FlatColumn(np.concatenate(filled, out=values, casting="unsafe"), bounds)


def _join_vectors(rows: Sequence[Any], narrow: bool) -> FlatColumn:
    vectors = rows if set(map(type, rows)) == {np.ndarray} else list(map(to_numpy, rows))
    kinds: set[Any] = {(v.ndim, v.dtype) if isinstance(v, np.ndarray) else (0, None) for v in vectors}
    if not all(ndim == 1 and dtype.kind in "iu" for ndim, dtype in kinds):
        raise Unsupported("not rows of integers")
    dtype = np.result_type(np.int8, *(dtype for _, dtype in kinds))
    return _joined(vectors, dtype if narrow and dtype.itemsize <= 2 else np.int64)


def flatten_integers(rows: Any, *, narrow: bool = False) -> FlatColumn:
    """Join a matrix, or lists or vectors of integers, as int64. Anything else raises `Unsupported`.

    With `narrow`, vectors that fit int8 or int16 are joined in that type.
    """
    rows = to_numpy(rows)
    if isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "iu":
        bounds = np.arange(len(rows) + 1) * rows.shape[1]
        return FlatColumn(np.ascontiguousarray(rows, np.int64).ravel(), bounds)
    if not isinstance(rows, list | tuple) or not rows:
        raise Unsupported("not a batch")
    if not isinstance(rows[0], list):
        return _join_vectors(rows, narrow)
    held = list(rows)
    if not (LISTS.open or LISTS.ready(len(held) * len(held[0]), len(held))):
        raise Unsupported("the kernels are not ready")
    values, bounds, good = _read_lists(id(held), len(held))
    if not (good and all(type(row[0]) is int for row in held if row)):
        raise Unsupported("not rows of integers")
    return FlatColumn(values, bounds)


def as_numbers(value: Any, row: int, key: str) -> Array:
    """Return one row's value of `key` as an array, or raise if it is not made of numbers."""
    array = value
    if type(value) is not np.ndarray:
        array = np.asarray(value.as_py() if hasattr(value, "as_py") else to_numpy(value))
    if array.dtype.kind not in "biuf":
        raise TypeError(f"row {row} must have numbers as its {key}, not {value!r:.80}")
    return array


def widened(values: Array) -> Array:
    """Return `values` as int64 or float32, the types that torch's embeddings and losses take."""
    if values.dtype == (dtype := _wide_type(values)):
        return values
    wide = _empty(values.shape, dtype)
    wide[...] = values
    return wide


def flatten(rows: Any, key: str, *, narrow: bool = False) -> FlatColumn:
    """Join rows of numbers, or of equally long vectors, as int64 or float32. `key` names them in errors."""
    try:
        return flatten_integers(rows, narrow=narrow)
    except Unsupported:
        arrays = [as_numbers(row, number, key) for number, row in enumerate(rows)]
    filled = [array for array in arrays if array.size]
    vector = filled[0].shape[1:] if filled else ()
    for number, array in enumerate(arrays):
        if not array.ndim or (array.shape[1:] != vector and array.size):
            raise ValueError(f"row {number} has {key} of the shape {array.shape}, which is not that of a row")
    kinds = {array.dtype.kind for array in filled}
    return _joined(arrays, np.float32 if "f" in kinds else np.int8 if narrow and kinds == {"b"} else np.int64)
