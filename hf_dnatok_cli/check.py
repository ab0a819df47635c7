"""`hf-dnatok check`."""

import itertools
import warnings
from pathlib import Path
from typing import Annotated

import typer

from hf_dnatok_cli.errors import reported


def check(
    model: Annotated[str, typer.Argument(help="A hub name or a tokenizer folder.")],
    inputs: Annotated[
        list[Path] | None, typer.Argument(help="Sequence files to compare on as well.", exists=True)
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:N or auto.")] = "cpu",
    column: Annotated[str | None, typer.Option(help="The column of a table that holds the sequence.")] = None,
    trust_remote_code: Annotated[
        bool,
        typer.Option("--trust-remote-code", help="Run the checkpoint's own code and compare with it too."),
    ] = False,
) -> None:
    """Compare the kernels with the Rust reference, and show the speed-up. Exits 1 at the first difference."""
    from hf_dnatok import DNATokenizerFast, MismatchError, checking

    warnings.filterwarnings("ignore", "This vocabulary has no lower-case")
    with reported(MismatchError):
        tokenizer = DNATokenizerFast.from_pretrained(
            model, device=device, trust_remote_code=trust_remote_code
        )
        batches = itertools.chain(checking.generated(tokenizer), checking.from_files(inputs or [], column))
        compared = checking.compare(tokenizer, batches)
        typer.echo(tokenizer.explain())
        typer.echo(f"check: the same ids as Rust on {compared:,} characters")
        ours, rust = checking.rates(tokenizer)
        typer.echo(f"speed on 1,024 x 1 kb: {ours / 1e6:,.0f} Mbp/s, {ours / rust:,.0f}x the stock tokenizer")
