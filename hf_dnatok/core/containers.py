"""Finding the rows of text or sequence in whatever holds them, without copying where that is possible."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from hf_dnatok.core.request import Texts
from hf_dnatok.engines.devices import device_of, engine_on
from hf_dnatok.passes.rows import from_arrow, from_bytes, from_device, from_ranges

_LETTERS = re.compile(r"[A-Za-z*.-]*")


def _is_a(value: Any, module: str, *names: str) -> bool:
    """Return `isinstance` for classes of a module that need not be imported."""
    loaded = sys.modules.get(module)
    return bool(loaded) and isinstance(value, tuple(getattr(loaded, name) for name in names))


def _is_windows(value: Any) -> bool:
    """Return whether it is a batch of `GenomeWindows`."""
    return hasattr(type(value), "sequences") and hasattr(value, "bases")


def sequence_of(value: Any) -> str | None:
    """Return the letters of a string, a record, or an object like Biopython's `Seq`. Otherwise None."""
    if type(value) is str:
        return value
    # The `seq` of a `SeqRecord` is a `Seq`, which the lines after this loop read.
    for field in ("sequence", "seq") if not hasattr(value, "shape") else ():
        if isinstance(value := getattr(value, field, value), str):
            return value
    if isinstance(value, str):
        return value
    if _is_a(value, "pyarrow", "StringScalar"):  # as iterating over `Genome.fetch` gives
        return value.as_py()
    if isinstance(value, list | tuple | bytes) or hasattr(value, "shape") or not hasattr(value, "__len__"):
        return None
    text = str(value)  # An object is sequence if it prints as its letters, one for each of its items.
    return text if len(text) == len(value) and (hasattr(value, "upper") or _LETTERS.fullmatch(text)) else None


def is_record(value: Any) -> bool:
    """Return whether `value` is one record, window or `Seq`. Those are sequence, where a string is text."""
    return not isinstance(value, str) and sequence_of(value) is not None


def holds_records(value: Any) -> bool:
    """Return whether `value` is a record or a batch of them. A batch's first row decides."""
    if type(value) in (list, tuple):
        return bool(value) and is_record(value[0])
    return _is_windows(value) or is_record(value)


def refuse_table(value: Any) -> None:
    """Raise for a table or a dict. Iterating over one gives its names, which would pass for sequences."""
    if isinstance(value, Mapping) or hasattr(type(value), "columns"):
        raise TypeError(
            f"expected sequences, not a whole {type(value).__name__}: pass one of its columns, or its rows"
        )


def _as_bytes(value: Any) -> Any:
    """Return an array over `value` if that holds bases as bytes, and otherwise None."""
    if isinstance(value, np.ndarray):
        strings = value.dtype.kind in "OUT" or (value.dtype.kind == "S" and value.itemsize > 1)
        return None if strings else value
    if _is_a(value, "torch", "Tensor"):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return None


def _read_offsets(offsets: Any) -> Any:
    if device_of(offsets):
        offsets = offsets.cpu() if _is_a(offsets, "torch", "Tensor") else offsets.get()
    offsets = np.asarray(offsets)
    if offsets.dtype.kind not in "iu":
        raise ValueError(f"offsets must be integers of at most 64 bits, not {offsets.dtype}")
    return offsets


def read_rows(rows: Any, offsets: Any = None) -> tuple[Texts, bool]:
    """Return the rows in any container that `encode_flat` takes, and whether they were records."""
    if offsets is None and type(rows) is str:
        return (rows,), False
    if offsets is not None:
        offsets = _read_offsets(offsets)
    if device := device_of(rows):
        return from_device(engine_on(device), rows, offsets), False
    if type(rows) not in (list, tuple) and (data := _as_bytes(rows)) is not None:
        return from_bytes(data, offsets), False
    if offsets is not None:
        raise TypeError("offsets go with bytes or an array of bytes")
    if _is_windows(rows):
        return from_ranges(rows.bases, rows.offsets[:-1], rows.offsets[1:]), True
    if _is_a(rows, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(rows), False
    if type(rows) is not list and (text := sequence_of(rows)) is not None:
        return (text,), is_record(rows)
    refuse_table(rows)
    rows = tuple(rows)
    if not rows or isinstance(rows[0], str):
        return rows, False
    if isinstance(rows[0], bytes):
        for number, row in enumerate(rows):
            if not isinstance(row, bytes):
                raise TypeError(f"row {number} must be bytes like the first, not {type(row).__name__}")
        return from_bytes(np.frombuffer(b"".join(rows), np.uint8), np.cumsum([0, *map(len, rows)])), False
    return tuple(row if (text := sequence_of(row)) is None else text for row in rows), is_record(rows[0])
