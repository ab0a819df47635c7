"""Running tasks: one from its input to its mark, and many on the cores of this machine."""

import concurrent.futures
import contextlib
import functools
import itertools
import multiprocessing
import operator
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hf_dnatok.corpus import manifest, unknowns
from hf_dnatok.corpus.folder import Folder, TaskMark
from hf_dnatok.corpus.inputs import Inputs, Records, in_shards
from hf_dnatok.corpus.job import Counts, Job
from hf_dnatok.corpus.manifest import Json
from hf_dnatok.corpus.other_columns import OtherColumns
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.shards import Encoded, ShardRows, write_shard
from hf_dnatok.corpus.tasks import Task
from hf_dnatok.files.ranges import can_split
from hf_dnatok.runtime.threads import ahead, imported, thread_count

_FEWEST_FOR_PROCESSES = 1 << 25  # bases. Less is done before a second process has loaded the kernels.

Advance = Callable[[int], object]  # is called with the number of bases that have just been encoded


class Assignment(NamedTuple):
    """What the tasks of a run share. `schema` is that of the other columns: a guess, unless `settled`."""

    job: Job
    folder: Folder
    schema: str
    settled: bool


class TaskRunner:
    """Runs tasks one after another. Reading has its own thread and, given the cores, so has writing."""

    def __init__(self, recipe: Recipe, assignment: Assignment) -> None:
        self._recipe, self._assignment, self._folder = recipe, assignment, assignment.folder
        self._inputs = Inputs(assignment.job, recipe.spelling, self._folder.storage.scratch)
        self._totals = Counts()  # of all that this process has encoded

    def run(self, task: Task, advance: Advance = lambda bases: None) -> Counts:
        """Write the shards that `task` lacks, leave its mark, and return the counts of all its shards."""
        folder, options, schema = self._folder, self._recipe.options, self._assignment.schema
        shards: dict[int, Json] = {}
        for done in (False, True):  # Keep what an interrupted or a finished attempt left.
            if (mark := folder.mark(task.number, done)) and mark.schema == schema:
                shards = {index: shard for index, shard in enumerate(mark.shards) if folder.holds(shard)}
                if done and len(shards) == len(mark.shards):
                    return manifest.total(mark.shards)
        columns = OtherColumns(schema, self._assignment.settled)

        def put_mark(count: int, done: bool) -> None:
            written = [shards[index] for index in range(count)]
            folder.put_mark(task.number, TaskMark(written, columns.written, columns.needed), done)

        self._totals += manifest.total(list(shards.values()))
        with contextlib.closing(ahead(self._inputs.records(task, columns), 1)) as records:
            pending = self._pending(in_shards(records, options.shard_size), dict(shards))
            parts = self._encoded(pending, advance)
            if thread_count() > 1:  # Go on tokenizing while a shard is flushed. A row may be a chromosome.
                parts = ahead(parts, 2 if options.window or options.max_length else 1)
            with contextlib.closing(parts):
                for index, shard in itertools.groupby(parts, operator.itemgetter(0)):
                    if index:
                        put_mark(index, done=False)
                    write = functools.partial(write_shard, self._recipe, (part for _, part in shard))
                    shards[index] = folder.add(task.number, index, write)
        if shards:
            shards[0]["counts"]["skipped"] = self._inputs.skipped
        put_mark(len(shards), done=True)
        return manifest.total(list(shards.values()))

    def _pending(
        self, shards: Iterable[tuple[int, Records]], kept: dict[int, Json]
    ) -> Iterator[tuple[int, Records]]:
        """Yield the records of the shards that are not `kept`."""
        for index, shard in itertools.groupby(shards, operator.itemgetter(0)):
            if index not in kept:
                yield from shard
                continue
            read = sum((Counts(len(one.names), int(one.lengths.sum())) for _, one in shard), Counts())
            if read != Counts(kept[index]["counts"]["records"], kept[index]["counts"]["bases"]):
                raise ValueError(
                    f"a shard in {self._folder.storage} was made from other records than the inputs give "
                    "now; start again with --overwrite"
                )

    def _encoded(
        self, pending: Iterable[tuple[int, Records]], advance: Advance
    ) -> Generator[tuple[int, Encoded], None, None]:
        """Yield the rows of each shard, and stop a run in which too much is unknown."""
        for index, records in pending:
            for part in ShardRows(self._recipe, records):
                self._totals += part.counts
                advance(part.counts.bases)
                unknowns.check(self._totals, self._recipe.options, final=False)
                yield index, part
        # This comes before the last shard is kept, so that a small run leaves none.
        unknowns.check(self._totals, self._recipe.options, final=self._folder.task_count == 1)


def _process_count(tasks: Sequence[Task], device: str) -> int:
    """Return how many processes to run `tasks` on."""
    # They are forked, which is safe only on Linux, and not with CUDA. Starting them afresh would import the
    # user's script again. A daemonic process may have no children, and a child cannot read standard input.
    can_fork = sys.platform == "linux" and device == "cpu" and not multiprocessing.current_process().daemon
    has_pipe = any(file.is_pipe for task in tasks for file in task.files)
    if not can_fork or has_pipe or sum(task.weight for task in tasks) < _FEWEST_FOR_PROCESSES:
        return 1

    @functools.cache
    def splits(file: Any) -> bool:
        return not file.compressed or can_split(file.path)

    # Of a file that cannot be split, the first range reads all, and the others have nothing to do.
    busy = (task for task in tasks if not (task.within and task.within.start) or splits(task.files[0]))
    return len(list(itertools.islice(busy, thread_count())))


_forked: Any = None  # in a forked process, the function that runs a task by its place in the list


def _start_process(run: Callable[[int], Counts], threads: int) -> None:
    global _forked
    _forked = run
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops it.

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _run_forked(place: int) -> Counts:
    return _forked(place)


def run_here(
    device: str, recipe: Recipe, assignment: Assignment, tasks: Sequence[Task], advance: Advance
) -> Counts:
    """Run `tasks` on this machine, with a process for each core where that pays."""
    runner = TaskRunner(recipe, assignment)
    if (count := _process_count(tasks, device)) < 2:
        return sum((runner.run(task, advance) for task in tasks), Counts())
    imported("numba")  # Each process would otherwise load a copy of its own.
    context = multiprocessing.get_context("fork")
    bases, stopping = context.RawArray("q", len(tasks)), context.RawValue("b", 0)

    def run(place: int) -> Counts:
        def count_bases(more: int) -> None:
            if stopping.value:
                raise InterruptedError
            bases[place] += more

        count_bases(0)
        return runner.run(tasks[place], count_bases)

    pool = concurrent.futures.ProcessPoolExecutor(
        count, context, _start_process, (run, thread_count() // count)
    )
    try:
        running = {pool.submit(_run_forked, place) for place in range(len(tasks))}
        counts, shown = Counts(), 0
        while running:
            done, running = concurrent.futures.wait(running, 0.2, concurrent.futures.FIRST_EXCEPTION)
            counts = sum((future.result() for future in done), counts)
            advance((reached := sum(bases)) - shown)
            shown = reached
        return counts
    except concurrent.futures.BrokenExecutor as error:
        raise OSError("a worker was killed, perhaps for lack of memory; the same command resumes") from error
    finally:
        stopping.value = 1
        pool.shutdown(cancel_futures=True)
