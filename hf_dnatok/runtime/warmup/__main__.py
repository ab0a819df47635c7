"""The process that `startup.background` starts. It reads its job from standard input.

It is run by its path, so that it can do without the package's own import, which loads transformers.
"""

import contextlib
import functools
import gc
import json
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Callable
from pathlib import Path

_STINT, _GLANCE = 0.15, 0.03
_REST = 6  # seconds for each one of work, which keeps the parent's loss under a tenth


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)


def rest_if_busy(parent_clock: Callable[[], float], cpus: int, worked: float) -> None:
    """Stand back if the parent can use every CPU. On two, `nice` alone still slows Rust's threads 1.6x."""
    used, began = parent_clock(), time.monotonic()
    time.sleep(_GLANCE)
    if parent_clock() - used > (cpus - 0.85) * (time.monotonic() - began):
        time.sleep(_REST * worked)


def _give_way_to(parent: int) -> None:
    def pause(began: float, *_: object) -> None:
        with contextlib.suppress(OSError):
            rest_if_busy(parent_clock, len(os.sched_getaffinity(0)), time.process_time() - began)
        resume()

    def resume() -> None:
        signal.signal(signal.SIGPROF, functools.partial(pause, time.process_time()))
        signal.setitimer(signal.ITIMER_PROF, _STINT)

    parent_clock = functools.partial(time.clock_gettime, ~parent << 3 | 2)  # Linux's clock_getcpuclockid
    resume()


def main() -> None:
    job = json.load(sys.stdin)
    if os.name == "posix":
        with contextlib.suppress(OSError):
            os.nice(job["niceness"])
        threading.Thread(target=_end_with, args=[job["parent"]], daemon=True).start()
    if job["niceness"] and sys.platform == "linux":
        _give_way_to(job["parent"])
    gc.disable()  # a seventh of the time
    sys.path[:] = job["path"]
    package = sys.modules["hf_dnatok"] = types.ModuleType("hf_dnatok")
    package.__path__ = [str(Path(__file__).parents[2])]

    from hf_dnatok.runtime.warmup.jobs import run

    os._exit(run(job["definitions"], everything=job["everything"]))


if __name__ == "__main__":
    main()
