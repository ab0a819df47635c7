"""The output folder of `encode`: which run it belongs to, which shards are done, and how they are published.

A shard is written as `.NAME.draft`, synced, renamed to `.NAME.done`, and recorded in a journal. When the run
ends, the journal is folded into the manifest and the shards get their real names, so no reader can take a
partial output for the whole. pyarrow and datasets skip names that start with a dot.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import filelock

from hf_dnatok.corpus.job import Counts, Job, Options
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.shards import SUFFIXES
from hf_dnatok.files import source

MANIFEST = ".manifest.json"
_JOURNAL, _LOCK = ".journal", ".lock"
_SHARD = re.compile(r"part-\d{6,}\.(parquet|bin|idx)")
_HIDDEN = re.compile(rf"\.({_SHARD.pattern}|{re.escape(MANIFEST)})\.(draft|done)")
# Empty files, which need no disk space. They sort before the shards, so a reader fails on them at once.
_BARRIERS = [f"part-000000-unfinished{suffix}" for suffixes in SUFFIXES.values() for suffix in suffixes]
FORMAT_VERSION = 3
# The first two decide only whether a run stops, and "eod_id" holds the effect of the third.
_FREE_OPTIONS = ("allow_unknown", "skip_missing", "append_eod")

Json = dict[str, Any]


def _flush(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextlib.contextmanager
def _written_atomically(path: Path, draft: Path) -> Iterator[IO[bytes]]:
    """Open `draft` for writing. If the block succeeds and the file is not empty, rename it to `path`."""
    try:
        with draft.open("wb") as file:
            yield file
            _flush(file)
        if draft.stat().st_size:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Folder:
    """The state of one run's output folder. Nothing on disk changes before `begin`."""

    def __init__(self, path: Path, identity: Json, overwrite: bool, versions: range) -> None:
        self.path, self._header = path, identity
        self._shards: dict[int, Json] = {}
        self._skipped = 0
        self.complete = False
        stored = self._stored_manifest()
        changed = [] if stored is None else differences(stored, identity)
        if stored is not None and not changed and not overwrite:
            self._resume(stored, versions)
        elif self._sizes() and not overwrite:
            raise ValueError(
                f"{path} holds the output of another run (not the same: {', '.join(changed)}); "
                "choose another folder, or replace it with --overwrite"
            )

    def _hidden(self, name: str, state: str = "done") -> Path:
        return self.path / f".{name}.{state}"

    def _sizes(self) -> dict[str, int]:
        """Return the size of each finished shard file, hidden or not, by its real name."""
        files = {file.name.removeprefix(".").removesuffix(".done"): file for file in self.path.iterdir()}
        return {name: file.stat().st_size for name, file in files.items() if _SHARD.fullmatch(name)}

    def _stored_manifest(self) -> dict[str, Any] | None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            stored = json.loads((self.path / MANIFEST).read_bytes())
            if isinstance(stored, dict) and {"format_version", "tokenizer"} <= stored.keys():
                return stored
        if foreign := sorted(name for name in os.listdir(self.path) if not name.startswith(".")):
            found = f"{self.path} holds {foreign[0]} but no manifest of hf-dnatok"
            raise ValueError(f"{found}; choose a new or empty folder")
        return None

    def _resume(self, stored: Json, versions: range) -> None:
        """Keep the shards in the manifest and journal whose files still have their recorded sizes."""
        shards = list(stored["shards"])
        with contextlib.suppress(FileNotFoundError):
            for line in (self.path / _JOURNAL).read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # A line cut short by a kill or a full disk.
                    shards.append(json.loads(line))
        sizes = self._sizes()
        whole = {shard["index"]: shard for shard in shards if shard["files"].items() <= sizes.items()}
        names = set(os.listdir(self.path))
        published = sizes.keys() <= names and names.isdisjoint(_BARRIERS)
        self.complete = stored["complete"] and len(whole) == len(stored["shards"]) and published
        self._skipped = stored["totals"].get("skipped", 0)
        self._shards = {
            index: shard | {"counts": dataclasses.asdict(Counts(**shard["counts"]))}
            for index, shard in whole.items()
            if self.complete or can_keep(shard, stored, self._header, versions)
        }
        if outdated := len(whole) - len(self._shards):
            which = f"{outdated} of the shards that an earlier release left"
            warnings.warn(f"{which} may now differ, and are made again", stacklevel=1)

    def done(self, index: int) -> Counts | None:
        """Return the counts of a shard, or None if it is not finished."""
        return Counts(**self._shards[index]["counts"]) if index in self._shards else None

    @property
    def totals(self) -> Counts:
        """The counts of the finished shards."""
        counts = (Counts(**shard["counts"]) for shard in self._shards.values())
        return sum(counts, Counts(skipped=self._skipped))

    def _write_manifest(self) -> None:
        shards = [self._shards[index] for index in sorted(self._shards)]
        state = {"complete": self.complete, "totals": dataclasses.asdict(self.totals), "shards": shards}
        with _written_atomically(self.path / MANIFEST, self._hidden(MANIFEST, "draft")) as file:
            file.write(json.dumps(self._header | state, indent=1).encode() + b"\n")
        (self.path / _JOURNAL).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _readers_blocked(self) -> Iterator[None]:
        """Make readers fail while shards are renamed one by one, and afterwards if that is interrupted."""
        for name in _BARRIERS:
            (self.path / name).touch()
        yield
        for name in _BARRIERS:
            (self.path / name).unlink()

    def begin(self) -> None:
        """Hide the shards that this run keeps, delete the rest, and write this run's manifest."""
        kept = {name for shard in self._shards.values() for name in shard["files"]}
        if not self._shards:  # Another run's journal must not outlive its manifest.
            (self.path / _JOURNAL).unlink(missing_ok=True)
        for name in filter(_HIDDEN.fullmatch, os.listdir(self.path)):
            if name.removeprefix(".").removesuffix(".done") not in kept:
                (self.path / name).unlink()
        if shown := [name for name in os.listdir(self.path) if _SHARD.fullmatch(name) or name in _BARRIERS]:
            with self._readers_blocked():
                for name in filter(_SHARD.fullmatch, shown):
                    if name in kept:
                        (self.path / name).replace(self._hidden(name))
                    else:
                        (self.path / name).unlink()
        self._write_manifest()

    def add(self, index: int, write: Callable[[Sequence[IO[bytes]]], Counts]) -> None:
        """Have `write` fill the files of a shard, and record it as done."""
        names = [f"part-{index:06d}{suffix}" for suffix in SUFFIXES[self._header["options"]["format"]]]
        with contextlib.ExitStack() as stack:
            drafts = [_written_atomically(self._hidden(name), self._hidden(name, "draft")) for name in names]
            counts = write([stack.enter_context(draft) for draft in drafts])
        files = {name: self._hidden(name).stat().st_size for name in names if self._hidden(name).exists()}
        self._shards[index] = {"index": index, "files": files, "counts": dataclasses.asdict(counts)}
        with (self.path / _JOURNAL).open("a") as journal:
            journal.write(json.dumps(self._shards[index]) + "\n")
            _flush(journal)

    def finish(self, skipped: int) -> None:
        """Give the shards their real names, and mark the output as complete."""
        with self._readers_blocked():
            for name in (name for shard in self._shards.values() for name in shard["files"]):
                self._hidden(name).replace(self.path / name)
        self.complete, self._skipped = True, skipped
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


