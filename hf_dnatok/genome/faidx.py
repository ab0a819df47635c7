"""Random access to an uncompressed FASTA file, through its .fai index or else a scan."""

import contextlib
import os
import re

import numpy as np
from numpy.typing import NDArray

from hf_dnatok.engines.vectors import prefetch
from hf_dnatok.files import alphabet
from hf_dnatok.files.source import FormatError, Mapped
from hf_dnatok.genome.identity import GenomeFile, progress
from hf_dnatok.runtime.jit import inlined, jit

# The numbers of a .fai line: the contig's bases, the file offset of its first, and a line's bases and bytes.
LENGTH, OFFSET, WIDTH, STRIDE = range(4)

_HEADER = re.compile(rb"\s*+(?<![^\n])>[ \t]*+(\S*+)[^\r\n]*+\r?(?:\n|\Z)")
_END = re.compile(rb"\s*+\Z")
_LF, _CR, _SPACE, _LOWEST_BASE = b"\n\r *"
_PREFETCHED, _CACHE_LINE, _SHORT_LINE = 2048, 64, 128  # bytes


@inlined
def _file_offset(layout: NDArray, row: int, start: int) -> int:
    line, column = divmod(start, layout[row, WIDTH])
    return layout[row, OFFSET] + line * layout[row, STRIDE] + column


@jit
def _copy(text: NDArray, layout: NDArray, starts: NDArray, ends: NDArray, out: NDArray, to: NDArray) -> int:
    """Copy each region to `out[to[row]:]`. Return the first row with white space or non-ASCII, or -1."""
    for row in range(len(starts)):
        ahead = row + 2
        if ahead < len(starts):  # In a large genome, most of the time is spent on cache misses.
            place = _file_offset(layout, ahead, starts[ahead])
            for step in range(0, min(ends[ahead] - starts[ahead] + _CACHE_LINE, _PREFETCHED), _CACHE_LINE):
                prefetch(text, place + step)
        width, stride = layout[row, WIDTH], layout[row, STRIDE]
        source, size = _file_offset(layout, row, starts[row]), width - starts[row] % width
        target, end = to[row], to[row] + ends[row] - starts[row]
        while target < end:
            # Unsigned indices let these loops vectorize. One of a constant length is a few instructions, and
            # the next line overwrites what it copies too much.
            if size <= _SHORT_LINE <= min(end - target, len(text) - source):
                for i in range(np.uint64(_SHORT_LINE)):
                    out[np.uint64(target) + i] = text[np.uint64(source) + i]
            else:
                for i in range(np.uint64(min(size, end - target))):
                    out[np.uint64(target) + i] = text[np.uint64(source) + i]
            source, target, size = source + size + stride - width, target + size, width
        lowest = np.int8(_LOWEST_BASE)
        for i in range(np.uint64(to[row]), np.uint64(end)):
            lowest = min(lowest, np.int8(out[i]))
        if lowest < _LOWEST_BASE:
            return row
    return -1


class IndexedFasta:
    """Contigs in lines of even width. `layout` has a row of .fai numbers for each, which index `text`.

    `text` is the bytes of `file`, or of its unpacked copy.
    """

    def __init__(self, file: Mapped, text: NDArray, names: list[str], layout: NDArray) -> None:
        self.file, self.text, self.names, self.layout = file, text, names, layout
        self.lengths = layout[:, LENGTH].copy()

    def copy(self, contigs: NDArray, starts: NDArray, ends: NDArray, out: NDArray, places: NDArray) -> None:
        """Copy each region, which must lie within its contig, to `out[place:]`."""
        self.file.intact()
        row = _copy(self.text, self.layout.take(contigs, 0), starts, ends, out, places)
        if row >= 0:
            raise FormatError(
                f"{self.file.path}: {self.names[contigs[row]]}:{starts[row]}-{ends[row]} is not sequence "
                "where the index says that it is. Delete the .fai file, and open the genome again"
            )


@inlined
def _count_bases(text: NDArray, start: int, most: int, letters: NDArray) -> int:
    place, end = np.uint64(start), np.uint64(min(start + most, len(text)))
    while place < end and letters[text[place]]:
        place += np.uint64(1)
    return int(np.int64(place)) - start


@jit
def _measure(text: NDArray, start: int, letters: NDArray) -> tuple[int, int, int]:
    """Return the (length, width, stride) of the even lines of bases that begin at `start`."""
    length = found = width = _count_bases(text, start, len(text), letters)
    ending = _CR if start + width < len(text) and text[start + width] == _CR else _LF
    stride = width + 1 + (ending == _CR)
    while 0 < found == width and start + stride <= len(text):
        if text[start + width] != ending or text[start + stride - 1] != _LF:
            break
        start += stride
        found = _count_bases(text, start, width, letters)
        length += found
    return length, width, stride


def _end(length: int, offset: int, width: int, stride: int) -> int:
    """Return the file offset just past the contig's last base."""
    return offset + length + ((length - 1) // width * (stride - width) if length else 0)


def _scan(file: Mapped) -> bytes:
    """Return the text of a .fai index for `file`. It is right only if the file's lines are even."""
    letters, lines, place = alphabet.letters(False), [], 0
    with progress(f"indexing {file.path.name}", len(file.data), delay=2) as bar:
        while header := _HEADER.match(file.data.data, place):
            length, width, stride = _measure(file.data, header.end(), letters)
            lines.append(b"%s\t%d\t%d\t%d\t%d\n" % (header[1], length, header.end(), width, stride))
            place = _end(length, header.end(), width, stride)
            bar.update(place - bar.n)
    return b"".join(lines)


def _with_index(file: Mapped, index: bytes) -> IndexedFasta | None:
    """Open `file` if every header, first line end and last base is where the .fai text `index` says."""
    names, layout, text, place = [], [], file.data.data, 0
    with contextlib.suppress(ValueError, OverflowError):  # The index is malformed.
        for name, *numbers in (line.split(b"\t") for line in index.splitlines() if line):
            length, offset, width, stride = map(int, numbers)
            if not (
                (header := _HEADER.match(text, place))
                and (header[1], header.end()) == (name, offset)
                and (length == 0 or (length > 0 and 0 < width <= stride))
                and (place := _end(length, offset, width, stride)) <= len(text)
                and (length == 0 or text[place - 1] > _SPACE)
                and (length <= width or text[offset + width - 1] > _SPACE >= text[offset + width])
            ):
                return None
            names.append(name.decode())
            layout.append((length, offset, max(width, 1), max(stride, 1)))
        if names and _END.match(text, place):
            return IndexedFasta(file, file.data, names, np.array(layout, np.int64))
    return None


def open_fasta(file: GenomeFile) -> IndexedFasta | None:
    """Index `file`, or return None unless it is uncompressed FASTA with even lines in each contig."""
    if not _HEADER.match(file.data.data):
        return None
    with contextlib.suppress(OSError), open(f"{file.path}.fai", "rb") as fai:
        # An edit can pass every check of `_with_index`, so an index older than the file is not tried.
        is_recent = os.fstat(fai.fileno()).st_mtime_ns >= file.identity[-1]
        if is_recent and (fasta := _with_index(file, fai.read())):
            return fasta
    return _with_index(file, file.cached("index", lambda: _scan(file)))
