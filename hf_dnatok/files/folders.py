"""What lies in a folder or matches a pattern."""

import glob
import json
from pathlib import Path

from hf_dnatok.files.source import FormatError


def is_dataset(path: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    return (path / "dataset_dict.json").is_file() or all(
        (path / name).is_file() for name in ("state.json", "dataset_info.json")
    )


def members(path: Path) -> list[Path]:
    """The files that hold an input: itself, or those of a saved dataset in the order of its rows."""
    if not path.is_dir():
        return [path]
    try:
        if not (listing := path / "dataset_dict.json").is_file():
            return [
                path / file["filename"]
                for file in json.loads((path / "state.json").read_bytes())["_data_files"]
            ]
        splits = json.loads(listing.read_bytes())["splits"]
    except (ValueError, LookupError, TypeError, FileNotFoundError) as error:
        raise FormatError(f"{path} is not a whole folder of save_to_disk ({error!r})") from error
    if len(splits) != 1:  # Mixing them would put test rows among the training rows.
        raise FormatError(f"{path} has the splits {splits}; name those to read, as in {path / 'train'}")
    return members(path / splits[0])


def listed(path: Path) -> list[Path] | None:
    """The entries of a folder or the matches of a pattern, in name order. None for a single input."""
    if path.is_dir() and not is_dataset(path):
        return sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    if not path.exists() and glob.escape(str(path)) != str(path):
        return sorted(map(Path, glob.glob(str(path), recursive=True)))
    return None
