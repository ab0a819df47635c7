"""How many threads may work, and what makes it safe to fork beside threads."""

import contextlib
import functools
import gc
import importlib
import os
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

# Held while importing or compiling. A fork waits for it, since the child could never finish either.
NO_FORK = threading.RLock()
_held: list[Any] = []  # during a fork


@functools.cache
def imported(name: str) -> Any:
    """A module that is imported on first use, at a moment when no thread forks."""
    with NO_FORK:
        return importlib.import_module(name)


def loader_workers() -> int:
    """In a worker of torch's DataLoader, how many workers that has. Elsewhere 0."""
    loader = sys.modules.get("torch.utils.data._utils.worker")
    info = getattr(loader, "get_worker_info", lambda: None)()  # another thread may still be importing it
    return info.num_workers if info else 0


def thread_count() -> int:
    """How many threads may work at once: this process's share of its CPUs, or 1 if parallelism is off."""
    # The spellings of "no" that the tokenizers library accepts.
    if os.environ.get("TOKENIZERS_PARALLELISM", "true").lower() in ("", "off", "false", "f", "no", "n", "0"):
        return 1
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cpus // (loader_workers() or 1))


def _before_fork() -> None:
    """Also wait for other code that is using Numba, or the child could never compile."""
    NO_FORK.acquire()
    numba_lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if numba_lock:
        numba_lock.acquire()
        _held.append(numba_lock)


def _after_fork() -> None:
    while _held:
        _held.pop().release()
    NO_FORK.release()


if hasattr(os, "register_at_fork"):
    # These lock before a fork, and a holder of NO_FORK uses them. The last to register is the first to lock.
    for _module in ("logging", "concurrent.futures.thread", "filelock"):
        importlib.import_module(_module)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def always_wait() -> bool:
    """Whether the user wants every call on the kernels, however long they take to compile."""
    return os.environ.get("HF_DNATOK_WAIT") == "1"


@functools.cache
def announce_wait() -> None:
    if not always_wait() and sys.stderr:
        print(
            "hf_dnatok: compiling, which takes a few seconds. `hf-dnatok compile` does it ahead of time.",
            file=sys.stderr,
        )


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Hold off forks, and the garbage collector, which would take 15 to 50% of the time with Numba."""
    with NO_FORK:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


T = TypeVar("T")


def ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """`items`, which are never None, of which a thread computes up to `depth` in advance."""
    thread = ThreadPoolExecutor(1, "hf_dnatok-prefetch")
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
