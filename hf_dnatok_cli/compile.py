"""`hf-dnatok compile`."""

from typing import Annotated

import typer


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
