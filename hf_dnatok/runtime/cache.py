"""The disk cache of compiled tables and kernels.

An entry is written whole or not at all, and carries a checksum. So a race between processes, a damaged file
and a folder that cannot be written all end as a cache miss. So does an entry that another user could have
written, since it may be run as machine code.

Each version of the kernels has a subfolder for each user. Every user also reads root's.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import shutil
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
import platformdirs

from hf_dnatok.runtime.threads import shielded

PACKAGE = Path(__file__).parents[1]
_KEPT_SECONDS = 30 * 24 * 3600
_ROOT = 0


@functools.cache
def source_digest(*folders: Path, pattern: str = "*.py") -> str:
    """Hash the Python files in `folders`, for a key that must change with the code."""
    files = [file for folder in folders for file in sorted(folder.glob(pattern))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _version() -> str:
    """Hash the versions of Python, Numba and the kernels. Numba's is read from a file: its import is slow."""
    numba = importlib.util.find_spec("numba")
    tools = source_digest(Path(numba.origin).parent, pattern="_version.py") if numba and numba.origin else ""
    sources = source_digest(PACKAGE / "kernels", PACKAGE / "engines", PACKAGE / "runtime")
    return hashlib.sha256(f"{sys.version}{tools}{sources}".encode()).hexdigest()[:16]


_VERSION = _version()  # now, since an upgrade may replace the files while this process runs


def _user() -> int:
    return os.geteuid() if os.name == "posix" else _ROOT


def folder() -> Path:
    """Return the cache's folder, which may not exist yet."""
    return Path(os.environ.get("HF_DNATOK_CACHE") or platformdirs.user_cache_dir("hf_dnatok"))


def _path(key: str, user: int) -> Path:
    return folder() / f"compiled-{_VERSION}-{user}" / hashlib.sha256(key.encode()).hexdigest()


def _checksum(path: Path, payload: bytes | memoryview) -> bytes:
    return zlib.crc32(payload, zlib.crc32(path.name.encode())).to_bytes(4, "little")


def _require_trusted(status: os.stat_result, path: Path) -> None:
    foreign = status.st_uid not in (_user(), _ROOT) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if os.name == "posix" and (foreign or stat.S_ISLNK(status.st_mode)):
        raise PermissionError(f"another user could write to {path}")


def _read(path: Path) -> memoryview | None:
    _require_trusted(path.parent.lstat(), path.parent)
    with path.open("rb") as file:
        _require_trusted(os.fstat(file.fileno()), path)
        stored = np.fromfile(file, np.uint8).data  # writable, so that tables can use it in place
    with contextlib.suppress(OSError):
        os.utime(path.parent)  # so that `_prune` sees that this version is in use
    return stored[:-4] if stored[-4:] == _checksum(path, stored[:-4]) else None


@shielded
def load(key: str) -> memoryview | None:
    """Return the bytes that this user or root stored under `key`, or None on a miss."""
    for user in dict.fromkeys([_user(), _ROOT]):
        with contextlib.suppress(OSError):
            if (payload := _read(_path(key, user))) is not None:
                return payload
    return None


def _writable_path(key: str) -> Path:
    path = _path(key, _user())
    if not path.parent.exists():
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
    _require_trusted(path.parent.lstat(), path.parent)
    return path


def write(key: str, payload: bytes) -> None:
    """Store `payload` under `key`, or raise the `OSError` that prevents it."""
    path = _writable_path(key)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "entry")
        draft.write_bytes(payload + _checksum(path, payload))
        draft.chmod(0o644)  # whatever the umask
        draft.replace(path)
    _prune(folder(), path.parent)


@shielded
def store(key: str, payload: bytes) -> None:
    """Store `payload` under `key`, if the folder can be written."""
    with contextlib.suppress(OSError):
        write(key, payload)


def lock(key: str) -> filelock.BaseFileLock:
    """Return a lock on `key` among this user's processes. Raise `OSError` if the folder is not writable."""
    return filelock.FileLock(_writable_path(key).with_suffix(".lock"))


@contextlib.contextmanager
def turn(key: str) -> Iterator[None]:
    """Hold the lock on `key`. Go on without it after a minute, or where file locks do not work."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            stack.enter_context(lock(key).acquire(timeout=60))
        yield


def publish() -> None:
    """Make the folder, and let other users read this user's entries. They will load them only from root."""
    folders = [parent for parent in (folder(), *folder().parents) if not parent.exists()]
    for made in [*folders, _writable_path("").parent]:
        made.chmod(0o755)


@functools.cache
def _prune(root: Path, current: Path) -> None:
    """Delete this user's subfolders for other versions, once they have been out of use for 30 days."""
    for path in root.iterdir():
        with contextlib.suppress(OSError):
            status = path.lstat()
            stale = status.st_uid == _user() and time.time() - status.st_mtime > _KEPT_SECONDS
            if stale and path != current and re.fullmatch(r"compiled-[0-9a-f]{16}-\d+", path.name):
                shutil.rmtree(path)
