"""What the commands that read sequence files share."""

import importlib.util
import runpy
from pathlib import Path
from typing import Annotated

import typer


def _formats() -> str:
    """The names in the library's table of formats, which is run alone so as not to load transformers."""
    package = importlib.util.find_spec("hf_dnatok")
    assert package and package.origin
    return runpy.run_path(str(Path(package.origin).parent / "files" / "formats.py"))["NAMES"]


Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT", help=f"{_formats()} files, folders of them, or quoted patterns."),
]
Column = Annotated[
    str | None, typer.Option(metavar="NAME", help="A table's sequence column, by name or by number from 1.")
]


def share(part: int, whole: int) -> str:
    return f"{part / max(whole, 1):.2%} ({part:,})"


def print_summary(lines: dict[str, str]) -> None:
    for label, value in lines.items():
        typer.echo(f"{label:<16} {value}")
