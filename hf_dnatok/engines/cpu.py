"""The CPU engine: serial Numba kernels, on threads that claim items from a shared counter.

Numba's own `prange` is no use here, because it aborts in forked workers and under two calling threads.
"""

import functools
import mmap
import time
import types
from typing import Any

import numpy as np

from hf_dnatok.engines import threads
from hf_dnatok.engines.base import Engine, Function, Geometry, Rebuilder
from hf_dnatok.engines.jit import inlined, intrinsic, jit
from hf_dnatok.kernels.formats import Array

LANES = 12  # 8 are a tenth slower on a table that misses the L2 cache, and 16 run out of registers
# A multiple of every usual k-mer size and repeat period, so that a guessed frame is mostly right.
GEOMETRY = Geometry(chunk=15360, warm=60, patience=3, block=8192)
_WORK_PER_THREAD = 96 << 10  # waking a thread takes as long as about this many bytes
_CLAIMS_PER_THREAD = 12
_SPINS = 200_000  # about 50 us
_LARGE_BYTES = 30 << 20  # from about here, malloc maps new pages for every block
_MOST_POOLED_BYTES = 1 << 30
_CLAIMED, _DONE = 0, 8  # in a launch's progress, on separate cache lines


@intrinsic
def _fetch_add(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    from numba import int64

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [arguments[1]]), arguments[2], "seq_cst")

    return int64(array, int64, int64), generate


_kernel: Any = None  # each copy of `_drive` has its own


def _drive(progress: Array, items: int, claim: int, thread: int, *arguments: Any) -> bool:
    """Work until no item is left. Thread 0 then waits briefly, and says whether all are done."""
    first = _fetch_add(progress, _CLAIMED, claim)
    while first < items:
        last = min(first + claim, items)
        _kernel(first, last, thread, *arguments)
        _fetch_add(progress, _DONE, last - first)
        first = _fetch_add(progress, _CLAIMED, claim)
    for _ in range(_SPINS if thread == 0 else 0):  # noqa: SIM110 (Numba has no generator expressions)
        if _fetch_add(progress, _DONE, 0) == items:
            return True
    return False


# Without reference counts, threads do not contend for the arrays that they share.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
for_cpu = Rebuilder(functools.partial(inlined, **_OPTIONS), WIDTH=1, LANES=LANES)


@functools.cache
def _driver(kernel: Function) -> Any:
    drive = types.FunctionType(_drive.__code__, globals() | {"_kernel": for_cpu(kernel)})
    drive.__qualname__ = f"drive_{kernel.__name__}"
    return jit(drive, **_OPTIONS)


def _assist(errors: list[BaseException], drive: Any, *arguments: Any) -> None:
    try:
        drive(*arguments)
    except BaseException as error:  # noqa: BLE001 (the caller's thread raises it)
        errors.append(error)


class CpuEngine(Engine):
    name = "cpu"
    xp = np
    lanes = LANES

    def __init__(self, geometry: Geometry = GEOMETRY) -> None:
        self.geometry = geometry

    def team(self, items: int, work: int) -> int:
        useful = min(items, work // _WORK_PER_THREAD)
        return min(useful, threads.thread_count()) if useful > 1 else 1

    def launch(self, kernel: Function, items: int, team: int, *arguments: Any) -> None:
        drive, progress = _driver(kernel), np.zeros(16, np.int64)
        if team == 1:
            drive(progress, items, max(items, 1), 0, *arguments)
            return
        drive(progress, 0, 0, 1, *arguments)  # compile here, where the caller may hold NO_FORK
        claim = -(-items // (team * _CLAIMS_PER_THREAD))
        errors: list[BaseException] = []
        threads.start(
            _assist,
            [(errors, drive, progress, items, claim, thread, *arguments) for thread in range(1, team)],
        )
        # Only claimed items are waited for, so a worker that wakes late costs nothing.
        while not drive(progress, items, claim, 0, *arguments):
            if errors:
                raise RuntimeError(f"{kernel.__name__} failed on a worker thread") from errors[0]
            time.sleep(0)

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def empty(self, size: int, dtype: Any, *, sparse: bool = False) -> Array:
        if size >= _LARGE_BYTES // 8 and (nbytes := size * np.dtype(dtype).itemsize) >= _LARGE_BYTES:
            if sparse and nbytes >= 2 * _LARGE_BYTES:  # huge pages would take memory that is never used
                return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), dtype)
            if nbytes <= _MOST_POOLED_BYTES:  # page faults would take as long as the kernels
                return np.frombuffer(threads.imported("pyarrow").allocate_buffer(nbytes), dtype)
        return np.empty(size, dtype)


CPU = CpuEngine()
