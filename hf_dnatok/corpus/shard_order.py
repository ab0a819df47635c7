"""From Parquet shards to batches: an order of all the rows, and its division among ranks and workers.

Each epoch permutes the row groups of all shards. Runs of `mix` groups form pools, and the rows of each pool
are permuted too. That order is cut into batches, of which every worker of every rank has one long run. So a
batch depends on its epoch and step alone, and a worker reads only the pools that its own run touches.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_dnatok.batches.items import LABEL_COLUMNS
from hf_dnatok.corpus import manifest
from hf_dnatok.corpus.storage import RemoteStorage, storage_at
from hf_dnatok.files.batch import offsets_of, unchunked
from hf_dnatok.files.columnar import open_columnar
from hf_dnatok.genome.windows import whole_number
from hf_dnatok.kernels.masking import random_bits, splitmix
from hf_dnatok.passes.outputs import IDS, SOFT_MASK, TOKEN_MASK
from hf_dnatok.runtime.threads import imported, thread_count

_COLLATED = (IDS, SOFT_MASK, TOKEN_MASK, *LABEL_COLUMNS)  # the columns that `DNACollator` uses
_REQUESTS = 8  # row groups that are fetched at once from a URL


def _permutation(size: int, *seeds: int) -> np.ndarray:
    """Return a permutation that, unlike those of NumPy's generators, no upgrade will change."""
    key: Any = np.uint64(0)
    for seed in seeds:
        key = random_bits(key ^ np.uint64(seed % 2**64), np.ones(1, np.int64))[0]
    return np.argsort(splitmix(key, np.arange(size)), kind="stable")


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Return a column's values. Each list of numbers is a NumPy view of Arrow's memory."""
    array = unchunked(column)
    if not pa.types.is_list(array.type) or array.null_count or array.values.null_count:
        return array.to_pylist()
    if not (pa.types.is_integer(kind := array.type.value_type) or pa.types.is_floating(kind)):
        return array.to_pylist()
    values, bounds = array.values.to_numpy(), array.offsets.to_numpy().tolist()
    return [values[start:stop] for start, stop in itertools.pairwise(bounds)]


class ShuffledRows:
    """The rows of a whole folder of Parquet shards, in an order for each epoch."""

    def __init__(
        self, folder: str | os.PathLike[str], columns: Sequence[str] | None, seed: int, mix: int
    ) -> None:
        self._storage = storage = storage_at(folder)
        self._seed, self._mix = seed, mix
        if (stored := manifest.read_manifest(storage)) is None:
            raise ValueError(f"{storage} has no {manifest.MANIFEST}, so it is not the output of encode")
        if stored["format_version"] > manifest.FORMAT_VERSION:
            raise ValueError(f"{storage} was written by a later release of hf-dnatok")
        if stored["options"]["format"] != "parquet":
            raise ValueError(f"{storage} holds Megatron's files, which are for Megatron's own loader")
        self._files = [file for shard in stored.get("shards", ()) for file in shard["files"].items()]
        # HTTP cannot list a folder. There, a missing or damaged shard fails when it is read.
        unlisted = isinstance(storage, RemoteStorage) and storage.url.is_http
        if not manifest.is_whole(stored, dict(self._files) if unlisted else storage.sizes()):
            raise ValueError(f"{storage} is not whole; run the same encode command again to finish it")
        if not self._files:
            raise ValueError(f"{storage} has no row")
        shards = (shard for shard in stored["shards"] if shard["files"])
        sizes = [shard.get("row_groups") or self._group_sizes(file) for file, shard in enumerate(shards)]
        self._rows = np.concatenate(sizes)  # of each row group, in all files
        self._first_groups = offsets_of(list(map(len, sizes)))  # of each file
        present = self._with_file(0, lambda file: file.schema_arrow.names)
        self._columns = [name for name in _COLLATED if name in present] if columns is None else list(columns)
        if missing := [name for name in self._columns if name not in present]:
            raise ValueError(f"the shards in {storage} have no column {missing[0]!r}, only {present}")
        self._epoch = self._pool = -1  # the epoch whose order is known, and the pool that is in memory

    def __len__(self) -> int:
        return int(self._rows.sum())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": -1, "_cells": {}}

    def _with_file(self, file: int, action: Callable[[pq.ParquetFile], Any]) -> Any:
        with open_columnar(path := self._storage.path(*self._files[file])) as raw:
            try:
                return action(pq.ParquetFile(raw))
            except pa.ArrowException as error:
                raise ValueError(f"{path}: the shard is damaged ({error})") from error

    def _group_sizes(self, file: int) -> list[int]:
        """Read the sizes of a shard's row groups, which manifests before version 3 lack."""
        footer = self._with_file(file, lambda opened: opened.metadata)
        return [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]

    def _read_group(self, group: int) -> list[list[Any]]:
        file = int(self._first_groups.searchsorted(group, "right")) - 1
        own = int(group - self._first_groups[file])
        table = self._with_file(
            file, lambda opened: opened.read_row_group(own, self._columns, use_threads=False)
        )
        if len(table) != self._rows[group]:
            raise ValueError(f"{self._storage}: {self._files[file][0]} has changed since it was opened")
        return [_cells(table[name]) for name in self._columns]

    def _load_pool(self, pool: int) -> None:
        self._pool, self._cells = -1, {}
        groups = self._groups[pool * self._mix :][: self._mix].tolist()
        remote = isinstance(self._storage, RemoteStorage)
        with ThreadPoolExecutor(max(thread_count(), _REQUESTS * remote)) as threads:
            parts = list(threads.map(self._read_group, groups))
        order = _permutation(int(self._rows[groups].sum()), self._seed, self._epoch, pool).tolist()
        for index, name in enumerate(self._columns):
            cells = [cell for part in parts for cell in part[index]]
            self._cells[name] = [cells[row] for row in order]
        self._pool = pool

    def read(self, epoch: int, start: int, stop: int) -> dict[str, list[Any]]:
        """Return the columns of the rows from `start` to `stop` in an epoch's order."""
        if epoch != self._epoch:
            self._epoch, self._pool = epoch, -1
            self._groups = _permutation(len(self._rows), self._seed, epoch)
            self._first_rows = offsets_of(self._rows[self._groups])[: -1 : self._mix]  # of each pool
        columns: dict[str, list[Any]] = {name: [] for name in self._columns}
        while (place := start + len(columns[self._columns[0]])) < stop:
            if (pool := int(self._first_rows.searchsorted(place, "right")) - 1) != self._pool:
                self._load_pool(pool)
            first = int(self._first_rows[pool])
            for name, cells in columns.items():
                cells += self._cells[name][place - first : stop - first]
        return columns


