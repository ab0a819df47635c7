"""The part of the manifest that identifies a run."""

import dataclasses
import hashlib
import uuid
from pathlib import Path
from typing import Any

from hf_dnatok.corpus.job import Job
from hf_dnatok.corpus.rows import Encoder

FORMAT_VERSION = 1


def _stamp(path: Path) -> dict[str, Any]:
    status = path.stat()
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name the files in it, as in {path / '*'}")
    if not path.is_file():  # Nothing shows that a pipe carries the same data twice, so it never matches.
        return {"path": str(path), "pipe": uuid.uuid4().hex}
    return {"path": str(path.resolve()), "bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def identity(job: Job, encoder: Encoder) -> dict[str, Any]:
    """Two runs with the same identity write the same rows to the same shards."""
    tokenizer = encoder.tokenizer
    return {
        "format_version": FORMAT_VERSION,
        "tokenizer": {
            "sha256": hashlib.sha256(tokenizer.backend_tokenizer.to_str().encode()).hexdigest(),
            "vocab_size": encoder.vocab_size,
        },
        "options": dataclasses.asdict(job.options),
        "inputs": [_stamp(path) for path in job.inputs],
        "bed": job.bed and _stamp(job.bed),
    }


def differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """What tells the run of a stored manifest from this one, in the user's terms."""
    if stored["format_version"] != FORMAT_VERSION:
        return ["format version"]
    found = [key for key in ("tokenizer", "inputs", "bed") if stored.get(key) != wanted[key]]
    options = stored.get("options", {})
    return found + [
        "--" + key.replace("_", "-") for key, value in wanted["options"].items() if options.get(key) != value
    ]
