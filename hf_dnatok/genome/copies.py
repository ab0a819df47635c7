"""A copy of a genome that cannot be read in place, as an Arrow file of names and sequences."""

import contextlib
import glob
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from filelock import FileLock

from hf_dnatok.files import Batch, read_batches
from hf_dnatok.files.batch import buffers
from hf_dnatok.files.source import Mapped, map_file
from hf_dnatok.genome import identity
from hf_dnatok.genome.faidx import Lines

_SCHEMA = pa.schema({"name": pa.large_string(), "sequence": pa.large_string()})


def write_copy(batches: Iterable[Batch], file: IO[bytes]) -> None:
    with pa.ipc.new_file(file, _SCHEMA) as writer:
        for batch in batches:
            writer.write(pa.record_batch([batch.names, batch.sequences], schema=_SCHEMA))
    file.flush()


def open_copy(file: Mapped) -> Lines:
    """The contigs in the bytes of a copy. Each is one line."""
    table = pa.ipc.open_file(pa.py_buffer(file.data)).read_all()
    layouts = [np.zeros((0, 4), np.int64)]
    for chunk in table["sequence"].chunks:
        bases, offsets = buffers(chunk)
        lengths, places = np.diff(offsets), offsets[:-1] + (bases.ctypes.data - file.data.ctypes.data)
        layouts.append(np.column_stack([lengths, places, lengths + 1, lengths + 1]))
    return Lines(file, table["name"].to_pylist(), np.concatenate(layouts))


def _shown(path: Path) -> Iterator[Batch]:
    size = path.stat().st_size
    with identity.progress(f"unpacking {path.name}", size) as bar:
        for batch in read_batches(path):
            yield batch
            bar.update(round(batch.progress * size) - bar.n)
        bar.update(size - bar.n)


def _unpack(path: Path, copy: Path) -> None:
    print(f"Unpacking {path} once, to {copy}. Choose another folder with cache_dir=.", file=sys.stderr)
    draft = copy.with_suffix(".partial")
    try:
        with draft.open("wb") as file:
            write_copy(_shown(path), file)
            os.fsync(file.fileno())
        draft.replace(copy)
    finally:
        draft.unlink(missing_ok=True)


def _existing(copy: Path) -> Lines | None:
    with contextlib.suppress(OSError, pa.ArrowInvalid):
        return open_copy(map_file(copy))
    return None


def unpacked(path: Path, folder: Path) -> Lines:
    """The copy of `path` in `folder`. The first process to want it makes it, in place of older ones."""
    source = path.resolve()
    prefix = f"{source.name[:50]}-{hashlib.sha256(os.fsencode(source)).hexdigest()[:16]}"
    copy = folder / f"{prefix}-{identity.version(path)}.arrow"
    if lines := _existing(copy):
        return lines
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f"{prefix}.lock"):
            if lines := _existing(copy):
                return lines
            for outdated in folder.glob(f"{glob.escape(prefix)}-*"):
                outdated.unlink()
            _unpack(path, copy)
    except OSError as error:
        raise OSError(
            f"cannot unpack {path} to {folder} ({error}); choose another with cache_dir="
        ) from error
    return open_copy(map_file(copy))
