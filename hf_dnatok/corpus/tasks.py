"""A run's plan: tasks made from the names and sizes of the inputs, and their shares among ranks."""

import collections
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hf_dnatok.files import formats
from hf_dnatok.files.listing import InputFile
from hf_dnatok.files.ranges import ByteRange
from hf_dnatok.files.reader import RANGE_READERS
from hf_dnatok.files.remote import is_url, redacted

_BASES_A_PACKED_BYTE = 4  # exactly so in 2bit, and about 3.4 in gzip
_SMALLEST_TASK, _MOST_RANGES = 1 << 10, 1 << 12  # So a tiny --shard-size does not make millions of tasks.


class Task(NamedTuple):
    """Whole files, or a range of one file. `labels` name them in the output."""

    number: int
    files: Sequence[InputFile]
    labels: Sequence[str]
    weight: int  # a guess at its bases
    within: ByteRange | None = None


def labels_of(files: Sequence[InputFile]) -> list[str]:
    """Name each input by as few of the last parts of its path as tell all the inputs apart."""
    paths = [
        redacted(file.location)
        if is_url(file.location)
        else os.path.abspath(file.location).replace(os.sep, "/")
        for file in files
    ]
    labels: list[str] = []
    depth, distinct = 0, len(set(paths))
    while len(set(labels)) < distinct:
        depth += 1
        labels = ["/".join(path.rsplit("/", depth)[-depth:]) for path in paths]
    seen = collections.Counter[str]()
    for index, label in enumerate(labels):  # A file may be given twice, and URLs may differ in their queries.
        seen[label] += 1
        labels[index] = label.lstrip("/") + (f"#{seen[label]}" if seen[label] > 1 else "")
    return labels


def _weight(file: InputFile) -> int:
    packed = file.compressed or (file.format and file.format.reader == "twobit")
    return max(file.size * (_BASES_A_PACKED_BYTE if packed else 1), 1)


def plan_tasks(files: Sequence[InputFile], labels: Sequence[str], shard_size: int | None) -> list[Task]:
    """Group small files and cut large ones into tasks of about a shard each. With None, make one task.

    A name does not tell gzip from bgzip, so both are cut. The first range of the former reads all of it.
    """
    size = max(shard_size or 2**63, _SMALLEST_TASK)
    tasks: list[Task] = []
    first = held = 0  # the first file that has no task yet, and the weight of those that have none

    def close_group(stop: int) -> None:
        if first < stop:
            tasks.append(Task(len(tasks), files[first:stop], labels[first:stop], held))

    for index, file in enumerate(files):
        if held + (weight := _weight(file)) > size:
            close_group(index)
            first, held = index, 0
        held += weight
        if weight > size and file.format not in (None, formats.ARROW) and file.format.reader in RANGE_READERS:
            count = min(-(-weight // size), _MOST_RANGES)
            for part in range(count):
                within = ByteRange(file.size * part // count, file.size * (part + 1) // count)
                tasks.append(Task(len(tasks), [file], [labels[index]], weight // count, within))
            first, held = index + 1, 0
    close_group(len(files))
    return tasks


def share_of(tasks: Sequence[Task], rank: int, world_size: int) -> list[Task]:
    """Return the tasks of a rank. Each rank has a run of neighbours, of about equal weight."""
    weights = np.array([task.weight for task in tasks], np.float64)
    owners = (weights.cumsum() - weights / 2) * world_size // weights.sum()
    return [task for task, owner in zip(tasks, owners, strict=True) if owner == rank]
