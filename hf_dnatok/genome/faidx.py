"""Contigs that lie in a mapped file as text, in lines of even width."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hf_dnatok.files import alphabet
from hf_dnatok.files.source import FormatError, Mapped, map_file
from hf_dnatok.genome import identity
from hf_dnatok.runtime.jit import emit_prefetch, inlined, intrinsic, jit

# The columns of a layout, which are those of a .fai file: the contig's bases and the place of the
# first, and the bases and bytes of a line.
LENGTH, OFFSET, WIDTH, STRIDE = range(4)
_LOWEST_BASE = ord("*")
_AHEAD, _CACHE_LINE = 2048, 64  # bytes


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), for_writing=False)

    return types.void(types.intp), generate


@inlined
def _place(layout: np.ndarray, row: int, start: int) -> int:
    line, column = divmod(start, layout[row, WIDTH])
    return layout[row, OFFSET] + line * layout[row, STRIDE] + column


@jit
def _copy(
    text: np.ndarray,
    layout: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> int:
    """Returns the first row that holds white space or is not ASCII, or -1."""
    for row in range(len(starts)):
        if row + 2 < len(starts):  # In a large genome, most of the time goes to waiting for memory.
            following = np.intp(text.ctypes.data) + _place(layout, row + 2, starts[row + 2])
            for step in range(0, min(ends[row + 2] - starts[row + 2] + _CACHE_LINE, _AHEAD), _CACHE_LINE):
                _prefetch(following + step)
        width, stride = layout[row, WIDTH], layout[row, STRIDE]
        source, size = _place(layout, row, starts[row]), width - starts[row] % width
        target, end = places[row], places[row] + ends[row] - starts[row]
        while target < end:
            # Unsigned indices let these loops vectorize.
            for i in range(np.uint64(min(size, end - target))):
                out[np.uint64(target) + i] = text[np.uint64(source) + i]
            source, target, size = source + size + stride - width, target + size, width
        lowest = np.int8(_LOWEST_BASE)
        for i in range(np.uint64(places[row]), np.uint64(end)):
            lowest = min(lowest, np.int8(out[i]))
        if lowest < _LOWEST_BASE:
            return row
    return -1


class Lines:
    def __init__(self, file: Mapped, names: list[str], layout: np.ndarray) -> None:
        self.file, self.names, self.layout = file, names, layout
        self.lengths = layout[:, LENGTH].copy()

    def copy(
        self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray, places: np.ndarray
    ) -> None:
        """Write each region, which lies within its contig, to `out` at its place."""
        row = _copy(self.file.intact(), self.layout.take(contigs, 0), starts, ends, out, places)
        if row >= 0:
            raise FormatError(
                f"{self.file.path}: {self.names[contigs[row]]}:{starts[row]}-{ends[row]} is not sequence "
                "where the index says that it is. Delete the .fai file, and open the genome again"
            )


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
    with identity.progress(f"indexing {path.name}", len(text), delay=2) as bar:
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
        return _fitted(file, identity.remembered("index", path, scanned))
    return None
