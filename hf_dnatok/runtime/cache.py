"""The disk cache of compiled tables and kernels.

An entry is written whole or not at all and carries a checksum, so concurrent processes, a damaged
file and a folder that cannot be written all come down to a miss. So does an entry that another user
could have written, since it may be run as machine code.

Entries lie in a subfolder for each version of the kernels and each user. Root's is read by all.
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

PACKAGE = Path(__file__).parents[1]
_KEPT_SECONDS = 30 * 24 * 3600
_ROOT = 0


@functools.cache
def source_digest(*folders: Path, pattern: str = "*.py") -> str:
    """A hash of the Python files in `folders`, for keys that must change with the code."""
    files = [file for folder in folders for file in sorted(folder.glob(pattern))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _version() -> str:
    """Numba's version is read from its file, since importing it is slow."""
    numba = importlib.util.find_spec("numba")
    tools = source_digest(Path(numba.origin).parent, pattern="_version.py") if numba and numba.origin else ""
    sources = source_digest(PACKAGE / "kernels", PACKAGE / "engines", PACKAGE / "runtime")
    return hashlib.sha256(f"{sys.version}{tools}{sources}".encode()).hexdigest()[:16]


_VERSION = _version()  # now, since an upgrade may replace the files while this process runs


def _user() -> int:
    return os.geteuid() if os.name == "posix" else _ROOT


def folder() -> Path:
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
        stored = np.fromfile(file, np.uint8).data  # which tables can use in place
    with contextlib.suppress(OSError):
        os.utime(path.parent)  # so that other versions see that this one is in use
    return stored[:-4] if stored[-4:] == _checksum(path, stored[:-4]) else None


def load(key: str) -> memoryview | None:
    """The bytes that this user or root stored under `key`, or None."""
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
    """Keep `payload` under `key`, or raise the `OSError` that prevents it."""
    path = _writable_path(key)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "entry")
        draft.write_bytes(payload + _checksum(path, payload))
        draft.chmod(0o644)  # whatever the umask
        draft.replace(path)
    _prune(folder(), path.parent)


def store(key: str, payload: bytes) -> None:
    """Keep `payload` under `key`, if the folder can be written."""
    with contextlib.suppress(OSError):
        write(key, payload)


def lock(key: str) -> filelock.BaseFileLock:
    """A lock on `key` among this user's processes. Raises `OSError` if the folder cannot be written."""
    return filelock.FileLock(_writable_path(key).with_suffix(".lock"))


@contextlib.contextmanager
def turn(key: str, patience: float = 60) -> Iterator[None]:
    """Wait for whoever else is making `key`, though not for ever, and not where locks do not work."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            stack.enter_context(lock(key).acquire(timeout=patience))
        yield


def publish() -> None:
    """Make the folder, and let other users read what this one stores. They use it if this is root."""
    folders = [parent for parent in (folder(), *folder().parents) if not parent.exists()]
    for made in [*folders, _writable_path("").parent]:
        made.chmod(0o755)


@functools.cache
def _prune(root: Path, current: Path) -> None:
    """Delete what this user stored for other versions, once it has long been out of use."""
    for path in root.iterdir():
        with contextlib.suppress(OSError):
            status = path.lstat()
            if path == current or status.st_uid != _user() or time.time() - status.st_mtime < _KEPT_SECONDS:
                continue
            if re.fullmatch(r"compiled-[0-9a-f]{16}-\d+", path.name):
                shutil.rmtree(path)
            elif _is_first_format(path, status):
                path.unlink()


def _is_first_format(path: Path, status: os.stat_result) -> bool:
    """Version 0.1 had no subfolders. Its checksum tells its entries from other files named by a hash."""
    if not re.fullmatch(r"[0-9a-f]{64}", path.name) or not 4 < status.st_size < 1 << 29:
        return False
    stored = path.read_bytes()
    return stored[:4] == zlib.crc32(stored[4:], 1).to_bytes(4, "little")
