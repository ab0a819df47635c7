"""The reads of a BAM file as they were sequenced, once each, as `samtools fasta` gives them."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

try:
    import pysam
except ImportError as error:
    raise ImportError("BAM files need pysam: pip install 'hf-dnatok[bam]'") from error

from hf_dnatok.files import tables
from hf_dnatok.files.batch import Batch
from hf_dnatok.files.source import FormatError

_REPEATED = int(pysam.FSECONDARY | pysam.FSUPPLEMENTARY)  # the flags of a read's further alignments
_UNALIGNED = int(pysam.FUNMAP)


def _reads(path: Path, file: BinaryIO) -> Iterator[tuple[str, str]]:
    with pysam.AlignmentFile(file, "rb", check_sq=False) as reads:  # type: ignore[arg-type]
        if not reads.is_bam:  # htslib would also open CRAM, and fetch its reference.
            raise ValueError("it has another format")
        for number, read in enumerate(reads.fetch(until_eof=True), 1):
            if (flag := read.flag) & _REPEATED:
                continue
            sequence = read.get_forward_sequence() or ""
            # The length that the alignment implies counts the bases that were clipped off.
            if not flag & _UNALIGNED and len(sequence) < (read.infer_read_length() or 1):
                raise FormatError(
                    f"{path}, record {number}: the aligner left out bases of {read.query_name!r}. "
                    "To read what remains, convert the file with `samtools fastq`"
                )
            yield read.query_name or "", sequence


def read(path: Path, uppercase: bool) -> Iterator[Batch]:
    with path.open("rb") as file:
        try:
            yield from tables.from_pairs(path, file, _reads(path, file), uppercase)
        except FormatError:
            raise
        except (OSError, ValueError) as error:
            raise FormatError(f"{path}: the file is not BAM, or is truncated or damaged ({error})") from error
