"""Finding the sequence and name columns of a table."""

from collections.abc import Sequence

_SEQUENCE_COLUMNS = ("sequence", "seq", "sequences", "text")


def find(header: Sequence[str], wanted: str) -> str | None:
    """The column called `wanted`; failing that, the only one that differs from it just in case."""
    if wanted in header:
        return wanted
    similar = [name for name in header if name.strip().casefold() == wanted.casefold()]
    return similar[0] if len(similar) == 1 else None


def sequence_column(header: Sequence[str], column: str | None) -> str | None:
    """The column that was asked for or, if none was, the first of the usual names that is there."""
    found = (find(header, wanted) for wanted in (_SEQUENCE_COLUMNS if column is None else [column]))
    return next((name for name in found if name is not None), None)


def no_sequence_column(header: Sequence[str], column: str | None) -> str:
    """Why `sequence_column` found nothing."""
    wanted = repr(_SEQUENCE_COLUMNS[0] if column is None else column)
    present = ", ".join(repr(name[:40]) for name in header[:30])
    return (
        f"no column is called {wanted}; the columns are {present}. Name one with --column (column= in Python)"
    )


def needed(header: Sequence[str], column: str | None) -> list[str]:
    """The sequence column and the name column, as far as they exist."""
    found = dict.fromkeys([sequence_column(header, column), find(header, "name")])
    return [name for name in found if name is not None]
