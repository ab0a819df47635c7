"""CSV, TSV and lines of text, parsed by `pyarrow.csv` a block at a time. BED and VCF use `parse` too."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hf_dnatok.files import batch
from hf_dnatok.files.header import NO_VALUE, Header, Wanted, find_header
from hf_dnatok.files.source import FormatError, TextBlocks, open_bytes, require_utf8, share_read

_TOP_LINES, _TOP_BYTES = 100, 1 << 18  # The header is looked for in these.
_LONG_RUN = re.compile(rb"(?<![A-Za-z])([A-Za-z]{1000})[A-Za-z]+")  # A cell may be a chromosome.
_LONGEST_OPEN_QUOTE = 1 << 26  # Without a limit, a stray quote would pull the whole file into memory.
# Words that would pass as sequence, but stand for a missing value or a row of totals.
_NOT_SEQUENCE = (*NO_VALUE, "None", "Total", "total", "TOTAL", "Totals", "Sum", "Mean", "Average")
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # how .xlsx and .ods start, and .xls
_WRAPPED_WIDTHS = (50, 60, 70, 80)
_EMPTY, _NA = batch.texts(["", "NA"])


class Parsed(NamedTuple):
    """The rows of a block, blank ones included. Cells are text, and a short row is filled with empty ones."""

    columns: list[pa.Array]
    widths: np.ndarray  # the number of cells in each row
    lines: np.ndarray  # the line on which each row starts
    next_line: int


def require_text(path: Path, line: bytes, number: int) -> None:
    """Raise unless the line with this number, at the top of a table, is UTF-8."""
    if number == 1 and line.startswith(_WORKBOOKS):
        raise FormatError(f"{path}: this is a spreadsheet or a zip archive; save the table as CSV")
    require_utf8(path, line, number)


def parse(
    block: bytes, line: int, separator: str, width: int, quotes: bool = False, kept: int | None = None
) -> Parsed:
    """Parse the first `kept` columns of rows that start on `line`. Most rows should have `width` cells.

    With `quotes`, cells may be quoted, and NA without quotes is null: R writes a missing value so.
    """
    ragged: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: csv.InvalidRow) -> str:
        ragged[row.actual_columns][row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    table = csv.read_csv(
        pa.py_buffer(block),
        csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=separator,
            quote_char='"' if quotes else False,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(
            include_columns=names[:kept],
            column_types=dict.fromkeys(names[:kept], pa.large_string()),
            null_values=["NA"],
            strings_can_be_null=quotes,
            quoted_strings_can_be_null=False,
        ),
    )
    columns = list(map(batch.unchunked, table.columns))
    widths = np.full(len(table) + sum(map(len, ragged.values())), width)
    if ragged:  # Arrow takes rows of one width, so the others are parsed by width and put back in order.
        parts = {width: columns}
        for size, rows in ragged.items():
            widths[list(rows)] = size
            text = "\n".join([*rows.values(), ""]).encode()
            parts[size] = parse(text, line, separator, size, quotes, kept).columns
        order = batch.numbers(widths.argsort(kind="stable").argsort())
        groups = [parts[size] for size in sorted(parts)]
        groups = [part + [pa.repeat(_EMPTY, len(part[0]))] * (len(groups[-1]) - len(part)) for part in groups]
        columns = [pa.concat_arrays(pieces).take(order) for pieces in zip(*groups, strict=True)]
    heights = np.ones(len(widths), np.int64)
    for cells in columns if quotes and b'"' in block else ():
        if batch.buffers(cells)[0].min(initial=255) <= ord("\r"):
            breaks = pc.count_substring_regex(pc.coalesce(cells, _EMPTY), r"\r\n?|\n")
            heights += np.from_dlpack(breaks).astype(np.int64)
    starts = line + batch.offsets_of(heights)
    return Parsed(columns, widths, starts[:-1], int(starts[-1]))


def strip_cells(cells: pa.LargeStringArray, characters: str = ' "') -> pa.LargeStringArray:
    """Drop `characters` around each cell. A column's lowest byte usually shows that it has none."""
    is_clean = batch.flat_bytes(cells)[0].min(initial=255) > ord(max(characters))
    return cells if is_clean else pc.ascii_trim(cells, characters)


