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
_STRINGS = 2048  # Strings are made this many at a time, so that Python reuses their memory.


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


def format_of(path: Path) -> formats.Format:
    """Return the format by the suffix or, failing that, by the first bytes. A pipe is FASTA or FASTQ."""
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
    """Return whether an entry of a folder is a sequence file. A table must have a sequence column."""
    if path.is_dir():
        return source.is_dataset(path)
    if formats.by_suffix(path) is None:
        return False
    try:
        if format_of(path).table:
            next(read_file(path, wanted), None)
    except NoSequenceError:
        return False
    except ValueError:  # Reading the file will report it.
        pass
    return True


def find_inputs(paths: Iterable[str | os.PathLike[str]], column: str | int | None = None) -> list[Path]:
    """Return `paths`, with each folder or pattern replaced by its sequence files."""
    found, wanted = [], Wanted.of(column)
    for path in map(Path, paths):
        if (entries := source.listed(path)) is None:
            path.stat()  # Report a missing file now, and not after the others have been read.
            found.append(path)
            continue
        held = {entry: _holds_sequence(entry, wanted) for entry in entries if entry.suffix not in _INDEXES}
        if not any(held.values()):
            raise FileNotFoundError(
                f"there is no sequence file in {path}; the suffixes are {formats.MAIN_SUFFIXES}"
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
    """Yield the batches of one input. `spelling` says what a table's cells may hold besides sequence."""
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
    r"""Read the records of `read_sequences` as Arrow arrays, several megabytes at a time.

    Args:
        path: A sequence file, a folder of them, or a glob pattern.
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


def _strings(batch: Batch, start: int) -> list[list[str]]:
    return [cells.slice(start, _STRINGS).to_pylist() for cells in (batch.names, batch.sequences)]


def read_sequences(path: str | os.PathLike[str], *, column: str | int | None = None) -> Iterator[Record]:
    r"""Read the records of FASTA, FASTQ, 2bit, GenBank, unaligned BAM, or a table, in file order.

    Args:
        path: A sequence file, a folder of them, or a glob pattern. Text formats may be compressed.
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
    # `chain` and `tuple.__new__` run no Python for each record, as a generator and `Record(...)` would.
    return itertools.chain.from_iterable(
        map(tuple.__new__, itertools.repeat(Record), zip(*_strings(batch, start), strict=True))
        for batch in read_batches(path, column=column)
        for start in range(0, len(batch.names), _STRINGS)
    )
