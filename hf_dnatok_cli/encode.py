"""`hf-dnatok encode`."""

import dataclasses
import warnings
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from hf_dnatok_cli.common import Column, Inputs, percentage, print_summary


def encode(
    model: Annotated[str, Argument(help="A tokenizer folder, or a model on the Hugging Face Hub.")],
    inputs: Inputs,
    output: Annotated[
        str, Option("--output", "-o", metavar="DIR", help="A new folder or URL, or that of a run to resume.")
    ],
    format: Annotated[
        Literal["parquet", "megatron"], Option(help="Parquet shards, or Megatron .bin and .idx pairs.")
    ] = "parquet",
    dtype: Annotated[
        Literal["uint8", "uint16", "int32"] | None, Option(help="The type of the ids in Megatron's files.")
    ] = None,
    column: Column = None,
    bed: Annotated[
        str | None, Option(metavar="FILE", help="Encode only the intervals of this BED file or table.")
    ] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Pass over intervals on contigs that the inputs lack.")
    ] = False,
    one_based: Annotated[
        bool | None,
        Option(help="The intervals count from 1 and include their end. By default, if the table shows that."),
    ] = None,
    aliases: Annotated[
        Path | None, Option(help="Other names of the contigs: UCSC's chromAlias, or NCBI's assembly report.")
    ] = None,
    window: Annotated[int | None, Option(help="Cut sequences into rows of this many bases.")] = None,
    max_length: Annotated[
        int | None, Option(help="Cut sequences into rows of this many tokens, special tokens included.")
    ] = None,
    overlap: Annotated[
        int, Option(help="Bases (--window) or tokens (--max-length) shared by neighbouring rows.")
    ] = 0,
    both_strands: Annotated[
        bool, Option("--both-strands", help="Also encode the reverse complement.")
    ] = False,
    max_n: Annotated[
        float | None, Option(help="Drop rows with more than this share of N, from 0 to 1.")
    ] = None,
    special_tokens: Annotated[bool, Option(help="Add the model's special tokens to each row.")] = True,
    append_eod: Annotated[
        bool, Option(help="For Megatron, add the model's EOS to rows that end in no special token.")
    ] = True,
    soft_mask: Annotated[bool, Option("--soft-mask", help="Add each token's share of lower case.")] = False,
    allow_unknown: Annotated[
        bool, Option("--allow-unknown", help="Go on when over 5% of the input becomes unknown tokens.")
    ] = False,
    keep_case: Annotated[bool, Option("--keep-case", help="Do not upper-case the sequence.")] = False,
    kmers: Annotated[
        Literal["overlapping", "adjacent"] | None,
        Option(help="How to cut sequence into spaced k-mers."),
    ] = None,
    molecule: Annotated[
        Literal["dna", "rna", "protein", "text"] | None,
        Option(help="What the input is, where the vocabulary does not show that."),
    ] = None,
    shard_size: Annotated[int, Option(help="Input bases to a shard. Records are not split.")] = 128_000_000,
    device: Annotated[str, Option(help="Where to tokenize: cpu, cuda or cuda:N.")] = "cpu",
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run the tasks on this Ray cluster.")] = None,
    rank: Annotated[int | None, Option(help="Run only this share of the tasks, counting from 0.")] = None,
    world_size: Annotated[
        int | None, Option(help="The number of ranks. The last to end completes DIR.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output of an earlier run.")] = False,
    progress: Annotated[bool, Option(help="Show a progress bar.")] = True,
) -> None:
    """Tokenize sequence files into shards for training. The same command resumes an interrupted run."""
    from hf_dnatok.corpus import Job, Options, encode_corpus

    given = locals()
    options = Options(**{field.name: given[field.name] for field in dataclasses.fields(Options)})
    job = Job(model, inputs, options, bed, aliases)
    if (rank is None) != (world_size is None):
        raise ValueError("--rank and --world-size go together")
    counts = encode_corpus(
        job,
        output,
        rank=rank or 0,
        world_size=1 if world_size is None else world_size,
        ray=ray,
        device=device,
        overwrite=overwrite,
        progress=progress,
    )
    summary = {
        "intervals" if bed else "records": f"{counts.records:,}",
        "bases": f"{counts.bases:,}",
        "rows": f"{counts.rows:,}",
        "tokens": f"{counts.tokens:,}",
        "unknown": percentage(counts.unknown, counts.tokens),
        "unknown bases": percentage(counts.unknown_bases, counts.bases),
        "windows dropped": f"{counts.dropped:,}",
    }
    summary |= {"skipped": f"{counts.skipped:,}"} if skip_missing else {}
    summary |= {"tasks left": f"{counts.tasks_left:,}"} if world_size else {}
    print_summary(summary)
    if not (counts.rows or counts.tasks_left):
        warnings.warn("--max-n dropped every row, so there is no shard", stacklevel=1)
