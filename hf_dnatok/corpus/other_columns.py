"""One schema for the other columns of all the input tables, though each task reads only its own.

The tasks write with a guess, made from the top of a few tables, and report the types that they met. Where
those add up to another schema, the tasks run again with it. A schema is passed around as text, and "" has
no columns.
"""

import base64
import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from hf_dnatok.files import batch, formats
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.header import NO_VALUE, Wanted
from hf_dnatok.files.listing import InputFile
from hf_dnatok.files.reader import format_of, read_file
from hf_dnatok.files.source import FormatError, NoSequenceError
from hf_dnatok.runtime.threads import imported

_SAMPLED_TABLES = 4
_TYPED = Path("inputs.parquet")  # a name for which `schema_of` keeps the columns' types, and infers none
_COLUMN_TYPES = "hf_dnatok.files.column_types"  # Importing it takes a tenth of a run on a small FASTA file.


def _as_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode() if len(schema) else ""


def _from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) if text else pa.schema([])


def _types(path: Path, table: pa.Table) -> str:
    """Return the narrowest schema of `table`. A column with no value is of the null type."""
    is_text, compute = formats.table_format(path).reader == "delimited", imported("pyarrow.compute")

    def is_blank(cells: pa.ChunkedArray) -> bool:
        if not is_text:
            return cells.type == pa.null()
        missing = compute.is_in(compute.utf8_trim_whitespace(cells), batch.texts(list(NO_VALUE)))
        return compute.all(missing).as_py()

    fields = imported(_COLUMN_TYPES).schema_of([(path, table)])
    return _as_text(
        pa.schema({one.name: pa.null() if is_blank(table[one.name]) else one.type for one in fields})
    )


def common_types(schemas: Iterable[str], path: Path = _TYPED, blank: pa.DataType | None = None) -> str:
    """Return the schema that fits all of `schemas`. A column with no value becomes `blank`, or else text."""
    parsed = [_from_text(text) for text in dict.fromkeys(schemas) if text]
    if not parsed:
        return ""
    fields = [field for schema in parsed for field in schema]
    typed = [pa.table({field.name: pa.nulls(0, field.type)}) for field in fields if field.type != pa.null()]
    try:
        found = imported(_COLUMN_TYPES).schema_of((_TYPED, table) for table in typed)
    except FormatError as error:
        where = "the inputs" if path is _TYPED else str(path)
        raise FormatError(str(error).replace(str(_TYPED), where, 1)) from None
    types = {field.name: blank or pa.string() for field in fields}
    return _as_text(pa.schema(types | dict(zip(found.names, found.types, strict=True))))


def guess_schema(files: Sequence[InputFile], wanted: Wanted, spelling: Spelling) -> str:
    """Return the schema of the first rows of a few tables, spread over the inputs."""
    tables = [file for file in files if not file.is_pipe and (file.format or formats.TEXT).table]
    met = OtherColumns("", settled=False)
    for file in tables[:: -(-len(tables) // _SAMPLED_TABLES) or 1]:
        with contextlib.suppress(NoSequenceError):  # Its own task says so.
            if format_of(path := file.path).table:
                records = next(read_file(path, wanted._replace(others=True), spelling=spelling), None)
                met.conform(path, records and records.columns, 0)
    return common_types([met.needed])


class OtherColumns:
    """Gives the other columns of a task's input the run's `schema`, which is a guess unless `settled`."""

    def __init__(self, schema: str, settled: bool) -> None:
        self._schema, self._settled = _from_text(schema), settled
        self.written: str | None = schema  # None once some rows did not fit
        self.needed = ""  # by the rows so far

    def conform(self, path: Path, table: pa.Table | None, rows: int) -> pa.Table | None:
        if table is not None and (types := _types(path, table)) != self.needed:
            self.needed = common_types([self.needed, types], path, blank=pa.null())
        if not len(self._schema):
            return None
        try:
            return imported(_COLUMN_TYPES).conform(path, table, rows, self._schema)
        except FormatError:
            if self._settled:
                raise
            self.written = None
            return imported(_COLUMN_TYPES).conform(path, None, rows, self._schema)
