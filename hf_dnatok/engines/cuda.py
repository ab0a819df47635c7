"""The CUDA engine: memory, streams and launches, through CuPy. Importing this module needs no GPU."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import driver, runtime
from cupy.cuda.compiler import CompileException

from hf_dnatok.engines.base import GPU_GEOMETRY, DeviceError, Engine, Function, Geometry, Tables
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.tensors import loaded_torch, pack, packed_offsets, packed_size
from hf_dnatok.engines.translation import THREADS_PER_BLOCK, threads_per_item, translate
from hf_dnatok.kernels.fields import Array
from hf_dnatok.runtime.threads import shielded

_SCRATCH_THREADS = 1 << 16  # each has about 3 KB of scratch
_THREADS = 1 << 20
_OUT_OF_MEMORY = 2  # the status, in both the runtime and the driver


class _TorchMemory(cupy.cuda.UnownedMemory):
    tensor: Any  # the owner of the memory, which `to_tensors` makes views of


class _Stream:
    """Presents a raw stream handle through the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@contextlib.contextmanager
def _selected(index: int) -> Iterator[None]:
    """Select a GPU. Unlike `cupy.cuda.Device`, open no context on the previous GPU when leaving."""
    before, in_use = runtime.getDevice(), driver.ctxGetCurrent()
    runtime.setDevice(index)
    try:
        yield
    finally:
        if in_use:
            runtime.setDevice(before)


@contextlib.contextmanager
def _ordered_with(own: Any, other: Any) -> Iterator[None]:
    """Order the block's work on stream `other` after earlier work on `own`, and before its later work."""
    other.wait_event(own.record())
    try:
        yield
    finally:
        own.wait_event(other.record())


def _failure(error: Exception, what: str) -> Exception:
    """Return the exception to raise for one of CuPy's. A lack of memory may pass, so it is no DeviceError."""
    kind = MemoryError if getattr(error, "status", None) == _OUT_OF_MEMORY else DeviceError
    return kind(f"CuPy {what}: {error}")


def _flatten(arguments: Sequence[Any], values: list[Any]) -> tuple[Any, ...]:
    """Append the entry point's parameters for `arguments` to `values`. Return the signature to translate."""
    signature: list[Any] = []
    for argument in arguments:
        if isinstance(argument, cupy.ndarray):
            values += (argument, *argument.shape)
            signature.append((argument.dtype, argument.ndim))
        elif isinstance(argument, tuple):
            signature.append((type(argument), _flatten(argument, values)))
        else:
            values.append(argument)
            signature.append(type(argument))
    return tuple(signature)


