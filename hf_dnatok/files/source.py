"""Opening an input, compressed or not, so that every failure names it."""

import bz2
import contextlib
import glob
import io
import json
import lzma
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, TextIO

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
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    OSError,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    ZstdError,
)
_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


class FormatError(ValueError):
    """An input file is malformed or ambiguous. The message names the file and the place."""


class NoSequenceError(FormatError):
    """A file shows no sign of holding sequence."""


class _Streams(io.RawIOBase):
    """Joined bzip2 or xz streams. Python's own readers end in silence at one that they cannot start."""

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
    """How far the file under `stream` has been read, from 0 to 1. For a pipe it is 0."""
    status = os.fstat(stream.fileno())
    if not stat.S_ISREG(status.st_mode):
        return 0.0
    return os.lseek(stream.fileno(), 0, os.SEEK_CUR) / max(status.st_size, 1)


def _check_ending(path: Path) -> None:
    """Catch the two truncations that leave a valid stream: no bytes at all, and whole bgzip blocks."""
    with path.open("rb") as file:
        head = file.read(16)
        if not head and path.suffix.lower() in COMPRESSED:
            raise EOFError("it has no bytes")
        if head[:4] == _BGZIP_END[:4] and head[12:] == _BGZIP_END[12:16]:
            file.seek(max(file.seek(0, os.SEEK_END) - len(_BGZIP_END), 0))
            if file.read() != _BGZIP_END:
                raise EOFError("bgzip's end-of-file block is missing")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """The decompressed bytes of `path`, which may be a pipe."""
    with path.open("rb") as raw:
        try:
            if path.is_file():
                _check_ending(path)
            joined = _DECOMPRESSORS.get(raw.peek(3)[:3])
            # No threads or helper programs: those report a damaged file late, or only on closing.
            with (
                io.BufferedReader(_Streams(raw, joined)) if joined else xopen(raw, "rb", threads=0) as stream
            ):
                yield stream
        except _DAMAGE as error:
            raise FormatError(f"{path}: the file is truncated or damaged ({error})") from error


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """The lines of `path`, with their ends as they are."""
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, "utf-8-sig", newline="")
        except UnicodeDecodeError as error:
            raise FormatError(f"{path}: the file is not UTF-8 text; save it as UTF-8 ({error})") from error


def is_dataset(path: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    return (path / "dataset_dict.json").is_file() or all(
        (path / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def members(path: Path) -> list[Path]:
    """The files that hold an input: itself, or those of a saved dataset in the order of its rows."""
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


def listed(path: Path) -> list[Path] | None:
    """The entries of a folder or the matches of a pattern, in name order. None for a single input."""
    if path.is_dir() and not is_dataset(path):
        return sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    if not path.exists() and glob.escape(str(path)) != str(path):
        return sorted(map(Path, glob.glob(str(path), recursive=True)))
    return None


class Mapped(NamedTuple):
    path: Path
    data: np.ndarray
    status: os.stat_result | None = None
    """The file as it was mapped. None if nobody else can reach it."""

    def intact(self) -> np.ndarray:
        """The bytes, unless the file was written over: reading past its new end would kill the process."""
        with contextlib.suppress(OSError):
            now = os.stat(self.path)
            if self.status and now.st_size != len(self.data) and os.path.samestat(now, self.status):
                raise FormatError(f"{self.path}: the file has changed since it was opened; open it again")
        return self.data


def map_file(path: Path) -> Mapped:
    """Unlike `mmap`, this keeps no descriptor, so thousands of files can be open."""
    with pa.memory_map(str(path)) as file:
        return Mapped(path, np.frombuffer(memoryview(file.read_buffer()).toreadonly(), np.uint8), path.stat())
