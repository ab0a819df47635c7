"""The files of a checkpoint: finding them in a folder or on the Hub, and saving them."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hf_dnatok.core.preparation import Preparation
from hf_dnatok.families.lookup import Config, Vocab
from hf_dnatok.families.published import FAMILIES
from hf_dnatok.hf.python_classes import base_vocab, family_of
from hf_dnatok.hf.transformers_internals import optional_file, portable_config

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
# The keys of the config that hold the parts of a `Preparation` which the backend does not show.
_PREPARATION_KEYS = {
    "raw": "dnatok_raw_sequence",
    "cut": "dnatok_adjacent_kmers",
    "overlap": "dnatok_overlapping_kmers",  # the size of the k-mers, or in older folders True
    "molecule": "dnatok_molecule",
}
_REMOTE_MODULE = '''\
"""Loads this folder with hf_dnatok where that is installed, and as a stock fast tokenizer elsewhere."""

try:
    from hf_dnatok import DNATokenizerFast
except ImportError:
    from transformers import PreTrainedTokenizerFast

    class DNATokenizerFast(PreTrainedTokenizerFast):
        pass
'''
# Rust alone would give other ids for a class with a rule of its own. So its saved tokenizer.json has a
# version that Rust refuses, and quotes.
_VERSION = '"version": "1.0"'
_GUARD = '"version": "1.0, for hf_dnatok alone: import it, and load with tokenizer_type=dnatok"'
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
    """Read a JSON object of ids, or a token on each line, perhaps followed by its id."""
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
    """Return the entries that transformers would open as files."""
    return {
        key: value
        for key, value in config.items()
        if key.endswith("_file") or (key in ("vocab", "merges") and isinstance(value, str))
    }


def without_paths(config: Config) -> Config:
    paths = _paths(config)
    return {key: value for key, value in config.items() if key not in paths}


class Checkpoint:
    """A folder or a model on the Hub."""

    def __init__(self, name: str, options: Config) -> None:
        self.name = name
        self._hub = {key: options[key] for key in _HUB_OPTIONS if key in options}

    def file(self, *filenames: str) -> str | None:
        """Return the path of the first of these that the checkpoint has."""
        return next(filter(None, (optional_file(self.name, name, **self._hub) for name in filenames)), None)

    def json(self, filename: str) -> Config:
        path = self.file(filename)
        return read_json(path) if path else {}

    def json_files(self) -> Iterator[str | None]:
        return (self.file(f"{stem}.json") for stem in _JSON_FILES)

    def own_files(self, config: Config) -> Config:
        """Return arguments that replace each path in `config` with the checkpoint's own file, or None.

        Old versions of transformers saved paths of the author's machine. A path that no argument can replace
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


def preparation_config(preparation: Preparation) -> Config:
    """Return the entries of the config that record `preparation`."""
    return {key: value for field, key in _PREPARATION_KEYS.items() if (value := getattr(preparation, field))}


def pop_preparation(config: Config) -> Preparation:
    """Take the entries of `preparation_config` out of `config`, and return what they record."""
    return Preparation(
        **{field: config.pop(key) for field, key in _PREPARATION_KEYS.items() if key in config}
    )


def _replace_once(source: str, old: str, new: str, target: str) -> str:
    Path(target).write_bytes(Path(source).read_bytes().replace(old.encode(), new.encode(), 1))
    return target


def unguarded(path: str, folder: str) -> str:
    """Copy a saved tokenizer.json to `folder` in a form that Rust reads, and return the copy's path."""
    return _replace_once(path, _GUARD, _VERSION, os.path.join(folder, "tokenizer.json"))


def finish_folder(tokenizer: Any, files: Sequence[str], preparation: Preparation) -> str:
    """Rewrite the config, the first of the saved `files`, and save our module. Return the module's path."""
    path, family = Path(files[0]), family_of(tokenizer)
    for file in files if family and family.has_rule else ():
        if file.endswith("tokenizer.json"):
            _replace_once(file, _VERSION, _GUARD, file)
    config = portable_config(json.loads(path.read_bytes()))
    config |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "auto_map": {"AutoTokenizer": [None, REMOTE_CLASS]},
        "model_input_names": list(tokenizer.model_input_names),  # whose default differs between the versions
        "padding_side": tokenizer.padding_side,  # which may be defaults of the class that was adopted
        "truncation_side": tokenizer.truncation_side,
    }
    config = without_paths(config) | preparation_config(preparation)
    if preparation.overlap:
        warnings.warn(
            "overlapping_kmers=True is saved, but it needs hf_dnatok. Unless this folder is loaded with "
            'tokenizer_type="dnatok", the tokenizer expects k-mers that are already cut and spaced.',
            stacklevel=4,
        )
    path.write_text(json.dumps(config, indent=2, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")
    module = path.with_name(REMOTE_CLASS.partition(".")[0] + ".py")
    module.write_text(_REMOTE_MODULE, encoding="utf-8")
    return str(module)


def save_vocabulary(tokenizer: Any, folder: str, prefix: str | None) -> tuple[str, ...]:
    """Write the family's vocab.txt, or else the files of the Rust model."""
    family = family_of(tokenizer)
    if not family or family.vocab_file != "vocab.txt":
        return tuple(tokenizer._tokenizer.model.save(str(folder), prefix))
    line = "{} {}\n" if family is FAMILIES["DNAKmerTokenizer"] else "{}\n"
    path = Path(folder, f"{prefix}-vocab.txt" if prefix else "vocab.txt")
    path.write_text("".join(line.format(*entry) for entry in base_vocab(tokenizer).items()), encoding="utf-8")
    return (str(path),)
