"""FASTA or FASTQ, whichever the first header says."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from hf_dnatok.files import alphabet, fasta, fastq, formats, scanning
from hf_dnatok.files.batch import Batch
from hf_dnatok.files.source import FormatError, open_bytes, share_read

_PREAMBLE = re.compile(rb"(?:\s++|[#;][^\r\n]*+)*+")


def opening(stream: BinaryIO) -> tuple[bytes, int]:
    """The first block of text after any blank lines and comments, and the number of its first line."""
    block = stream.read(max(scanning.BLOCK, 3)).removeprefix(codecs.BOM_UTF8)
    while _PREAMBLE.fullmatch(block) and (more := stream.read(scanning.BLOCK + len(block))):
        block += more
    start = next(_PREAMBLE.finditer(block)).end()
    return block[start:], len((block[:start] + b">").splitlines())


def read(path: Path, uppercase: bool) -> Iterator[Batch]:
    with open_bytes(path) as stream:
        block, line = opening(stream)
        if block[:1] not in b">@":
            raise FormatError(
                f"{path}, line {line}: expected a FASTA header (>) or a FASTQ header (@) in UTF-8 text, "
                f"found {block[:20]!r}. Other formats are known by their suffix: {formats.SUFFIXES}"
            )
        if block:
            scan = fasta.read if block.startswith(b">") else fastq.read
            for batch in scan(stream, block, scanning.Builder(path, line), alphabet.letters(uppercase)):
                yield batch._replace(progress=share_read(stream))
