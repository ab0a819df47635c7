"""The two ways to read sequence files: by record and by batch."""

import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hf_dnatok.files import fastx, formats, source
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.batch import Batch
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.source import NoSequenceError, open_bytes
from hf_dnatok.runtime.threads import imported

_LINE_OF_SEQUENCE = re.compile(rb"[A-Za-z]+\s*([\r\n]|$)")
_INDEXES = (".fai", ".gzi", ".bai", ".pbi", ".dict", ".md5", ".md")
_STRINGS = 2048  # made at a time: few enough for Python to use the same memory again


class Record(NamedTuple):
    """One sequence. `name` is the first word of a FASTA or FASTQ header, or a table's name or row index."""

    name: str
    sequence: str


def format_of(path: Path) -> formats.Format:
    """The format by the suffix or, where that says little, by the first bytes. A pipe cannot show them."""
    format = formats.by_suffix(path)
    if format not in (None, formats.TEXT):
        return format
    if not path.is_file():
        return formats.FASTA
    with open_bytes(path) as stream:
        block = fastx.opening(stream)[0]
    marked = (format for format in formats.FORMATS if format.mark and block.startswith(format.mark))
    is_lines = format is formats.TEXT or _LINE_OF_SEQUENCE.match(block)
    return next(marked, formats.TEXT if is_lines else formats.FASTA)


def _holds_sequence(path: Path, wanted: Wanted) -> bool:
    if path.is_dir():
        return source.is_dataset(path)
    if formats.by_suffix(path) is None:
        return False
    try:
        if format_of(path).table:
            next(read_file(path, wanted), None)
    except NoSequenceError:
        return False
    except ValueError:  # It is reported when its turn comes.
        pass
    return True


def find_inputs(paths: Iterable[str | os.PathLike[str]], column: str | int | None = None) -> list[Path]:
    """`paths`, with each folder or pattern replaced by its sequence files."""
    found, wanted = [], Wanted.of(column)
    for path in map(Path, paths):
        if (entries := source.listed(path)) is None:
            path.stat()  # A mistyped last name should not wait for the other files to be read.
            found.append(path)
            continue
        held = {entry: _holds_sequence(entry, wanted) for entry in entries if entry.suffix not in _INDEXES}
        if not any(held.values()):
            raise FileNotFoundError(
                f"there is no sequence file in {path}; the suffixes are {formats.SUFFIXES}"
            )
        found += filter(held.get, held)
        entered = {parent for entry in held for parent in entry.parents}
        if others := [entry.name for entry in held if not held[entry] and entry not in entered]:
            shown = ", ".join(others[:5]) + f" and {len(others) - 5} more" * (len(others) > 5)
            warnings.warn(f"in {path}, these are not sequence files and are left out: {shown}", stacklevel=2)
    return found


def read_file(
    path: Path, wanted: Wanted, uppercase: bool = False, spelling: Spelling | None = None
) -> Iterator[Batch]:
    """The batches of one input."""
    if (format := format_of(path)).table:
        return imported("hf_dnatok.files.tables").read(path, wanted, uppercase, spelling or Spelling())
    return imported(f"hf_dnatok.files.{format.reader}").read(path, uppercase)


def read_batches(
    path: str | os.PathLike[str],
    *,
    column: str | int | None = None,
    uppercase: bool = False,
    others: bool = False,
) -> Iterator[Batch]:
    """The records of `read_sequences` as Arrow arrays, several megabytes at a time.

    A record is never split, no batch is empty, and a batch stays valid after the next is taken.
    With `others`, a batch from a table carries its other columns, whose types may differ by batch.
    """
    wanted = Wanted.of(column, others)
    for file in find_inputs([path], column):
        yield from read_file(file, wanted, uppercase)


def read_sequences(path: str | os.PathLike[str], *, column: str | int | None = None) -> Iterator[Record]:
    """Yield the records of a sequence file, or of those in a folder or matching a pattern, in order.

    Text formats may be compressed. Sequences keep their case; comments, position numbers and line
    breaks are left out. `column` is a table's sequence column, by name or by number from 1; the default
    is `sequence`, `seq`, `sequences` or `text`. A malformed or truncated file raises a `ValueError` that
    names the place.
    """
    for batch in read_batches(path, column=column):
        for start in range(0, len(batch.names), _STRINGS):
            names, sequences = (cells.slice(start, _STRINGS).to_pylist() for cells in batch[:2])
            fields = zip(names, sequences, strict=True)
            yield from map(tuple.__new__, itertools.repeat(Record), fields)  # `Record` would run Python code
