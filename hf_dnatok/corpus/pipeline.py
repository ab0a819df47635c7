"""A run from start to end: plan the tasks, run this rank's share, and finish the folder after the last."""

import contextlib
import dataclasses
import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hf_dnatok.corpus import manifest, unknowns
from hf_dnatok.corpus.folder import Folder, TaskMark
from hf_dnatok.corpus.inputs import Inputs
from hf_dnatok.corpus.job import Counts, Job
from hf_dnatok.corpus.other_columns import OtherColumns, common_types, guess_schema
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.runner import Assignment, run_here
from hf_dnatok.corpus.tasks import Task, labels_of, plan_tasks, share_of
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.listing import list_inputs, shown
from hf_dnatok.files.remote import is_url
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.runtime.threads import imported

Execute = Callable[[Assignment, Sequence[Task]], Counts]  # runs tasks, here or on a cluster


def _check_arguments(device: str, ray: str | None, rank: int, world_size: int, overwrite: bool) -> None:
    if not 0 <= rank < world_size:
        raise ValueError(f"--rank counts from 0 and must be below --world-size, not {rank} of {world_size}")
    if overwrite and world_size > 1:
        raise ValueError("with --overwrite, each rank would remove the others' work; delete the folder first")
    if ray == "local":
        raise ValueError(
            "--ray takes the address of a cluster; without it, all of this machine's cores are used"
        )
    if ray is not None and device not in ("cpu", "cuda"):
        raise ValueError(f"with --ray, --device is cpu or cuda, as Ray assigns the GPUs; got {device!r}")


def _absolute(location: str | os.PathLike[str]) -> str:
    return location if is_url(location := os.fspath(location)) else os.path.abspath(location)


class _Run:
    """A job with its plan and its folder."""

    def __init__(self, job: Job, output: str, recipe: Recipe) -> None:
        self._job, self._recipe = job, recipe
        self.files = list_inputs(job.inputs)
        self._labels = labels_of(self.files)
        self.tasks = plan_tasks(self.files, self._labels, None if job.bed else job.options.shard_size)
        others = {key: list_inputs([path])[0] for key, path in job.side_files.items()}
        header = manifest.header_of(job, recipe, self.files, self._labels, others)
        self.folder = Folder(output, header, len(self.tasks))

    def _no_record(self) -> ValueError:
        bed, inputs = self._job.bed, ", ".join(shown(os.fspath(path)) for path in self._job.inputs[:5])
        lacking = f"interval of {shown(os.fspath(bed))} on a contig of" if bed else "record in"
        return ValueError(f"there is no {lacking} {inputs}")

    def try_first_records(self) -> None:
        """Fail on a wrong column, format or vocabulary, while the output to be replaced is still there."""
        if any(file.is_pipe for file in self.files):  # It can be read only once.
            return
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            inputs = Inputs(self._job, self._recipe.spelling, Path(scratch))
            found = (one for task in self.tasks for one in inputs.records(task, OtherColumns("", False)))
            if (records := next(found, None)) is None:
                raise self._no_record()
        self._recipe.encoder(records.kmers)

    def _run_unfinished(self, share: list[Task], execute: Execute) -> tuple[Counts, list[TaskMark]]:
        """Run the unfinished tasks of `share`. Return their counts and, if no task is left, every mark."""
        job, folder, untried, counts = self._job, self.folder, share, Counts()
        unfinished, marks = folder.survey()
        # A damaged mark shows only once all tasks have one, so there may be a second round.
        while own := [task for task in untried if task.number in unfinished]:
            schema = ""
            if job.options.format == "parquet" and not job.bed:
                schema = guess_schema(self.files, Wanted.of(job.options.column), self._recipe.spelling)
            folder.claim(schema)
            counts += execute(Assignment(job, folder, schema, settled=False), own)
            untried = [task for task in untried if task.number not in unfinished]
            unfinished, marks = folder.survey()
        return dataclasses.replace(counts, tasks_left=len(unfinished)), marks

    def _rerun_outdated(
        self, marks: list[TaskMark], schema: str, first: int, execute: Execute
    ) -> list[TaskMark]:
        """Run again the tasks whose shards are damaged or lack the final `schema`, and return every mark.

        They are taken from the task `first` on, so that ranks which do this together start far apart.
        """
        folder = self.folder
        if not (outdated := folder.outdated(marks, schema)):
            return marks
        if any(file.is_pipe for task in outdated for file in self.tasks[task].files):
            raise ValueError("the tables' columns need a second pass, which a pipe cannot give; use a file")
        if len(self.tasks) > 1 and any(mark.schema != schema for mark in marks):
            warnings.warn(
                "the tables' other columns are not as their first rows suggested, so the shards are "
                "written again. Ranks that have ended can be started again to share that work",
                stacklevel=1,
            )
        again = [task for task in self.tasks[first:] + self.tasks[:first] if task.number in outdated]
        execute(Assignment(self._job, folder, schema, settled=True), again)
        unfinished, marks = folder.survey()
        if unfinished or folder.outdated(marks, schema):
            raise OSError(f"the shards in {folder.storage} changed meanwhile; run the same command again")
        return marks

    def work(self, share: list[Task], execute: Execute) -> Counts:
        """Run the unfinished tasks of `share`. Then, if no task is left, check all and finish the folder."""
        counts, marks = self._run_unfinished(share, execute)
        if counts.tasks_left:
            return counts
        self.folder.claim(schema := common_types(mark.needed for mark in marks))
        marks = self._rerun_outdated(marks, schema, share[0].number if share else 0, execute)
        shards = [shard for mark in marks for shard in mark.shards]
        if not (totals := manifest.total(shards)).records:
            raise self._no_record()
        unknowns.check(totals, self._job.options, final=True)
        inputs = [
            {"file": label, "bytes": file.size} for label, file in zip(self._labels, self.files, strict=True)
        ]
        self.folder.finish(shards, schema, inputs)
        return totals


