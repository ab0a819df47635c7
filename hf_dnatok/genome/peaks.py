"""One window for each interval, such as a peak, with its strand and its label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files.coordinates import as_matrix, as_text, trimmed
from hf_dnatok.files.intervals import Intervals
from hf_dnatok.files.source import FormatError

CENTERS = (False, True, "middle", "summit")
_NARROW_PEAK = {"signalValue": "bed_7", "pValue": "bed_8", "qValue": "bed_9", "peak": "bed_10"}
_NO_SUMMIT = -1


class Peaks(NamedTuple):
    """Windows as columns. They may reach past the ends of their contigs."""

    contigs: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    minus: np.ndarray
    labels: np.ndarray | None

    def take(self, rows: np.ndarray) -> "Peaks":
        return Peaks._make([None if column is None else column[rows] for column in self])


def _summit_column(intervals: Intervals, center: bool | str) -> str | None:
    """Return the column that has each summit's distance from its start, or None to use the middles."""
    if center == "middle":
        return None
    names = intervals.columns.column_names if intervals.columns is not None else []
    if names[-4:] == list(_NARROW_PEAK.values()):
        if center != "summit" and not intervals.narrow_peak:  # The tenth column could be any small number.
            raise ValueError(
                f"{intervals.place(0)}: the last of these ten columns may be a summit, as in narrowPeak. "
                'Pass center="summit" if it is, or center="middle" to use the middle of each interval'
            )
        return _NARROW_PEAK["peak"]
    name = next((name for name in names if name.lower() == "summit"), None)
    if center == "summit" and not name:
        raise ValueError('center="summit" needs a narrowPeak file, or a table with a column called summit')
    return name


def _numbers(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Return a column as numbers, or as a matrix if it holds lists of them. Otherwise return None."""
    try:
        values = as_matrix(cells)
        if values.dtype.kind not in "biuf":  # numbers that are written as text
            text = trimmed(values.ravel())
            is_whole = pc.all(pc.match_substring_regex(text, r"^-?\d{1,18}$")).as_py()
            values = np.array(text.cast(pa.int64() if is_whole else pa.float64())).reshape(values.shape)
    except ValueError:
        return None
    return values


def centred_starts(intervals: Intervals, length: int, center: bool | str) -> np.ndarray:
    """Return where a window of `length` starts that is centred on each interval, or on its summit."""
    starts, ends, name = intervals.starts, intervals.ends, _summit_column(intervals, center)
    if name and intervals.columns is not None:
        summits = _numbers(intervals.columns[name])
        summits = np.full(len(starts), np.nan) if summits is None or summits.ndim > 1 else summits
        fits = (summits >= _NO_SUMMIT) & (summits < ends - starts) & (summits % 1 == 0)
        for row in np.flatnonzero(~fits):
            raise FormatError(
                f"{intervals.place(row)}: column {name!r} is not a summit, which counts from the interval's "
                'start and lies within it, or is -1. To use the middle of each interval, pass center="middle"'
            )
        known, summits = summits != _NO_SUMMIT, starts + summits.astype(np.int64)
        starts, ends = np.where(known, summits, starts), np.where(known, summits + 1, ends)
    # Where the window cannot be exactly centred, its extra base lies upstream on either strand.
    return (starts + ends - length + intervals.minus) // 2


def _label_column(intervals: Intervals, name: str, classes: Sequence[Any] | None) -> np.ndarray:
    names = intervals.columns.column_names if intervals.columns is not None else []
    numbered = _NARROW_PEAK.get(name) if intervals.narrow_peak else None
    found = next((spelt for spelt in (name, f"bed_{name}", numbered) if spelt in names), None)
    if intervals.columns is None or found is None:
        raise ValueError(
            f"label: the intervals have no column {name!r}. Beside their places they have {names}"
        )
    cells = intervals.columns[found]
    if cells.null_count:
        raise FormatError(f"{intervals.place(cells.is_null().index(True).as_py())}: there is no {name!r}")
    if classes is None:
        if (numbers := _numbers(cells)) is None:
            raise ValueError(
                f"label: column {name!r} does not hold numbers, or lists of one size, but starts with "
                f"{cells[:3].to_pylist()}. If these are names of classes, list them all in classes="
            )
        return numbers
    encoded, known = as_text(cells).dictionary_encode(), {str(each): n for n, each in enumerate(classes)}
    numbers = np.array([known.get(each, -1) for each in encoded.dictionary.to_pylist()])[encoded.indices]
    for row in np.flatnonzero(numbers < 0):
        raise FormatError(f"{intervals.place(row)}: {cells[row].as_py()!r} is not among the classes")
    return numbers


def read_labels(
    intervals: Intervals, label: str | Sequence[str], classes: Sequence[Any] | None
) -> np.ndarray:
    """Return each interval's value in the column `label`, or a vector of those in several columns."""
    if isinstance(label, str):
        return _label_column(intervals, label, classes)
    return np.column_stack([_label_column(intervals, name, classes) for name in label])
