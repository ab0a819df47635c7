"""Count the threads that may work, and keep loading and compiling safe from forks and signal handlers."""

import contextlib
import functools
import gc
import importlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from hf_dnatok.runtime.numba_internals import compiler_lock

P = ParamSpec("P")
T = TypeVar("T")

# Held while importing or compiling. A fork waits for both, or the child would inherit locks that stay held.
NO_FORK = threading.RLock()
_SHIELD = threading.RLock()  # held by a `shielded` call, which may outlast a caller that was interrupted
_SHIELD_THREAD = "hf_dnatok-shield"
_held = contextlib.ExitStack()  # the locks that a fork in progress has taken


def _no_fork() -> contextlib.AbstractContextManager[Any]:
    """Return the lock by which this thread blocks forks. A shield's thread leaves NO_FORK to its caller."""
    return _SHIELD if threading.current_thread().name.startswith(_SHIELD_THREAD) else NO_FORK


@functools.cache
def imported(name: str) -> Any:
    """Import a module on first use, and block forks meanwhile."""
    with _no_fork():
        return importlib.import_module(name)


def shielded(function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` run to its end, with forks blocked and out of reach of signal handlers.

    A handler raises in the main thread, at any line. Numba would swallow that exception, or be left half set
    up, and our own `except` clauses would take it for a cache miss. So the main thread only waits, while
    another makes the call. `function` must not take NO_FORK.

    Garbage collection is paused meanwhile, since it would take 15 to 50% of Numba's time.
    """

    def run(*arguments: P.args, **named: P.kwargs) -> T:
        with _SHIELD, contextlib.ExitStack() as afterwards:
            if gc.isenabled():
                afterwards.callback(gc.enable)
                gc.disable()
            return function(*arguments, **named)

    @functools.wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        with _no_fork():
            main = threading.main_thread()
            if threading.current_thread() is not main or not main.is_alive():  # no thread can start at exit
                return run(*arguments, **named)
            thread = ThreadPoolExecutor(1, _SHIELD_THREAD)
            try:
                return thread.submit(run, *arguments, **named).result()
            finally:
                thread.shutdown(wait=False)

    return call


class lazy(Generic[T]):
    """A cached property with no lock. In Python 3.11, a fork can leave the standard one's locked."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def _before_fork() -> None:
    # If the user's own code held Numba's lock, the child could never load a kernel.
    for get in (lambda: NO_FORK, lambda: _SHIELD, compiler_lock):
        _held.enter_context(get() or contextlib.nullcontext())


def _after_fork() -> None:
    _held.pop_all().close()  # another thread may begin a fork as soon as the locks are free


if hasattr(os, "register_at_fork"):
    # These modules take a lock before a fork, which a holder of NO_FORK may need. Ours must be taken first,
    # so our hook must be registered last.
    for _module in ("logging", "concurrent.futures.thread", "filelock"):
        importlib.import_module(_module)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def loader_workers() -> int:
    """Return the number of workers of torch's DataLoader if this process is one of them, or else 0."""
    loader = sys.modules.get("torch.utils.data")
    info = getattr(loader, "get_worker_info", lambda: None)()  # another thread may still be importing it
    return info.num_workers if info else 0


def cpu_quota(root: Path = Path("/")) -> int:
    """Return the whole CPUs that the tightest cgroup around this process allows, or `sys.maxsize`."""

    def read(path: Path) -> str:
        return path.read_text() if os.access(path, os.R_OK) else ""

    cpus = sys.maxsize
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # v1, or v2
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            match " ".join(read(mount / folder / name) for name in files).split():
                case [quota, period] if quota.isdecimal():  # "max" and "-1" mean none
                    cpus = min(cpus, int(quota) // int(period))
    return cpus


@functools.cache
def _thread_limits(process: int) -> tuple[int, int, int]:
    """Return (CPU quota, threads asked for, ranks on this node), read once in each process. 0 is unset."""
    asked, ranks = (os.environ.get(name, "") for name in ("RAYON_NUM_THREADS", "LOCAL_WORLD_SIZE"))
    return cpu_quota(), int(asked) if asked.isdecimal() else 0, int(ranks) if ranks.isdecimal() else 0


def thread_count() -> int:
    """Return how many threads may work at once: RAYON_NUM_THREADS, or this process's share of the CPUs."""
    # The spellings of "no" that the tokenizers library accepts.
    if os.environ.get("TOKENIZERS_PARALLELISM", "true").lower() in ("", "off", "false", "f", "no", "n", "0"):
        return 1
    quota, asked, ranks = _thread_limits(os.getpid())
    cpus = min(
        quota, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, min(asked, cpus) or cpus // (ranks or 1) // (loader_workers() or 1))


def ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """Yield `items`, while a thread computes up to `depth` of them in advance. No item may be None."""
    thread = ThreadPoolExecutor(1, "hf_dnatok-prefetch")
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