class RankBatches:
    """One rank's batches, as a dataset for a `DataLoader`. It is indexed by (epoch, step)."""

    def __init__(self, rows: ShuffledRows, batch_size: int, rank: int, world_size: int, workers: int) -> None:
        self._rows, self._count, self._rank, self._world_size = rows, len(rows), rank, world_size
        # Every rank takes as many steps, or training would hang, and no batch is empty.
        self.steps = min(-(-self._count // (batch_size * world_size)), self._count // world_size)
        if not self.steps:
            raise ValueError(f"there are {self._count} rows, which is fewer than the {world_size} ranks")
        self._workers = max(workers, 1)

    def __len__(self) -> int:
        return self._count

    def __getitems__(self, index: tuple[int, int]) -> dict[str, list[Any]]:
        epoch, step = index
        # A DataLoader hands steps to its workers in turn, and each worker's batches must be neighbours.
        (turn, worker), (least, longer) = divmod(step, self._workers), divmod(self.steps, self._workers)
        batch = self._rank * self.steps + worker * least + min(worker, longer) + turn
        batches = self.steps * self._world_size
        return self._rows.read(epoch, batch * self._count // batches, (batch + 1) * self._count // batches)


class StepSampler:
    """The batch sampler: it yields (epoch, step), which also tells persistent workers of a new epoch."""

    def __init__(self, steps: int) -> None:
        self._steps, self.epoch, self.first_step = steps, 0, 0

    def __len__(self) -> int:
        return self._steps

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self.epoch, self.first_step = epoch, 0

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(itertools.repeat(self.epoch), range(self.first_step, self._steps))


def load_shards(
    folder: str | os.PathLike[str],
    collator: Callable[[dict[str, list[Any]]], Any],
    batch_size: int,
    *,
    seed: int = 0,
    mix: int = 16,
    columns: Sequence[str] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Any,
) -> Any:
    """Stream shuffled batches from the Parquet shards of `encode`. Each row comes once an epoch, on one rank.

    Args:
        folder: The folder, or its fsspec URL. It must be whole.
        collator: A `DNACollator`, or any function of a dict of columns. Each row of ids is a NumPy array.
        batch_size: Rows in a batch. So that all ranks take as many steps, a few batches are a row short.
        seed: With the epoch, it sets the order. All ranks must have the same.
        mix: How many row groups, of up to 8 million bases each, a worker holds and shuffles together.
        columns: The columns to read. By default `input_ids`, and any masks and labels.
        rank: The data-parallel rank. By default that of `torch.distributed`, or else of `RANK`.
        world_size: The number of such ranks. By default that of `torch.distributed`, or else `WORLD_SIZE`.
        options: Arguments for the `DataLoader`, such as `num_workers` and `pin_memory`.

    Returns:
        A `DataLoader` of this rank's batches, which also has `set_epoch`, `state_dict` and `load_state_dict`.

    Example:
        >>> from hf_dnatok.corpus import Job, Options, encode_corpus
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAggcttAACCGTATGCAT\\n")
        >>> _ = encode_corpus(Job(MODEL, ["genome.fa"], Options(window=6)), "tokens")
        >>> collator = hf_dnatok.DNACollator(hf_dnatok.DNATokenizerFast.from_pretrained(MODEL), "causal")
        >>> [len(batch["input_ids"]) for batch in hf_dnatok.load_shards("tokens", collator, batch_size=2)]
        [2, 2]
    """
    loader = imported("hf_dnatok.corpus.loader")
    if (rank is None) != (world_size is None):
        raise ValueError("rank and world_size go together")
    rank, world_size = loader.own_rank() if rank is None else (rank, world_size)
    world_size = whole_number("world_size", world_size, 1)
    rank, workers = whole_number("rank", rank, 0, world_size - 1), options.get("num_workers", 0)
    if isinstance(columns, str) or columns == []:
        raise ValueError("columns must be a list of at least one name")
    if not options.get("in_order", True):
        raise ValueError("in_order=False would make every worker read the row groups of the others")
    seed, mix = whole_number("seed", seed, -(2**63), 2**64 - 1), whole_number("mix", mix, 1)
    rows = ShuffledRows(folder, columns, seed, mix)
    batches = RankBatches(rows, whole_number("batch_size", batch_size, 1), rank, world_size, workers)
    layout = {"rows": len(rows), "seed": seed, "mix": mix, "steps": batches.steps, "world_size": world_size}
    layout["num_workers"] = max(workers, 1)
    return loader.ShardLoader(batches, StepSampler(batches.steps), layout, collate_fn=collator, **options)
