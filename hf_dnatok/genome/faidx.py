"""The index of an uncompressed FASTA file: a .fai file that fits it, or else a scan."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hf_dnatok.files import alphabet
from hf_dnatok.files.source import Mapped, map_file
from hf_dnatok.genome import once
from hf_dnatok.genome.lines import Lines
from hf_dnatok.runtime.jit import inlined, jit

Entry = tuple[str, int, int, int, int]  # a line of a .fai file

_HEADER = re.compile(rb"\s*+(?<![^\n])>[ \t]*+(\S*+)[^\r\n]*+\r?(?:\n|\Z)")
_END = re.compile(rb"\s*+\Z")
_LF, _CR, _SPACE = b"\n\r "


class _Misfit(ValueError):
    """The file is not laid out as an index says, or as any index could say."""


@inlined
def _count_bases(text: np.ndarray, start: int, most: int, letters: np.ndarray) -> int:
    place, end = np.uint64(start), np.uint64(min(start + most, len(text)))
    while place < end and letters[text[place]]:
        place += np.uint64(1)
    return int(np.int64(place)) - start


@jit
def _measure(text: np.ndarray, start: int, letters: np.ndarray) -> tuple[int, int, int]:
    """The length, width and stride of the lines from `start`, as far as they are even and all bases."""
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


def _end(entry: Entry) -> int:
    """The place after the contig's last base."""
    _, length, offset, width, stride = entry
    return offset + length + ((length - 1) // width * (stride - width) if length else 0)


def _scan(path: Path, text: np.ndarray) -> Iterator[Entry]:
    letters, place = alphabet.letters(False), 0
    with once.progress(f"indexing {path.name}", len(text), delay=2) as bar:
        while header := _HEADER.match(text.data, place):
            length, width, stride = _measure(text, header.end(), letters)
            entry = (bytes(header[1]).decode(), length, header.end(), width, stride)
            yield entry
            bar.update(_end(entry) - place)
            place = _end(entry)


def _parse(index: bytes) -> Iterator[Entry]:
    for line in filter(None, index.splitlines()):
        name, length, offset, width, stride = line.decode().split("\t")
        yield name, int(length), int(offset), int(width), int(stride)


def _fitted(file: Mapped, index: bytes) -> Lines:
    """The contigs, if each header, first line end and last base is where `index` says, and none is extra."""
    entries, view, place = list(_parse(index)), file.data.data, 0
    for entry in entries:
        name, length, offset, width, stride = entry
        header = _HEADER.match(view, place)
        if not header or header.end() != offset or bytes(header[1]) != name.encode():
            raise _Misfit
        if length < 0 or (length and not 0 < width <= stride) or (place := _end(entry)) > len(view):
            raise _Misfit
        if length and view[place - 1] <= _SPACE:
            raise _Misfit
        if length > width and not view[offset + width - 1] > _SPACE >= view[offset + width]:
            raise _Misfit
    if not entries or not _END.match(view, place):
        raise _Misfit
    layout = np.array([(n, at, max(w, 1), max(s, 1)) for _, n, at, w, s in entries], np.int64)
    return Lines(file, [entry[0] for entry in entries], layout)


def open_fasta(path: Path) -> Lines | None:
    """`path` in place, or None unless it is uncompressed FASTA whose lines are even within each contig."""
    file = map_file(path)
    if not _HEADER.match(file.data.data):
        return None
    with contextlib.suppress(OSError, ValueError, OverflowError):
        index = path.with_name(path.name + ".fai")
        # An edit can leave all that `_fitted` checks in place, so an older index is not even tried.
        if index.stat().st_mtime_ns >= path.stat().st_mtime_ns:
            return _fitted(file, index.read_bytes())

    def scanned() -> bytes:
        return "".join("\t".join(map(str, entry)) + "\n" for entry in _scan(path, file.data)).encode()

    with contextlib.suppress(_Misfit, UnicodeDecodeError):
        return _fitted(file, once.remembered("index", path, scanned))
    return None
