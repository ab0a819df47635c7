"""`hf-dnatok train`."""

from pathlib import Path
from typing import Annotated

import typer

from hf_dnatok_cli.errors import reported


def train(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="FASTA, FASTQ, 2bit, CSV, TSV, JSON Lines or Parquet files."),
    ],
    vocab_size: Annotated[int, typer.Option(help="Tokens in all, with the 5 special ones and A, C, G, T.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder to save the tokenizer in.")],
    column: Annotated[str | None, typer.Option(help="A table's sequence column.")] = None,
    min_frequency: Annotated[int, typer.Option(min=0, help="Merge no pair that occurs fewer times.")] = 0,
    max_token_length: Annotated[
        int | None, typer.Option(min=3, help="Keep tokens shorter than this many bases, as BpeTrainer does.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the tokenizer in a folder that is not empty.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """Train a BPE tokenizer on each run of ACGT, in either case."""
    with reported():
        from hf_dnatok.training import train_on_files

        size = train_on_files(
            inputs,
            output,
            vocab_size=vocab_size,
            column=column,
            min_frequency=min_frequency,
            max_token_length=max_token_length,
            overwrite=overwrite,
            show_progress=not quiet,
        )
    if size < vocab_size:
        typer.echo(f"warning: no pair was left to merge after {size:,} of {vocab_size:,} tokens", err=True)
    if not quiet:
        typer.echo(f"Saved {size:,} tokens to {output}", err=True)
