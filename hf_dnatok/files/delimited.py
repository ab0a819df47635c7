"""CSV, TSV and lines of text, as programs and spreadsheets write them. Every cell is read as text."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hf_dnatok.files import batch
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.layout import MISSING, Layout, csv, find_layout, reader
from hf_dnatok.files.source import FormatError, open_text, share_read

_TOP_LINES, _TOP_BYTES = 100, 1 << 18
# Words that are letters, but stand in a sequence column for a missing value or a row of totals.
_NO_VALUES = frozenset([*MISSING, "None", "Total", "total", "TOTAL", "Totals", "Sum", "Mean", "Average"])
_WRAPPED_WIDTHS = (50, 60, 70, 80)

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


def _unless_wrapped(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    """Refuse, at its end, a file whose lines look like those of one long sequence."""
    widths: Counter[int] = Counter()
    for row in rows:
        widths[last := len(row[2][0].strip())] += 1
        yield row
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
        body = _rows(
            path, itertools.chain(iter(top[layout.skipped :]), lines), layout, sequence, labels[kept[0]]
        )
        del top
        if layout.names == [""] and wanted.column is None:
            body = _unless_wrapped(path, body)
        for places, rows in batch.grouped(body):
            # A column with neither a name nor a value is a stray separator.
            filled = [i for i in kept if layout.names[i] or any(row[i] for row in rows)]
            arrays = [batch.texts([row[i] for row in rows]) for i in filled]
            yield batch.Cells(
                pa.Table.from_arrays(arrays, [labels[i] for i in filled]), places, share_read(lines)
            )
