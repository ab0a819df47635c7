"""The part of the manifest that identifies a run."""

import dataclasses
import hashlib
import uuid
from pathlib import Path
from typing import Any

from hf_dnatok.corpus.job import Job, Options
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.files import source

FORMAT_VERSION = 2

# The first two decide only whether a run stops, and "eod_id" holds the effect of the third.
_FREE_OPTIONS = ("allow_unknown", "skip_missing", "append_eod")

Json = dict[str, Any]


def _stamp(path: Path) -> Json:
    status = path.stat()
    if not path.is_file():  # Nothing shows that a pipe carries the same data twice, so it never matches.
        return {"path": str(path), "pipe": uuid.uuid4().hex}
    return {"path": str(path.resolve()), "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def identity(job: Job, recipe: Recipe) -> Json:
    """Two runs with the same identity write the same rows to the same shards."""
    return {
        "format_version": FORMAT_VERSION,
        "model": job.model,
        "tokenizer": {
            "sha256": hashlib.sha256(recipe.tokenizer.backend_tokenizer.to_str().encode()).hexdigest(),
            "vocab_size": recipe.vocab_size,
        },
        "eod_id": recipe.eod_id,
        "options": dataclasses.asdict(job.options),
        "inputs": [_stamp(file) for path in job.inputs for file in source.members(path)],
        "bed": job.bed and _stamp(job.bed),
    }


def differences(stored: Json, wanted: Json) -> list[str]:
    """What tells the run of a stored manifest from this one, in the user's terms."""
    if stored["format_version"] not in (1, FORMAT_VERSION):
        return ["format version"]
    # Version 1 added no EOS, and hashed some tokenizers in another form. Such a run starts again.
    restarts = stored["format_version"] == 1 and not stored["complete"] and stored["model"] == wanted["model"]
    keys = ["tokenizer"] * (not restarts) + ["inputs", "bed"]
    found = [key for key in keys if stored.get(key) != wanted[key]]
    options = dataclasses.asdict(Options()) | stored.get("options", {})
    changed = [key for key, value in wanted["options"].items() if options[key] != value]
    found += ["--" + key.replace("_", "-") for key in changed if key not in _FREE_OPTIONS]
    return found or ["--no-append-eod"] * (stored.get("eod_id") != wanted["eod_id"] and not restarts)


def can_keep(shard: Json, stored: Json, wanted: Json, counts_unknown: bool) -> bool:
    """Whether a shard of the `stored` run is what this release would write.

    Version 1 left U and unspaced letters unknown, which it counted only if the config named the unknown
    token, and it kept fewer columns of a BED file.
    """
    if stored["format_version"] == FORMAT_VERSION:
        return True
    same = stored["tokenizer"] == wanted["tokenizer"] and stored["bed"] is wanted["eod_id"] is None
    return same and counts_unknown and not shard["counts"]["unknown"]
