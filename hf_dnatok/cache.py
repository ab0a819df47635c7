"""The disk cache of compiled tables and kernels.

An entry is written whole or not at all and carries a checksum, so concurrent processes, a damaged
file and a folder that cannot be written all come down to a miss.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
import zlib
from pathlib import Path

import platformdirs


def folder() -> Path:
    return Path(os.environ.get("HF_DNATOK_CACHE") or platformdirs.user_cache_dir("hf_dnatok"))


def _path(key: str) -> Path:
    return Path(folder(), hashlib.sha256(key.encode()).hexdigest())


def _checksum(payload: bytes | memoryview) -> bytes:
    return zlib.crc32(payload, 1).to_bytes(4, "little")


@functools.cache
def source_digest(*folders: Path) -> str:
    """A hash of the Python files in `folders`, for keys that must change with the code."""
    files = [file for folder in folders for file in sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def load(key: str) -> memoryview | None:
    """The bytes stored under `key`, or None."""
    try:
        stored = memoryview(_path(key).read_bytes())
    except OSError:
        return None
    return stored[4:] if stored[:4] == _checksum(stored[4:]) else None


def store(key: str, payload: bytes) -> None:
    """Keep `payload` under `key`, if the folder can be written."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, "entry")
            draft.write_bytes(_checksum(payload) + payload)
            draft.replace(path)
