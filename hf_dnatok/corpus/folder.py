"""The output folder: whose it is, which shards are done, and how a file appears in it.

A file is written under a hidden name, flushed to the disk and then renamed. A finished shard adds a
line to a journal, which is folded into the manifest at the end. All but the shards have names that
start with a dot, the only ones that both pyarrow and datasets skip.
"""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import filelock

from hf_dnatok.corpus import manifest
from hf_dnatok.corpus.job import Counts
from hf_dnatok.corpus.writers import SUFFIXES

MANIFEST = ".manifest.json"
_JOURNAL, _LOCK = ".journal", ".lock"
_SHARD = re.compile(r"part-\d{6,}\.(parquet|bin|idx)")
_DRAFT = re.compile(rf"\.({_SHARD.pattern}|{re.escape(MANIFEST)})\.draft")


def _flush(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def _appearing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the name `path` when the block ends well, unless it is empty."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            _flush(file)
        if draft.stat().st_size:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Folder:
    """One run's hold on an output folder. Nothing in it changes before `begin`."""

    def __init__(self, path: Path, model: str, identity: dict[str, Any], overwrite: bool) -> None:
        self.path = path
        self._header = {**identity, "model": model}
        self._shards: dict[int, dict[str, Any]] = {}
        self.complete = False
        stored = self._stored_manifest()
        changed = [] if stored is None else manifest.differences(stored, identity)
        if stored is not None and not changed and not overwrite:
            self._resume(stored)
        elif self._files(_SHARD) and not overwrite:
            raise ValueError(
                f"{path} holds the output of another run (not the same: {', '.join(changed)}); "
                "choose another folder, or replace it with --overwrite"
            )

    def _files(self, pattern: re.Pattern[str]) -> list[Path]:
        return [file for file in self.path.iterdir() if pattern.fullmatch(file.name)]

    def _stored_manifest(self) -> dict[str, Any] | None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            stored = json.loads((self.path / MANIFEST).read_bytes())
            if isinstance(stored, dict) and {"format_version", "tokenizer"} <= stored.keys():
                return stored
        if foreign := sorted(name for name in os.listdir(self.path) if not name.startswith(".")):
            raise ValueError(
                f"{self.path} holds {foreign[0]} but no manifest of hf-dnatok; choose a new or empty folder"
            )
        return None

    def _resume(self, stored: dict[str, Any]) -> None:
        shards = list(stored["shards"])
        with contextlib.suppress(FileNotFoundError):
            for line in (self.path / _JOURNAL).read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # A line cut short by a kill or a full disk.
                    shards.append(json.loads(line))
        sizes = {file.name: file.stat().st_size for file in self._files(_SHARD)}
        self._shards = {shard["index"]: shard for shard in shards if shard["files"].items() <= sizes.items()}
        self.complete = stored["complete"] and len(self._shards) == len(stored["shards"])

    def __contains__(self, index: int) -> bool:
        return index in self._shards

    @property
    def totals(self) -> Counts:
        """The counts of the finished shards."""
        return sum((Counts(**shard["counts"]) for shard in self._shards.values()), Counts())

    def _write_manifest(self) -> None:
        shards = [self._shards[index] for index in sorted(self._shards)]
        state = {"complete": self.complete, "totals": dataclasses.asdict(self.totals), "shards": shards}
        with _appearing(self.path / MANIFEST) as file:
            file.write(json.dumps(self._header | state, indent=1).encode() + b"\n")
        (self.path / _JOURNAL).unlink(missing_ok=True)

    def begin(self) -> None:
        """Remove every shard that this run does not keep, and put its name on the folder."""
        kept = {name for shard in self._shards.values() for name in shard["files"]}
        if not self._shards:  # Another run's journal must not outlive its manifest.
            (self.path / _JOURNAL).unlink(missing_ok=True)
        for file in self._files(_DRAFT) + self._files(_SHARD):
            if file.name not in kept:
                file.unlink()
        self._write_manifest()

    def add(self, index: int, write: Callable[[Sequence[IO[bytes]]], Counts]) -> None:
        """Have `write` fill the files of a shard, and record it as done."""
        paths = [
            self.path / f"part-{index:06d}{suffix}" for suffix in SUFFIXES[self._header["options"]["format"]]
        ]
        with contextlib.ExitStack() as stack:
            counts = write([stack.enter_context(_appearing(path)) for path in reversed(paths)][::-1])
        files = {path.name: path.stat().st_size for path in paths if path.exists()}
        self._shards[index] = {"index": index, "files": files, "counts": dataclasses.asdict(counts)}
        with (self.path / _JOURNAL).open("a") as journal:
            journal.write(json.dumps(self._shards[index]) + "\n")
            _flush(journal)

    def finish(self) -> None:
        """Mark the output as whole."""
        self.complete = True
        self._write_manifest()


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Create the folder and keep other runs out of it. The lock ends with the process."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / _LOCK).acquire(blocking=False)
    except filelock.Timeout as error:
        raise ValueError(f"another run is writing to {path}") from error
    with lock:
        yield
