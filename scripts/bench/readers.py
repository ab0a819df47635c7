"""`read_sequences` beside the usual reader of each format."""

import csv
import json
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import dnaio

from hf_dnatok import read_sequences
from scripts.bench.common import genome, require_equal, rows_from, table, times

_BASES = 150_000_000

Reader = Callable[[Path], Iterable[str]]


def _ours(path: Path) -> Iterable[str]:
    return (record.sequence for record in read_sequences(path))


def _dnaio(path: Path) -> Iterable[str]:
    with dnaio.open(path) as records:
        yield from (record.sequence for record in records)


def _csv(path: Path) -> Iterable[str]:
    with path.open(newline="") as file:
        yield from (row["sequence"] for row in csv.DictReader(file))


def _json(path: Path) -> Iterable[str]:
    with path.open() as file:
        yield from (json.loads(line)["sequence"] for line in file)


# The header, a record from its number and sequence, and the usual reader.
_FORMATS: dict[str, tuple[str, Callable[[int, str], str], Reader]] = {
    "fa": ("", lambda number, row: f">r{number}\n{row}\n", _dnaio),
    "fq": ("", lambda number, row: f"@r{number}\n{row}\n+\n{'I' * len(row)}\n", _dnaio),
    "csv": ("name,sequence,label\n", lambda number, row: f"r{number},{row},{number % 2}\n", _csv),
    "jsonl": ("", lambda number, row: f'{{"name": "r{number}", "sequence": "{row}"}}\n', _json),
}


def _seconds(read: Reader, path: Path) -> float:
    start = time.perf_counter()
    require_equal(sum(map(len, read(path))), _BASES)
    return time.perf_counter() - start


def _row(folder: str, suffix: str, length: int) -> list[str]:
    header, record, usual = _FORMATS[suffix]
    path, rows = Path(folder, f"rows.{suffix}"), rows_from(genome("ecoli"), _BASES // length, length)(0)
    path.write_text(header + "".join(map(record, range(len(rows)), rows)))
    require_equal(list(_ours(path)), rows)
    del rows
    ours, theirs = (min(_seconds(read, path) for _ in range(2)) for read in (_ours, usual))
    rates = (f"{_BASES / taken / 1e6:,.0f}" for taken in (ours, theirs))
    return [f"{suffix}, {length:,} bases a row", usual.__name__[1:], *rates, times(theirs / ours)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table(
            "A file's sequences as strings, in Mbp/s",
            ["File", "Usual reader", "`read_sequences`", "Usual", "Ratio"],
            (_row(folder, suffix, length) for suffix in _FORMATS for length in (150, 10_000)),
        )
