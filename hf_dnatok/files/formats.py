"""The formats that are read. The command's help loads this file alone, so it imports nothing of ours."""

from pathlib import Path
from typing import NamedTuple

COMPRESSED = (".gz", ".bgz", ".bgzf", ".zst", ".zstd", ".bz2", ".xz")


class Format(NamedTuple):
    """`reader` is a module of this folder. `mark` starts the file, and counts where no suffix does."""

    name: str
    reader: str
    suffixes: str
    mark: bytes = b""
    table: bool = False


FASTA = Format("FASTA", "fastx", ".fa .fasta .fna .ffn .frn .faa .fas .fsa .mfa", b">")
TEXT = Format("text", "delimited", ".txt .seq", table=True)
ARROW = Format("Arrow", "columnar", ".arrow .arrows .feather .ipc", table=True)
FORMATS = (
    FASTA,
    Format("FASTQ", "fastx", ".fq .fastq", b"@"),
    Format("2bit", "twobit", ".2bit"),
    Format("GenBank", "genbank", ".gb .gbk .gbff .genbank", b"LOCUS "),
    Format("unaligned BAM", "bam", ".bam .ubam", b"BAM\1"),
    TEXT,
    Format("CSV", "delimited", ".csv", table=True),
    Format("TSV", "delimited", ".tsv .tab", table=True),
    Format("JSON", "json_rows", ".jsonl .ndjson .json", table=True),
    Format("Parquet", "columnar", ".parquet .pq", table=True),
    ARROW,
)
NAMES = ", ".join(format.name for format in FORMATS[:-1]) + f" or {FORMATS[-1].name}"
SUFFIXES = ", ".join(format.suffixes.split()[0] for format in FORMATS)


def format_suffix(path: Path) -> str:
    """The lower-cased suffix that comes before any compression suffix."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def by_suffix(path: Path) -> Format | None:
    """The format that the name of `path` says. A folder is one that `datasets` saved."""
    if path.is_dir():
        return ARROW
    return next((format for format in FORMATS if format_suffix(path) in format.suffixes.split()), None)


def is_table(path: Path) -> bool:
    """Whether the suffix of `path` says that it is a table, and nothing else."""
    return (format := by_suffix(path)) is not None and format.table and format is not TEXT