class CudaEngine(Engine):
    """The engine of one GPU."""

    xp = cupy
    lanes = 1
    on_host = False

    def __init__(self, index: int, geometry: Geometry = GPU_GEOMETRY) -> None:
        self.index, self.name, self.geometry = index, f"cuda:{index}", geometry
        self._tables: dict[int, Array] = {}
        self._functions: dict[tuple[Any, ...], Any] = {}
        null = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(0, 0, None, index), 0)
        self._null_array = functools.cache(functools.partial(cupy.ndarray, memptr=null))
        self.nothing = functools.partial(self._null_array, (0,))

    @contextlib.contextmanager
    def session(self, *, cupy_input: bool = False, cupy_output: bool = False) -> Iterator[Engine]:
        """Select the device, with torch's current stream and allocator if it is loaded, or else CuPy's."""
        torch = loaded_torch()
        try:
            if not torch:
                with _selected(self.index):
                    yield self
                return
            with torch.cuda.device(self.index):
                # 0 is the legacy stream to torch, but CuPy can be set to read it as each thread's own.
                handle = torch.cuda.current_stream(self.index).cuda_stream or runtime.streamLegacy
                own = cupy.cuda.get_current_stream()
                allocator = cupy.cuda.using_allocator(functools.partial(self._allocate, torch))
                if (own.ptr or runtime.streamLegacy) == handle:
                    with allocator:
                        yield self
                elif cupy_output:  # torch would reuse its memory without waiting for CuPy's stream
                    yield self
                else:
                    with (
                        cupy.cuda.Stream.from_external(_Stream(handle)) as stream,
                        _ordered_with(own, stream) if cupy_input else contextlib.nullcontext(),
                        allocator,
                    ):
                        yield self
        except (runtime.CUDARuntimeError, driver.CUDADriverError, CompileException) as error:
            raise _failure(error, f"failed on {self.name}") from error

    def _allocate(self, torch: Any, size: int) -> Any:
        tensor = torch.empty(size, dtype=torch.uint8, device=self.name)
        memory = _TorchMemory(tensor.data_ptr(), size, tensor, self.index)
        memory.tensor = tensor
        return cupy.cuda.MemoryPointer(memory, 0)

    def empty(self, size: int, dtype: Any, *, sparse: bool = False) -> Array:
        return cupy.ndarray(size, dtype) if size else self.nothing(dtype)

    def matrix(self, rows: int, columns: int, dtype: Any) -> Array:
        return cupy.ndarray((rows, columns), dtype) if rows else self._null_array((0, columns), dtype)

    def signal(self) -> Array:
        return self.nothing(np.int64)

    def may_be_set(self, signal: Array) -> bool:
        return True

    def team(self, items: int, work: int) -> int:
        return min(-(-max(items, 1) // THREADS_PER_BLOCK) * THREADS_PER_BLOCK, _SCRATCH_THREADS)

    def launch(self, kernel: Function, items: int, team: int, *arguments: Any) -> None:
        self.bind(kernel, items, 0, *arguments, team=team)()

    def run(self, kernel: Function, items: int, work: int, *arguments: Any) -> None:
        self.bind(kernel, items, work, *arguments)()

    def bind(
        self, kernel: Function, items: int, work: int, *arguments: Any, team: int = 0
    ) -> Callable[[], None]:
        if not items:
            return lambda: None
        values = [int(items)]
        key = kernel, _flatten(arguments, values)
        function = self._functions.get(key) or self._functions.setdefault(key, self._compile(*key))
        threads = team or min(values[0] * threads_per_item(kernel), _THREADS)
        return functools.partial(function, (-(-threads // THREADS_PER_BLOCK),), (THREADS_PER_BLOCK,), values)

    @shielded
    def _compile(self, kernel: Function, signature: tuple[Any, ...]) -> Any:
        try:
            function = cupy.RawKernel(*translate(kernel, signature))
            with _selected(self.index):
                function.compile()
        except Exception as error:  # missing headers and libraries raise several kinds
            raise _failure(error, f"could not compile {kernel.__name__} for {self.name}") from error
        return function

    def staging(self, size: int) -> Array:
        return cupyx.empty_pinned(size, np.uint8) if size else np.empty(0, np.uint8)

    def upload(self, array: Array) -> Array:
        return cupy.asarray(array)  # through pinned memory, which CuPy keeps until the copy is done

    def upload_all(self, *arrays: Array) -> Sequence[Array]:
        staged = self.staging(packed_size(arrays))
        pack(arrays, staged)
        start = self.upload(staged).data
        return [cupy.ndarray(a.shape, a.dtype, start + offset) for a, offset in packed_offsets(arrays)]

    def send(self, staged: Array, target: Array) -> None:
        target.set(staged, cupy.cuda.get_current_stream())

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def download(self, array: Array) -> Array:
        return array.get()

    def download_all(self, *arrays: Array) -> Sequence[Array]:
        size = packed_size(arrays)
        block, staged, kept = self.empty(size, np.uint8), self.staging(size), CPU.empty(size, np.uint8)
        for array, offset in packed_offsets(arrays):
            cupy.copyto(cupy.ndarray(array.shape, array.dtype, block.data + offset), array)
        # The caller may keep the result for long, or fork with it, so it must not stay in pinned memory.
        kept[:] = block.get(out=staged)
        return [np.ndarray(a.shape, a.dtype, kept, offset) for a, offset in packed_offsets(arrays)]

    def resident(self, tables: Tables) -> Tables:
        return type(tables)(*[self._uploaded(t) if isinstance(t, np.ndarray) else t for t in tables])

    def _uploaded(self, table: Array) -> Array:
        if id(table) not in self._tables:
            copy = self.upload(table)
            self.wait()  # other streams will read it
            self._tables.setdefault(id(table), copy)
            weakref.finalize(table, self._tables.pop, id(table), None)
        return self._tables[id(table)]
