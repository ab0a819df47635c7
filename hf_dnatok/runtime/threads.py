"""Count the threads that may work, and keep forks safe while other threads import or compile."""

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

from hf_dnatok.runtime.numba_internals import compiler_lock

# Held while importing or compiling. A fork waits for it, since the child would inherit locks that stay held.
NO_FORK = threading.RLock()
_held: list[Any] = []  # the locks that a fork in progress has taken


@functools.cache
def imported(name: str) -> Any:
    """Import a module on first use, and block forks meanwhile."""
    with NO_FORK:
        return importlib.import_module(name)


def loader_workers() -> int:
    """Return the number of workers of torch's DataLoader if this process is one of them, or else 0."""
    loader = sys.modules.get("torch.utils.data")
    info = getattr(loader, "get_worker_info", lambda: None)()  # another thread may still be importing it
    return info.num_workers if info else 0


def thread_count() -> int:
    """Return how many threads may work at once: this process's share of the CPUs, or 1 if that is off."""
    # The spellings of "no" that the tokenizers library accepts.
    if os.environ.get("TOKENIZERS_PARALLELISM", "true").lower() in ("", "off", "false", "f", "no", "n", "0"):
        return 1
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cpus // (loader_workers() or 1))


def _before_fork() -> None:
    NO_FORK.acquire()
    _held.append(NO_FORK)
    if lock := compiler_lock():  # if the user's own code held it, the child could never load a kernel
        lock.acquire()
        _held.append(lock)


def _after_fork() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


if hasattr(os, "register_at_fork"):
    # These modules take a lock before a fork, which a holder of NO_FORK may need. Ours must be taken first,
    # so our hook must be registered last.
    for _module in ("logging", "concurrent.futures.thread", "filelock"):
        importlib.import_module(_module)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def always_wait() -> bool:
    """Return whether the user wants every call on the kernels, however long they take to compile."""
    return os.environ.get("HF_DNATOK_WAIT") == "1"


@functools.cache
def announce_wait() -> None:
    """Say on stderr, once in a process, that a call is waiting for the compiler."""
    if not always_wait() and sys.stderr:
        print(
            "hf_dnatok: compiling, which takes a few seconds. `hf-dnatok compile` does it ahead of time.",
            file=sys.stderr,
        )


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Block forks, and pause garbage collection, which would take 15 to 50% of Numba's time."""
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
    """Yield `items`, while a thread computes up to `depth` of them in advance. No item may be None."""
    thread = ThreadPoolExecutor(1, "hf_dnatok-prefetch")
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
