"""Files at fsspec URLs. Each read is checked and retried, and no message shows a credential or a query."""

import functools
import io
import os
import re
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast

from hf_dnatok.runtime.threads import imported

T = TypeVar("T")

_URL = re.compile(r"\w[\w+.-]+(://|::)")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]+")
_PAUSES = (0.1, 1, 4, 15)  # seconds before each further attempt
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 24  # Requests grow for as long as reading goes straight on.


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def redacted(text: str) -> str:
    """Return `text` without the user, password and query of any URL in it."""
    return _SECRETS.sub("", text)


def as_path(location: str | os.PathLike[str], size: int | None = None) -> Path:
    """Return what the readers take for a path or a URL. Knowing the `size` of the latter saves a request."""
    location = os.fspath(location)
    return cast(Path, Url(location, size)) if is_url(location) else Path(location)


class Url:
    """A remote file or folder. It has as much of `Path` as the readers use."""

    def __init__(self, address: str, size: int | None = None) -> None:
        self.address, self._size = address, size
        self.is_http = address.startswith(("http://", "https://"))
        plain = PurePosixPath(redacted(address))
        self.name, self.suffix, self.with_suffix = plain.name, plain.suffix, plain.with_suffix

    def __repr__(self) -> str:
        return redacted(self.address)

    def __truediv__(self, name: str) -> "Url":
        folder, mark, query = self.address.partition("?")
        return Url(f"{folder.rstrip('/')}/{name}{mark}{query}")

    def is_file(self) -> bool:
        """Return False, since callers ask in order to treat a local file, folder or pipe apart."""
        return False

    is_dir = is_fifo = is_file

    def request(self, action: Callable[[Any, str], T]) -> T:
        """Return `action(filesystem, path)`. It is tried again unless the file is missing or forbidden."""
        # A signature covers the URL as it is spelt, so the client must not quote it again.
        options = {"encoded": True} if self.is_http and "?" in self.address else {}
        for pause in (*_PAUSES, None):
            try:
                return action(*imported("fsspec.core").url_to_fs(self.address, **options))
            except ImportError:
                raise
            except (FileNotFoundError, PermissionError) as error:
                kind = FileNotFoundError if isinstance(error, FileNotFoundError) else PermissionError
                failure: OSError = kind(f"{self}: missing or forbidden ({_reason(error.__cause__ or error)})")
                break
            except Exception as error:  # noqa: BLE001 (each protocol's client has errors of its own)
                failure = ConnectionError(f"{self}: {_reason(error)}")
                if pause is None or getattr(error, "status", 0) in (401, 403) or type(error) is ValueError:
                    break
                time.sleep(pause)
        raise failure  # Out here it is not chained to the client's error, which shows the whole URL.

    @property
    def size(self) -> int:
        if self._size is None:
            self._size = self.request(lambda filesystem, path: filesystem.size(path))
        if self._size is None:
            raise ConnectionError(f"{self}: the server gives no size, so a short read would go unnoticed")
        return self._size

    def open(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(_RemoteFile(self))

    def _fetch(self, start: int, end: int, filesystem: Any, path: str) -> tuple[int, bytes]:
        """Return bytes that cover `start` to `end`, after the position of the first of them."""
        if self.is_http:  # `open` refuses a server that ignores ranges, and sends the whole file
            data = filesystem.cat_file(path, start, end)
        else:  # `cat_file` may read far ahead
            with filesystem.open(path, cache_type="none") as file:
                file.seek(start)
                data = file.read(end - start)
        if len(data) not in (end - start, self.size):
            raise ConnectionError(f"the server sent {len(data):,} bytes in place of {end - start:,}")
        return start if len(data) == end - start else 0, data

    def block(self, start: int, size: int) -> tuple[int, bytes]:
        """Fetch at least `size` bytes from `start`, or up to the end. Return where they begin, and them."""
        return self.request(functools.partial(self._fetch, start, min(start + size, self.size)))


def _reason(error: BaseException) -> str:
    return redacted(f"{type(error).__name__}: {error}")


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: Url) -> None:
        self._url, self.name = url, url.name
        self._place, self._start, self._block = 0, 0, b""

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._url.size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        end = self._start + len(self._block)
        if not self._start <= self._place < end and self._place < self._url.size:
            size = min(4 * len(self._block), _LARGEST_BLOCK) if self._place == end else 0
            self._start, self._block = self._url.block(self._place, max(size, len(buffer), _FIRST_BLOCK))
        data = memoryview(self._block)[self._place - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)
