"""GenBank flat files."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import gb_io

from hf_dnatok.files import tables
from hf_dnatok.files.batch import Batch
from hf_dnatok.files.source import FormatError, open_bytes, share_read


def _records(path: Path, stream: BinaryIO) -> Iterator[tuple[str, bytes]]:
    number = 0
    try:
        for number, record in enumerate(gb_io.iter(stream), 1):
            # As Biopython names it. A new assembly may have a VERSION line with nothing on it.
            words = (record.version or record.accession or "").strip(". ").split()
            name = words[0] if words else record.name or str(number - 1)
            if not record.sequence and record.length != 0:
                raise FormatError(f"{path}, record {number}: {name!r} has no ORIGIN section, so no sequence")
            yield name, bytes(record.sequence)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:200]
        raise FormatError(f"{path}, record {number + 1}: not GenBank, or damaged ({reason})") from error
    if not number and stream.tell():
        raise FormatError(f"{path}: no line starts with LOCUS, so this is not GenBank")


def read(path: Path, uppercase: bool) -> Iterator[Batch]:
    with open_bytes(path) as stream:
        for batch in tables.from_pairs(path, _records(path, stream), uppercase):
            yield batch._replace(progress=share_read(stream))
