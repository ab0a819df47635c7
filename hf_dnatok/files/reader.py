"""The two ways to read sequence files: by record and by batch."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.files import fastx, formats
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.batch import Batch, buffers
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.listing import InputFile, list_inputs
from hf_dnatok.files.ranges import ByteRange
from hf_dnatok.files.source import FormatError, NoSequenceError, open_bytes
from hf_dnatok.runtime.jit import c_function, jit
from hf_dnatok.runtime.threads import imported

_LINE_OF_SEQUENCE = re.compile(rb"[A-Za-z]+\s*([\r\n]|$)")
RANGE_READERS = ("fastx", "jsonl", "twobit", "columnar")
# Records are made this many at a time, or with about this many bases. Python then reuses their memory, and
# they are too few to start its garbage collector.
_RECORDS, _RECORD_BASES = 512, 1 << 17

_new_record = c_function("PyType_GenericAlloc", "intp", "intp", "intp")
_new_string = c_function("PyUnicode_FromStringAndSize", "intp", "intp", "intp")
_set_field = c_function("PyTuple_SetItem", "intc", "intp", "intp", "intp")
_set_item = c_function("PyList_SetItem", "intc", "intp", "intp", "intp")
_untrack = c_function("PyObject_GC_UnTrack", "void", "intp")
_clear_error = c_function("PyErr_Clear", "void")


class Record(NamedTuple):
    """One sequence, as `read_sequences` yields it. It is a tuple, so `name, sequence = record` works.

    Attributes:
        name: The first word of a FASTA or FASTQ header. In a table, the `name` column or the row's index.
        sequence: The letters in the file's own case, without line breaks.

    Example:
        >>> from hf_dnatok.files import Record
        >>> Record("chr1", "GATTaca").sequence
        'GATTaca'
    """

    name: str
    sequence: str

    def __hash__(self) -> int:
        # From Python 3.14 a tuple caches its hash, in a field that `_fill` cannot reset.
        return hash(self[:])


def format_of(path: Path) -> formats.Format:
    """Return the format by the suffix or, failing that, by the first bytes. A pipe is FASTA or FASTQ."""
    format = formats.by_suffix(path)
    if format not in (None, formats.TEXT):
        return format
    if isinstance(path, Path) and not path.is_file():
        return formats.FASTA
    with open_bytes(path) as stream:
        block = fastx.opening(stream)[0]
    marked = (format for format in formats.FORMATS if format.mark and block.startswith(format.mark))
    is_lines = format is formats.TEXT or _LINE_OF_SEQUENCE.match(block)
    return next(marked, formats.TEXT if is_lines else formats.FASTA)


def find_inputs(paths: Iterable[str | os.PathLike[str]], column: str | int | None = None) -> list[Path]:
    """Return `paths`, with each folder or pattern replaced by its sequence files."""

    def holds_sequence(file: InputFile) -> bool:
        try:
            if format_of(file.path).table and not file.path.is_dir():
                next(read_file(file.path, Wanted.of(column)), None)
        except NoSequenceError:
            return False
        except ValueError:  # Reading the file will report it.
            pass
        return True

    return [file.path for file in list_inputs(paths, holds_sequence)]


def read_file(
    path: Path,
    wanted: Wanted,
    uppercase: bool = False,
    spelling: Spelling | None = None,
    within: ByteRange | None = None,
) -> Iterator[Batch]:
    """Yield the batches of one input, or of a range of it if its reader is among `RANGE_READERS`.

    `spelling` says what a table's cells may hold besides sequence. Rows with no name count from the range.
    """
    if (format := format_of(path)).table:
        return imported("hf_dnatok.files.tables").read(
            path, wanted, uppercase, spelling or Spelling(), within
        )
    if format.reader == "bam" and not isinstance(path, Path):
        raise FormatError(f"{path}: BAM is read only from a local file")
    reader = imported(f"hf_dnatok.files.{format.reader}")
    return reader.read(path, uppercase, within) if within else reader.read(path, uppercase)


def read_batches(
    path: str | os.PathLike[str],
    *,
    column: str | int | None = None,
    uppercase: bool = False,
    others: bool = False,
) -> Iterator[Batch]:
    r"""Read the records of `read_sequences` as Arrow arrays, several megabytes at a time.

    Args:
        path: A sequence file, a folder of them, a glob pattern, or the URL of one of those.
        column: A table's sequence column, by name or by number from 1.
        uppercase: Whether to upper-case the sequences.
        others: Whether to keep a table's other columns, in `columns`. Their types may differ by batch.

    Returns:
        An iterator of batches, each with `names` and `sequences`. A record is never split, no batch is
        empty, and a batch stays valid after the next is taken.

    Example:
        >>> from hf_dnatok.files import read_batches
        >>> _ = Path("sites.csv").write_text("sequence,label\nGATTaca,1\nTTAG,0\n")
        >>> (batch,) = read_batches("sites.csv", uppercase=True, others=True)
        >>> batch.sequences.to_pylist(), batch.columns.to_pydict()
        (['GATTACA', 'TTAG'], {'label': ['1', '0']})
    """
    wanted = Wanted.of(column, others)
    for file in find_inputs([path], column):
        yield from read_file(file, wanted, uppercase)


def _fill(records: int, kind: int, first: int, count: int, columns: tuple) -> int:
    """Fill the list at the address `records` with tuples of the type at `kind`. Return how many are whole.

    `columns` has the bytes and offsets of each field's strings, of which `count` are taken from `first` on.
    """
    for row in range(count):
        record = _new_record(kind, len(columns))
        _set_item(records, row, record)
        for field, (data, offsets) in enumerate(columns):
            start, stop = offsets[first + row], offsets[first + row + 1]
            text = _new_string(np.intp(data.ctypes.data) + start, stop - start) if record else 0
            if not text:
                _clear_error()
                return row
            _set_field(record, field, text)
        # Strings make no cycle, so the garbage collector need not visit the records that are kept.
        _untrack(record)
    return count


_fill_records = jit(_fill, nogil=False)


def _records(batch: Batch) -> Iterator[list[Record]]:
    """Yield the records of a batch, a few at a time. Making them in Python would take twice as long."""
    columns, total = (buffers(batch.names), buffers(batch.sequences)), len(batch.names)
    step = min(_RECORD_BASES * total // max(batch.sequences.nbytes, 1) + 1, _RECORDS)
    for first in range(0, total, step):
        records: list[Any] = [None] * min(step, total - first)
        if (made := _fill_records(id(records), id(Record), first, len(records), columns)) < len(records):
            records.clear()  # so that no traceback shows the one that is not whole
            batch.names[first + made].as_py()  # which raises if it is not UTF-8
            raise MemoryError("a record is too long to hold")
        yield records


def read_sequences(path: str | os.PathLike[str], *, column: str | int | None = None) -> Iterator[Record]:
    r"""Read the records of FASTA, FASTQ, 2bit, GenBank, BAM, or a table, in file order.

    Args:
        path: A sequence file, a folder of them, a glob pattern, or the URL of one of those.
        column: A table's sequence column, by name or by number from 1. The default is the one called
            `sequence`, `seq`, `sequences` or `text` or, with no header, the one that holds nucleotides.

    Returns:
        An iterator of records, each with a `name` and a `sequence` in the file's own case.

    Raises:
        ValueError: The file is malformed, truncated or ambiguous. The message names the line or row.

    Example:
        >>> _ = Path("genome.fa").write_text(">chr1 soft-masked\nGATT\naca\n")
        >>> list(hf_dnatok.read_sequences("genome.fa"))
        [Record(name='chr1', sequence='GATTaca')]
    """
    batches = read_batches(path, column=column)
    # `chain` runs no Python for each record, as a generator would.
    return itertools.chain.from_iterable(itertools.chain.from_iterable(map(_records, batches)))
