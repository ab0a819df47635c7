"""A run from start to end. Reading, tokenizing and writing each have a thread."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tokenizers import models, pre_tokenizers
from tqdm import tqdm

from hf_dnatok.corpus import manifest
from hf_dnatok.corpus.folder import Folder, locked
from hf_dnatok.corpus.inputs import Records, in_shards, read_records
from hf_dnatok.corpus.job import Counts, Job
from hf_dnatok.corpus.rows import Encoded, Encoder
from hf_dnatok.corpus.writers import write_shard
from hf_dnatok.families.spaced import spaced_kmer_size
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.prefetching import ahead


def _cutting_kmers(tokenizer: DNATokenizerFast, job: Job) -> DNATokenizerFast:
    """A tokenizer of spaced k-mers, made to take raw sequence. Only DNABERT-1, a WordPiece, says how."""
    backend = tokenizer.backend_tokenizer
    if job.options.kmers == "adjacent":
        backend.pre_tokenizer = pre_tokenizers.FixedLength(spaced_kmer_size(backend))
        return tokenizer
    if job.options.kmers is None and not isinstance(backend.model, models.WordPiece):
        raise ValueError(
            f"{job.model} expects k-mers that are already cut: say how to cut them, with --kmers adjacent "
            "(as codons are) or --kmers overlapping"
        )
    return DNATokenizerFast.from_tokenizer(tokenizer, overlapping_kmers=True)


def _load(job: Job, device: str) -> Encoder:
    tokenizer = DNATokenizerFast.from_pretrained(job.model, device=device)
    if tokenizer.needs_spaced_kmers:
        tokenizer = _cutting_kmers(tokenizer, job)
    elif job.options.kmers:
        raise ValueError(
            f"--kmers is for a vocabulary of spaced k-mers, and {job.model} cuts sequence itself"
        )
    return Encoder(tokenizer, job.options)


def _encode_here(
    encoder: Encoder, pending: Iterable[tuple[int, Records]], folder: Folder, advance: Callable[[int], object]
) -> None:
    def encoded() -> Iterator[tuple[int, Encoded]]:
        for index, records in pending:
            for part in encoder.encode(records):
                advance(part.counts.bases)
                yield index, part

    # Enough to go on tokenizing while a finished shard is flushed; a row may be a whole chromosome.
    depth = 4 if encoder.options.window or encoder.options.max_length else 1
    with contextlib.closing(ahead(encoded(), depth)) as parts:
        for index, shard in itertools.groupby(parts, operator.itemgetter(0)):
            folder.add(index, functools.partial(write_shard, encoder, (part for _, part in shard)))


def encode_corpus(
    job: Job,
    output: Path,
    *,
    device: str = "cpu",
    ray: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> Counts:
    """Write the shards of `job` that `output` lacks, and return the counts of them all.

    The files depend on `job` alone: not on the device, on Ray, or on how often the run was interrupted.
    """
    encoder = _load(job, device if ray is None else "cpu")
    identity = manifest.identity(job, encoder)
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(output))
        if overwrite and any(path.resolve().parent == output.resolve() for path in job.inputs):
            raise ValueError(f"{output} holds an input, so it cannot be overwritten")
        folder = Folder(output, job.model, identity, overwrite)
        if folder.complete:
            return folder.totals
        encode = _encode_here
        if ray is not None:
            from hf_dnatok.corpus import cluster

            stack.enter_context(cluster.connected(ray, device))
            encode = functools.partial(cluster.encode, device)
        bar = tqdm(
            unit="bp", unit_scale=True, initial=folder.totals.bases, smoothing=0.05, disable=not progress
        )
        stack.enter_context(bar)
        reader = read_records(job, output, lambda bases: setattr(bar, "total", bases or None))
        stream = stack.enter_context(contextlib.closing(ahead(reader, 1)))
        # A wrong column or a file in no known format fails here, before earlier output is removed.
        if not (first := list(itertools.islice(stream, 1))):
            raise ValueError(f"there is no record in {', '.join(map(str, job.inputs))}")
        folder.begin()
        shards = in_shards(itertools.chain(iter(first), stream), job.options.shard_size)
        del first
        encode(encoder, (item for item in shards if item[0] not in folder), folder, bar.update)
        folder.finish()
        bar.total = bar.n
        return folder.totals