def parse_tabbed(
    path: Path,
    blocks: Iterable[bytes],
    skipped: int,
    width: int,
    kept: int | None = None,
    mend: Callable[[bytes], bytes] | None = None,
) -> Iterator[tuple[list[pa.Array], np.ndarray, np.ndarray]]:
    """Yield the (columns, widths, lines) of BED or VCF after `skipped` lines, without blanks and comments.

    If a block has rows of another width, its lines go through `mend`.
    """
    next_line = skipped + 1
    for block in blocks:
        line = next_line
        try:
            columns, widths, lines, next_line = parse(block, line, "\t", width, kept=kept)
            if mend and (widths != width).any():
                mended = b"\n".join([*map(mend, block.splitlines()), b""])
                columns, widths, lines, _ = parse(mended, line, "\t", width, kept=kept)
        except pa.ArrowInvalid:
            require_utf8(path, block, line)
            raise
        filled = np.diff(batch.buffers(strip_cells(columns[0]))[1]) > 0
        for row in np.flatnonzero(~filled):
            filled[row] = any(cells[row].as_py().strip(' "') for cells in columns[:5])
        if not (filled := filled & ~np.array(pc.starts_with(columns[0], "#"))).all():
            columns, widths, lines = (
                [cells.filter(filled) for cells in columns],
                widths[filled],
                lines[filled],
            )
        yield columns, widths, lines


def _unpadded(cells: pa.Array) -> pa.Array:
    """Drop the spaces before cells that had no quotes. An NA that they hid becomes null."""
    missing = pc.equal(cells := pc.ascii_ltrim(cells, " "), _NA)
    return pc.if_else(missing, pa.NA, cells) if missing.true_count else cells


def _beside(block: bytes, mark: bytes, step: int, others: bytes) -> np.ndarray:
    """Return for each `mark` whether the byte `step` away is one of `others`."""
    text, wanted = np.frombuffer(block, np.uint8), np.zeros(256, bool)
    wanted[list(others)] = True
    return wanted.take(text.take(np.flatnonzero(text == ord(mark)) + step))


def _with_quoted_words(block: bytes, edges: bytes) -> bytes:
    """Quote each cell that only starts with a quoted word, such as `"Big" gene`, to keep it as typed."""
    if (_beside(block, b'"', -1, edges + b'"') | _beside(block, b'"', 1, edges + b'"')).all():
        return block
    cell = rb'(?<![^%b])(?:"(?:[^"]++|"")*+(?:" *+(?![^%b])|\Z)|("[^"%b]*+"[^%b]*+))' % ((edges,) * 4)
    return re.sub(
        cell, lambda found: b'"%b"' % found[1].replace(b'"', b'""') if found[1] else found[0], block
    )


def _paired_end(block: bytes, edges: bytes) -> int:
    """Return where the first row with a stray or open quote starts, or the end of `block` if none has."""
    # A pair of quotes must enclose a cell. A quote inside a bare cell, as in 5" end, is a plain character.
    quote = rb'(?<![^%b])(?:"[^"]*+")+(?![^%b])|(?<=[^%b])"' % (edges, edges, edges)
    paired, end = re.compile(rb'(?:[^"]*+(?>%b))*+[^"]*+' % quote), len(block)
    while (stop := next(paired.finditer(block, 0, end)).end()) < end:
        end = max(block.rfind(b"\n", 0, stop), block.rfind(b"\r", 0, stop)) + 1
    return end


def _parse_blocks(path: Path, blocks: Iterable[bytes], header: Header) -> Iterator[Parsed]:
    """Parse the blocks of a CSV file. A row whose quotes are open at the end of one is moved to the next."""
    separator, width = header.separator, len(header.names)
    edges, line, rest = separator.encode() + b"\r\n", header.lines + 1, b""
    for block in blocks:
        block, rest = rest + block, b""
        require_utf8(path, block, line)
        # Spaces before a cell are dropped. Arrow keeps them, and would miss a quote that follows one.
        spaced = b" " in block and _beside(block, b" ", -1, edges).any()
        if spaced and (separator == " " or b'"' in block):
            block = re.sub(rb'([%b]) *+((?:"[^"]*+"?)*+)' % edges, rb"\1\2", b"\n" + block)[1:]
            spaced = False
        block = _with_quoted_words(block, edges) if b'"' in block else block
        rows = parse(block, line, separator, width, quotes=True)
        # Arrow lets a quote run over any number of lines, so a stray one would swallow rows.
        if rows.next_line > line + len(rows.lines) and (end := _paired_end(block, edges)) < len(block):
            rest = block[end:]
            if not end and len(rest) > _LONGEST_OPEN_QUOTE:
                break
            if not end:
                continue
            rows = parse(block[:end], line, separator, width, quotes=True)
        if spaced:
            rows.columns[:] = map(_unpadded, rows.columns)
        yield rows
        line = rows.next_line
    if rest:
        raise FormatError(f"{path}, line {line}: the quotes do not pair up")


