"""The items of one batch, whatever their kind, read as columns."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hf_dnatok.core.integers import flatten
from hf_dnatok.core.request import Texts
from hf_dnatok.errors import Unsupported
from hf_dnatok.files.header import Wanted
from hf_dnatok.hf.flat import read_texts, sequence_of
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import IDS
from hf_dnatok.passes.rows import from_ranges

LABEL_COLUMNS = ("labels", "label")
KEEP_COLUMNS = (
    "Trainer removes the columns that the model does not take: "
    "set remove_unused_columns=False in TrainingArguments"
)
_SEQUENCE = "sequence"


class Items:
    """Sequences, records, dicts, `(sequence, label)` tuples or rows of ids; or a dict of columns."""

    def __init__(self, items: Any, column: str | None = None) -> None:
        if isinstance(items, str | bytes):
            raise TypeError("a batch must be a list of sequences, not one string")
        if not len(items):
            raise ValueError("the batch is empty")
        self._items, self._column = items, column
        self._columns: Mapping[str, Any] = {}  # unless they are read from the dicts when asked for
        if isinstance(items, Mapping):
            self._columns = items
        elif hasattr(items, "bases") or hasattr(items, "null_count"):  # of `GenomeWindows`, or of Arrow
            self._columns, self._column = {_SEQUENCE: items}, None
        elif not isinstance(items[0], Mapping):
            self._columns, self._column = _columns_of(items), None
        self.keys = list(self._columns or items[0])

    def get(self, key: str) -> Any:
        """A column, or None."""
        if self._columns or key not in self.keys:
            return self._columns.get(key)
        try:
            return [item[key] for item in self._items]
        except (KeyError, TypeError, IndexError):
            row = next(
                n for n, item in enumerate(self._items) if not isinstance(item, Mapping) or key not in item
            )
            raise ValueError(f"row {row} has no {key!r}, though row 0 has") from None

    @property
    def tokenized(self) -> bool:
        """Ids are preferred to a sequence column that was not asked for, of which they may be one window."""
        return IDS in self.keys and self._column is None

    def texts(self) -> Texts:
        name = Wanted(self._column).named(list(map(str, self.keys)))
        if name is None:
            raise ValueError(
                f"the items have no column {self._column or _SEQUENCE!r}, only {self.keys}. {KEEP_COLUMNS}. "
                "If the sequences are in one of these, name it with column="
            )
        rows = self.get(name)
        if hasattr(rows, "bases"):
            return from_ranges(rows.bases, rows.offsets[:-1], rows.offsets[1:])
        return read_texts(rows)

    def labels(self) -> Any:
        """The column of labels, unless there is none or it is all None, as in a test split."""
        rows = next((rows for key in LABEL_COLUMNS if (rows := self.get(key)) is not None), None)
        return None if rows is None or all(row is None for row in rows) else rows


def is_labelled(item: Any) -> bool:
    """Whether it is a sequence and its label. A pair of strings looks the same."""
    return isinstance(item, list | tuple) and len(item) == 2 and sequence_of(item[0]) is not None


def _columns_of(items: Any) -> dict[str, Any]:
    first = items[0]
    if isinstance(first, bytes) or sequence_of(first) is not None:
        labels = {
            key: [getattr(item, key, None) for item in items] for key in LABEL_COLUMNS if hasattr(first, key)
        }
        return {_SEQUENCE: items, **labels}
    if is_labelled(first):
        if (row := next((n for n, item in enumerate(items) if not is_labelled(item)), None)) is not None:
            raise TypeError(f"row {row} must be a sequence and its label, as row 0 is")
        return dict(zip((_SEQUENCE, LABEL_COLUMNS[0]), zip(*items, strict=True), strict=True))
    return {IDS: items}


def as_numbers(value: Any, row: int, key: str) -> Array:
    array = value.numpy(force=True) if hasattr(value, "is_cuda") else np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"row {row} must have numbers as its {key}, not {value!r:.80}")
    return array


def for_torch(values: Array) -> Array:
    """In the types that torch's losses take."""
    return values.astype(np.float32 if values.dtype.kind == "f" else np.int64, copy=False)


def joined(rows: Any, key: str, *, narrow: bool = False) -> tuple[Array, Array]:
    """Rows of numbers end to end, as int64 or float32, and where each starts. See `flatten` for `narrow`."""
    with contextlib.suppress(Unsupported):
        return flatten(rows, narrow=narrow)
    arrays = [as_numbers(row, number, key) for number, row in enumerate(rows)]
    filled = [array for array in arrays if array.size]
    for number, array in enumerate(arrays):
        if not array.ndim or (array.size and array.shape[1:] != filled[0].shape[1:]):
            raise ValueError(f"row {number} has {key} of the shape {array.shape}, which is not that of a row")
    values = np.concatenate(filled) if filled else np.zeros(0, np.int64)
    return for_torch(values), np.cumsum([0, *map(len, arrays)])
