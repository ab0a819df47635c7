"""The file formats that are read. The command's help runs this file alone, so it imports nothing of ours."""

from pathlib import Path
from typing import NamedTuple

COMPRESSED = (".gz", ".bgz", ".bgzf", ".zst", ".zstd", ".bz2", ".xz")
# The files of a GenBank release start with their own name, such as GBBCT1.SEQ.
_DIVISIONS = b"BCT CON ENV EST GSS HTC HTG INV MAM PAT PHG PLN PRI ROD STS SYN TSA UNA VRL VRT"


class Format(NamedTuple):
    """`reader` names the module that reads the format. `mark`, its first bytes, is used if no suffix fits."""

    name: str
    reader: str
    suffixes: str
    mark: bytes | tuple[bytes, ...] = b""
    table: bool = False


FASTA = Format("FASTA", "fastx", ".fa .fasta .fna .ffn .frn .faa .fas .fsa .mfa", b">")
TEXT = Format("text", "delimited", ".txt .seq", table=True)
ARROW = Format("Arrow", "columnar", ".arrow .arrows .feather .ipc", table=True)
FORMATS = (
    FASTA,
    Format("FASTQ", "fastx", ".fq .fastq", b"@"),
    Format("2bit", "twobit", ".2bit"),
    Format(
        "GenBank",
        "genbank",
        ".gb .gbk .gbff .genbank",
        (b"LOCUS ", *(b"GB" + name for name in _DIVISIONS.split())),
    ),
    Format("BAM", "bam", ".bam .ubam", b"BAM\1"),
    TEXT,
    Format("CSV", "delimited", ".csv", table=True),
    Format("TSV", "delimited", ".tsv .tab", table=True),
    Format("JSON", "jsonl", ".jsonl .ndjson .json", table=True),
    Format("Parquet", "columnar", ".parquet .pq", table=True),
    ARROW,
)
NAMES = ", ".join(format.name for format in FORMATS[:-1]) + f" or {FORMATS[-1].name}"
MAIN_SUFFIXES = ", ".join(format.suffixes.split()[0] for format in FORMATS)


def format_suffix(path: Path) -> str:
    """Return the lower-cased suffix that comes before any compression suffix."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def by_suffix(path: Path) -> Format | None:
    """Return the format that the suffix of `path` stands for. A folder is taken for a saved dataset."""
    if path.is_dir():
        return ARROW
    return next((format for format in FORMATS if format_suffix(path) in format.suffixes.split()), None)


def table_format(path: Path) -> Format:
    """Return the format of a file that is known to be a table. An unknown suffix means text."""
    found = by_suffix(path)
    return found if found and found.table else TEXT