def encode_corpus(
    job: Job,
    output: str | os.PathLike[str],
    *,
    rank: int = 0,
    world_size: int = 1,
    ray: str | None = None,
    device: str = "cpu",
    overwrite: bool = False,
    progress: bool = False,
) -> Counts:
    """Tokenize sequence files into shards on all cores, or finish a run that was interrupted.

    The files depend on `job` alone: not on the cores, ranks, Ray or device, or on interruptions.

    Args:
        job: The model, the inputs and the options.
        output: A new folder or URL, or that of a run of the same job.
        rank: Which share of the tasks to run, from 0. The last rank to end completes the folder.
        world_size: The number of ranks.
        ray: The address of a Ray cluster to run the tasks on.
        device: Where to tokenize: "cpu", "cuda" or "cuda:N".
        overwrite: Replace the shards of an earlier run.
        progress: Show a progress bar.

    Returns:
        The counts of the whole folder or, while other ranks have `tasks_left`, of this call's own tasks.

    Example:
        >>> from hf_dnatok.corpus import Job, Options, encode_corpus
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAggcttAACCGTATGCAT\\n")
        >>> counts = encode_corpus(Job(MODEL, ["genome.fa"], Options(window=16)), "tokens")
        >>> counts.bases, counts.rows
        (24, 2)
    """
    _check_arguments(device, ray, rank, world_size, overwrite)
    if (output := os.fspath(output)).startswith(("http://", "https://")):
        raise ValueError(
            f"{shown(output)}: HTTP cannot be written to; choose a folder, or a URL such as s3://"
        )
    if ray is not None:  # Its workers have other working directories.
        paths: dict[str, Any] = {key: _absolute(path) for key, path in job.side_files.items()}
        job = dataclasses.replace(job, inputs=list(map(_absolute, job.inputs)), **paths)
        output = _absolute(output)
    tokenizer = DNATokenizerFast.from_pretrained(job.model, device=device if ray is None else "cpu")
    run = _Run(job, output, recipe := Recipe(tokenizer, job.options))
    if (ray is not None or world_size > 1) and any(file.is_pipe for file in run.files):
        raise ValueError("a pipe has only one reader, so it goes with neither --world-size nor --ray")
    if overwrite:
        parents = {os.path.dirname(file.location) for file in run.files}
        if os.path.realpath(output) in map(os.path.realpath, parents):
            raise ValueError(f"{shown(output)} holds an input, so it cannot be overwritten")
    if (totals := run.folder.inspect(job, overwrite)) is not None:
        return totals
    if run.folder.replaces_output:
        run.try_first_records()
    recipe.warn_of_no_boundary()
    with contextlib.ExitStack() as stack:
        run_tasks = functools.partial(run_here, device, recipe)
        if ray is not None:
            stack.enter_context((cluster := imported("hf_dnatok.corpus.cluster")).connected(ray))
            run_tasks = functools.partial(cluster.run_on_ray, device, recipe)

        def execute(assignment: Assignment, tasks: Sequence[Task]) -> Counts:
            expected = sum(task.weight for task in tasks)
            with tqdm(
                total=expected, unit="bp", unit_scale=True, smoothing=0.05, disable=not progress
            ) as bar:
                counts = run_tasks(assignment, tasks, bar.update)
                bar.total = bar.n
            return counts

        try:
            run.folder.begin(overwrite)
            return run.work(share_of(run.tasks, rank, world_size), execute)
        except OSError:  # If a rank was started twice, its twin may have finished and removed the claim.
            if overwrite or (totals := run.folder.finished_elsewhere()) is None:
                raise
            return totals
