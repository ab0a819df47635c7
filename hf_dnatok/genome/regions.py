"""Regions of contigs, from the options of `GenomeWindows` and from the `--bed` of `encode`."""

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
from hf_dnatok.genome.contigs import (
    AMBIGUOUS,
    MISSING,
    AliasSource,
    ContigFile,
    Contigs,
    bare_name,
    open_in_place,
    read_aliases,
)
from hf_dnatok.genome.copies import open_copy, write_copy
from hf_dnatok.genome.identity import GenomeFile


class Regions(NamedTuple):
    """Contig numbers, with 0-based, half-open bounds."""

    contigs: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def _locate(
    intervals: Intervals, contigs: Contigs, advice: str, skip_missing: bool = False, examples: Any = ()
) -> np.ndarray:
    """Return each interval's contig number, which `skip_missing` lets be `MISSING`, and check its end."""
    numbers = contigs.find_all(intervals.names)
    if (unknown := numbers == AMBIGUOUS if skip_missing else numbers < 0).any():
        row = int(unknown.argmax())
        reason = contigs.not_found(intervals.names[row].as_py(), examples)
        raise FormatError(f"{intervals.place(row)}: {reason}{advice}")
    known = np.flatnonzero(numbers != MISSING)
    for row in known[intervals.ends[known] > contigs.lengths[numbers[known]]]:
        length, name = contigs.lengths[numbers[row]], contigs.names[numbers[row]]
        raise FormatError(f"{intervals.place(row)}: the interval ends past the {length} bases of {name!r}")
    return numbers


def _is_name(value: Any) -> bool:
    """Tell a contig's name from a path: a string is a name unless such a file exists."""
    if isinstance(value, str):
        return not os.path.exists(os.path.expanduser(value))
    return isinstance(value, int | np.integer)


def _whole_contigs(contigs: Contigs, numbers: np.ndarray) -> Regions:
    return Regions(numbers, np.zeros_like(numbers), contigs.lengths[numbers])


def _named_contigs(contigs: Contigs, genomes: list[Contigs], names: list[Any], option: str) -> Regions:
    """Select the contigs of these names in every genome that has them, by genome and then by name."""
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(map(str, names)))}
    spellings = collections.defaultdict(list)
    for name in ranks:
        spellings[bare_name(name)].append(name)
    numbers, unknown = [], set(ranks)
    for genome, first in zip(genomes, contigs.first_of_file, strict=False):
        # Trying every name in every genome would take seconds for thousands of each.
        candidates = {name for own in genome.by_bare_name for name in spellings.get(own, ())}
        for name in sorted(candidates, key=ranks.__getitem__):
            if (number := genome.find(name)) == AMBIGUOUS:
                raise ValueError(f"{option}: {genome.not_found(name)}")
            if number != MISSING:
                numbers.append(first + number)
                unknown.discard(name)
    if unknown:
        reason = contigs.not_found(min(unknown, key=ranks.__getitem__))
        raise ValueError(f"{option}: {reason}" + ". Nor is it a file" * (len(ranks) == 1))
    return _whole_contigs(contigs, np.array(numbers, np.int64))


