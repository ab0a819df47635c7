"""The two output formats. Each writes one shard to open files."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from hf_dnatok.corpus.job import Counts
from hf_dnatok.corpus.parquet import write_parquet
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.shards import Encoded
from hf_dnatok.files.batch import flattened, offsets_of

SUFFIXES = {"parquet": (".parquet",), "megatron": (".bin", ".idx")}


def _write_megatron(
    tables: Iterator[pa.Table], data: IO[bytes], index: IO[bytes], vocab_size: int, eod_id: int | None = None
) -> None:
    """Write Megatron's indexed dataset, version 1, with each row a document of one sequence."""
    # The type that Megatron's own preprocessing picks, and its code in the header.
    dtype, code = (np.dtype("<u2"), 8) if vocab_size < 65500 else (np.dtype("<i4"), 4)
    parts = []
    for ids, bounds in (flattened(chunk) for table in tables for chunk in table["input_ids"].chunks):
        ids = ids.astype(dtype)
        data.write((ids if eod_id is None else np.insert(ids, bounds[1:], eod_id)).data)
        parts.append(np.diff(bounds) + (eod_id is not None))
    if not data.tell():
        return
    lengths = np.concatenate(parts)
    index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, len(lengths), len(lengths) + 1))
    index.write(lengths.astype("<i4").data)
    index.write((offsets_of(lengths)[:-1] * dtype.itemsize).astype("<i8").data)
    index.write(np.arange(len(lengths) + 1, dtype="<i8").data)


def write_shard(recipe: Recipe, parts: Iterable[Encoded], files: Sequence[IO[bytes]]) -> Counts:
    """Write `parts` to one file for each of the format's suffixes. With no rows, nothing is written."""
    total = Counts()

    def tables() -> Iterator[pa.Table]:
        nonlocal total
        for table, counts in parts:
            total += counts
            if len(table):
                yield table

    if recipe.options.format == "parquet":
        write_parquet(tables(), files[0])
    else:
        _write_megatron(tables(), files[0], files[1], recipe.vocab_size, recipe.eod_id)
    return total
