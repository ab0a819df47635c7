"""One set of types for the other columns of several tables, whatever batch a row falls in."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import header, tables
from hf_dnatok.files.layout import MISSING
from hf_dnatok.files.reader import format_of
from hf_dnatok.files.source import FormatError

# Leading zeros and long runs of digits mark an identifier, which must stay text.
_NUMBERS = {
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]?\d{1,3})?$",
}


def _numerals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def _narrowest(cells: pa.ChunkedArray) -> pa.DataType:
    numerals = _numerals(cells).drop_null()
    if not len(numerals):
        return pa.null()
    fitting = (t for t, form in _NUMBERS.items() if pc.all(pc.match_substring_regex(numerals, form)).as_py())
    return next(fitting, pa.string())


def typed(table: pa.Table) -> pa.Table:
    """A table of text, with each column that holds only numbers and missing values as numbers."""
    kinds = [_narrowest(cells) if cells.type == pa.large_string() else cells.type for cells in table.columns]
    kinds = [pa.string() if kind == pa.null() else kind for kind in kinds]
    return pa.table(list(map(_cast, table.columns, kinds)), table.column_names)


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    is_numeric = cells.type == pa.large_string() and kind not in (pa.string(), pa.large_string())
    return (_numerals(cells) if is_numeric else cells).cast(kind)


def _fields(path: Path, column: str | None) -> Iterator[tuple[str, pa.DataType]]:
    """Every type that each column takes in some part of the file."""
    if not (format := format_of(path)).table:
        return
    if path.is_fifo():
        raise FormatError(f"{path}: a table is read twice, so it cannot come through a pipe")
    for run in tables.read_runs(path, header.Wanted(column, others=True)):
        names, cells = run.table.column_names[1:], run.table.columns[1:]
        label = header.find(names, "name")
        for name, values in zip(names, cells, strict=True):
            if name != label:
                yield name, _narrowest(values) if format.reader == "delimited" else values.type
        if format.reader == "columnar":  # Every run has the same types.
            return


def common_schema(paths: Sequence[Path], column: str | None) -> pa.Schema:
    """The other columns of all the tables among `paths`. Text tables are read in full to find it."""
    types: dict[str, pa.DataType] = {}
    for path in paths:
        for name, found in _fields(path, column):
            known = types.get(name, found)
            both = [pa.schema({name: known}), pa.schema({name: found})]
            try:
                types[name] = pa.unify_schemas(both, promote_options="permissive").types[0]
            except pa.ArrowException as error:
                if pa.types.is_nested(known) or pa.types.is_nested(found):
                    raise FormatError(f"{path}: column {name!r} holds both {known} and {found}") from error
                types[name] = pa.string()
    return pa.schema({name: pa.string() if kind == pa.null() else kind for name, kind in types.items()})


def conform(path: Path, table: pa.Table | None, rows: int, schema: pa.Schema) -> pa.Table | None:
    """`table` with the columns and types of `schema`, and nulls in the columns that it lacks."""
    arrays, present = [], {} if table is None else dict(zip(table.column_names, table.columns, strict=True))
    for field in schema:
        cells = present[field.name] if field.name in present else pa.nulls(rows)
        try:
            arrays.append(_cast(cells, field.type))
        except pa.ArrowException as error:
            raise FormatError(f"{path}: column {field.name!r} does not fit {field.type} ({error})") from error
    return pa.table(arrays, schema=schema) if arrays else None
