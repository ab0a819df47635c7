"""GenBank flat files, read with gb-io."""

import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

try:
    import gb_io
except ImportError as error:
    raise ImportError("GenBank files need gb-io: pip install 'hf-dnatok[genbank]'") from error

from hf_dnatok.files import tables
from hf_dnatok.files.batch import Batch
from hf_dnatok.files.source import FormatError, open_bytes


def _entries(lines: Iterable[str]) -> Iterator[bytes]:
    """Yield each record's text as gb-io needs it: with no blank lines, and keywords padded to 12 columns."""
    entry: list[str] = []
    for is_end, group in itertools.groupby(filter(None, map(str.rstrip, lines)), "//".__eq__):
        if is_end:
            yield "\n".join([*entry, "//\n"]).encode()
            entry = []
            continue
        entry = list(map(str.ljust, group, itertools.repeat(12)))
        if entry[0].endswith("Genetic Sequence Data Bank"):  # the banner of a release file
            entry = entry[next((at for at, line in enumerate(entry) if line.startswith("LOCUS ")), 0) :]
    if entry:
        yield "\n".join(entry).encode()


def _records(path: Path, lines: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    for number, entry in enumerate(_entries(lines), 1):
        where = f"{path}, record {number}"
        try:
            (record,) = gb_io.load(io.BytesIO(entry))
        except (RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())[:200] if b"LOCUS " in entry else "no line starts with LOCUS"
            raise FormatError(f"{where}: this is not GenBank, or is damaged ({reason})") from error
        # The name is the one that Biopython gives. A new assembly may have a VERSION line with nothing on it.
        names = f"{record.version or ''} {record.accession or ''} {record.name or ''}".split()
        name = next((name for name in names if name != "."), str(number - 1))
        if not record.sequence and record.length != 0:
            raise FormatError(f"{where}: {name!r} has no ORIGIN section, so no sequence")
        yield name, bytes(record.sequence)


def read(path: Path, uppercase: bool) -> Iterator[Batch]:
    with open_bytes(path) as stream:
        # Authors' names come in any encoding.
        lines = io.TextIOWrapper(stream, "utf-8-sig", errors="replace")
        yield from tables.from_pairs(path, stream, _records(path, lines), uppercase)
