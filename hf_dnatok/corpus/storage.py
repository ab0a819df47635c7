"""An output folder on a disk or at a URL, in which a file appears whole or not at all."""

import contextlib
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from hf_dnatok.files.remote import Url, as_path, is_url

# The subfolder of an unfinished run. Dataset loaders skip names that start with a dot.
WORK = ".tasks"


class LocalStorage:
    """Files are written as drafts, which start with `owner`, and then synced and renamed."""

    def __init__(self, location: str, owner: str = "") -> None:
        self._root, self._owner = Path(location), owner
        self.scratch = self._root / WORK

    def __str__(self) -> str:
        return str(self._root)

    def path(self, name: str, size: int | None = None) -> Path:
        return self._root / name

    def prepare(self) -> None:
        self.scratch.mkdir(parents=True, exist_ok=True)

    def size(self, name: str) -> int | None:
        """Return the size of a file, or None if it is missing."""
        with contextlib.suppress(FileNotFoundError):
            return (self._root / name).stat().st_size
        return None

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        """Return the names in a folder, with their sizes. A missing folder is empty."""
        with contextlib.suppress(FileNotFoundError):
            names = os.listdir(self._root / subfolder)
            return {name: self.size(os.path.join(subfolder, name)) or 0 for name in names}
        return {}

    def read(self, name: str) -> bytes | None:
        """Return the content of a file, or None if it is missing."""
        with contextlib.suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    @contextlib.contextmanager
    def writing(self, name: str, check: Callable[[], None] = lambda: None) -> Iterator[IO[bytes]]:
        """Open a new version of a file. It is kept unless it is empty, or the block or `check` fails."""
        draft = self.scratch / f"{self._owner}-{uuid.uuid4().hex}.draft"
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if draft.stat().st_size:
                check()
                draft.replace(self._root / name)
        finally:
            draft.unlink(missing_ok=True)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self._root / name).unlink(missing_ok=True)

    def remove_work(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)  # Another rank may be removing it too.


class RemoteStorage:
    """The same at a URL. A file is held in memory until it is sent, so a failed upload can be repeated."""

    def __init__(self, location: str) -> None:
        self.url = Url(location)

    def __str__(self) -> str:
        return str(self.url)

    @property
    def scratch(self) -> Path:
        return Path(tempfile.gettempdir())

    def path(self, name: str, size: int | None = None) -> Path:
        return as_path((self.url / name).address, size)

    def _ask(self, name: str, action: Callable[[Any, str], Any]) -> Any:
        """Return `action(filesystem, path)`, or None if the file is missing."""

        def afresh(filesystem: Any, path: str) -> Any:
            filesystem.invalidate_cache()  # Other ranks change the folder.
            return action(filesystem, path)

        with contextlib.suppress(FileNotFoundError):
            return (self.url / name).request(afresh)
        return None

    def prepare(self) -> None:
        # An object store has no folders, and s3fs would make a bucket that is missing.
        if not self.url.address.startswith(("s3:", "s3a:")):
            self._ask(WORK, lambda filesystem, path: filesystem.makedirs(path, exist_ok=True))

    def size(self, name: str) -> int | None:
        return self._ask(name, lambda filesystem, path: filesystem.size(path))

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        def listed(filesystem: Any, path: str) -> dict[str, int]:
            found = {one["name"].rstrip("/"): one["size"] for one in filesystem.ls(path, detail=True)}
            return {name.rpartition("/")[2]: size for name, size in found.items() if name != path.rstrip("/")}

        return self._ask(subfolder, listed) or {}

    def read(self, name: str) -> bytes | None:
        return self._ask(name, lambda filesystem, path: filesystem.cat_file(path))

    @contextlib.contextmanager
    def writing(self, name: str, check: Callable[[], None] = lambda: None) -> Iterator[IO[bytes]]:
        yield (file := io.BytesIO())
        if data := file.getvalue():
            check()
            (self.url / name).request(lambda filesystem, path: filesystem.pipe_file(path, data))

    def remove(self, names: Iterable[str]) -> None:
        def delete(filesystem: Any, root: str) -> None:
            filesystem.rm([f"{root.rstrip('/')}/{name}" for name in listed])

        if listed := list(names):
            self._ask("", delete)

    def remove_work(self) -> None:
        self._ask(WORK, lambda filesystem, path: filesystem.rm(path, recursive=True))


Storage = LocalStorage | RemoteStorage


def storage_at(location: str | os.PathLike[str], owner: str = "") -> Storage:
    location = os.fspath(location)
    return RemoteStorage(location) if is_url(location) else LocalStorage(location, owner)
