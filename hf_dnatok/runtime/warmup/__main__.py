"""The process that `background.Process` starts. It reads its job from standard input, and fills the cache.

It is run by its path, so that it can skip the package's `__init__`, which loads transformers.
"""

import contextlib
import gc
import json
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable
from pathlib import Path

_WORK_SECONDS, _SAMPLE_SECONDS = 0.15, 0.03  # how often the parent's load is sampled, and for how long
_REST = 6  # seconds for each one of work, which keeps the parent's loss under a tenth


def fill(definitions: Iterable[tuple[str, int]], *, everything: bool) -> None:
    """Cache the tables and kernels of each (tokenizer.json, overlap), and with `everything` all kernels."""
    from hf_dnatok.compiler.definition import Definition
    from hf_dnatok.runtime import background, cache, gate, jit
    from hf_dnatok.runtime.table_cache import build_tables, stored_tables, structure
    from hf_dnatok.runtime.warmup.tokenizer_calls import encode_all_ways, pad_and_decode, sample_definitions

    cache.write(background.LOCK, b"")  # to fail now, and with a reason, if the cache cannot be written
    samples = [(definition, 0) for definition in sample_definitions()] if everything else []
    for text, overlap in [*definitions, *samples]:
        definition = Definition(text)
        tables = stored_tables(definition, overlap) or build_tables(definition, overlap, keep=True)
        if not isinstance(tables, str):
            encode_all_ways(text, overlap)
            gate.put_marks(gate.ANY_MARK, structure(tables))
    pad_and_decode()
    gate.put_marks(gate.LISTS_MARK)
    if everything:
        from hf_dnatok.runtime.warmup.feature_calls import use_everything

        use_everything()
    if jit.why_uncached:
        raise RuntimeError(f"nothing can be cached, as {jit.why_uncached}")


def _exit_with(parent: int, owner: int) -> None:
    with contextlib.suppress(OSError):
        while os.getppid() == parent or owner != parent:
            os.kill(owner, 0)  # signal 0 only tests that the process exists
            time.sleep(0.05)
    os._exit(1)


def rest_if_busy(parent_clock: Callable[[], float], cpus: int, worked: float) -> None:
    """Sleep if the parent is using every CPU. On two, `nice` alone still slows Rust's threads 1.6x."""
    used, began = parent_clock(), time.monotonic()
    time.sleep(_SAMPLE_SECONDS)
    if parent_clock() - used > (cpus - 0.85) * (time.monotonic() - began):
        time.sleep(_REST * worked)


def _give_way_to(parent: int) -> None:
    """Call `rest_if_busy` after every `_WORK_SECONDS` of CPU time."""
    began = time.process_time()

    def pause(*_: object) -> None:
        nonlocal began
        cpus, worked = len(os.sched_getaffinity(0)), time.process_time() - began
        with contextlib.suppress(OSError):
            rest_if_busy(lambda: time.clock_gettime(~parent << 3 | 2), cpus, worked)  # clock_getcpuclockid
        began = time.process_time()

    signal.signal(signal.SIGPROF, pause)
    signal.setitimer(signal.ITIMER_PROF, _WORK_SECONDS, _WORK_SECONDS)


def main() -> None:
    job = json.load(sys.stdin)
    os.environ.update(HF_DNATOK_WAIT="1", OPENBLAS_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    if os.name == "posix":
        with contextlib.suppress(OSError):
            os.nice(job["niceness"])
        threading.Thread(target=_exit_with, args=[job["parent"], job["owner"]], daemon=True).start()
    if job["niceness"] and sys.platform == "linux":
        _give_way_to(job["parent"])
    gc.disable()  # it would take a seventh of the time
    sys.path[:] = job["path"]
    package = sys.modules["hf_dnatok"] = types.ModuleType("hf_dnatok")
    package.__path__ = [str(Path(__file__).parents[2])]

    from hf_dnatok.runtime import background, cache, jit

    jit.filling_cache = True
    try:  # the timeout outlasts another process's test of the lock
        with contextlib.nullcontext() if job["everything"] else cache.lock(background.LOCK).acquire(0.2):
            fill(job["definitions"], everything=job["everything"])
    except TimeoutError:
        os._exit(background.BUSY)
    os._exit(0)


if __name__ == "__main__":
    main()
