"""The part of the manifest that identifies a run."""

import dataclasses
import hashlib
import uuid
from pathlib import Path
from typing import Any

from hf_dnatok.corpus.job import Job, Options
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.files import source

FORMAT_VERSION = 3

# The first two decide only whether a run stops, and "eod_id" holds the effect of the third.
_FREE_OPTIONS = ("allow_unknown", "skip_missing", "append_eod")

Json = dict[str, Any]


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
