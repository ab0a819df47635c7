"""CSV, TSV and lines of text, as programs and spreadsheets write them. Every cell is read as text."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import batch, blocks
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.layout import MISSING, Layout, csv, find_layout, reader
from hf_dnatok.files.source import FormatError, open_text, share_read

_TOP_LINES, _TOP_BYTES = 100, 1 << 18
# Words that are letters, but stand in a sequence column for a missing value or a row of totals.
_NO_VALUES = frozenset([*MISSING, "None", "Total", "total", "TOTAL", "Totals", "Sum", "Mean", "Average"])
_WRAPPED_WIDTHS = (50, 60, 70, 80)
_QUOTE = ord('"')
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # What `str.strip` takes off.

Row = tuple[int, int, tuple[str, ...]]  # Its line number, size and cells


def _top(lines: Iterator[str]) -> list[str]:
    """Enough lines to find the layout in, or all that there are."""
    top, filled, size = [], 0, 0
    for line in lines:
        top.append(line)
        filled, size = filled + bool(line.strip(' \t\r\n,;"')), size + len(line)
        if filled >= (_TOP_LINES if size < _TOP_BYTES else 4):
            break
    return top if filled else []


def _rows(
    path: Path, lines: Iterator[str], layout: Layout, sequence: int | None, label: str
) -> Iterator[Row]:
    separator, number, names, _ = layout
    width, model = len(names), "header" if any(names) else "first row"
    while any(names) and not names[width - 1]:
        width -= 1
    for line in lines:
        number = first = number + 1
        if '"' in line or separator == " ":
            quoted = reader(itertools.chain([line], lines), separator, strict=True)
            try:
                cells = next(quoted)
            except csv.Error as error:
                raise FormatError(f"{path}, line {first}: the quotes do not pair up ({error})") from error
            number += quoted.line_num - 1
        else:  # Many times faster than the csv module on long cells.
            cells = line.rstrip("\r\n").split(separator)
            if " " in line:
                cells = [cell.lstrip(" ") for cell in cells]
        if not any(map(str.strip, cells)) or cells == names:  # Joined files repeat their header.
            continue
        if len(cells) != len(names):
            if len(cells) < width or any(map(str.strip, cells[len(names) :])):
                raise FormatError(f"{path}, line {first}: {len(cells)} cells, but the {model} has {width}")
            cells = (cells + [""] * len(names))[: len(names)]
        # R writes a missing value as NA, and puts quotes round the bases N and A.
        if sequence is not None and len(cell := cells[sequence].strip()) < 8 and cell in _NO_VALUES:
            marked = next(reader([line.replace(f'"{cell}"', '"+"')], separator))
            if cell not in MISSING[1:] or marked[sequence : sequence + 1] != ["+"]:
                raise FormatError(
                    f"{path}, line {first}: {label!r} has no value" + f", but {cell}" * bool(cell)
                )
        yield first, len(line), tuple(cells)


def _unquoted(cells: pa.Array) -> pa.Array | None:
    """None unless each cell has no quote, or one at each end."""
    data, offsets = batch.buffers(cells)
    long = np.flatnonzero(np.diff(offsets) > 1)
    paired = (data[offsets[long]] == _QUOTE) & (data[offsets[long + 1] - 1] == _QUOTE)
    if np.count_nonzero(data[offsets[0] : offsets[-1]] == _QUOTE) != 2 * paired.sum():
        return None
    return pc.ascii_trim(cells, '"')


def _regular(block: str, layout: Layout, sequence: int | None) -> list[pa.Array] | None:
    """The columns of a block in which `_rows` would keep every line, and find a row in each."""
    if layout.separator == " " or not (columns := blocks.split(block, layout.separator, len(layout.names))):
        return None
    columns = [pc.ascii_ltrim(cells, " ") if blocks.holds(cells, " ") else cells for cells in columns]
    columns = [_unquoted(cells) if blocks.holds(cells, '"') else cells for cells in columns]
    if any(cells is None for cells in columns):
        return None
    telling = columns[sequence or 0]
    odd = ["", layout.names[sequence or 0], *(() if sequence is None else _NO_VALUES)]
    data, offsets = batch.buffers(telling)
    if np.diff(offsets).min() > max(map(len, odd)) and 32 < data.min() <= data.max() < 127:
        return columns  # Which spares trimming and hashing every sequence.
    return None if blocks.any_among(pc.utf8_trim(telling, _WHITE_SPACE), odd) else columns


def _runs(
    path: Path, opening: list[str], lines: TextIO, layout: Layout, sequence: int | None, label: str
) -> Iterator[batch.Cells]:
    """All columns. From the first block that is not regular, a quote may go on for any number of lines."""
    number = layout.skipped
    for block in blocks.blocks(opening, lines, batch.BASES):
        if not (columns := _regular(block, layout, sequence)):
            rest = itertools.chain(blocks.lines_of(block), lines)
            for places, rows in batch.grouped(
                _rows(path, rest, layout._replace(skipped=number), sequence, label)
            ):
                columns = [batch.texts(list(cells)) for cells in zip(*rows, strict=True)]
                yield batch.Cells(pa.Table.from_arrays(columns, layout.names), places, share_read(lines))
            return
        del block
        yield from blocks.in_runs(pa.Table.from_arrays(columns, layout.names), number + 1, share_read(lines))
        number += len(columns[0])


def _unless_wrapped(path: Path, runs: Iterator[batch.Cells]) -> Iterator[batch.Cells]:
    """Refuse, in place of its last run, a file whose lines look like those of one long sequence."""
    widths: Counter[int] = Counter()
    held: list[batch.Cells] = []
    for run in runs:
        yield from held
        sizes = pc.utf8_length(pc.utf8_trim(run.table[0], _WHITE_SPACE)).to_pylist()
        widths.update(sizes)
        held, last = [run], sizes[-1]
    if (
        len(widths) == 2
        and widths[last] == 1
        and last < max(widths) in _WRAPPED_WIDTHS
        and widths.total() > 3
    ):
        raise FormatError(
            f"{path}: every line but the last has {max(widths)} letters, as when one sequence is wrapped. "
            "If it is one, put a line `>name` on top; if each line is a sequence, give --column 1"
        )
    yield from held


def read(path: Path, wanted: Wanted) -> Iterator[batch.Cells]:
    with open_text(path) as lines:
        if not (top := _top(lines)):
            return
        layout = find_layout(path, top, wanted)
        labels = [name or f"column_{i}" for i, name in enumerate(layout.names, 1)]
        if wanted.is_header is not None:
            sequence, kept = None, list(range(len(labels)))
        else:
            placed = wanted if layout.place is None else wanted._replace(column=labels[layout.place])
            chosen = placed.among(labels, path)
            sequence = labels.index(chosen[0])
            kept = [sequence, *(i for i, label in enumerate(labels) if label in chosen and i != sequence)]
        runs = _runs(path, top[layout.skipped :], lines, layout, sequence, labels[kept[0]])
        del top
        for run in _unless_wrapped(path, runs) if layout.names == [""] and wanted.column is None else runs:
            # A column with neither a name nor a value is a stray separator.
            filled = [i for i in kept if layout.names[i] or pc.max(pc.binary_length(run.table[i])).as_py()]
            yield run._replace(table=run.table.select(filled).rename_columns([labels[i] for i in filled]))
