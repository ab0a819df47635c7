"""The `hf-dnatok` command.

It stands outside `hf_dnatok`, whose import loads transformers, so that `--help` answers at once.
Each command imports the library in its own body.
"""

import typer

from hf_dnatok_cli.check import check
from hf_dnatok_cli.encode import encode
from hf_dnatok_cli.train import train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (check, encode, train):
    app.command()(command)


@app.callback()
def main() -> None:
    """Exact, fast tokenization for DNA language models."""
