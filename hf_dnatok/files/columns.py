"""One set of types for the other columns of several tables, whatever batch a row falls in."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import delimited, header, parquet, tables
from hf_dnatok.files.reader import read_batches
from hf_dnatok.files.source import FormatError, format_suffix

_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL"]
# Leading zeros and long runs of digits mark an identifier, which must stay text.
_NUMBERS = {
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]?\d{1,3})?$",
}


def _numerals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(_MISSING)), None, cells)


def _narrowest(cells: pa.ChunkedArray) -> pa.DataType:
    numerals = _numerals(cells).drop_null()
    if not len(numerals):
        return pa.null()
    fitting = (t for t, form in _NUMBERS.items() if pc.all(pc.match_substring_regex(numerals, form)).as_py())
    return next(fitting, pa.string())


def _fields(path: Path, column: str | None) -> Iterator[tuple[str, pa.DataType]]:
    """Every type that each column takes in some part of the file."""
    reader = tables.READERS.get(format_suffix(path))
    if reader is parquet.read:
        with parquet.opened(path) as file:
            schema = file.schema_arrow
        used = header.needed(schema.names, column)
        yield from ((field.name, field.type) for field in schema if field.name not in used)
    elif reader is not None:
        if path.is_fifo():
            raise FormatError(f"{path}: a table is read twice, so it cannot come through a pipe")
        for records in read_batches(path, column=column, others=True):
            if (table := records.columns) is not None:
                for name, cells in zip(table.column_names, table.columns, strict=True):
                    yield name, _narrowest(cells) if reader is delimited.read else cells.type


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
    arrays = []
    for field in schema:
        cells = (
            table[field.name] if table is not None and field.name in table.column_names else pa.nulls(rows)
        )
        if cells.type == pa.large_string() and field.type not in (pa.string(), pa.large_string()):
            cells = _numerals(cells)
        try:
            arrays.append(cells.cast(field.type))
        except pa.ArrowException as error:
            raise FormatError(f"{path}: column {field.name!r} does not fit {field.type} ({error})") from error
    return pa.table(arrays, schema=schema) if arrays else None
