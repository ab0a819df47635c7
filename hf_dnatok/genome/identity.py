"""Which version of a genome's file is open, and the cache of scans over it."""

from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from hf_dnatok.runtime import cache

_MIN_CACHED_BYTES = 1 << 24  # A smaller file is scanned in under 10 ms.


def version(path: Path) -> str:
    """Return a string that changes whenever the file does."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def progress(task: str, size: int, delay: float = 0) -> tqdm:
    """Return a progress bar for `size` bytes, which appears after `delay` seconds."""
    return tqdm(desc=task, total=size, unit="B", unit_scale=True, delay=delay)


def cached_scan(topic: str, path: Path, scan: Callable[[], bytes]) -> bytes:
    """Return the result of `scan`, from the cache if `path` is large and has not changed."""
    if path.stat().st_size < _MIN_CACHED_BYTES:
        return scan()
    key = repr((topic, str(path.resolve()), version(path), cache.source_digest(Path(__file__).parent)))
    if (stored := cache.load(key)) is not None:
        return bytes(stored)
    cache.store(key, result := scan())
    return result
