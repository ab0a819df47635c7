"""The manifest: what identifies a job, and whether a folder holds the whole of it."""

import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Sequence
from typing import Any

from hf_dnatok.corpus.job import Counts, Job, Options
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.storage import Storage
from hf_dnatok.files import source
from hf_dnatok.files.listing import InputFile
from hf_dnatok.files.reader import find_inputs
from hf_dnatok.files.remote import is_url

MANIFEST = ".manifest.json"
FORMAT_VERSION = 3
# These are in a folder until it is whole. They sort before the shards, so a reader fails on them at once.
BARRIERS = [f"part-000000-unfinished{suffix}" for suffix in (".parquet", ".bin", ".idx")]
# Options that may change when a run resumes. Two only decide whether it stops; "eod_id" records the third.
_FREE_OPTIONS = ("allow_unknown", "skip_missing", "append_eod")

Json = dict[str, Any]


def _fingerprint(files: Sequence[InputFile], labels: Sequence[str]) -> str:
    """Hash the names, sizes and versions of inputs. A pipe may carry anything, so it never matches."""
    digest = hashlib.sha256()
    for file, label in zip(files, labels, strict=True):
        digest.update(repr((label, file.size, uuid.uuid4() if file.is_pipe else file.version)).encode())
    return digest.hexdigest()


def header_of(
    job: Job, recipe: Recipe, files: Sequence[InputFile], labels: Sequence[str], others: dict[str, InputFile]
) -> Json:
    """Return the part of the manifest that is known in advance. `others` has files such as the "bed"."""
    sha256 = hashlib.sha256(recipe.definition.encode()).hexdigest()
    names = {key: file.path.name for key, file in others.items()}
    return {
        "format_version": FORMAT_VERSION,
        "model": os.path.basename(os.path.abspath(job.model)) if os.path.exists(job.model) else job.model,
        "tokenizer": {"sha256": sha256, "vocab_size": recipe.vocab_size},
        "eod_id": recipe.eod_id,
        "options": dataclasses.asdict(job.options),
        "bed": names.get("bed"),
        "fingerprints": {"inputs": _fingerprint(files, labels)}
        | {key: _fingerprint([file], [names[key]]) for key, file in others.items()},
    }


def job_key(header: Json) -> str:
    """Return a short hash of all that the shards depend on."""
    options = {key: value for key, value in header["options"].items() if key not in _FREE_OPTIONS}
    fields = json.loads(json.dumps(header | {"model": None, "options": options}), parse_int=float)  # 0 is 0.0
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]


def _older_inputs_differ(stored: Json, job: Job) -> list[str]:
    """Compare inputs as versions 1 and 2 recorded them, by absolute path."""

    def stamps(paths: Sequence[Any]) -> list[Json]:
        files = [file for path in find_inputs(paths, job.options.column) for file in source.members(path)]
        return [
            {
                "path": str(file.resolve()),
                "bytes": file.stat().st_size,
                "modified_ns": file.stat().st_mtime_ns,
            }
            for file in files
        ]

    if any(is_url(os.fspath(path)) for path in [*job.inputs, job.bed or ""]):
        return ["inputs"]
    now = {"inputs": stamps(job.inputs), "bed": job.bed and stamps([job.bed])[0]}
    return [key for key, value in (now | {"aliases": job.aliases}).items() if stored.get(key) != value]


def differences(stored: Json, wanted: Json, job: Job) -> list[str]:
    """List how the job of a stored manifest differs from this one, in the user's terms."""
    if stored["format_version"] not in range(1, FORMAT_VERSION + 1):
        return ["format version"]
    # Version 1 added no EOS, and hashed some tokenizers in another form. Such a run starts again anyway.
    restarts = stored["format_version"] == 1 and not stored["complete"]
    found = ["tokenizer"] * (stored["tokenizer"] != wanted["tokenizer"] and not restarts)
    if stored["format_version"] < 3:
        found += _older_inputs_differ(stored, job)
    else:
        theirs, ours = stored["fingerprints"], wanted["fingerprints"]
        found += [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
    options = dataclasses.asdict(Options()) | stored.get("options", {})
    changed = [key for key, value in wanted["options"].items() if options[key] != value]
    found += ["--" + key.replace("_", "-") for key in changed if key not in _FREE_OPTIONS]
    return found or ["--no-append-eod"] * (stored.get("eod_id") != wanted["eod_id"] and not restarts)


def read_manifest(storage: Storage) -> Json | None:
    """Return the manifest of a folder, or None if it has none of ours."""
    try:
        stored = json.loads(storage.read(MANIFEST) or b"")
    except ValueError:
        return None
    return stored if isinstance(stored, dict) and {"format_version", "tokenizer"} <= stored.keys() else None


def is_intact(shards: Sequence[Json], sizes: dict[str, int]) -> bool:
    """Return whether the files of `shards` are all among `sizes`, with the sizes that they were given."""
    return all(shard["files"].items() <= sizes.items() for shard in shards)


def is_whole(stored: Json, sizes: dict[str, int]) -> bool:
    """Return whether a folder with this manifest and these files is finished and undamaged."""
    return stored["complete"] and sizes.keys().isdisjoint(BARRIERS) and is_intact(stored["shards"], sizes)


def total(shards: Sequence[Json]) -> Counts:
    return sum((Counts(**shard["counts"]) for shard in shards), Counts())
