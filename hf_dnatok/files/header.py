"""Finding the sequence and name columns of a table."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hf_dnatok.files.source import NoSequenceError

_SEQUENCE_COLUMNS = ("sequence", "seq", "sequences", "text")


def find(header: Sequence[str], wanted: str) -> str | None:
    """The column called `wanted`; failing that, the only one that differs from it just in case."""
    if wanted in header:
        return wanted
    similar = [name for name in header if name.strip().casefold() == wanted.casefold()]
    return similar[0] if len(similar) == 1 else None


class Wanted(NamedTuple):
    """The columns to read: that of the sequences, that of their names, and with `others` the rest.

    With `is_header`, the table is not one of sequences, and all its columns are read.
    """

    column: str | None = None
    others: bool = False
    is_header: Callable[[list[str]], bool] | None = None

    @classmethod
    def of(cls, column: str | int | None, others: bool = False) -> "Wanted":
        return cls(None if column is None else str(column), others)

    @property
    def place(self) -> int | None:
        """The index of the sequence column, if it was given as a number from 1."""
        return int(self.column) - 1 if self.column is not None and self.column.isdecimal() else None

    def named(self, header: Sequence[str]) -> str | None:
        """The column of the name that was asked for or, if none was, the first of the usual names."""
        found = (find(header, name) for name in (_SEQUENCE_COLUMNS if self.column is None else [self.column]))
        return next((name for name in found if name is not None), None)

    def among(self, header: list[str], where: object) -> list[str]:
        """The columns of `header` to read, with that of the sequences first."""
        if self.is_header is not None and self.is_header(header):
            return header
        sequence = None if self.is_header else self.named(header)
        if sequence is None and self.place is not None and 0 <= self.place < len(header):
            sequence = header[self.place]
        if sequence is None:
            raise self.refusal(header, where)
        rest = header if self.others else [find(header, "name")]
        return [sequence, *(name for name in rest if name is not None and name != sequence)]

    def refusal(self, header: Sequence[str], where: object) -> NoSequenceError:
        present = ", ".join(repr(name[:40]) for name in header[:30])
        if self.is_header is not None:
            return NoSequenceError(f"{where}: the columns that are needed are not among {present}")
        wanted = _SEQUENCE_COLUMNS[0] if self.column is None else self.column
        return NoSequenceError(
            f"{where}: no column is called {wanted!r}; the columns are {present}. "
            "Name one with --column (column= in Python), or give its number from 1"
        )
