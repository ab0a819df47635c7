"""Which version of a genome's file is open: noticing a change, and caching scans of each version."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from hf_dnatok.files.source import FormatError, Mapped, map_file
from hf_dnatok.runtime import cache
from hf_dnatok.runtime.threads import lazy

_MIN_CACHED_BYTES = 1 << 24  # A smaller file is scanned in under 10 ms.
_MIN_CACHED_CHECKSUM_BYTES = 1 << 17  # A smaller one is hashed about as fast as the cache is read.


def progress(task: str, size: int, delay: float = 0) -> tqdm:
    """Return a progress bar for `size` bytes, which appears after `delay` seconds."""
    return tqdm(desc=task, total=size, unit="B", unit_scale=True, delay=delay)


def _identity(status: os.stat_result) -> tuple[int, int, int, int]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class GenomeFile(Mapped):
    """A mapped file that can be read only while its path leads to the version that was opened.

    Even a file that is read through a copy is mapped, since that keeps its inode from being reused.
    """

    identity: tuple[int, int, int, int]  # device, inode, size and modification time

    @classmethod
    def open(cls, path: Path) -> "GenomeFile":
        with path.open("rb") as file:
            self = cls(path, map_file(path).data)
            self.identity = _identity(os.fstat(file.fileno()))
            self.intact()  # So the file that was mapped is the one that is open.
        return self

    def intact(self) -> np.ndarray:
        """Return the bytes, or raise if the file has changed. Every read calls this, for one `stat`."""
        try:
            if _identity(os.stat(self.path)) == self.identity:
                return self.data
        except FileNotFoundError:
            raise FormatError(f"{self.path}: the file was moved or deleted since it was opened") from None
        raise FormatError(f"{self.path}: the file has changed since it was opened; open it again")

    def cached(self, topic: str, scan: Callable[[], bytes], min_bytes: int | None = None) -> bytes:
        """Return the result of `scan`. For a large file, that is kept in the cache under its identity."""
        key = None
        if len(self.intact()) >= (_MIN_CACHED_BYTES if min_bytes is None else min_bytes):
            code = cache.source_digest(Path(__file__).parent)
            key = repr((topic, self.path.resolve(), self.identity, code))
            if (stored := cache.load(key)) is not None:
                return bytes(stored)
        result = scan()
        self.intact()  # A scan of a file that changed meanwhile is neither used nor kept.
        if key:
            cache.store(key, result)
        return result

    @lazy
    def checksum(self) -> str:
        """A hash of the whole file. It recognizes the same bytes where the identity differs, as in a copy."""

        def scan() -> bytes:
            digest, bar = hashlib.sha256(), progress(f"hashing {self.path.name}", len(self.data), delay=2)
            with bar, self.path.open("rb") as file:
                while block := file.read(1 << 18):
                    digest.update(block)
                    bar.update(len(block))
            return digest.digest()

        return self.cached("checksum", scan, _MIN_CACHED_CHECKSUM_BYTES).hex()[:32]
