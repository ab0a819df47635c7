"""How many threads may work, and what makes it safe to fork beside threads."""

import functools
import importlib
import os
import sys
import threading
from typing import Any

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
