"""Opening an input, compressed or not, so that every failure names the file."""

import bz2
import codecs
import contextlib
import io
import itertools
import json
import lzma
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from isal import isal_zlib
from xopen import xopen

from hf_dnatok.files.formats import COMPRESSED

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

_DECOMPRESSORS = {b"BZh": bz2.BZ2Decompressor, b"\xfd7z": lzma.LZMADecompressor}
_DAMAGE: tuple[Any, ...] = (EOFError, OSError, zlib.error, isal_zlib.error, lzma.LZMAError, ZstdError)
UNREACHABLE = (ConnectionError, FileNotFoundError, PermissionError)  # These say nothing about the content.
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


class FormatError(ValueError):
    """An input file is malformed or ambiguous. The message names the file and the place."""


class NoSequenceError(FormatError):
    """A file has no sequence column. In a folder of inputs, such a file is left out."""


class _Streams(io.RawIOBase):
    """Concatenated bzip2 or xz streams. Python's own readers stop silently at one with a damaged start."""

    def __init__(self, file: BinaryIO, decompressor: Callable[[], Any]) -> None:
        self._file, self._new, self._stream = file, decompressor, decompressor()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            packed = b""
            if self._stream.eof:
                packed = self._stream.unused_data
                while not (packed := packed.lstrip(b"\0")):  # Zeros may pad a stream.
                    if not (packed := self._file.read(1 << 16)):
                        return 0
                self._stream = self._new()
            elif self._stream.needs_input and not (packed := self._file.read(1 << 16)):
                raise EOFError("it ends inside a stream")
            data = self._stream.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        return len(data)


def share_read(stream: IO[Any]) -> float:
    """Return how far the file under `stream` has been read, from 0 to 1. For all but a local file it is 0."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            return os.lseek(stream.fileno(), 0, os.SEEK_CUR) / max(status.st_size, 1)
    return 0.0


def _check_ending(path: Path, file: io.BufferedReader) -> None:
    """Raise for the truncations that a decompressor misses: an empty file, and bgzip cut between blocks."""
    head = file.peek(16)[:16]
    if not head and path.suffix.lower() in COMPRESSED:
        raise EOFError("it has no bytes")
    if head[:4] == _BGZIP_END[:4] and head[12:] == _BGZIP_END[12:16]:
        file.seek(max(file.seek(0, os.SEEK_END) - len(_BGZIP_END), 0))
        if file.read() != _BGZIP_END:
            raise EOFError("bgzip's end-of-file block is missing")
        file.seek(0)


@contextlib.contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    """Turn a decompressor's error into one that names the file."""
    try:
        yield
    except UNREACHABLE:
        raise
    except _DAMAGE as error:
        raise FormatError(f"{path}: the file is truncated or damaged ({error})") from error


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open `path`, which may be a pipe, as a stream of decompressed bytes."""
    with path.open("rb") as raw, damage_reported(path):
        if raw.seekable():
            _check_ending(path, raw)
        joined = _DECOMPRESSORS.get(raw.peek(3)[:3])
        # No threads or helper programs: those report a damaged file late, or only on closing.
        with io.BufferedReader(_Streams(raw, joined)) if joined else xopen(raw, "rb", threads=0) as stream:
            yield stream


def _line_blocks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """Yield whole lines, about `size` bytes at a time, without a byte-order mark. Each has its line end."""
    pieces: list[bytes | memoryview] = []
    more = stream.read(max(size, 3)).removeprefix(codecs.BOM_UTF8)
    # One byte is read ahead, so that a last line with no end stays in the last block.
    while following := stream.read(1):
        # A CR in the last place may be the first half of a line end.
        if end := more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1:
            block, more, pieces = b"".join([*pieces, memoryview(more)[:end]]), more[end:], []
            yield block
        pieces += [more, following]
        more = stream.read(size)
    if block := b"".join([*pieces, more]):
        pieces.clear()
        yield block if block.endswith(b"\n") else block + b"\n"


def _lines(block: bytes) -> Iterator[bytes]:
    """Yield the lines of `block` with their ends, without splitting more than the caller takes."""
    for line in io.BytesIO(block):
        yield from line.splitlines(keepends=True) if b"\r" in line else [line]


class TextBlocks:
    """A text stream that is looked at line by line at its top, and then read in blocks of whole lines."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._unread = _line_blocks(stream, size)
        self._seen: list[bytes] = []

    def top(self) -> Iterator[bytes]:
        """Yield the first lines, with their ends, for as long as the caller asks. Call it once."""
        for block in self._unread:
            self._seen.append(block)
            yield from _lines(block)

    def blocks(self, skipped: int) -> Iterator[bytes]:
        """Yield all the text after its first `skipped` lines, which `top` has yielded."""
        while self._seen:
            sizes = list(map(len, itertools.islice(_lines(self._seen[0]), skipped)))
            skipped -= len(sizes)
            if block := self._seen.pop(0)[sum(sizes) :]:
                yield block
        yield from self._unread


def require_utf8(path: Path, text: bytes, line: int) -> None:
    """Raise unless `text`, which starts on `line`, is UTF-8."""
    try:
        if not text.isascii():
            text.decode()
    except UnicodeDecodeError as error:
        line += len(text[: error.start + 1].splitlines()) - 1
        raise FormatError(f"{path}, line {line}: the text is not UTF-8; save the file as UTF-8") from None


def refuse_pipe(path: Path) -> None:
    if path.is_fifo():
        raise FormatError(f"{path}: a table is read twice, so it cannot come through a pipe")


def is_dataset(path: Path) -> bool:
    """Return whether `save_to_disk` wrote this folder."""
    return (path / "dataset_dict.json").is_file() or all(
        (path / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def members(path: Path) -> list[Path]:
    """Return the files of an input: the file itself, or those of a saved dataset in row order."""
    if not path.is_dir():
        return [path]
    try:
        if not (listing := path / "dataset_dict.json").is_file():
            return [
                path / file["filename"]
                for file in json.loads((path / "state.json").read_bytes())["_data_files"]
            ]
        splits = json.loads(listing.read_bytes())["splits"]
    except (ValueError, LookupError, TypeError, FileNotFoundError) as error:
        raise FormatError(f"{path} is not a whole folder of save_to_disk ({error!r})") from error
    if len(splits) != 1:  # Mixing them would put test rows among the training rows.
        raise FormatError(f"{path} has the splits {splits}; name those to read, as in {path / 'train'}")
    return members(path / splits[0])


class Mapped(NamedTuple):
    """A memory-mapped file. `status` is from when it was mapped, or None if nobody else can change it."""

    path: Path
    data: np.ndarray
    status: os.stat_result | None = None

    def intact(self) -> np.ndarray:
        """Return the bytes, or raise if the file was resized: reading past its end would kill the process."""
        with contextlib.suppress(OSError):
            now = os.stat(self.path)
            if self.status and now.st_size != len(self.data) and os.path.samestat(now, self.status):
                raise FormatError(f"{self.path}: the file has changed since it was opened; open it again")
        return self.data


def map_file(path: Path) -> Mapped:
    """Map a file. Unlike `mmap`, this keeps no descriptor, so thousands of files can be open."""
    with pa.memory_map(str(path)) as file:
        return Mapped(path, np.frombuffer(memoryview(file.read_buffer()).toreadonly(), np.uint8), path.stat())
