"""What the commands share: their arguments, their summaries, and how they show errors and warnings."""

import contextlib
import functools
import importlib
import importlib.util
import logging
import re
import runpy
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

_ARGUMENT = re.compile(r"`?\b(\w+)=(?:True|\"(\w+)\")`?")
_UPPERCASE_ADVICE = re.compile(r"load the tokenizer with uppercase=True( or raw_sequence=True)?")


def _formats() -> str:
    """Return the names of the file formats. Their module is run by path, so that `--help` imports nothing."""
    package = importlib.util.find_spec("hf_dnatok")
    assert package and package.origin
    return runpy.run_path(str(Path(package.origin).parent / "files" / "formats.py"))["NAMES"]


Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT", help=f"{_formats()} files, folders of them, quoted patterns, or URLs."),
]
Column = Annotated[
    str | None, typer.Option(metavar="NAME", help="A table's sequence column, by name or by number from 1.")
]


def percentage(part: int, whole: int) -> str:
    return f"{part / max(whole, 1):.2%} ({part:,})"


def print_summary(lines: dict[str, str]) -> None:
    for label, value in lines.items():
        typer.echo(f"{label:<16} {value}")


@contextlib.contextmanager
def reported(*others: type[Exception], options: Collection[str] = ()) -> Iterator[None]:
    """Turn bad input, a missing extra or a failing disk into one line on stderr and exit status 1."""
    expected: tuple[type[Exception], ...] = (ValueError, OSError, ImportError, *others)
    try:
        yield
    except expected as error:
        typer.echo(f"error: {with_option_names(options, str(error))}", err=True)
        raise typer.Exit(1) from error


def _import_transformers_alone() -> None:
    """Import transformers with torch hidden from it. Otherwise `AutoTokenizer` imports torch, in 1 to 3 s."""
    if "transformers" in sys.modules or "torch" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    logging.disable(logging.WARNING)  # It would warn that torch is missing.
    try:
        importlib.import_module("transformers").is_torch_available()
    finally:
        logging.disable(logging.NOTSET)
        del sys.modules["torch"]


def with_option_names(options: Collection[str], message: str) -> str:
    """Return `message` on one line, with Python arguments such as `a_b=True` rewritten as `--a-b`."""

    def as_option(match: re.Match[str]) -> str:
        name, value = match.groups("")
        return f"--{name.replace('_', '-')} {value}".strip() if name in options else match[0]

    if "keep_case" in options:
        message = _UPPERCASE_ADVICE.sub("leave out --keep-case", message)
    return " ".join(_ARGUMENT.sub(as_option, message).split())


def as_command(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that it starts without torch, and shows warnings and errors as plain lines."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        def show(message: Any, *_: Any) -> None:
            typer.echo(f"warning: {with_option_names(options, str(message))}", err=True)

        # Remote code may need all of transformers, and on a GPU the stock tokenizer must make tensors too.
        if not options.get("trust_remote_code") and options.get("device", "cpu") == "cpu":
            _import_transformers_alone()
        with reported(options=options), warnings.catch_warnings():
            warnings.showwarning = show  # type: ignore[assignment]
            command(**options)

    return run
