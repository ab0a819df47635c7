"""The files of a checkpoint, in a folder or on the Hub."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from hf_dnatok.families.lookup import Config, Vocab

REMOTE_CLASS = "tokenization_dnatok.DNATokenizerFast"  # which saved folders name
_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "proxies",
    "token",
    "use_auth_token",
    "revision",
    "local_files_only",
    "subfolder",
)
_STANDARD_NAMES = {
    "tokenizer_file": ["tokenizer.json"],
    "vocab_file": ["vocab.txt", "vocab.json"],
    "merges_file": ["merges.txt"],
}
_JSON_FILES = ("tokenizer_config", "tokenizer", "special_tokens_map", "added_tokens", "vocab", "config")


def read_json(path: str | os.PathLike, encoding: str = "utf-8-sig") -> Config:
    try:
        value = json.loads(Path(path).read_text(encoding))
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} must hold a JSON object, not a {type(value).__name__}")
    return value


def read_vocabulary(path: str | os.PathLike) -> Vocab:
    """A JSON object of ids, or a token on each line, perhaps followed by its id."""
    if Path(path).suffix == ".json":
        return read_json(path)
    lines = [line.split() for line in Path(path).read_text(encoding="utf-8-sig").splitlines()]
    return {line[0]: int(line[1]) if line[1:] else number for number, line in enumerate(lines) if line}


@contextlib.contextmanager
def naming_bad_json(paths: Iterable[Any]) -> Iterator[None]:
    """Say which of `paths` is at fault, since transformers and Rust give only a line and a column."""
    try:
        yield
    except Exception as error:
        if type(error) in (Exception, json.JSONDecodeError, UnicodeDecodeError):  # Rust's are plain
            for path in paths:
                if str(path).endswith(".json") and os.path.isfile(path):
                    read_json(path, "utf-8")
        raise


def without_hub_options(options: Config) -> Config:
    return {key: value for key, value in options.items() if key not in _HUB_OPTIONS}


def _paths(config: Config) -> Config:
    """The entries that transformers would open as files."""
    return {
        key: value
        for key, value in config.items()
        if key.endswith("_file") or (key in ("vocab", "merges") and isinstance(value, str))
    }


def without_paths(config: Config) -> Config:
    paths = _paths(config)
    return {key: value for key, value in config.items() if key not in paths}


class Checkpoint:
    def __init__(self, name: str, options: Config) -> None:
        self.name = name
        self._hub = {key: options[key] for key in _HUB_OPTIONS if key in options}

    def file(self, *filenames: str) -> str | None:
        """The path of the first of these that the checkpoint has."""
        paths = (
            cached_file(self.name, filename, _raise_exceptions_for_missing_entries=False, **self._hub)
            for filename in filenames
        )
        return next(filter(None, paths), None)

    def json(self, filename: str) -> Config:
        path = self.file(filename)
        return read_json(path) if path else {}

    def json_files(self) -> Iterator[str | None]:
        return (self.file(f"{stem}.json") for stem in _JSON_FILES)

    def own_files(self, config: Config) -> Config:
        """Arguments that overrule each path in `config` with the checkpoint's own file, or None.

        Old versions of transformers saved paths of the author's machine. A path that no argument can overrule
        is an error.
        """
        paths = [
            *(name for name in config.get("fast_tokenizer_files", ()) if os.path.basename(name) != name),
            *(value for value in config.get("init_inputs", ()) if isinstance(value, str)),
            *filter(None, _paths(self.json("special_tokens_map.json")).values()),
        ]
        if paths:
            raise ValueError(f"{self.name} names the path {paths[0]!r}, but may read only its own files")
        return {
            key: self.file(*_STANDARD_NAMES.get(key, ()), *filter(None, [os.path.basename(str(path or ""))]))
            for key, path in _paths(config).items()
        }
