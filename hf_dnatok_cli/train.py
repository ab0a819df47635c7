"""`hf-dnatok train`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from hf_dnatok_cli.common import Column, Inputs, percentage, print_summary


def train(
    inputs: Inputs,
    vocab_size: Annotated[int, typer.Option(help="Tokens in all, with the 5 special ones and the 4 bases.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder to save the tokenizer in.")],
    column: Column = None,
    min_frequency: Annotated[int, typer.Option(min=0, help="Merge no pair that occurs fewer times.")] = 0,
    max_token_length: Annotated[
        int | None, typer.Option(min=3, help="Keep tokens shorter than this many bases, as BpeTrainer does.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the tokenizer in a folder that is not empty.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress and no report.")] = False,
) -> None:
    """Train a BPE tokenizer on DNA or RNA.

    Each run of A, C, G and T or U is a word, in either case.
    """
    from hf_dnatok.training.from_files import train_and_report

    limits = {"min_frequency": min_frequency, "max_token_length": max_token_length}
    report = train_and_report(
        inputs, output, vocab_size, column, overwrite, show_progress=not quiet, **limits
    )
    if (size := report.vocab_size) < vocab_size:
        warnings.warn(f"no pair was left to merge after {size:,} of {vocab_size:,} tokens", stacklevel=1)
    if quiet:
        return
    skipped, lengths = sum(report.skipped.values()), report.token_lengths
    summary = {
        "alphabet": report.alphabet,
        "bases": f"{report.bases:,}",
        "bases skipped": " ".join([percentage(skipped, report.bases + skipped), *report.skipped]),
        "bases per token": f"{report.bases / report.tokens:.2f}",
        "token lengths": f"{lengths[0]} to {lengths[-1]}, median {lengths[len(lengths) // 2]}",
    }
    print_summary(summary)
    typer.echo(f"Saved {size:,} tokens to {output}", err=True)
