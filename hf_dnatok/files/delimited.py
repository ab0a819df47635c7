"""CSV and TSV, as programs and spreadsheets write them. Every cell is read as text."""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hf_dnatok.files import batch, header
from hf_dnatok.files.source import FormatError, format_suffix, open_text, share_read

_TITLE_LINES = 100


def _find_header(path: Path, lines: Iterator[str], column: str | None) -> tuple[int, str, list[str]] | None:
    """The line number, separator and cells of the first line that names the sequence column."""
    separators = ",\t;|" if format_suffix(path) == ".csv" else "\t,;|"
    widest: tuple[int, list[str]] = (0, [])
    for number, line in enumerate(itertools.islice(lines, _TITLE_LINES), 1):
        splits = [(next(csv.reader([line], delimiter=s, skipinitialspace=True)), s) for s in separators]
        for cells, separator in sorted(splits, key=lambda split: -len(split[0])):
            cells = [cell.strip() for cell in cells]
            if header.sequence_column(cells, column) is not None:
                return number, separator, cells
            if any(cells) and len(cells) > len(widest[1]):
                widest = number, cells
    if widest[1] or any(map(str.strip, lines)):
        raise FormatError(f"{path}, line {widest[0]}: {header.no_sequence_column(widest[1], column)}")
    return None


def _rows(
    path: Path, lines: Iterator[str], number: int, separator: str, names: list[str]
) -> Iterator[tuple[int, int, tuple[str, ...]]]:
    """The line number, size and cells of each row."""
    width = len(names)
    while width > 1 and not names[width - 1]:
        width -= 1
    for line in lines:
        number = first = number + 1
        if '"' in line:
            rest = itertools.chain([line], lines)
            reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
            try:
                cells = next(reader)
            except csv.Error as error:
                raise FormatError(f"{path}, line {first}: the quotes do not pair up ({error})") from error
            number += reader.line_num - 1
        else:  # Many times faster than the csv module on long cells.
            cells = line.rstrip("\r\n").split(separator)
        if not any(map(str.strip, cells)) or cells == names:  # Joined files repeat their header.
            continue
        if len(cells) != len(names):
            if len(cells) < width or any(map(str.strip, cells[len(names) :])):
                raise FormatError(f"{path}, line {first}: {len(cells)} cells, but the header has {width}")
            cells = (cells + [""] * len(names))[: len(names)]
        yield first, len(line), tuple(cells)


def read(path: Path, column: str | None, others: bool) -> Iterator[batch.Rows]:
    """The sequence and name columns, and with `others` the rest."""
    csv.field_size_limit(2**31 - 1)  # The default is 131,072 characters.
    with open_text(path) as lines:
        if (found := _find_header(path, lines, column)) is None:
            return
        number, separator, names = found
        labels = [name or f"column_{i}" for i, name in enumerate(names, 1)]
        sequence = labels.index(str(header.sequence_column(labels, column)))
        wanted = labels if others else header.needed(labels, column)
        for places, rows in batch.grouped(_rows(path, lines, number, separator, names)):
            # An empty cell is a missing value, or marks a row of totals or units.
            if lacking := [i for i, row in enumerate(rows) if not row[sequence].strip()]:
                raise FormatError(f"{path}, line {places[lacking[0]]}: {labels[sequence]!r} has no value")
            kept = [i for i, label in enumerate(labels) if label in wanted]
            # A column with neither a name nor a value is a stray separator.
            kept = [i for i in kept if names[i] or any(row[i] for row in rows)]
            arrays = [pa.array([row[i] for row in rows], pa.large_string()) for i in kept]
            yield batch.Rows(pa.table(arrays, [labels[i] for i in kept]), places, share_read(lines))
