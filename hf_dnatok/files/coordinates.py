"""What tables of intervals and of variants share: finding their columns, and reading positions."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, formats, tables
from hf_dnatok.files.source import FormatError, NoSequenceError

Place = Callable[[int], str]  # from the index of a row to where its user will find it
Spellings = Mapping[str, Sequence[str]]  # the names that each column goes by, best first

CONTIG = ("chrom", "chr", "chromosome", "contig", "seqname", "seqnames", "seqid", "scaffold", "chrname")
# Data frames write 100.0, and R writes 1e+05.
# But a spreadsheet's 1.23457E+08 has lost digits, and 1.000 may be one or a thousand.
_WHOLE = r"^[-+]?(\d{1,15}(\.00?)?|\d(\.\d{1,3})?e\+(0[4-9]|1[0-4]))$"
FARTHEST = 2**53


def find_columns(header: Sequence[str], spellings: Spellings) -> dict[str, str]:
    """The name in `header` of each column that is there. Case and punctuation do not count."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in reversed(header)}
    found = {role: [plain[name] for name in names if name in plain] for role, names in spellings.items()}
    return {role: names[0] for role, names in found.items() if names}


def require_columns(
    header: Sequence[str], spellings: Spellings, roles: Sequence[str], what: str
) -> dict[str, str]:
    """`find_columns`, where those of `roles` must be there."""
    found = find_columns(header, spellings)
    if lacking := [role for role in roles if role not in found]:
        raise FormatError(f"{what}: no column is called {lacking[0]!r}; the columns are {list(header)[:30]}")
    if len(set(header)) < len(header):
        raise FormatError(f"{what}: two columns are called {max(header, key=header.count)!r}")
    return found


def as_array(values: Any) -> pa.Array:
    """A column in any container. Mixed types, such as chromosomes 1 and "X", become text."""
    if isinstance(values, str | int | float):
        raise TypeError(f"expected a column of values, not {values!r}")
    try:
        array = (
            values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        )
    except (pa.ArrowException, TypeError, OverflowError):
        array = pa.array([None if value is None or value != value else str(value) for value in values])
    if isinstance(array, pa.ChunkedArray):
        return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array


def as_text(values: Any) -> pa.LargeStringArray:
    """A column as text. Lists are joined by commas, as the alleles of a VCF are."""
    array, text = as_array(values), pa.large_string()
    try:
        if pa.types.is_nested(array.type):
            return pc.binary_join(array.cast(pa.list_(text)), pa.scalar(",", text))
        return array if array.type == text else array.cast(text)
    except pa.ArrowException as error:
        raise FormatError(f"expected a column of text or numbers, not of {array.type}") from error


def without_nulls(cells: pa.Array) -> pa.Array:
    """A column of text in which a null is empty."""
    return cells.fill_null("") if cells.null_count else cells  # The call alone takes 7 us.


def as_table(table: Any) -> pa.Table:
    """An Arrow table from one, a data frame, a dataset, or a mapping of columns."""
    if isinstance(table, pa.Table):
        return table
    if hasattr(table, "keys"):
        return pa.table({str(key): as_array(table[key]) for key in list(table.keys())})
    if hasattr(table, "with_format"):
        return table.with_format("arrow")[:]
    if hasattr(table, "__arrow_c_stream__"):
        return pa.table(table)
    raise TypeError(f"expected an Arrow table, a data frame or a dict of columns, not {type(table).__name__}")


def first_row(flags: pa.Array) -> int:
    """The index of the first flag that is set or null, or -1."""
    return pc.index(flags.fill_null(True), True).as_py()


def among(cells: pa.Array, values: Sequence[str]) -> pa.Array:
    """For each cell of text, whether it is one of `values`. A null counts as empty."""
    return pc.is_in(without_nulls(cells), pa.array(values, pa.large_string()))


def contig_names(values: Any, place: Place) -> pa.LargeStringArray:
    names = pc.ascii_trim_whitespace(as_text(values))
    if (row := first_row(pc.equal(pc.binary_length(names), 0))) >= 0:
        raise FormatError(f"{place(row)}: the contig's name is missing")
    return names


def whole_numbers(values: Any, what: str, place: Place) -> np.ndarray:
    """A column of positions, from numbers or text."""
    cells = as_array(values)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        numbers = cells.to_numpy(zero_copy_only=False)
        bad = ~(np.abs(numbers) < FARTHEST) | (numbers != numbers.round())
        row = int(bad.argmax()) if bad.any() else -1
    else:
        text = pc.ascii_trim_whitespace(as_text(cells))
        plain = pc.and_(pc.ascii_is_decimal(text), pc.less(pc.binary_length(text), 16))
        if first_row(pc.invert(plain)) < 0:
            return text.cast(pa.int64()).to_numpy().copy()
        if (row := first_row(pc.invert(pc.match_substring_regex(text, _WHOLE)))) < 0:
            numbers = text.cast(pa.float64()).to_numpy()
    if row >= 0:
        raise FormatError(
            f"{place(row)}: {what} must be a whole number in plain digits, not {cells[row].as_py()!r}"
        )
    return numbers.astype(np.int64)


def numbered(source: object, numbers: Sequence[int] | np.ndarray, unit: str) -> Place:
    return lambda row: f"{source}, {unit} {numbers[row]}"


def is_delimited(path: Path) -> bool:
    """Whether the name of `path` leaves it to be lines of cells."""
    format = formats.by_suffix(path)
    return format is None or not format.table or format.reader == "delimited"


def read_table(path: Path, spellings: Spellings, roles: Sequence[str]) -> Iterator[batch.Cells]:
    """The rows under the first line that names all of `roles`, a run at a time."""
    if path.is_fifo():
        raise FormatError(f"{path}: a table is read twice, so it cannot come through a pipe")
    try:
        yield from tables.read_table(path, lambda header: set(roles) <= set(find_columns(header, spellings)))
    except NoSequenceError as error:
        raise FormatError(f"{error}. They are {', '.join(roles)}") from None
