"""Types for the columns beside the sequence, chosen so that every batch of every input has the same."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, formats
from hf_dnatok.files.header import NO_VALUE
from hf_dnatok.files.source import FormatError

_MISSING = batch.texts(list(NO_VALUE))
# Leading zeros and long runs of digits mark an identifier, which must stay text.
_NUMBERS = {
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]?\d{1,3})?$",
}


def _numerals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim cells of text, and make missing values null."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, _MISSING), pa.NA, cells)


def _narrowest(cells: pa.ChunkedArray) -> pa.DataType:
    """Return the narrowest type that holds all of these cells of text."""
    numerals = _numerals(cells).drop_null()
    if not len(numerals):
        return pa.null()
    fitting = (t for t, form in _NUMBERS.items() if pc.all(pc.match_substring_regex(numerals, form)).as_py())
    return next(fitting, pa.string())


def schema_of(runs: Iterable[tuple[Path, pa.Table]]) -> pa.Schema:
    """Return the types that fit all of `runs`, each of which comes with its file."""
    types: dict[str, pa.DataType] = {}
    for path, table in runs:
        is_text = formats.table_format(path).reader == "delimited"
        for name, cells in zip(table.column_names, table.columns, strict=True):
            found = _narrowest(cells) if is_text else cells.type
            known = types.get(name, found)
            both = [pa.schema({name: known}), pa.schema({name: found})]
            try:
                types[name] = pa.unify_schemas(both, promote_options="permissive").types[0]
            except pa.ArrowException as error:
                if pa.types.is_nested(known) or pa.types.is_nested(found):
                    raise FormatError(f"{path}: column {name!r} holds both {known} and {found}") from error
                types[name] = pa.string()
    return pa.schema({name: pa.string() if kind == pa.null() else kind for name, kind in types.items()})


def sample(runs: Iterable[batch.RowBlock]) -> Iterator[pa.Table]:
    """Yield as many of a table's runs as settle its types: all, unless it states them, as Parquet does."""
    for run in runs:
        yield run.table
        if run.unit == "row":
            return


def conform(path: Path, table: pa.Table | None, rows: int, schema: pa.Schema) -> pa.Table | None:
    """Return `table` with the columns and types of `schema`, and nulls in the columns that it lacks."""
    arrays, present = [], {} if table is None else dict(zip(table.column_names, table.columns, strict=True))
    for field in schema:
        cells = present[field.name] if field.name in present else pa.nulls(rows)
        is_numeric = cells.type == pa.large_string() and field.type not in (pa.string(), pa.large_string())
        try:
            arrays.append((_numerals(cells) if is_numeric else cells).cast(field.type))
        except pa.ArrowException as error:
            raise FormatError(f"{path}: column {field.name!r} does not fit {field.type} ({error})") from error
    return pa.Table.from_arrays(arrays, schema=schema) if arrays else None
