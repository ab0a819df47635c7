"""Passes over a whole genome, which are made once for each version of its file."""

from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from hf_dnatok.runtime import cache

_WORTH_KEEPING = 1 << 24  # bytes of a file that takes over 10 ms to scan


def version(path: Path) -> str:
    """Changes whenever the file does."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def progress(task: str, size: int, delay: float = 0) -> tqdm:
    """A bar for `size` bytes, which appears after `delay` seconds."""
    return tqdm(desc=task, total=size, unit="B", unit_scale=True, delay=delay)


def remembered(topic: str, path: Path, scan: Callable[[], bytes]) -> bytes:
    """The result of `scan`, from the cache if `path` is large and has not changed."""
    if path.stat().st_size < _WORTH_KEEPING:
        return scan()
    key = repr((topic, str(path.resolve()), version(path), cache.source_digest(Path(__file__).parent)))
    if (stored := cache.load(key)) is not None:
        return bytes(stored)
    cache.store(key, result := scan())
    return result
