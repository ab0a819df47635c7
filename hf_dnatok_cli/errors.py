"""How a command fails."""

import contextlib
from collections.abc import Iterator

import typer


@contextlib.contextmanager
def reported(*others: type[Exception]) -> Iterator[None]:
    """Turn bad input, a missing extra or a failing disk into one line on stderr and exit status 1."""
    expected: tuple[type[Exception], ...] = (ValueError, OSError, ImportError, *others)
    try:
        yield
    except expected as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from error
