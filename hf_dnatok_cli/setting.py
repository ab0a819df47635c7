"""What every command runs in: transformers without torch, and warnings as plain lines."""

import functools
import importlib
import logging
import re
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any

import typer

_LOAD_OPTION = re.compile(r"`?\b(\w+)=(?:True|\"(\w+)\")`?")
_UPPERCASE = re.compile(r"load the tokenizer with uppercase=True( or raw_sequence=True)?")


def _import_transformers_alone() -> None:
    """It looks for torch once, and if it is there, imports it for any `AutoTokenizer`: 1 to 3 s."""
    if "transformers" in sys.modules or "torch" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    logging.disable(logging.WARNING)  # its notice that torch is missing
    try:
        importlib.import_module("transformers").is_torch_available()
    finally:
        logging.disable(logging.NOTSET)
        del sys.modules["torch"]


def in_terms_of(options: Collection[str], message: str) -> str:
    """One line, with the library's arguments spelt as the command's `options`."""

    def spelt(match: re.Match[str]) -> str:
        name, value = match.groups("")
        return f"--{name.replace('_', '-')} {value}".strip() if name in options else match[0]

    if "keep_case" in options:
        message = _UPPERCASE.sub("leave out --keep-case", message)
    return " ".join(_LOAD_OPTION.sub(spelt, message).split())


def in_setting(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        def show(message: Any, *_: Any) -> None:
            typer.echo(f"warning: {in_terms_of(options, str(message))}", err=True)

        # Remote code may need all of transformers, and on a GPU the stock tokenizer must make tensors too.
        if not options.get("trust_remote_code") and options.get("device", "cpu") == "cpu":
            _import_transformers_alone()
        with warnings.catch_warnings():
            warnings.showwarning = show  # type: ignore[assignment]
            command(**options)

    return run
