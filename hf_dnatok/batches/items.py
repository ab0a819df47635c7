"""The items of one batch, whatever their kind, read as columns of sequences, ids and labels."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.core.containers import holds_records, is_record, read_rows, refuse_table, sequence_of
from hf_dnatok.core.flat import FlatColumn, as_numbers, flatten, flatten_integers, to_numpy, widened
from hf_dnatok.core.labels import LABELS, POOLINGS, one_for_each
from hf_dnatok.core.request import Texts, lengths_of
from hf_dnatok.errors import Unsupported
from hf_dnatok.files.header import Wanted
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import IDS

LABEL_COLUMNS = (LABELS, "label")
KEEP_COLUMNS = (
    "Trainer removes the columns that the model does not take: "
    "set remove_unused_columns=False in TrainingArguments"
)
_SEQUENCE = "sequence"
_BINS, _MULTI_HOT, _CLASSES = "bins", "multi_hot", "classes"


@dataclass(frozen=True)
class LabelOptions:
    """What the user has said of the labels, in the options of `DNACollator`."""

    base_labels: bool | None = None
    pooling: str | None = None
    vector_labels: str | None = None

    def __post_init__(self) -> None:
        allowed = (None, True, False), POOLINGS, (None, _BINS, _MULTI_HOT, _CLASSES)
        for (name, value), choices in zip(vars(self).items(), allowed, strict=True):
            if value not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        if (self.base_labels or self.pooling) and (self.base_labels is False or self.vector_labels):
            raise ValueError(
                "base_labels=True and pooling are for labels of bases, so they do not go with "
                "base_labels=False or vector_labels, which are for labels of whole rows"
            )

    @property
    def for_bases(self) -> bool | None:
        """Whether the labels are one for each base, or None if they must show it."""
        return True if self.pooling else False if self.vector_labels else self.base_labels

    def flip_bins(self, labels: Any, reverse: Array) -> None:
        """Reverse, in place, the labels of the rows that `reverse` marks, if they are bins."""
        if self.vector_labels == _BINS and labels is not None:
            flipped = np.full(len(labels), reverse)
            labels[flipped] = labels[flipped, ::-1]

    def require_whole_rows(self, truncated: Any) -> None:
        """Raise if the labels are bins, and rows may be cut short."""
        if truncated and self.vector_labels == _BINS:
            raise ValueError(
                'vector_labels="bins" does not go with truncation, after which the bins would not line up '
                "with the bases: pass truncation=False"
            )


def sequence_column(names: list[str], column: str | None, advice: str = "") -> str:
    """Return `column` as `names` spell it or, if that is None, the first of the usual names for sequence."""
    if (name := Wanted(column).named(names)) is None:
        raise ValueError(
            f"there is no column {column or _SEQUENCE!r}, only {names}. {advice}"
            "If the sequences are in one of these, name it with column="
        )
    return name


def _by_position(rows: Any) -> Any:
    """Return rows that can be indexed from 0. A pandas column would take that 0 for a row's name."""
    refuse_table(rows)
    return list(rows) if hasattr(rows, "iloc") else rows


class Items:
    """Sequences, records, dicts, `(sequence, label)` tuples or rows of ids; or a dict of columns."""

    def __init__(self, items: Any, column: str | None = None) -> None:
        if isinstance(items, str | bytes):
            raise TypeError("a batch must be a list of sequences, not one string")
        if not isinstance(items, Mapping):
            items = _by_position(items) if hasattr(items, "__len__") else list(items)
        if not len(items):
            raise ValueError("the batch is empty")
        self._items, self._column = items, column
        self._columns: Mapping[str, Any] = {}  # empty for dicts, which are read when a column is asked for
        if isinstance(items, Mapping):
            self._columns = items
        elif hasattr(items, "null_count") or (type(items) not in (list, tuple) and holds_records(items)):
            self._columns, self._column = {_SEQUENCE: items}, None  # an Arrow array, or windows of a genome
            if hasattr(items, LABELS):
                self._columns = {_SEQUENCE: items, LABELS: items.labels}
        elif not isinstance(items[0], Mapping):
            self._columns, self._column = _columns_of(items), None
        self.keys = list(self._columns or items[0])

    def get(self, key: str) -> Any:
        """Return a column, or None."""
        if self._columns or key not in self.keys:
            return _by_position(self._columns.get(key))
        try:
            return [item[key] for item in self._items]
        except (KeyError, TypeError, IndexError):
            lacking = (not isinstance(item, Mapping) or key not in item for item in self._items)
            raise ValueError(f"row {list(lacking).index(True)} has no {key!r}, though row 0 has") from None

    @property
    def tokenized(self) -> bool:
        """Whether to use the ids. They win over a sequence column, of which they may be only one window."""
        return IDS in self.keys and self._column is None

    def sequences(self) -> Texts:
        name = _SEQUENCE
        if self._column or name not in self.keys:
            name = sequence_column(list(map(str, self.keys)), self._column, f"{KEEP_COLUMNS}. ")
        return read_rows(self.get(name))[0]

    def labels(self, rows: Texts | Array, options: LabelOptions) -> FlatColumn | Array:
        """Return the labels: flat if there is one for each base or token, else stacked, or None.

        `rows` is the sequences, or the number of tokens in each row.
        """
        labels = next((found for key in LABEL_COLUMNS if (found := self.get(key)) is not None), None)
        if labels is None or all(label is None for label in labels):  # as in a test split
            return None
        if type(labels) in (list, tuple) and hasattr(labels[0], "is_cuda"):  # torch's methods are slower
            labels = list(map(to_numpy, labels))
        sizes = _sizes(labels)
        lengths, unit = (rows, "token") if isinstance(rows, np.ndarray) else (lengths_of(rows), "base")
        if one_for_each(sizes, lengths, options.for_bases, unit):
            return flatten(labels, LABELS, narrow=True)
        stacked, kind = _stacked(labels, sizes), options.vector_labels
        if kind and stacked.ndim < 2:
            raise ValueError(f"with vector_labels={kind!r}, each row needs a vector as its labels")
        if kind is None and stacked.dtype == np.int64 and stacked.ndim == 2 and stacked.shape[1] > 1:
            _require_multi_hot(stacked)
            kind = _MULTI_HOT
        # Given integers, transformers would take each row for one class.
        return stacked.astype(np.float32) if kind == _MULTI_HOT else stacked


