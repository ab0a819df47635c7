"""What tables of intervals and of variants share: finding their columns, and reading positions."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch
from hf_dnatok.files.delimited import strip_cells
from hf_dnatok.files.source import FormatError

Place = Callable[[Any], str]  # names the row at an index for an error, as in "a.bed, line 7"
ColumnNames = Mapping[str, Sequence[str]]  # for each role, such as "pos", the names of its column, best first

CONTIG = ("chrom", "chr", "chromosome", "contig", "seqname", "seqnames", "seqid", "scaffold", "chrname")
# Data frames write 100.0, and R writes 1e+05.
# But a spreadsheet's 1.23457E+08 has lost digits, and 1.000 may be one or a thousand.
_WHOLE = r"^[-+]?(\d{1,15}(\.00?)?|\d(\.\d{1,3})?e\+(0[4-9]|1[0-4]))$"
# `Array.cast` makes its options at each call, which takes three times as long as a short cast.
_TO_TEXT = pc.CastOptions(pa.large_string())
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
FARTHEST = 2**53  # A position must be below this, so that a float holds it exactly.


@functools.lru_cache(1024)
def plain_name(name: str) -> str:
    """Return a column's name in lower case and without punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def find_columns(header: Sequence[str], known: ColumnNames) -> dict[str, str]:
    """Map each role in `known` to its column in `header`, if any, by its exact or its plain name."""
    plain = {plain_name(name): name for name in reversed(header)} | {name: name for name in header}
    found = {role: next(filter(plain.__contains__, names), None) for role, names in known.items()}
    return {role: plain[name] for role, name in found.items() if name is not None}


def require_columns(
    header: Sequence[str], known: ColumnNames, roles: Sequence[str], what: str
) -> dict[str, str]:
    """Find columns as `find_columns` does, and raise if one of `roles` is missing."""
    found = find_columns(header, known)
    if lacking := [role for role in roles if role not in found]:
        raise FormatError(f"{what}: no column is called {lacking[0]!r}; the columns are {list(header)[:30]}")
    if len(set(header)) < len(header):
        raise FormatError(f"{what}: two columns are called {max(header, key=header.count)!r}")
    return found


def as_array(values: Any) -> pa.Array:
    """Convert a column in any container to Arrow. Mixed types, such as chromosomes 1 and "X", become text."""
    if isinstance(values, str | int | float):
        raise TypeError(f"expected a column of values, not {values!r}")
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        values = pa.array([None if value is None or value != value else str(value) for value in values])
    return batch.unchunked(values) if isinstance(values, pa.ChunkedArray) else values


def as_text(values: Any) -> pa.LargeStringArray:
    """Convert a column to text, with nulls as empty cells. Lists are joined by commas, as in a VCF."""
    array, text = as_array(values), pa.large_string()
    try:
        if pa.types.is_nested(array.type):
            array = pc.binary_join(array.cast(pa.list_(text)), pa.scalar(",", text))
        array = array if array.type == text else pc.call_function("cast", [array], _TO_TEXT)
    except pa.ArrowException as error:
        raise FormatError(f"expected a column of text or numbers, not of {array.type}") from error
    if len(array) and batch.buffers(array)[1][0]:
        # Copy a slice. Arrow's `ascii_upper` can garble one, and so can `if_else` in older versions.
        array = pa.concat_arrays([array])
    return array.fill_null("") if array.null_count else array


def as_table(table: Any) -> pa.Table:
    """Convert a data frame, a dataset or a mapping of columns to an Arrow table."""
    if isinstance(table, pa.Table):
        return table
    if hasattr(table, "keys"):
        return pa.table({str(key): as_array(table[key]) for key in list(table.keys())})
    if hasattr(table, "with_format"):
        return table.with_format("arrow")[:]
    if hasattr(table, "__arrow_c_stream__"):
        return pa.table(table)
    raise TypeError(f"expected an Arrow table, a data frame or a dict of columns, not {type(table).__name__}")


def as_matrix(cells: pa.ChunkedArray) -> np.ndarray:
    """Convert a column to NumPy, with a dimension for each level of lists. Raise if it is ragged or null."""
    shape = [len(cells)]
    while isinstance(cells.type, LISTS) and not cells.null_count:
        if len(widths := pc.list_value_length(cells).unique().to_pylist()) > 1:
            raise ValueError(f"lists of {min(widths)} and of {max(widths)} values")
        cells, shape = pc.list_flatten(cells), [*shape, max(widths, default=1)]
    if cells.null_count:
        raise ValueError("a null")
    return cells.to_numpy().reshape(shape)


def among(cells: pa.Array, values: Sequence[str]) -> np.ndarray:
    """Return whether each cell of text is one of `values`."""
    return np.array(pc.is_in(cells, batch.texts(list(values))))


def nulls_where(flags: np.ndarray, cells: pa.Array) -> pa.Array:
    """Return `cells` with the flagged ones null."""
    return pc.if_else(flags, None, cells) if flags.any() else cells


def trimmed(values: Any) -> pa.LargeStringArray:
    """Convert a column to text with no white space around it."""
    return strip_cells(as_text(values), " \t\r\n")


def numbers_or_nan(values: Any) -> np.ndarray:
    """Convert a column of numbers or text to floats, with NaN for whatever is not a whole number."""
    cells = as_array(values)
    if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        text = trimmed(cells) if not pa.types.is_nested(cells.type) else pa.nulls(len(cells), pa.string())
        if pc.all(pc.and_(pc.ascii_is_decimal(text), pc.less(pc.binary_length(text), 16))).as_py():
            return text.cast(pa.int64()).to_numpy().astype(np.float64)
        cells = pc.if_else(pc.match_substring_regex(text, _WHOLE), text, None).cast(pa.float64())
    numbers = cells.to_numpy(zero_copy_only=False).astype(np.float64)
    numbers[(np.abs(numbers) >= FARTHEST) | (numbers != numbers.round())] = np.nan
    return numbers


def whole_numbers(values: Any, what: str, place: Place) -> np.ndarray:
    """Convert a column of positions, given as numbers or text, to int64."""
    cells = as_array(values)
    if cells.type == pa.int64() and not cells.null_count:
        numbers = cells.to_numpy().copy()
        if not np.count_nonzero((numbers >= FARTHEST) | (numbers <= -FARTHEST)):
            return numbers
    numbers = numbers_or_nan(cells)
    for row in np.isnan(numbers).nonzero()[0]:
        found = cells[row].as_py()
        raise FormatError(f"{place(row)}: {what} must be a whole number in plain digits, not {found!r}")
    return numbers.astype(np.int64)


def numbered(source: object, numbers: Sequence[int] | np.ndarray, unit: str) -> Place:
    return lambda row: f"{source}, {unit} {numbers[row]}"
