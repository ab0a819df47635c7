"""Tasks on Ray workers, which do their own reading and writing. The driver sees only plans and counts."""

import contextlib
import functools
import itertools
import os
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

try:
    import ray
except ImportError as error:
    raise ImportError("--ray needs Ray: pip install 'hf-dnatok[ray]'") from error

from hf_dnatok.corpus.job import Counts
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.runner import Advance, Assignment, TaskRunner
from hf_dnatok.corpus.tasks import Task
from hf_dnatok.hf.tokenizer import DNATokenizerFast

_RETRIES = 3


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Hold a connection to the cluster at `address`. One that the caller has made is used, and left open."""
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            ray.init(address, logging_level="warning")
        yield


@functools.lru_cache(1)
def _runner(pickled: bytes, device: str) -> TaskRunner:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # A task has one core.
    tokenizer, assignment = pickle.loads(pickled)
    recipe = Recipe(DNATokenizerFast.from_tokenizer(tokenizer, device=device), assignment.job.options)
    return TaskRunner(recipe, assignment)


def _run_task(pickled: bytes, device: str, task: Task) -> Counts:
    return _runner(pickled, device).run(task)


def run_on_ray(
    device: str, recipe: Recipe, assignment: Assignment, tasks: Sequence[Task], advance: Advance
) -> Counts:
    """Run each of `tasks` on a core of the cluster, or on a GPU."""
    resource = "GPU" if device == "cuda" else "CPU"
    # Without max_calls=0, Ray starts a new process for every GPU task.
    remote = ray.remote(num_cpus=1, num_gpus=int(resource == "GPU"), max_retries=_RETRIES, max_calls=0)
    submit, pickled = remote(_run_task).remote, ray.put(pickle.dumps((recipe.tokenizer, assignment)))
    waiting, counts = iter(tasks), Counts()
    running: list[Any] = []
    try:
        while True:
            # Twice the tasks that the cluster can run keep it busy, and prompt an autoscaler to grow it.
            room = 2 * max(int(ray.cluster_resources().get(resource, 0)), 1) - len(running)
            running += [submit(pickled, device, task) for task in itertools.islice(waiting, max(room, 0))]
            if not running:
                return counts
            done, running = ray.wait(running, num_returns=max(len(running) // 8, 1))
            new = sum(ray.get(done), Counts())
            advance(new.bases)
            counts += new
    except ray.exceptions.RayError as error:
        reason = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        if isinstance(reason, ValueError):  # Bad input, which another attempt would not mend.
            raise reason from error
        raise OSError(
            f"a Ray worker failed: {reason}. Every worker must reach the inputs and the folder, by a shared "
            "disk or a URL. The same command resumes the run"
        ) from error
    finally:
        for task in running:
            ray.cancel(task, force=True)
