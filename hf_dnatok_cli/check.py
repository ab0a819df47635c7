"""`hf-dnatok check`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from hf_dnatok_cli.common import reported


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
    """Compare the kernels with the reference, and show the speed-up. Exits 1 at the first difference."""
    with reported():
        from hf_dnatok import DNATokenizerFast, MismatchError, UnknownBasesWarning
        from hf_dnatok.engines.devices import card_name
        from hf_dnatok.hf import check as checking
        from hf_dnatok.hf.calls import describe_threshold

    warnings.filterwarnings("ignore", "the kernels (failed|could not)")  # which is this command's error
    warnings.simplefilter("ignore", UnknownBasesWarning)  # the generated text is full of them
    with reported(MismatchError):
        tokenizer = DNATokenizerFast.from_pretrained(
            model, device=device, trust_remote_code=trust_remote_code
        )
        compared = checking.compare(tokenizer, checking.generated(tokenizer))
        before = tokenizer.explain()
        on_gpu = before.engine != "cpu"
        typer.echo(f"engine: {before.engine}" + (f", {card_name(before.engine)}" if on_gpu else ""))
        typer.echo(f"kernel: {before.kernel}")
        for threshold in before.gpu_thresholds.items():
            typer.echo(describe_threshold(*threshold))
        compared += checking.compare(tokenizer, checking.from_files(tokenizer, inputs or [], column))
        for reason, count in tokenizer.explain().reasons.items():
            if count > before.reasons.get(reason, 0):
                typer.echo(f"some rows of the files went to Rust: {reason}")
        reference = checking.reference_name(tokenizer)
        typer.echo(f"check: the same ids as {reference} on {compared:,} characters")
        rows, kb = (4096, 4) if on_gpu else (1024, 1)
        rates = checking.rates(tokenizer, rows, kb * 1000)
        rust = rates.pop("Rust")
        for engine, rate in rates.items():
            typer.echo(
                f"speed on {rows:,} x {kb} kb, {engine}: {rate / 1e6:,.0f} Mbp/s, "
                f"{rate / rust:,.0f}x the stock tokenizer"
            )
