"""Shards on Ray workers.

The driver reads the inputs and writes the folder; workers turn a shard's records into its bytes. So
the machines need no shared disk, and a task that Ray runs again after a death cannot harm the output.
"""

import contextlib
import functools
import io
import itertools
import operator
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any
from unittest import mock

try:
    import ray
except ImportError as error:
    raise ImportError("--ray needs Ray: pip install 'hf-dnatok[ray]'") from error

from hf_dnatok.corpus.folder import Folder
from hf_dnatok.corpus.inputs import Records
from hf_dnatok.corpus.job import Counts
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.shards import SUFFIXES, ShardRows, write_shard
from hf_dnatok.hf.tokenizer import DNATokenizerFast

_RETRIES = 3


def _start_here(stack: contextlib.ExitStack) -> None:
    """Start a cluster that listens on loopback and contacts no other host."""
    from ray._private import node, ray_constants

    # With its cluster mode off, Ray uses loopback instead of looking for a route to the internet.
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    stack.enter_context(mock.patch.dict(os.environ, quiet))
    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    # The API server asks cloud metadata addresses who hosts the machine, even with the dashboard and
    # usage statistics off, and no option leaves it out.
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init("local", include_dashboard=False, logging_level="warning")


@contextlib.contextmanager
def connected(address: str, device: str) -> Iterator[None]:
    """Hold a connection to the cluster at `address`, or to a new one for "local"."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"with --ray, --device is cpu or cuda, as Ray assigns the GPUs; got {device!r}")
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        if address == "local":
            _start_here(stack)
            if device == "cuda" and not ray.cluster_resources().get("GPU"):
                raise ValueError("--device cuda needs a GPU, and Ray finds none on this machine")
        else:
            ray.init(address, logging_level="warning")
        yield


@functools.lru_cache(1)
def _worker_recipe(pickled: bytes, device: str) -> Recipe:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # A task has one core.
    tokenizer, options = pickle.loads(pickled)
    return Recipe(DNATokenizerFast.from_tokenizer(tokenizer, device=device), options)


def _encode_shard(pickled: bytes, device: str, shard: list[Records]) -> tuple[list[bytes], Counts]:
    recipe = _worker_recipe(pickled, device)
    files = [io.BytesIO() for _ in SUFFIXES[recipe.options.format]]
    counts = write_shard(recipe, (part for records in shard for part in ShardRows(recipe, records)), files)
    return [file.getvalue() for file in files], counts


def _fetch(task: Any, advance: Callable[[Counts], object], files: Sequence[IO[bytes]]) -> Counts:
    try:
        contents, counts = ray.get(task)
    except ray.exceptions.RayError as error:
        reason = error.cause if isinstance(error, ray.exceptions.RayTaskError) else error
        if isinstance(reason, ValueError):  # Bad input, which another attempt would not mend.
            raise reason from error
        raise OSError(f"a Ray worker failed; the same command resumes the run: {reason}") from error
    for file, content in zip(files, contents, strict=True):
        file.write(content)
    advance(counts)
    return counts


def encode(
    device: str,
    recipe: Recipe,
    pending: Iterable[tuple[int, Records]],
    folder: Folder,
    advance: Callable[[Counts], object],
) -> None:
    """Add the `pending` shards to `folder`, with one task for each core, or for each GPU."""
    resource = "GPU" if device == "cuda" else "CPU"
    # Without max_calls=0, Ray starts a new process for every GPU task.
    remote = ray.remote(num_cpus=1, num_gpus=int(resource == "GPU"), max_retries=_RETRIES, max_calls=0)
    submit, pickled = remote(_encode_shard).remote, ray.put(pickle.dumps((recipe.tokenizer, recipe.options)))
    running: dict[Any, int] = {}

    def collect(allowed: int) -> None:
        """Store every shard that is done, and wait until at most `allowed` are left."""
        while running:
            done, _ = ray.wait(list(running), timeout=None if len(running) > allowed else 0)
            if not done:
                return
            folder.add(running.pop(done[0]), functools.partial(_fetch, done[0], advance))

    for index, shard in itertools.groupby(pending, operator.itemgetter(0)):
        running[submit(pickled, device, [records for _, records in shard])] = index
        # One task more than the cluster can run keeps it busy, and prompts an autoscaler to grow it.
        collect(max(int(ray.cluster_resources().get(resource, 0)), 1))
    collect(0)