def read_regions(
    contigs: Contigs, genomes: list[Contigs], regions: Any, skip_missing: bool = False, **options: Any
) -> list[tuple[Regions, Intervals | None]]:
    """Read `regions`: None, a file or table of intervals, contig names, or one of these for each genome.

    Return each part's regions, with its intervals if it has some. `contigs` is those of all `genomes` in one
    numbering, which the result uses. `skip_missing` passes over intervals on other contigs, unless all are.
    `options` are those of `read_intervals`.
    """
    option = "exclude" if skip_missing else "regions"  # for errors
    if regions is None:
        return [(_whole_contigs(contigs, np.arange(0 if skip_missing else len(contigs.names))), None)]
    if _is_name(regions):
        return [(_named_contigs(contigs, genomes, [regions], option), None)]
    if isinstance(regions, str | os.PathLike):
        intervals = read_intervals(Path(regions).expanduser(), **options)
    elif isinstance(regions, dict) or hasattr(regions, "columns") or hasattr(regions, "column_names"):
        table = coordinates.as_table(regions)
        place = coordinates.numbered("regions", range(len(table)), "row")
        intervals = from_table(table, place, "regions", **options)
    else:
        # A set's order differs between processes, and that of the windows must not.
        entries = sorted(regions, key=str) if isinstance(regions, set | frozenset) else list(regions)
        if all(map(_is_name, entries)):
            return [(_named_contigs(contigs, genomes, entries, option), None)]
        if len(entries) != (count := len(genomes)):
            raise ValueError(
                f"regions must be contig names, or have an entry for each of the {count} genomes"
            )
        return [
            (found._replace(contigs=found.contigs + first), own)
            for genome, entry, first in zip(genomes, entries, contigs.first_of_file, strict=False)
            for found, own in read_regions(genome, [genome], entry, skip_missing, **options)
        ]
    advice = ". With several genomes, give a list with an entry for each" * (len(genomes) > 1)
    skip_missing = skip_missing and bool((contigs.find_all(intervals.names) != MISSING).any())
    numbers = _locate(intervals, contigs, advice, skip_missing)
    known = numbers != MISSING
    return [(Regions(numbers[known], intervals.starts[known], intervals.ends[known]), intervals)]


def joined(parts: list[tuple[Regions, Any]]) -> Regions:
    """Return all the regions in a result of `read_regions`."""
    return Regions(*map(np.concatenate, zip(*(regions for regions, _ in parts), strict=True)))


Reader = Callable[[Path], Iterable[batch.Batch]]


class BedSequences:
    """Yields the intervals of `bed` in order, in batches of (plus-strand sequences, starts, minus flags).

    Inputs with no random access go through `read`, and the records that `bed` names are copied to a temporary
    file in `scratch`. `bases` is the total length, and `missing` counts the skipped intervals by contig name.
    """

    def __init__(
        self,
        bed: Path,
        inputs: Sequence[Path],
        read: Reader,
        scratch: Path,
        skip_missing: bool = False,
        one_based: bool | None = None,
        aliases: AliasSource = None,
    ) -> None:
        self._intervals = intervals = read_intervals(bed, one_based=one_based)
        self._aliases = read_aliases(aliases)
        self._examples: list[str] = []  # The inputs' first names, for the error about an unknown one.
        files = self._open(inputs, read, scratch)
        self._contigs = Contigs(files, [self._aliases] * len(files))
        advice = "" if skip_missing else ". --skip-missing passes over contigs that the inputs lack"
        self._numbers = _locate(intervals, self._contigs, advice, skip_missing, self._examples)
        self._rows = np.flatnonzero(self._numbers != MISSING)
        self._sizes = (intervals.ends - intervals.starts)[self._rows]
        self.bases = int(self._sizes.sum())
        self.missing = collections.Counter(intervals.names.filter(self._numbers == MISSING).to_pylist())

    def _open(self, inputs: Sequence[Path], read: Reader, scratch: Path) -> list[ContigFile]:
        opened = [open_in_place(GenomeFile.open(path)) if path.is_file() else None for path in inputs]
        files = [file for file in opened if file]
        self._examples += files[0].names[:3] if files else []
        if others := [path for path, file in zip(inputs, opened, strict=True) if not file]:
            with tempfile.TemporaryFile(dir=scratch) as copy:
                write_copy(self._named_in_bed(records for path in others for records in read(path)), copy)
                data = np.frombuffer(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            files.append(open_copy(Mapped(scratch, data), data))
        return files

    def _named_in_bed(self, batches: Iterable[batch.Batch]) -> Iterator[batch.Batch]:
        wanted = set(map(bare_name, self._intervals.names.unique().to_pylist()))
        for records in batches:
            names = records.names.to_pylist()
            self._examples = (self._examples + names[:3])[:3]
            used = [not wanted.isdisjoint(map(bare_name, self._aliases.get(name, [name]))) for name in names]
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
            if (columns := intervals.columns) is not None:  # `take` joins all of a table's chunks, so slice.
                columns = columns[rows[0] : rows[-1] + 1].take(rows - rows[0])
            yield batch.Batch(names.take(contigs), sequences, columns), starts, intervals.minus[rows]
