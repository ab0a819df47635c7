"""The two output formats. Each writes one shard to open files."""

import itertools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_dnatok.corpus.job import Counts
from hf_dnatok.corpus.rows import Encoded, Encoder
from hf_dnatok.files.batch import offsets_of

# In the order in which they appear: an index never exists without its data.
SUFFIXES = {"parquet": (".parquet",), "megatron": (".bin", ".idx")}


def _write_parquet(tables: Iterator[pa.Table], file: IO[bytes]) -> None:
    if (first := next(tables, None)) is None:
        return
    # Per BPE id: the default dictionary and Snappy take 10 ns and 1.5 bytes, plain 3.9 ns and 4 bytes,
    # delta packing 7 ns and 1.7 bytes. Byte-stream splitting is as good, but fewer readers know it.
    packed = ["start", "end", "input_ids.list.element"]
    others = [name for name in first.column_names if name not in ("start", "end", "input_ids")]
    with pq.ParquetWriter(
        file,
        first.schema,
        column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED"),
        use_dictionary=others,
        dictionary_pagesize_limit=1 << 16,  # Gives up early on read names, which never repeat.
        compression=dict.fromkeys(others, "snappy"),
        write_statistics=["start", "end", *others],
    ) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _write_megatron(tables: Iterator[pa.Table], data: IO[bytes], index: IO[bytes], vocab_size: int) -> None:
    """Megatron's indexed dataset, version 1, with each row a document of one sequence."""
    # The type that Megatron's own preprocessing picks, and its code in the header.
    dtype, code = (np.dtype("<u2"), 8) if vocab_size < 65500 else (np.dtype("<i4"), 4)
    parts = []
    for ids in (chunk for table in tables for chunk in table["input_ids"].chunks):
        data.write(ids.flatten().to_numpy().astype(dtype).data)
        parts.append(ids.value_lengths().to_numpy())
    if not data.tell():
        return
    lengths = np.concatenate(parts)
    index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, len(lengths), len(lengths) + 1))
    index.write(lengths.astype("<i4").data)
    index.write((offsets_of(lengths)[:-1] * dtype.itemsize).astype("<i8").data)
    index.write(np.arange(len(lengths) + 1, dtype="<i8").data)


def write_shard(encoder: Encoder, parts: Iterable[Encoded], files: Sequence[IO[bytes]]) -> Counts:
    """Write `parts` to one file for each of the format's suffixes. With no rows, nothing is written."""
    total = Counts()

    def tables() -> Iterator[pa.Table]:
        nonlocal total
        for table, counts in parts:
            total += counts
            if len(table):
                yield table

    if encoder.options.format == "parquet":
        _write_parquet(tables(), files[0])
    else:
        _write_megatron(tables(), files[0], files[1], encoder.vocab_size)
    return total
