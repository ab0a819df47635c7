"""The output folder of `encode`, which any number of processes fill with no lock and no leader.

- Barrier files, which make dataset loaders fail, are written before anything else changes. They are removed
  once the manifest lists every shard.
- A file appears whole or not at all, and its bytes depend on the job alone. So a task may run twice.
- A finished task leaves a mark: a file that lists its shards. The process that finds every mark checks the
  shards and completes the manifest.
- The claim file names the job that owns the folder. A writer reads it before it keeps a file, so two jobs
  never mix their shards.
"""

import contextlib
import functools
import hashlib
import json
import re
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple

from hf_dnatok.corpus import manifest
from hf_dnatok.corpus.job import Counts, Job
from hf_dnatok.corpus.manifest import BARRIERS, FORMAT_VERSION, MANIFEST, Json
from hf_dnatok.corpus.shards import SUFFIXES
from hf_dnatok.corpus.storage import WORK, storage_at

_CLAIM = f"{WORK}/claim"
_SHARD = re.compile(r"part-\d{6,}(_\d{6,})?\.(parquet|bin|idx)")
_OLDER_WORK = re.compile(r"\.(part-\d{6,}\.\w+|\.manifest\.json)\.(draft|done)|\.journal|\.lock")
_BARRIER_TEXT = b"This folder is not whole. Run the same `hf-dnatok encode` command again to finish it.\n"
_READERS = 16  # threads that fetch marks, which may be far away


class TaskMark(NamedTuple):
    """What a task has written. The schemas are those of the inputs' other columns, as text."""

    shards: list[Json]
    schema: str | None  # that the shards have, or None if the input did not fit it
    needed: str  # by the task's own input


