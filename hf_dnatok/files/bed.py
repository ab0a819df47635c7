"""BED intervals, and their sequences in the order of the BED file."""

import array
import dataclasses
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from hf_dnatok.files import batch
from hf_dnatok.files.source import FormatError, open_text

_ROW = np.dtype([(field, np.int64) for field in ("line", "record", "start", "end", "minus", "label")])


@dataclasses.dataclass(frozen=True)
class Bed:
    """A BED file. The `record` and `label` of a row index the two lists."""

    path: Path
    rows: np.ndarray
    records: list[str]
    labels: list[str]


def _is_header(cells: list[str]) -> bool:
    return [cell.lower().removeprefix("chrom") for cell in cells[1:3]] == ["start", "end"]


def read_bed(path: Path) -> Bed:
    """Read BED3 to BED12, separated by tabs or spaces. Only the first six columns count."""
    numbers = array.array("q")
    records: dict[str, int] = {}
    labels: dict[str, int] = {}
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            words = line.split()
            if not words or words[0][0] == "#" or words[0] in ("track", "browser"):
                continue
            cells = [
                cell.strip().strip('"') for cell in (line.split("\t") if line.count("\t") > 1 else words)
            ]
            record, start, end, label, score, strand = (cells + [""] * 5)[:6]
            if not (start.isdecimal() and end.isdecimal() and int(start) <= int(end) < 2**62):
                if _is_header(cells):
                    continue
                raise FormatError(
                    f"{path}, line {number}: expected a name, a start and an end, with 0 <= start <= end, "
                    f"separated by tabs; found {line.strip()[:60]!r}"
                )
            # Reading past a misplaced strand would silently give the wrong sequence.
            if strand not in ("+", "-", ".", "") or (not strand and {label, score} & {"+", "-"}):
                raise FormatError(f"{path}, line {number}: the strand belongs in column 6, as + or - or .")
            record_index = records.setdefault(record, len(records))
            label_index = labels.setdefault(label, len(labels))
            numbers.extend((number, record_index, int(start), int(end), strand == "-", label_index))
    if not numbers:
        raise FormatError(f"{path}: there is no interval in it")
    return Bed(path, np.frombuffer(numbers, _ROW), list(records), list(labels))


def _spool(bed: Bed, genome: Iterable[batch.Batch], file: IO[bytes]) -> np.ndarray:
    """Copy the records that `bed` names into `file`, check the intervals, and say where each record is."""
    indices = {name: index for index, name in enumerate(bed.records)}
    places, sizes = np.full((2, len(indices)), -1)
    examples: list[str] = []
    for records in genome:
        data, offsets = batch.buffers(records.sequences)
        names = records.names.to_pylist()
        examples = examples or names[:3]
        for name, (start, end) in zip(names, itertools.pairwise(offsets), strict=True):
            if (index := indices.get(name)) is None:
                continue
            if places[index] >= 0:
                raise FormatError(f"{bed.path}: {name!r} is ambiguous, as two input records have that name")
            places[index], sizes[index] = file.tell(), end - start
            file.write(data[start:end].data)
    if len(outside := bed.rows[bed.rows["end"] > sizes[bed.rows["record"]]]):
        name, size = bed.records[outside[0]["record"]], sizes[outside[0]["record"]]
        reason = (
            f"the interval ends past the {size} bases of {name!r}"
            if size >= 0
            else f"no input record is called {name!r}; the first are {examples}"
        )
        raise FormatError(f"{bed.path}, line {outside[0]['line']}: {reason}")
    return places


def extract(
    bed: Bed, genome: Iterable[batch.Batch], scratch: Path
) -> Iterator[tuple[batch.Batch, np.ndarray]]:
    """The plus-strand sequences of the intervals, a batch at a time, with their rows of `bed`.

    The intervals may be in any order and the genome may be a compressed stream, so the records in use
    pass through a nameless file in the folder `scratch`.
    """
    names, labels = pa.array(bed.records, pa.large_string()), pa.array(bed.labels, pa.string())
    labelled = any(bed.labels)
    with tempfile.TemporaryFile(dir=scratch) as file:
        places = _spool(bed, genome, file)
        for run in batch.runs(bed.rows["end"] - bed.rows["start"]):
            rows = bed.rows[run]
            offsets = batch.offsets_of(rows["end"] - rows["start"])
            bases = np.empty(offsets[-1], np.uint8)
            view, starts = bases.data, places[rows["record"]] + rows["start"]
            for place, (start, end) in zip(
                starts.tolist(), itertools.pairwise(offsets.tolist()), strict=True
            ):
                file.seek(place)
                file.readinto(view[start:end])
            columns = pa.table({"bed_name": labels.take(rows["label"])}) if labelled else None
            yield batch.Batch(names.take(rows["record"]), batch.strings(bases, offsets), columns), rows
