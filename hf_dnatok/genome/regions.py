"""From the ways to say `regions` to ranges of contigs."""

import collections
import mmap
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.files import batch, coordinates
from hf_dnatok.files.intervals import Intervals, from_table, read_intervals
from hf_dnatok.files.source import FormatError, Mapped
from hf_dnatok.genome.contigs import AMBIGUOUS, MISSING, Contigs, Store, bare_name, open_in_place
from hf_dnatok.genome.copies import open_copy, write_copy


class Regions(NamedTuple):
    contigs: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def locate(
    intervals: Intervals, contigs: Contigs, skip_missing: bool = False, examples: Any = (), advice: str = ""
) -> np.ndarray:
    """The contig of each interval, which must lie within it. With `skip_missing`, it may be `MISSING`."""
    numbers = contigs.find_all(intervals.names)
    if (unknown := numbers == AMBIGUOUS if skip_missing else numbers < 0).any():
        row = int(unknown.argmax())
        reason = contigs.not_found(intervals.names[row].as_py(), examples)
        raise FormatError(f"{intervals.place(row)}: {reason}{advice}")
    known = np.flatnonzero(numbers != MISSING)
    if len(outside := known[intervals.ends[known] > contigs.lengths[numbers[known]]]):
        length, name = contigs.lengths[numbers[outside[0]]], contigs.names[numbers[outside[0]]]
        raise FormatError(
            f"{intervals.place(outside[0])}: the interval ends past the {length} bases of {name!r}"
        )
    return numbers


def _is_name(value: Any) -> bool:
    return isinstance(value, int | np.integer) or (
        isinstance(value, str) and not os.path.exists(os.path.expanduser(value))
    )


def _whole(contigs: Contigs, numbers: Any) -> Regions:
    numbers = np.asarray(numbers, np.int64)
    return Regions(numbers, np.zeros_like(numbers), contigs.lengths[numbers])


def _named(contigs: Contigs, names: list[Any]) -> Regions:
    """The contigs of these names, in each genome that has them."""
    names = list(dict.fromkeys(map(str, names)))
    found = np.array([Contigs([store]).find_all(names) for store in contigs.stores])
    if (unknown := (found < 0).all(0) | (found == AMBIGUOUS).any(0)).any():
        name = names[unknown.argmax()]
        raise ValueError(
            f"regions: {contigs.not_found(name)}" + (". Nor is it a file" if len(names) == 1 else "")
        )
    return _whole(contigs, (found + contigs.firsts[:-1, None])[found >= 0])


def _each(contigs: Contigs, entries: list[Any]) -> Regions:
    if len(entries) != len(contigs.stores):
        raise ValueError(
            f"regions must be contig names, or have an entry for each of the {len(contigs.stores)} genomes"
        )
    parts = [resolve(Contigs([store]), entry) for store, entry in zip(contigs.stores, entries, strict=True)]
    parts = [
        part._replace(contigs=part.contigs + first)
        for part, first in zip(parts, contigs.firsts, strict=False)
    ]
    return Regions(*map(np.concatenate, zip(*parts, strict=True)))


def resolve(contigs: Contigs, regions: Any) -> Regions:
    """`regions` is None, a file or table of intervals, names, or a list of these, one for each genome."""
    if regions is None:
        return _whole(contigs, np.arange(len(contigs.names)))
    if _is_name(regions):
        return _named(contigs, [regions])
    if isinstance(regions, str | os.PathLike):
        intervals = read_intervals(Path(regions).expanduser())
    elif isinstance(regions, dict) or hasattr(regions, "columns") or hasattr(regions, "column_names"):
        table = coordinates.as_table(regions)
        intervals = from_table(table, coordinates.numbered("regions", range(len(table)), "row"), "regions")
    else:
        # A set's order differs between processes, and the windows must not.
        entries = sorted(regions, key=str) if isinstance(regions, set | frozenset) else list(regions)
        return _named(contigs, entries) if all(map(_is_name, entries)) else _each(contigs, entries)
    advice = ". With several genomes, regions can be a list with an entry for each" * (
        len(contigs.stores) > 1
    )
    return Regions(locate(intervals, contigs, advice=advice), intervals.starts, intervals.ends)


Read = Callable[[Path], Iterable[batch.Batch]]


class BedSequences:
    """Iterating gives plus-strand sequences in the order of `bed`, with their starts and minus flags.

    Of inputs that cannot be read in place, the records in use go to a nameless file in `scratch`.
    """

    def __init__(
        self,
        bed: Path,
        inputs: Sequence[Path],
        read: Read,
        scratch: Path,
        skip_missing: bool = False,
    ) -> None:
        self._intervals = read_intervals(bed)
        self._examples: list[str] = []
        self._contigs = Contigs(self._stores(inputs, read, scratch))
        advice = "" if skip_missing else ". --skip-missing passes over contigs that the inputs lack"
        self._numbers = locate(self._intervals, self._contigs, skip_missing, self._examples, advice)
        self._rows = np.flatnonzero(self._numbers != MISSING)
        self._sizes = (self._intervals.ends - self._intervals.starts)[self._rows]
        self.bases = int(self._sizes.sum())
        self.missing = dict(
            collections.Counter(self._intervals.names.filter(self._numbers == MISSING).to_pylist())
        )
        """The number of intervals that were passed over, for each name."""

    def _stores(self, inputs: Sequence[Path], read: Read, scratch: Path) -> list[Store]:
        opened = [open_in_place(path) for path in inputs]
        stores = [store for store in opened if store]
        self._examples += stores[0].names[:3] if stores else []
        if others := [path for path, store in zip(inputs, opened, strict=True) if not store]:
            with tempfile.TemporaryFile(dir=scratch) as file:
                write_copy(self._in_use(records for path in others for records in read(path)), file)
                data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            stores.append(open_copy(Mapped(scratch, data)))
        return stores

    def _in_use(self, batches: Iterable[batch.Batch]) -> Iterator[batch.Batch]:
        wanted = set(map(bare_name, self._intervals.names.unique().to_pylist()))
        for records in batches:
            names = records.names.to_pylist()
            self._examples += names[: max(3 - len(self._examples), 0)]
            used = [bare_name(name) in wanted for name in names]
            if all(used):
                yield records
            elif any(used):
                yield batch.Batch(records.names.filter(used), records.sequences.filter(used))

    def __iter__(self) -> Iterator[tuple[batch.Batch, np.ndarray, np.ndarray]]:
        names, intervals = pa.array(self._contigs.names, pa.large_string()), self._intervals
        for run in batch.runs(self._sizes):
            rows = self._rows[run]
            contigs, starts = self._numbers[rows], intervals.starts[rows]
            sequences = self._contigs.sequences(contigs, starts, intervals.ends[rows])
            columns = None if intervals.columns is None else _take(intervals.columns, rows)
            yield batch.Batch(names.take(contigs), sequences, columns), starts, intervals.minus[rows]


def _take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """`take` joins all the chunks of a table first, so it gets only those that hold `rows`."""
    return table[rows[0] : rows[-1] + 1].take(rows - rows[0])
