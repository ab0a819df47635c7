"""The unpacked copy of a genome that has no random access: an Arrow file of names and sequences."""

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
from hf_dnatok.genome.faidx import IndexedFasta
from hf_dnatok.genome.identity import GenomeFile, progress

_SCHEMA = pa.schema({"name": pa.large_string(), "sequence": pa.large_string()})


def write_copy(batches: Iterable[Batch], file: IO[bytes]) -> None:
    with pa.ipc.new_file(file, _SCHEMA) as writer:
        for batch in batches:
            writer.write(pa.record_batch([batch.names, batch.sequences], schema=_SCHEMA))
    file.flush()


def open_copy(source: Mapped, copy: np.ndarray) -> IndexedFasta:
    """Open the bytes of a copy of `source` as if it were FASTA with each contig on one line."""
    table = pa.ipc.open_file(pa.py_buffer(copy)).read_all()
    layouts = [np.zeros((0, 4), np.int64)]
    for chunk in table["sequence"].chunks:
        bases, offsets = buffers(chunk)
        lengths, places = np.diff(offsets), offsets[:-1] + (bases.ctypes.data - copy.ctypes.data)
        layouts.append(np.column_stack([lengths, places, lengths + 1, lengths + 1]))
    return IndexedFasta(source, copy, table["name"].to_pylist(), np.concatenate(layouts))


def _unpack(source: GenomeFile, copy: Path) -> None:
    print(f"Unpacking {source.path} once, to {copy}. Choose another folder with cache_dir=.", file=sys.stderr)
    draft = copy.with_suffix(".partial")

    def batches() -> Iterator[Batch]:
        for batch in read_batches(source.path):
            yield batch
            bar.update(round(batch.progress * bar.total) - bar.n)
        bar.update(bar.total - bar.n)

    try:
        with draft.open("wb") as file, progress(f"unpacking {source.path.name}", len(source.data)) as bar:
            write_copy(batches(), file)
            os.fsync(file.fileno())
        source.intact()  # Or the copy could hold another version than its name says.
        draft.replace(copy)
    finally:
        draft.unlink(missing_ok=True)


def open_unpacked(source: GenomeFile, folder: Path) -> tuple[IndexedFasta, Path]:
    """Open the copy of `source` in `folder`, and return its path too.

    The first process to need a copy writes it and deletes older ones. It is named by the checksum and not
    the identity, so that machines and containers which share `folder` use the same one.
    """
    path = source.path.resolve()
    prefix = f"{path.name[:50]}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
    copy = folder / f"{prefix}-{source.checksum}.arrow"
    with contextlib.suppress(OSError, pa.ArrowInvalid):  # It is missing, or is not whole.
        return open_copy(source, map_file(copy).data), copy
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f"{prefix}.lock"):
            with contextlib.suppress(OSError, pa.ArrowInvalid):  # Another process may have just written it.
                return open_copy(source, map_file(copy).data), copy
            for outdated in folder.glob(f"{glob.escape(prefix)}-*"):
                outdated.unlink()
            _unpack(source, copy)
            return open_copy(source, map_file(copy).data), copy
    except OSError as error:
        message = f"cannot unpack {source.path} to {folder} ({error}); choose another with cache_dir="
        raise OSError(message) from error
