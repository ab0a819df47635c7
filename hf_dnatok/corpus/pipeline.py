"""A run from start to end. Reading, tokenizing and writing each have a thread."""

import contextlib
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tqdm import tqdm

from hf_dnatok.corpus import unknowns
from hf_dnatok.corpus.folder import Folder, identity, keepable, locked
from hf_dnatok.corpus.inputs import Inputs, Records, in_shards
from hf_dnatok.corpus.job import Counts, Job
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.shards import Encoded, ShardRows, write_shard
from hf_dnatok.files.reader import find_inputs
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.runtime.threads import ahead, imported

Numbered = Iterable[tuple[int, Records]]


def _pending(shards: Numbered, folder: Folder) -> Iterator[tuple[int, Records]]:
    """Yield the records of the shards that `folder` lacks."""
    for index, shard in itertools.groupby(shards, operator.itemgetter(0)):
        if (done := folder.done(index)) is None:
            yield from shard
            continue
        read = sum((Counts(len(records.names), int(records.lengths.sum())) for _, records in shard), Counts())
        if read != Counts(done.records, done.bases):
            raise ValueError(
                f"shard {index} in {folder.path} was made from other records than the inputs give now; "
                "start again with --overwrite"
            )


def _encode_here(recipe: Recipe, pending: Numbered, folder: Folder, advance: Callable[..., None]) -> None:
    def encoded() -> Iterator[tuple[int, Encoded]]:
        for index, records in pending:
            for part in ShardRows(recipe, records):
                advance(part.counts)
                yield index, part
        advance(Counts(), final=True)  # Before the last shard is kept, so that a small run leaves none.

    # Enough to go on tokenizing while a finished shard is flushed; a row may be a whole chromosome.
    depth = 2 if recipe.options.window or recipe.options.max_length else 1
    with contextlib.closing(ahead(encoded(), depth)) as parts:
        for index, shard in itertools.groupby(parts, operator.itemgetter(0)):
            folder.add(index, functools.partial(write_shard, recipe, (part for _, part in shard)))


def _first(stream: Iterator[Records], job: Job, recipe: Recipe) -> list[Records]:
    """Read the first records, so that a wrong column, format or vocabulary fails before output is removed."""
    if (records := next(stream, None)) is None:
        lacking = f"interval of {job.bed} on a contig of" if job.bed else "record in"
        raise ValueError(f"there is no {lacking} {', '.join(map(str, job.inputs))}")
    recipe.encoder(records.kmers)
    recipe.warn_of_no_boundary()
    return [records]


def encode_corpus(
    job: Job,
    output: Path,
    *,
    device: str = "cpu",
    ray: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Counts:
    """Tokenize sequence files into shards, or finish a run that was interrupted.

    The files depend on `job` alone: not on the device, on Ray, or on how often the run was interrupted.

    Args:
        job: The model, the inputs and the options.
        output: A new folder, or that of a run of the same job.
        device: Where to tokenize: "cpu", "cuda" or "cuda:N".
        ray: The address of a Ray cluster to tokenize on, or "local" to start one.
        overwrite: Replace the shards of another job.
        progress: Show a progress bar.

    Returns:
        The counts of all shards in the folder.

    Example:
        >>> from hf_dnatok.corpus import Job, Options, encode_corpus
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAggcttAACCGTATGCAT\\n")
        >>> counts = encode_corpus(Job(MODEL, [Path("genome.fa")], Options(window=16)), Path("tokens"))
        >>> counts.bases, counts.rows
        (24, 2)
    """
    job, output = dataclasses.replace(job, inputs=find_inputs(job.inputs, job.options.column)), Path(output)
    tokenizer = DNATokenizerFast.from_pretrained(job.model, device=device if ray is None else "cpu")
    recipe = Recipe(tokenizer, job.options)
    header = identity(job, recipe)
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(output))
        if overwrite and any(path.resolve().parent == output.resolve() for path in job.inputs):
            raise ValueError(f"{output} holds an input, so it cannot be overwritten")
        folder = Folder(output, header, overwrite, keepable(recipe))
        if folder.complete:
            return folder.totals
        encode = _encode_here
        if ray is not None:
            cluster = imported("hf_dnatok.corpus.cluster")
            stack.enter_context(cluster.connected(ray, device))
            encode = functools.partial(cluster.encode, device)
        inputs = Inputs(job, recipe.spelling, output)
        stream = stack.enter_context(contextlib.closing(ahead(iter(inputs), 1)))
        # A list's iterator lets go of it at its end, so the first chromosome does not stay in memory.
        records = itertools.chain(iter(_first(stream, job, recipe)), stream)
        folder.begin()
        bar = tqdm(
            unit="bp", unit_scale=True, initial=folder.totals.bases, smoothing=0.05, disable=not progress
        )
        stack.enter_context(bar)
        totals = folder.totals

        def advance(counts: Counts, final: bool = False) -> None:
            """Count new rows, and stop a run in which too much is unknown."""
            nonlocal totals
            totals += counts
            bar.total = totals.bases if final else inputs.expected or None
            bar.update(counts.bases)
            unknowns.check(totals, job.options, final=final)

        encode(recipe, _pending(in_shards(records, job.options.shard_size), folder), folder, advance)
        advance(Counts(), final=True)
        folder.finish(inputs.skipped)
        return folder.totals
