"""The CPU engine: serial Numba kernels, on threads that claim items from a shared counter."""

import functools
import mmap
import types
import weakref
from typing import Any

import numpy as np

from hf_dnatok.engines.base import Engine, Function, Geometry, Rebuilder
from hf_dnatok.engines.pointers import entry_of, on_stack
from hf_dnatok.engines.vectors import INSTRUCTIONS, has_vectors
from hf_dnatok.engines.workers import WORKERS, run_job
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.simd import BLOCK
from hf_dnatok.runtime import threads
from hf_dnatok.runtime.jit import Deferred, inlined, jit

LANES = 12  # 8 are a tenth slower on a table that misses the L2 cache, and 16 run out of registers
# A multiple of every usual k-mer size and repeat period, so that a guessed frame is mostly right.
GEOMETRY = Geometry(chunk=15360, warm=60, patience=3, block=8192)
_WORK_PER_THREAD = 32 << 10  # bytes; waking a thread takes about as long as encoding this many
_SMALL_BYTES = 64 << 10  # malloc reuses smaller blocks by itself
_LARGE_BYTES = 30 << 20  # from here Arrow's pool is used, whose import a short script should not wait for
_HUGE_BYTES = 1 << 30  # no pool should keep more
_POOL_BYTES, _POOL_BLOCKS = 96 << 20, 32


def cpu_rebuilder(vectors: bool | Deferred) -> Rebuilder:
    """Return what compiles kernels for the CPU, in the vector form or the scalar one."""
    return Rebuilder(inlined, INSTRUCTIONS, WIDTH=1, LANES=LANES, VECTORS=vectors)


# A deferred constant is no part of the key of cached code. So a processor with vectors still finds the
# portable code that `hf-dnatok compile` left, which has the scalar form and takes the same arguments.
for_cpu = cpu_rebuilder(Deferred(has_vectors))
_kernel: Any = None  # `_driver` gives each copy of `_drive` its own


def _drive(seats: int, workers: int, items: int, team: int, *arguments: Any) -> bool:
    """Run `_kernel` over all items on a team of threads. Return False if it raised."""
    job = on_stack((entry_of(_kernel, arguments), on_stack(arguments), items, team, 0, 0, 0))
    return run_job(job, seats, workers)


@functools.cache
def _driver(kernel: Function, rebuilder: Rebuilder = for_cpu) -> Any:
    """Return a compiled copy of `_drive` for `kernel`."""
    drive = types.FunctionType(_drive.__code__, globals() | {"_kernel": rebuilder(kernel)})
    drive.__qualname__ = f"drive_{kernel.__name__}"
    return jit(drive)


class BlockPool:
    """Reuses the memory of arrays that have died.

    malloc may return each batch's memory to the system, and the page faults of the next then triple its time.
    The pool has no lock, which a fork could inherit, and no finalizer, which would swallow Ctrl-C.
    """

    def __init__(self) -> None:
        # Oldest first: each block, with a weak reference to the view that was lent, by that reference's id.
        self._loans: dict[int, tuple[Array, weakref.ref[Array]]] = {}

    def empty(self, nbytes: int, dtype: Any) -> Array:
        """Return a flat array, whose memory is not lent again while it or any view of it is alive."""
        for key, (block, lent) in reversed(self._loans.copy().items()):
            fits = lent() is None and nbytes <= len(block) <= 2 * nbytes
            if fits and self._loans.pop(key, None) is not None:  # if two threads find it, one gets it
                break
        else:
            block = np.empty(nbytes + nbytes // 8, np.uint8)  # the next batch may be a little larger
            block = block[-block.ctypes.data % BLOCK :]  # so that no vector lies in two cache lines
            self._make_room(len(block))
        view = block[:nbytes]
        lent = weakref.ref(view)
        self._loans[id(lent)] = block, lent
        return np.frombuffer(view.data, dtype)  # NumPy would make a view of `view` refer to `block` instead

    def _make_room(self, nbytes: int) -> None:
        """Forget the oldest blocks. One that is still lent is then freed with its array, like any other."""
        for count, (key, (block, _)) in enumerate(reversed(self._loans.copy().items()), 2):
            nbytes += len(block)
            if nbytes > _POOL_BYTES or count > _POOL_BLOCKS:
                self._loans.pop(key, None)


_POOL = BlockPool()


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
        if not _driver(kernel)(*WORKERS.hire(team - 1), items, team, *arguments):
            raise RuntimeError(f"the kernel {kernel.__name__} raised")  # possible with NUMBA_BOUNDSCHECK

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def empty(self, size: int, dtype: Any, *, sparse: bool = False) -> Array:
        if size < _SMALL_BYTES // 8 or (nbytes := size * np.dtype(dtype).itemsize) < _SMALL_BYTES:
            return np.empty(size, dtype)
        if nbytes < _LARGE_BYTES:
            return _POOL.empty(nbytes, dtype)
        if sparse and nbytes >= 2 * _LARGE_BYTES:  # huge pages would take memory that is never used
            return np.frombuffer(mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY), dtype)
        if nbytes <= _HUGE_BYTES:
            return np.frombuffer(threads.imported("pyarrow").allocate_buffer(nbytes), dtype)
        return np.empty(size, dtype)


CPU = CpuEngine()