class Folder:
    """The output folder of the job that `header` describes, which has `task_count` tasks."""

    def __init__(self, location: str, header: Json, task_count: int) -> None:
        self._header, self.task_count, self._key = header, task_count, manifest.job_key(header)
        self.storage, self._token = storage_at(location, self._key), b""
        self._unwanted: list[str] | None = None  # what `begin` deletes, or None if the run goes on

    def _write(self, name: str, data: bytes, check: Callable[[], None] = lambda: None) -> None:
        with self.storage.writing(name, check) as file:
            file.write(data)

    def _own_manifest(self) -> Json | None:
        stored = manifest.read_manifest(self.storage) or {}
        header = {key: stored.get(key) for key in self._header}
        is_own = header["format_version"] == FORMAT_VERSION and manifest.job_key(header) == self._key
        return stored if is_own else None

    def inspect(self, job: Job, overwrite: bool) -> Counts | None:
        """Return the totals if the job is done, and raise if the folder is another's. Change nothing."""
        stored, sizes = manifest.read_manifest(self.storage), self.storage.sizes()
        stored = stored or manifest.read_manifest(self.storage)  # Another rank may just have begun.
        if not stored:
            if foreign := sorted(name for name in sizes if name[0] != "." and name not in BARRIERS):
                found = f"{self.storage} holds {foreign[0]} but no manifest of hf-dnatok"
                raise ValueError(f"{found}; choose a new or empty folder")
            return None
        older = stored["format_version"] in range(1, FORMAT_VERSION)
        changed = manifest.differences(stored, self._header, job)
        if not (overwrite or changed):
            if manifest.is_whole(stored, sizes) and WORK not in sizes:
                return Counts(**stored["totals"])
            if not older:
                return None
            warnings.warn(
                f"an earlier release left {self.storage} unfinished, so it starts again", stacklevel=1
            )
        self._unwanted = [name for name in sizes if _SHARD.fullmatch(name) or _OLDER_WORK.fullmatch(name)]
        if changed and not overwrite and any(map(_SHARD.search, self._unwanted)):
            raise ValueError(
                f"{self.storage} holds the output of another run (not the same: {', '.join(changed)}); "
                "choose another folder, or replace it with --overwrite"
            )
        return None

    @property
    def replaces_output(self) -> bool:
        return bool(self._unwanted)

    def begin(self, overwrite: bool) -> None:
        """Bar readers, and remove what `inspect` found of another run."""
        self.storage.prepare()
        for name in BARRIERS:
            if self.storage.size(name) is None:
                self._write(name, _BARRIER_TEXT)
        if self._unwanted is not None:
            # Other ranks of this job may be at work already, unless it is to be overwritten.
            spared = (self._key, "claim") if not overwrite else ()
            work = [f"{WORK}/{name}" for name in self.storage.sizes(WORK) if not name.startswith(spared)]
            self.storage.remove(work + self._unwanted)
        if overwrite or not self._own_manifest():
            self._write(MANIFEST, json.dumps(self._header | {"complete": False}, indent=1).encode() + b"\n")

    def claim(self, schema: str) -> None:
        """Let only the writers of this job and schema keep their files."""
        self._token = f"{self._key} {hashlib.sha256(schema.encode()).hexdigest()}".encode()
        if self.storage.read(_CLAIM) != self._token:
            self._write(_CLAIM, self._token)

    def _check_claim(self) -> None:
        if self.storage.read(_CLAIM) != self._token:
            raise OSError(f"another run has taken over {self.storage}")

    def _mark_name(self, task: int, done: bool) -> str:
        return f"{self._key}-{task:06d}.{'done' if done else 'partial'}"

    def mark(self, task: int, done: bool = True) -> TaskMark | None:
        """Return the mark of a finished task or, if not `done`, of one that was interrupted."""
        try:
            return TaskMark(**json.loads(self.storage.read(f"{WORK}/{self._mark_name(task, done)}") or b""))
        except ValueError:  # It is missing, or was cut short on a store that does not write atomically.
            return None

    def put_mark(self, task: int, mark: TaskMark, done: bool) -> None:
        name = f"{WORK}/{self._mark_name(task, done)}"
        self._write(name, json.dumps(mark._asdict()).encode(), self._check_claim)

    def holds(self, shard: Json) -> bool:
        """Return whether the files of a shard are there, with their sizes."""
        return all(self.storage.size(name) == size for name, size in shard["files"].items())

    def add(self, task: int, index: int, write: Callable[[Sequence[IO[bytes]]], Json]) -> Json:
        """Have `write` fill the files of a task's shard and describe them, and return its manifest entry."""
        stem = f"part-{task:0{max(len(str(self.task_count)), 6)}d}" + f"_{index:06d}" * (index > 0)
        names = [stem + suffix for suffix in SUFFIXES[self._header["options"]["format"]]]
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(self.storage.writing(name, self._check_claim)) for name in names]
            written = write(files)
            sizes = {name: file.tell() for name, file in zip(names, files, strict=True) if file.tell()}
        return {"task": task, "files": sizes} | written

    def _unmarked(self) -> set[int]:
        names = self.storage.sizes(WORK)
        return {task for task in range(self.task_count) if self._mark_name(task, True) not in names}

    def survey(self) -> tuple[set[int], list[TaskMark]]:
        """Return the tasks that have never been finished or, if there is none, the marks of all."""
        unmarked = self._unmarked()
        stored = self._own_manifest()  # read second, since the marks are removed after it is completed
        if not (stored and stored["complete"]):
            if unmarked:
                return unmarked, []
            stored = {"shards": [], "schema": ""}
        marks = [TaskMark([], stored["schema"], stored["schema"]) for _ in range(self.task_count)]
        for shard in stored["shards"]:
            marks[shard["task"]].shards.append(shard)
        marked = [task for task in range(self.task_count) if task not in unmarked]
        with ThreadPoolExecutor(_READERS) as threads:
            found = dict(zip(marked, threads.map(self.mark, marked), strict=True))
        if unreadable := {task for task, mark in found.items() if mark is None}:
            if not unreadable.isdisjoint(self._unmarked()):
                raise OSError(f"another run has taken over {self.storage}")
            return unreadable, []
        return set(), [found.get(task) or mark for task, mark in enumerate(marks)]

    def outdated(self, marks: list[TaskMark], schema: str) -> set[int]:
        """Return the tasks whose shards are damaged, or have another schema."""
        intact = functools.partial(manifest.is_intact, sizes=self.storage.sizes())
        return {task for task, mark in enumerate(marks) if mark.schema != schema or not intact(mark.shards)}

    def finish(self, shards: list[Json], schema: str, inputs: list[Json]) -> None:
        """Complete the manifest, and let readers in."""
        kept = {name for shard in shards for name in shard["files"]}
        self._check_claim()
        self.storage.remove(
            name for name in self.storage.sizes() if _SHARD.fullmatch(name) and name not in kept
        )
        totals = manifest.total(shards).stored()
        rest = {"complete": True, "totals": totals, "schema": schema, "inputs": inputs, "shards": shards}
        # One line to a key: with `indent`, Python's encoder would take seconds for a million inputs.
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in (self._header | rest).items())
        self._write(MANIFEST, ("{\n" + ",\n".join(lines) + "\n}\n").encode(), self._check_claim)
        self._open_to_readers()

    def _open_to_readers(self) -> None:
        self.storage.remove(name for name in BARRIERS if self.storage.size(name) is not None)
        self.storage.remove_work()

    def finished_elsewhere(self) -> Counts | None:
        """Return the totals if another process has completed the job, and remove what this one left."""
        stored = self._own_manifest()
        if not (stored and stored["complete"] and manifest.is_intact(stored["shards"], self.storage.sizes())):
            return None
        self._open_to_readers()
        return Counts(**stored["totals"])
