"""The two ways to read a sequence file: by record and by batch."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hf_dnatok.files import alphabet, fasta, fastq, fastx, tables, twobit
from hf_dnatok.files.batch import Batch
from hf_dnatok.files.source import format_suffix, open_bytes, share_read


class Record(NamedTuple):
    """One sequence. `name` is the first word of a FASTA or FASTQ header, or a table's name or row index."""

    name: str
    sequence: str


def read_batches(
    path: str | os.PathLike[str], *, column: str | None = None, uppercase: bool = False, others: bool = False
) -> Iterator[Batch]:
    """The records of `read_sequences` as Arrow arrays, several megabytes at a time.

    A record is never split, no batch is empty, and a batch stays valid after the next is taken.
    With `others`, a batch from a table carries its other columns, whose types may differ by batch.
    """
    path = Path(path)
    suffix, letters = format_suffix(path), alphabet.letters(uppercase)
    if suffix in tables.READERS:
        yield from tables.read(path, column, letters, others)
    elif suffix == ".2bit":
        yield from twobit.read(path, uppercase)
    else:
        with open_bytes(path) as stream:
            block, line = fastx.opening(path, stream)
            if block:
                read = fasta.read if block.startswith(b">") else fastq.read
                for batch in read(stream, block, fastx.Builder(path, line), letters):
                    yield batch._replace(progress=share_read(stream))


def read_sequences(path: str | os.PathLike[str], *, column: str | None = None) -> Iterator[Record]:
    """Yield the records of a FASTA, FASTQ, 2bit, CSV, TSV, JSON Lines or Parquet file, in order.

    Text formats may be compressed. Sequences keep their case; comments, position numbers and line
    breaks are left out. `column` names a table's sequence column, by default `sequence`, `seq`,
    `sequences` or `text`. A malformed or truncated file raises a `ValueError` that names the place.
    """
    for batch in read_batches(path, column=column):
        yield from map(Record, batch.names.to_pylist(), batch.sequences.to_pylist())