def _stamp(path: Path) -> Json:
    status = path.stat()
    if not path.is_file():  # Nothing shows that a pipe carries the same data twice, so it never matches.
        return {"path": str(path), "pipe": uuid.uuid4().hex}
    return {"path": str(path.resolve()), "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def identity(job: Job, recipe: Recipe) -> Json:
    """Return the manifest's header. Two runs with the same one write the same rows to the same shards."""
    return {
        "format_version": FORMAT_VERSION,
        "model": job.model,
        "tokenizer": {
            "sha256": hashlib.sha256(recipe.definition.encode()).hexdigest(),
            "vocab_size": recipe.vocab_size,
        },
        "eod_id": recipe.eod_id,
        "options": dataclasses.asdict(job.options),
        "inputs": [_stamp(file) for path in job.inputs for file in source.members(path)],
        "bed": job.bed and _stamp(job.bed),
    }


def differences(stored: Json, wanted: Json) -> list[str]:
    """List how the run of a stored manifest differs from this one, in the user's terms."""
    if stored["format_version"] not in range(1, FORMAT_VERSION + 1):
        return ["format version"]
    # Version 1 added no EOS, and hashed some tokenizers in another form. Such a run starts again.
    restarts = stored["format_version"] == 1 and not stored["complete"] and stored["model"] == wanted["model"]
    keys = ["tokenizer"] * (not restarts) + ["inputs", "bed"]
    found = [key for key in keys if stored.get(key) != wanted[key]]
    options = dataclasses.asdict(Options()) | stored.get("options", {})
    changed = [key for key, value in wanted["options"].items() if options[key] != value]
    found += ["--" + key.replace("_", "-") for key in changed if key not in _FREE_OPTIONS]
    return found or ["--no-append-eod"] * (stored.get("eod_id") != wanted["eod_id"] and not restarts)


def keepable(recipe: Recipe) -> range:
    """Return the format versions whose releases prepared sequence for this model as this one does.

    Version 2 upper-cased it for every vocabulary, and neither cut it nor counted unknowns for a Unigram
    model. Version 1 counted unknown tokens only if the config named that token.
    """
    changed = recipe.vocabulary.case_matters or '"model":{"type":"Unigram"' in recipe.definition
    counted = recipe.tokenizer.unk_token_id == recipe.unknown_id
    return range(3 if changed else 1 if counted else 2, FORMAT_VERSION + 1)


def can_keep(shard: Json, stored: Json, wanted: Json, versions: range) -> bool:
    """Return whether a shard of the `stored` run is what this release would write. See `keepable`.

    Version 1 also left U and unspaced letters unknown, and kept fewer columns of a BED file.
    """
    if stored["format_version"] != 1:
        return stored["format_version"] in versions
    same = stored["tokenizer"] == wanted["tokenizer"] and stored["bed"] is wanted["eod_id"] is None
    return same and 1 in versions and not shard["counts"]["unknown"]