def _checked_rows(
    path: Path, rows: Parsed, names: list[str], sequence: int | None
) -> tuple[pa.Table, np.ndarray]:
    """Drop blank rows and repeated headers, check the others, and return them with their line numbers."""
    columns = [pc.coalesce(cells, _NA) if cells.null_count else cells for cells in rows.columns]
    least = max((i for i, name in enumerate(names, 1) if name), default=len(names))
    key, passed = sequence or 0, np.ones(len(rows.lines), bool)
    # Python looks only at the rows that may be blank, a header, or wrong.
    odd = pc.is_in(pc.utf8_trim_whitespace(columns[key]), batch.texts([names[key], *_NOT_SEQUENCE]))
    for cells in columns[len(names) :]:
        odd = pc.or_(odd, pc.not_equal(cells, _EMPTY))
    flagged = np.from_dlpack(pc.indices_nonzero(odd)).astype(np.int64)
    indices = np.union1d(flagged, np.flatnonzero(rows.widths < least))
    looked_at = [cells.take(batch.numbers(indices)).to_pylist() for cells in columns if len(indices)]
    for row, *cells in zip(indices.tolist(), *looked_at, strict=True):
        cells = list(map(str.strip, cells))
        if not any(cells) or cells[: len(names)] == names:  # Files that were joined repeat their header.
            passed[row] = False
            continue
        where, model = f"{path}, line {rows.lines[row]}", "header" if any(names) else "first row"
        if rows.widths[row] < least or any(cells[len(names) :]):
            raise FormatError(f"{where}: {rows.widths[row]} cells, but the {model} has {least}")
        # NA that Arrow did not make null was in quotes, so it is the bases N and A.
        if sequence is not None and cells[key] in _NOT_SEQUENCE and rows.columns[key][row].as_py() != "NA":
            label = names[key] or f"column_{key + 1}"
            raise FormatError(f"{where}: {label!r} has no value" + f", but {cells[key]}" * bool(cells[key]))
    table = pa.Table.from_arrays(columns[: len(names)], names)
    return table if passed.all() else table.take(batch.numbers(np.flatnonzero(passed))), rows.lines[passed]


def _unless_wrapped(path: Path, runs: Iterable[batch.RowBlock]) -> Iterator[batch.RowBlock]:
    """Yield `runs`, but raise in place of the last if the lines look like those of one wrapped sequence."""
    widths: Counter[int] = Counter()
    held: list[batch.RowBlock] = []
    for run in runs:
        yield from held
        sizes = pc.utf8_length(pc.utf8_trim_whitespace(run.table[0])).to_pylist()
        widths.update(sizes)
        held, last = [run], sizes[-1]
    one_is_shorter = len(widths) == 2 and widths[last] == 1 and last < max(widths)
    if one_is_shorter and widths.total() > 3 and max(widths) in _WRAPPED_WIDTHS:
        raise FormatError(
            f"{path}: every line but the last has {max(widths)} letters, as when one sequence is wrapped. "
            "If it is one, put a line `>name` on top; if each line is a sequence, give --column 1"
        )
    yield from held


def _top(path: Path, text: TextBlocks) -> list[str]:
    """Return enough lines to find the header in, with long cells cut short, or none if the file is blank."""
    top, filled, notes, size = [], 0, 0, 0
    for number, line in enumerate(text.top(), 1):
        require_text(path, line, number)
        top.append(_LONG_RUN.sub(rb"\1", line).decode().rstrip("\r\n"))
        filled, size = filled + bool(top[-1].strip(' \t,;"')), size + len(line)
        notes += line.startswith(b"##")  # A table that was made from a VCF may have thousands.
        if filled - notes >= (_TOP_LINES if size < _TOP_BYTES else 4):
            break
    return top if filled else []


def read(path: Path, wanted: Wanted) -> Iterator[batch.RowBlock]:
    """Yield the wanted columns of a text table. One with no name is called `column_1` and so on."""
    with open_bytes(path) as stream:
        text = TextBlocks(stream, batch.BASES)
        if not (top := _top(path, text)):
            return
        header = find_header(path, top, wanted)
        del top
        labels = [name or f"column_{i}" for i, name in enumerate(header.names, 1)]
        sequence, kept = None, list(range(len(labels)))
        if wanted.is_header is None:
            column = wanted.column if header.sequence is None else labels[header.sequence]
            chosen = wanted._replace(column=column).among(labels, path)
            sequence = labels.index(chosen[0])
            kept = [sequence, *(i for i in kept if labels[i] in chosen and i != sequence)]

        def runs() -> Iterator[batch.RowBlock]:
            for rows in _parse_blocks(path, text.blocks(header.lines), header):
                table, lines = _checked_rows(path, rows, header.names, sequence)
                # A column with neither a name nor a value comes from a stray separator.
                filled = [i for i in kept if header.names[i] or pc.max(pc.binary_length(table[i])).as_py()]
                table = table.select(filled).rename_columns([labels[i] for i in filled])
                yield from batch.RowBlock(table, lines, share_read(stream)).split()

        yield from _unless_wrapped(path, runs()) if header.names == [""] and wanted.column is None else runs()