def _require_multi_hot(labels: Array) -> None:
    """Raise unless all labels are 0 or 1. Leaving others as integers would make the type vary by batch."""
    if labels.view(np.uint64).max() > 1:  # As unsigned, a negative label is large too.
        row, column = np.argwhere((labels != 0) & (labels != 1))[0]
        raise ValueError(
            f"row {row} has {labels[row, column]} in its vector of labels, so it is unclear what they are. "
            'Pass vector_labels="classes" to keep integers, "multi_hot" to make them floats, or "bins" if '
            "they lie along the sequence"
        )


def _is_labelled(item: Any) -> bool:
    """Return whether it is a sequence and its label. A pair of strings looks the same."""
    return isinstance(item, (list, tuple)) and len(item) == 2 and sequence_of(item[0]) is not None


def holds_sequence(item: Any) -> bool:
    """Return whether an item is a record, a dict or a labelled sequence, as opposed to text."""
    labelled = _is_labelled(item) and not isinstance(item[1], str | None)
    return isinstance(item, Mapping) or is_record(item) or labelled


def _columns_of(items: Any) -> dict[str, Any]:
    first = items[0]
    if isinstance(first, bytes) or sequence_of(first) is not None:
        keys = [key for key in LABEL_COLUMNS if hasattr(first, key)]
        return {_SEQUENCE: items} | {key: [getattr(item, key, None) for item in items] for key in keys}
    if _is_labelled(first):
        if not all(labelled := list(map(_is_labelled, items))):
            raise TypeError(f"row {labelled.index(False)} must be a sequence and its label, as row 0 is")
        return dict(zip((_SEQUENCE, LABELS), zip(*items, strict=True), strict=True))
    return {IDS: items}


def _are_scalars(rows: Any) -> bool:
    return type(rows) in (list, tuple) and set(map(type, rows)) <= {int, float}


def _sizes(rows: Any) -> Array:
    """Return the length of each row's labels, or -1 for a scalar."""
    if _are_scalars(rows):
        return np.full(len(rows), -1)
    if set(map(type, rows)) == {np.ndarray}:
        return np.array([len(row) if row.ndim else -1 for row in rows])
    sized = (hasattr(row, "__len__") and getattr(row, "ndim", 1) and not isinstance(row, str) for row in rows)
    return np.array([len(row) if has else -1 for row, has in zip(rows, sized, strict=True)], np.int64)


def _stacked(rows: Any, sizes: Array) -> Array:
    """Stack labels that are for whole rows: a number or a vector each."""
    if _are_scalars(rows) and (values := np.array(rows)).dtype != object:
        return widened(values)
    if sizes.min() == sizes.max() > 0:
        with contextlib.suppress(Unsupported):
            return flatten_integers(rows).values.reshape(len(sizes), -1).copy()  # not the caller's matrix
    arrays = [as_numbers(row, number, LABELS) for number, row in enumerate(rows)]
    for number, array in enumerate(arrays):
        if array.shape != arrays[0].shape:
            raise ValueError(
                f"the labels of rows 0 and {number} have the shapes {arrays[0].shape} and {array.shape}: "
                "they must be alike, or one for each base, or in tokenized rows one for each token"
            )
    return widened(np.array(arrays))
