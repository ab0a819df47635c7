"""From files, folders, patterns and URLs to a list of inputs, without reading any of them.

Paths are strings here, since a million `Path` objects take most of a minute to make and sort.
"""

import glob
import os
import re
import stat
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from hf_dnatok.files import formats, source
from hf_dnatok.files.remote import Url, as_path, is_url, redacted

_INDEXES = (".fai", ".gzi", ".bai", ".pbi", ".dict", ".md5", ".md")
_BY_SUFFIX = {suffix: format for format in formats.FORMATS for suffix in format.suffixes.split()}
_VERSION_KEYS = ("ETag", "etag", "blob_id", "xet_hash", "Last-Modified", "mtime")  # of fsspec's `info`


class InputFile(NamedTuple):
    """A file, a saved dataset or a pipe."""

    location: str  # a path or a URL
    size: int
    version: int | str | None  # changes with the content: a time or a checksum. A pipe has None.
    format: formats.Format | None  # by the suffix
    compressed: bool
    listed: bool  # found in a folder or by a pattern, so a table may turn out to hold no sequence

    @property
    def is_pipe(self) -> bool:
        return self.version is None

    @property
    def path(self) -> Path:
        return as_path(self.location, self.size)


def _described(location: str, name: str, size: int, version: int | str | None, listed: bool) -> InputFile:
    stem, dot, suffix = name.lower().rpartition(".")  # `splitext` would take as long as `stat`
    if compressed := dot + suffix in formats.COMPRESSED:
        stem, dot, suffix = stem.rpartition(".")
    return InputFile(location, size, version, _BY_SUFFIX.get(dot + suffix), compressed, listed)


def local_file(path: str, listed: bool = False) -> InputFile:
    """Describe a local input as it is now."""
    if not stat.S_ISDIR((status := os.stat(path)).st_mode):
        version = status.st_mtime_ns if stat.S_ISREG(status.st_mode) else None
        return _described(path, path, status.st_size, version, listed)
    if not source.is_dataset(Path(path)):
        return InputFile(path, 0, 0, None, False, listed)
    parts = [file.stat() for file in source.members(Path(path))]
    size, changed = sum(part.st_size for part in parts), max((part.st_mtime_ns for part in parts), default=0)
    return InputFile(path, size, changed, formats.ARROW, False, listed)


def _local_files(path: str) -> list[InputFile]:
    if os.path.isdir(path) and not source.is_dataset(Path(path)):
        folder = os.path.join(path, "")
        found = [folder + name for name in os.listdir(path) if not name.startswith(".")]
    elif not os.path.exists(path) and glob.escape(path) != path:
        found = glob.glob(path, recursive=True)
    else:
        return [local_file(path)]
    files = []
    for one in found:
        try:
            files.append(local_file(one.rstrip(os.sep), listed=True))
        except OSError:  # A dangling link is an error only if it is named like a sequence file.
            if _described(one, one, 0, 0, True).format or os.path.exists(one):
                raise
    return files


def _remote_files(url: Url) -> list[InputFile]:
    def details(filesystem: Any, path: str) -> dict[str, dict]:
        filesystem.invalidate_cache()
        if "*" in str(url) or (not url.is_http and glob.escape(str(url)) != str(url)):
            found = filesystem.glob(path, detail=True).values()
        elif (own := filesystem.info(path))["type"] == "directory" or str(url).endswith("/"):
            found = filesystem.ls(path, detail=True)
        else:
            return {url.address: own}
        # An HTTP server's index has no sizes.
        found = (one if one["size"] is not None else filesystem.info(one["name"]) for one in found)
        return {filesystem.unstrip_protocol(one["name"]): one for one in found}

    files = []
    for address, one in url.request(details).items():
        file, listed = Url(address, one["size"]), address != url.address
        version = str(next((one[key] for key in _VERSION_KEYS if one.get(key)), ""))
        if not (listed and file.name.startswith(".")):
            name, size = (file.name, file.size) if one["type"] == "file" else ("", 0)
            files.append(_described(address, name, size, version, listed))
    return files


def shown(location: str) -> str:
    """Return a path or URL as messages may show it."""
    return redacted(location) if is_url(location) else location


def list_inputs(
    paths: Iterable[str | os.PathLike[str]], holds_sequence: Callable[[InputFile], bool] = lambda file: True
) -> list[InputFile]:
    """Describe `paths`, with each folder or pattern replaced by its sequence files in name order.

    Those are known by their suffix, and then by `holds_sequence`.
    """
    inputs = []
    for path in (os.fspath(one) for one in paths):
        if re.match(r"\w\w+:/[^/]", path) and not os.path.exists(path):
            raise ValueError(f"{redacted(path.split('@')[-1])}: give a URL as a string; Path drops a slash")
        found = _remote_files(Url(path)) if is_url(path) else _local_files(str(Path(path)))
        if len(found) == 1 and not found[0].listed:
            inputs += found
            continue
        found = [file for file in found if not file.location.endswith(_INDEXES)]
        found.sort(key=lambda file: file.location.replace(os.sep, "\0"))
        kept = [file for file in found if file.format and holds_sequence(file)]
        if not kept:
            raise FileNotFoundError(
                f"there is no sequence file in {shown(path)}; the suffixes are {formats.MAIN_SUFFIXES}"
            )
        inputs += kept
        if len(kept) < len(found):
            used = {file.location for file in kept} | {os.path.dirname(file.location) for file in found}
            warn_of_left_out(path, [file for file in found if file.location not in used])
    return inputs


def warn_of_left_out(folder: str, files: list[InputFile]) -> None:
    if files:
        names = ", ".join(file.path.name for file in files[:5])
        names += f" and {len(files) - 5} more" * (len(files) > 5)
        where = f"in {shown(folder) or '.'}"
        warnings.warn(f"{where}, these are not sequence files and are left out: {names}", stacklevel=1)
