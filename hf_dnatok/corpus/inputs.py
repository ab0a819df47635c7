"""The input of a task as one stream of records, cut into shards."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.corpus.job import Job
from hf_dnatok.corpus.other_columns import OtherColumns
from hf_dnatok.corpus.tasks import Task
from hf_dnatok.files import batch
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.batch import Batch
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.listing import InputFile, local_file, warn_of_left_out
from hf_dnatok.files.ranges import ByteRange
from hf_dnatok.files.reader import format_of, read_file
from hf_dnatok.files.remote import as_path
from hf_dnatok.files.source import FormatError, NoSequenceError
from hf_dnatok.runtime.threads import imported


class Records(NamedTuple):
    """Whole records or BED intervals, as on the plus strand and in the case of their file."""

    files: pa.LargeStringArray
    names: pa.LargeStringArray
    sequences: pa.LargeStringArray
    origins: np.ndarray  # where each sequence starts in the record that it is named after
    minus: np.ndarray
    columns: pa.Table | None
    kmers: str | None = None
    tagged: bool = False

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(batch.buffers(self.sequences)[1])

    def part(self, start: int, stop: int) -> "Records":
        sliced = (None if field is None else field[start:stop] for field in self[:-2])
        return Records._make([*sliced, self.kmers, self.tagged])


def _joined(labels: list[str], batches: list[Batch]) -> Records:
    """Join batches of one kind. `labels` has the file of each."""
    first, counts = batches[0], [len(one.names) for one in batches]
    files = batch.texts(labels).take(batch.numbers(np.repeat(np.arange(len(labels)), counts)))
    names, sequences, columns = first[:3]
    if len(batches) > 1:
        names, sequences = (pa.concat_arrays([one[field] for one in batches]) for field in (0, 1))
        columns = None if columns is None else pa.concat_tables(one.columns for one in batches)
    origins = np.zeros(len(names), np.int64)
    return Records(files, names, sequences, origins, origins > 0, columns, first.kmers, first.tagged)


def _coalesced(stream: Iterable[tuple[str, Batch]]) -> Iterator[Records]:
    """Join the batches of small files, since each call of the tokenizer and each row group has its cost."""
    labels: list[str] = []
    held: list[Batch] = []
    bases = count = 0

    def take() -> Records:
        nonlocal labels, held, bases, count
        records, labels, held, bases, count = _joined(labels, held), [], [], 0, 0
        return records

    for label, new in stream:
        offsets = batch.buffers(new.sequences)[1]
        size = int(offsets[-1] - offsets[0])
        if held and (
            bases + size > batch.BASES or (new.kmers, new.tagged) != (held[0].kmers, held[0].tagged)
        ):
            yield take()
        labels.append(label)
        held.append(new)
        bases, count = bases + size, count + len(new.names)
        del new  # It may be a chromosome.
        if 2 * bases >= batch.BASES or 2 * count >= batch.RECORDS:
            yield take()
    if held:
        yield take()


class Inputs:
    """Reads the tasks of a job. `scratch` is a folder for the temporary file that `--bed` may need."""

    def __init__(self, job: Job, spelling: Spelling, scratch: Path) -> None:
        self._job, self._spelling, self._scratch = job, spelling, scratch
        self._wanted = Wanted.of(job.options.column)
        # The last file of JSON Lines that was counted, the byte that was reached, and its rows so far.
        self._counted = ("", 0, 0)
        self.skipped = 0

    def records(self, task: Task, columns: OtherColumns) -> Iterator[Records]:
        """Yield the records of a task, in order."""
        if self._job.bed is not None:
            return self._intervals(task, as_path(self._job.bed))
        return _coalesced(self._batches(task, columns))

    def _intervals(self, task: Task, bed: Path) -> Iterator[Records]:
        files = {file.path: (file, label) for file, label in zip(task.files, task.labels, strict=True)}
        owners: dict[str, str] = {}  # the file of each contig, where there is more than one
        unread = dict(files)

        def read(path: Path) -> Iterator[Batch]:
            file, label = unread.pop(path)
            for records in self._read(file, self._wanted, None):
                owners.update(dict.fromkeys(records.names.to_pylist() if len(files) > 1 else (), label))
                yield records

        options, aliases = self._job.options, self._job.aliases and as_path(self._job.aliases)
        found = imported("hf_dnatok.genome.regions").BedSequences(
            bed, list(files), read, self._scratch, options.skip_missing, options.one_based, aliases
        )
        for path, (_, label) in unread.items() if len(files) > 1 else ():  # These are read in place.
            opened = imported("hf_dnatok.genome.identity").GenomeFile.open(path)
            owners |= dict.fromkeys(imported("hf_dnatok.genome.contigs").open_in_place(opened).names, label)
        self.skipped = sum(found.missing.values())
        if found.missing:
            names = ", ".join(list(found.missing)[:5]) + ", ..." * (len(found.missing) > 5)
            warnings.warn(f"intervals are skipped on contigs that the inputs lack: {names}", stacklevel=1)
        for records, starts, minus in found:
            contigs = records.names.dictionary_encode()
            labels = batch.texts(
                [owners.get(name, task.labels[0]) for name in contigs.dictionary.to_pylist()]
            )
            yield Records(
                labels.take(contigs.indices), records.names, records.sequences, starts, minus, records.columns
            )

    def _batches(self, task: Task, columns: OtherColumns) -> Iterator[tuple[str, Batch]]:
        options, within = self._job.options, task.within
        wanted = self._wanted._replace(others=options.format == "parquet")
        for file, label in zip(task.files, task.labels, strict=True):
            row = None  # the index of the next row in the whole file
            for records in self._read(file, wanted, within):
                count = len(records.names)
                has_regions = "<" in self._spelling.marks
                if records.tagged and has_regions and options.window:
                    raise ValueError(
                        f"{file.path} holds <dna> tags, which --window would cut; use --max-length"
                    )
                if records.tagged and not has_regions and options.both_strands:
                    raise ValueError(
                        f"{file.path} holds tags, which have no reverse complement; leave out --both-strands"
                    )
                if within and within.start and wanted.others and records.numbered:
                    row = self._rows_before(file, within) if row is None else row
                    names = batch.numbers(np.arange(row, row := row + count)).cast(pa.large_string())
                    records = records._replace(names=names)
                yield label, records._replace(columns=columns.conform(file.path, records.columns, count))
                del records

    def _read(self, file: InputFile, wanted: Wanted, within: ByteRange | None) -> Iterator[Batch]:
        """Yield the batches of a file or range. A table of a folder is left out if it has no sequence."""
        path, empty = file.path, True
        try:
            for records in read_file(path, wanted, spelling=self._spelling, within=within):
                empty = False
                yield records
                del records
        except FormatError as error:
            if isinstance(error, NoSequenceError) and empty and file.listed:
                if not (within and within.start):
                    warn_of_left_out(os.path.dirname(file.location), [file])
                return
            if not within:
                raise
            # A range does not know its line numbers. Reading from the top fails at the right one.
            for _ in self._read(file, wanted, None):
                empty = False
            if not empty:
                raise FormatError(
                    f"{path} can be read only as a whole: choose a --shard-size above its size, or compress "
                    f"it with gzip (after byte {within.start:,}: {error})"
                ) from error
        if empty and not within and (file.listed or len(self._job.inputs) > 1):
            warnings.warn(f"there is no record in {path}", stacklevel=1)
        # If it changed, its ranges might overlap or leave gaps, and the manifest would be of another version.
        if not file.is_pipe and isinstance(path, Path) and local_file(file.location, file.listed) != file:
            raise ValueError(f"{path} has changed since the run began")

    def _rows_before(self, file: InputFile, within: ByteRange) -> int:
        """Return the index of the first row of a range. JSON Lines are counted on from the range before."""
        if format_of(file.path).reader == "columnar":
            return imported("hf_dnatok.files.columnar").rows_before(file.path, within)
        location, place, rows = self._counted
        if location != file.location or place > within.start:
            place = rows = 0
        rows += imported("hf_dnatok.files.jsonl").count_rows(file.path, ByteRange(place, within.start))
        self._counted = file.location, within.start, rows
        return rows


def in_shards(stream: Iterable[Records], shard_size: int) -> Iterator[tuple[int, Records]]:
    """Number the records by shard. A shard ends with the record that takes it to `shard_size` bases."""
    shard, room = 0, shard_size
    for records in stream:
        offsets, first = batch.offsets_of(np.maximum(records.lengths, 1)), 0
        while first < len(records.names):
            stop = min(int(np.searchsorted(offsets, offsets[first] + room)), len(records.names))
            yield shard, records.part(first, stop)
            room -= offsets[stop] - offsets[first]
            first = stop
            if room <= 0:
                shard, room = shard + 1, shard_size
