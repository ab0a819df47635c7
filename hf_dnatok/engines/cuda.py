"""The CUDA engine: the same kernels, translated by CuPy. Importing this module needs CuPy but no GPU."""

import contextlib
import functools
import inspect
import linecache
import sys
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import cupy
import cupyx
import numpy as np
from cupyx import jit

from hf_dnatok.engines.base import GPU_GEOMETRY, Engine, Function, Geometry, Rebuilder
from hf_dnatok.kernels import COOPERATIVE
from hf_dnatok.kernels.formats import Array

WARP = 32
BLOCK = 128
_SCRATCH_THREADS = 1 << 16  # each has about 3 KB of scratch
_THREADS = 1 << 20

# `cupyx.jit` takes no *args, so each kernel's entry point is written out.
_ENTRY = """\
def launch_{name}(items, {parameters}):
    thread = int64(jit.blockIdx.x) * int64(jit.blockDim.x) + int64(jit.threadIdx.x)
    for item in range(thread // {share}, items, int64(jit.gridDim.x) * int64(jit.blockDim.x) // {share}):
        kernel(item, item + 1, thread, {parameters})
"""


def _translate(function: Function, *, device: bool = True) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        return jit.rawkernel(mode="numpy", device=device)(function)  # that mode keeps integers 64-bit


_for_cuda = Rebuilder(_translate, WIDTH=WARP, LANES=1)


def _share(kernel: Function) -> int:
    return WARP if kernel in COOPERATIVE else 1


@functools.cache
def entry_point(kernel: Function) -> Any:
    """The `__global__` function that strides over the items of `kernel`."""
    parameters = ", ".join(list(inspect.signature(kernel).parameters)[3:])
    source = _ENTRY.format(name=kernel.__name__, parameters=parameters, share=_share(kernel))
    filename = f"<hf_dnatok {kernel.__name__}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    scope = {"__name__": __name__, "jit": jit, "int64": np.int64, "kernel": _for_cuda(kernel)}
    exec(compile(source, filename, "exec"), scope)
    return _translate(scope[f"launch_{kernel.__name__}"], device=False)  # type: ignore[arg-type]


class CudaEngine(Engine):
    xp = cupy
    lanes = 1

    def __init__(self, index: int, geometry: Geometry = GPU_GEOMETRY) -> None:
        self.index, self.name, self.geometry = index, f"cuda:{index}", geometry
        self._tables: dict[int, Array] = {}

    @contextlib.contextmanager
    def session(self) -> Iterator[Engine]:
        """Select the device and the caller's stream: torch's current one, or else CuPy's."""
        with cupy.cuda.Device(self.index):
            stream = cupy.cuda.get_current_stream()
            torch = sys.modules.get("torch")
            if (
                torch
                and torch.cuda.is_initialized()
                and (handle := torch.cuda.current_stream(self.index).cuda_stream)
            ):
                stream = cupy.cuda.Stream.from_external(_Stream(handle))
            with stream:
                yield self

    def team(self, items: int, work: int) -> int:
        return min(-(-max(items, 1) // BLOCK) * BLOCK, _SCRATCH_THREADS)

    def launch(self, kernel: Function, items: int, team: int, *arguments: Any) -> None:
        if items:
            entry_point(kernel)((-(-team // BLOCK),), (BLOCK,), (items, *arguments))

    def run(self, kernel: Function, items: int, work: int, *arguments: Any) -> None:
        self.launch(kernel, items, min(items * _share(kernel), _THREADS), *arguments)

    def upload(self, array: Array) -> Array:
        return cupy.asarray(array)

    def download(self, array: Array) -> Array:
        return array.get()

    def resident(self, table: Array) -> Array:
        if id(table) not in self._tables:
            copy = cupy.asarray(table)
            cupy.cuda.get_current_stream().synchronize()  # other streams will read it
            self._tables[id(table)] = copy
            weakref.finalize(table, self._tables.pop, id(table), None)
        return self._tables[id(table)]

    def pinned(self, size: int) -> Array:
        """Host bytes from CuPy's pinned pool, to be kept alive until their copy has finished."""
        return cupyx.empty_pinned(max(size, 1), np.uint8)[:size]

    def send(self, pinned: Array) -> Array:
        """Start copying pinned bytes to the device."""
        copy = cupy.empty(len(pinned), np.uint8)
        copy.set(pinned, stream=cupy.cuda.get_current_stream())
        return copy


class _Stream:
    """A stream's handle, in the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle
