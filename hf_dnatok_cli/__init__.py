"""The `hf-dnatok` command.

Importing `hf_dnatok` loads transformers. So that `--help` answers at once, this is a separate package, and
each command imports the library in its own body.
"""

from typing import Annotated

import typer

from hf_dnatok_cli.check import check
from hf_dnatok_cli.common import as_command
from hf_dnatok_cli.encode import encode
from hf_dnatok_cli.train import train


def compile(
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]...", help="Tokenizer folders or hub names, whose tables to build too."
        ),
    ] = None,
    portable: Annotated[
        bool, typer.Option(help="Also compile for other processors, as an image that runs elsewhere needs.")
    ] = True,
) -> None:
    """Fill the cache with every kernel, so that no later call waits. Other users can use root's cache."""
    from hf_dnatok.runtime import cache
    from hf_dnatok.runtime.warmup.feature_calls import fill_cache

    typer.echo(f"Compiling into {cache.folder()}, which takes about a minute", err=True)
    fill_cache(models or [], portable=portable)


# Rich's help, which is a table, cuts the names of options short at 80 columns.
app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (check, compile, encode, train):
    app.command(short_help=f"{(command.__doc__ or '').partition('.')[0]}.")(as_command(command))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"hf-dnatok {version('hf-dnatok')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Exact, fast tokenization for DNA language models."""
