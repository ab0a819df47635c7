"""Byte ranges of FASTA, FASTQ and JSON Lines, plain or in bgzip, that can be read independently.

A range runs from the first record after its start to the first record after its stop, so neighbours share
out the records whatever the cut. A file that cannot be split goes whole to the range that starts at 0.
"""

import codecs
import contextlib
import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from isal.igzip import IGzipFile

from hf_dnatok.files import source

_CHUNK = 1 << 18
_BGZIP_BLOCK = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\x00BC\x02\x00", re.DOTALL)
_BGZIP_HEADER = 16


class ByteRange(NamedTuple):
    """Positions in a file as it is stored."""

    start: int
    stop: int


class _Opening(NamedTuple):
    """How a record starts: `pattern` matches at a line's `mark`, and looks at up to `lines` lines."""

    mark: bytes
    pattern: re.Pattern[bytes]
    lines: int = 1

    def find(self, text: bytes) -> int:
        """Return where the first record after a line end starts, or 0."""
        match = self.mark in text and self.pattern.search(text)  # `in` is ten times as fast
        return match.start() if match else 0

    def settled(self, text: bytes) -> int:
        """Return how much of `text` can be no part of a match, whatever follows it."""
        settled = end = len(text)
        for _ in range(self.lines):
            if (end := text.rfind(b"\n", 0, end)) < 0:
                break
            if text[end + 1 : end + 2] in (self.mark, b""):
                settled = end
        return settled


# A quality line may start with @ or +, so the four lines of a record and the next @ must all be there. A
# wrong match could not pass in silence: the range before it would end inside a record.
_READ = rb"@(?<=\n@)(\S*+)[^\n]*+\n[A-Za-z.*?-]*+\r?\n\+(?:\1[^\n]*+|\r?)\n[^\n]*+\n@"
_OPENINGS = {
    b">": _Opening(b">", re.compile(rb">(?<=\n>)")),
    b"{": _Opening(b"{", re.compile(rb"\{(?<=\n\{)")),
    b"@": _Opening(b"@", re.compile(_READ), 5),
}


class _Chunks(io.RawIOBase):
    """A stream of the bytes that an iterator yields."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        data, self._rest = rest[: len(buffer)], rest[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def _stored(file: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
    file.seek(start)
    return (file.read(min(_CHUNK, stop - place)) for place in range(start, stop, _CHUNK))


def _text(file: BinaryIO, start: int, stop: int, bgzip: bool) -> Iterator[bytes]:
    if not bgzip:
        yield from _stored(file, start, stop)
        return
    with IGzipFile(fileobj=io.BufferedReader(_Chunks(_stored(file, start, stop))), mode="rb") as stream:
        yield from iter(functools.partial(stream.read, _CHUNK), b"")


def _next_block(file: BinaryIO, place: int, size: int) -> int:
    """Return where the first bgzip block from `place` on starts."""
    for start in range(place, size, 1 << 16):
        file.seek(start)
        if match := _BGZIP_BLOCK.search(file.read((1 << 16) + _BGZIP_HEADER)):
            return start + match.start()
    return size


def _records(own: Iterator[bytes], after: Iterator[bytes], opening: _Opening, first: bool) -> Iterator[bytes]:
    """Yield the records that follow a line end in `own`, and if `first`, the one at its start too."""
    held, owned, inside = b"", 0, first  # `owned` counts the bytes of `held` that come from `own`
    for chunks in (own, after):
        for chunk in chunks:
            if inside and chunks is own:
                yield chunk
                continue
            held += chunk
            owned = len(held) if chunks is own else owned
            if not inside and (start := opening.find(held)):
                if start > owned:
                    return
                yield held[start:owned]
                held, inside = held[owned:], True
            if inside and (end := opening.find(held)):
                yield held[:end]
                return
            settled = opening.settled(held)
            if inside:
                yield held[:settled]
            elif chunks is after and settled >= owned:
                return
            held, owned = held[settled:], max(owned - settled, 0)
    if inside:
        yield held


def _opening_of(path: Path) -> tuple[_Opening | None, bool]:
    """Return how the records of a file start, or None if it cannot be split, and whether it is bgzip."""
    with path.open("rb") as file:
        head = file.read(256)
    if bgzip := bool(_BGZIP_BLOCK.match(head)):
        with source.open_bytes(path) as stream:
            head = stream.read(256)
    return _OPENINGS.get(head.removeprefix(codecs.BOM_UTF8).lstrip()[:1]), bgzip


def can_split(path: Path) -> bool:
    return _opening_of(path)[0] is not None


@contextlib.contextmanager
def open_range(path: Path, within: ByteRange | None) -> Iterator[BinaryIO]:
    """Open the text of the records in a range of `path`, or with None, all of its text."""
    opening, bgzip = _opening_of(path) if within else (None, False)
    if not (within and opening):
        with io.BytesIO() if within and within.start else source.open_bytes(path) as stream:
            yield stream
        return
    with path.open("rb") as file, source.damage_reported(path):
        size = file.seek(0, io.SEEK_END)
        start, stop = (_next_block(file, place, size) if bgzip else place for place in within)
        own, after = _text(file, start, stop, bgzip), _text(file, stop, size, bgzip)
        yield io.BufferedReader(_Chunks(_records(own, after, opening, not within.start)))
