"""CuPy on an emulated machine. Arrays are real CuPy arrays in host memory; calls into CUDA are replaced."""

import ctypes
import functools
import hashlib
import itertools
import os
import subprocess
import weakref
import zlib
from pathlib import Path
from types import SimpleNamespace

import cupy
import cupyx
import numpy as np
from cupyx.jit import _builtin_funcs

from hf_dnatok.runtime import cache
from tests.cuda.machine import bytes_at

HEADER = Path(__file__).with_name("device.h").read_text()
FUNCTIONS = "zeros ones full arange concatenate count_nonzero flatnonzero maximum minimum searchsorted where"
METHODS = "any astype copy cumsum fill max min nonzero sum __setitem__ __iadd__ __isub__ __invert__"
OPERATORS = "add radd sub rsub mul rmul and or eq ne lt le gt ge"
_WATCHED_BYTES = 1 << 26  # larger arrays are not checked for writes


@functools.cache
def built(code, name):
    """Compile a kernel's C++ for the host with g++, and return its launcher."""
    source = f"""{HEADER}{code}
        extern "C" int run(unsigned grid, unsigned block, long long *cells, unsigned count, unsigned seed) {{
          return launch({name}, grid, block, cells, count, seed);
        }}"""
    library = cache.folder().with_name("hf_dnatok-emulator")
    library /= hashlib.sha256(source.encode()).hexdigest() + ".so"
    if not library.exists():
        draft = library.with_suffix(f".{os.getpid()}")
        library.parent.mkdir(parents=True, exist_ok=True)
        command = ["g++", "-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-xc++", "-"]
        subprocess.run([*command, "-o", draft], input=source, text=True, check=True)
        draft.replace(library)
    return ctypes.PyDLL(library).run


def contents(array):
    """Return a NumPy view of an emulated array's memory."""
    if not array.size:
        return np.empty(array.shape, array.dtype)
    memory = array.data.mem
    data = bytes_at(memory.ptr, memory.size)
    return np.ndarray(array.shape, array.dtype, data, array.data.ptr - memory.ptr, array.strides)


def _blocks(arrays):
    return [array.data.mem.ptr for array in arrays if array.size]


def _checksum(array):
    return zlib.crc32(contents(array)) if 0 < array.nbytes < _WATCHED_BYTES else 0


def _overlap(a, b):
    return a.size and b.size and a.data.ptr < b.data.ptr + b.nbytes and b.data.ptr < a.data.ptr + a.nbytes


class EmulatedCupy:
    def __init__(self, machine):
        self.machine, self._seeds = machine, itertools.count(1)

    def install(self, patch):
        machine, cuda, array = self.machine, cupy.cuda, cupy.ndarray
        patch(_builtin_funcs, "cupy", SimpleNamespace(**vars(cupy)))  # the translator needs the real ufuncs
        patch(cuda.runtime, "getDevice", machine.device)
        patch(cuda.runtime, "setDevice", machine.select)
        patch(cuda.runtime, "getDeviceProperties", lambda index: {"name": b"Emulated GPU"})
        patch(cuda.driver, "ctxGetCurrent", lambda: machine.thread.bound is not None)
        patch(cuda, "get_current_stream", self.stream)
        patch(cuda, "Stream", SimpleNamespace(from_external=self.external_stream))
        patch(cupy, "RawKernel", self.raw_kernel)
        patch(cupy, "asarray", self.asarray)
        patch(cupy, "copyto", self.copyto)
        patch(cupyx, "empty_pinned", self.empty_pinned)
        for name in FUNCTIONS.split():
            patch(cupy, name, self.lifted(getattr(np, name)))
        for name in (*METHODS.split(), *(f"__{name}__" for name in OPERATORS.split())):
            patch(array, name, self.lifted(getattr(np.ndarray, name), name in ("fill", "__setitem__")))
        for name in ("tolist", "tobytes", "item", "__bool__", "__int__"):
            patch(array, name, lambda array, name=name: getattr(self.get(array), name)())
        ravel = array.ravel
        patch(array, "ravel", lambda array: ravel(array if array.flags.c_contiguous else array.copy()))
        patch(array, "get", lambda array, out=None: self.get(array, out))
        patch(array, "set", lambda array, source, stream: self.set(array, source, stream))
        patch(array, "__getitem__", self.indexer(array.__getitem__))
        patch(array, "__cuda_array_interface__", None)
        patch(array, "__dlpack_device__", lambda array: (2, array.device.id))

    def stream(self):
        index = self.machine.device()
        entered = [stream for stream in self.machine.thread.cupy_streams if stream.index == index]
        return entered[-1] if entered else self.machine.stream(index)

    def external_stream(self, stream):
        return self.machine.stream(self.machine.device(), stream.__cuda_stream__()[1])

    def allocate(self, size):
        """Allocate emulated device memory, in place of CuPy's pool."""
        index = self.machine.use_device()
        memory = self.machine.allocate(size, self.stream(), "cupy")
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(memory.ctypes.data, size, memory, index), 0)

    def access(self, reads=(), writes=()):
        self.machine.use_device()
        self.machine.access(self.stream(), _blocks(reads), _blocks(writes))

    def on_device(self, value):
        if isinstance(value, tuple):
            return tuple(map(self.on_device, value))
        if not isinstance(value, np.ndarray | np.generic):
            return value
        array = cupy.ndarray(value.shape, value.dtype)
        contents(array)[...] = value
        self.access(writes=[array])
        return array

    def asarray(self, value):
        if isinstance(value, cupy.ndarray):
            return value
        if isinstance(value, np.ndarray):
            self.machine.uploads += value.size > 0
            self.machine.spend("byte", value.nbytes)
            return self.on_device(value)
        storage, size = value.untyped_storage(), value.element_size()  # a tensor, whose memory is shared
        memory = cupy.cuda.UnownedMemory(storage.data_ptr(), storage.nbytes(), value, value.device.index)
        start = cupy.cuda.MemoryPointer(memory, value.storage_offset() * size)
        dtype = str(value.dtype).removeprefix("torch.")
        return cupy.ndarray(tuple(value.shape), dtype, start, tuple(size * s for s in value.stride()))

    def empty_pinned(self, size, dtype):
        self.machine.use_device()
        array = np.empty(size, dtype)
        self.machine.pinned.add(array.ctypes.data)
        weakref.finalize(array, self.machine.pinned.discard, array.ctypes.data)
        return array

    def copyto(self, target, source):
        self.access([source], [target])
        contents(target)[...] = contents(source)

    def set(self, array, source, stream):
        """Copy from a slice of pinned memory, which must then live until the host has waited."""
        machine = self.machine
        assert source.base.ctypes.data in machine.pinned
        assert stream is self.stream()
        self.access(writes=[array])
        contents(array)[...] = source
        machine.uploads += 1
        machine.spend("byte", source.nbytes)

        def freed(tick=stream.clock[stream]):
            if machine.seen.get(stream, 0) < tick and not machine.interrupted:
                machine.faults.append("pinned memory was freed during a copy from it")

        weakref.finalize(source.base, freed)

    def get(self, array, out=None):
        if array.size:  # CuPy returns early, without waiting
            self.access([array])
            self.stream().synchronize()
            self.machine.spend("byte", array.nbytes)
            self.machine.downloads.append(out is not None and out.ctypes.data in self.machine.pinned)
        if out is None:
            return contents(array).copy()
        out[...] = contents(array)
        return out

    def lifted(self, function, writes_first=False):
        """Wrap a NumPy function to work on emulated arrays, and record what it reads and writes."""

        def bare(value, arrays):
            if isinstance(value, tuple | list):
                return type(value)(bare(item, arrays) for item in value)
            assert not isinstance(value, np.ndarray), "a host array in an operation on the device"
            if not isinstance(value, cupy.ndarray):
                return value
            arrays.append(value)
            return contents(value)

        def call(*args, **kwargs):
            arrays = []
            plain = bare(args, arrays)
            result = function(*plain, **{key: bare(value, arrays) for key, value in kwargs.items()})
            in_place = bool(plain) and result is plain[0]
            self.machine.operations += 1
            self.access(arrays, [kwargs["out"]] if "out" in kwargs else arrays[: writes_first or in_place])
            if function.__name__ in ("nonzero", "flatnonzero"):  # their size depends on the values
                self.stream().synchronize()
            return args[0] if in_place else self.on_device(result)

        return call

    def indexer(self, views):
        gathers = self.lifted(np.ndarray.__getitem__)

        def get_item(array, index):
            parts = index if isinstance(index, tuple) else (index,)
            fancy = any(isinstance(part, cupy.ndarray | np.ndarray | list) for part in parts)
            return (gathers if fancy else views)(array, index)

        return get_item

    def raw_kernel(self, code, name, options):
        def compile():
            if self.machine.compiler_broken:
                raise RuntimeError("Failed to find CUDA headers.")
            self.machine.use_device()
            self.machine.sources.add((code, name, options))

        launch = functools.partial(self.launch, built(code, name), name.removeprefix("launch_"))
        launch.compile = compile
        return launch

    def launch(self, run, name, grid, block, arguments):
        arrays = [argument for argument in arguments if isinstance(argument, cupy.ndarray)]
        assert all(array.flags.c_contiguous and array.data.ptr % array.itemsize == 0 for array in arrays)
        cells = b"".join(  # a scalar that is too narrow for its parameter is followed by rubbish
            np.array(a.data.ptr if isinstance(a, cupy.ndarray) else a).tobytes().ljust(8, b"\x55")
            for a in arguments
        )
        before = list(map(_checksum, arrays))
        failure = run(*grid, *block, cells, len(arguments), next(self._seeds))
        assert not failure, f"{name} {'went out of bounds' if failure == 1 else 'got wrong arguments'}"
        changed = [i for i, array in enumerate(arrays) if _checksum(array) != before[i]]
        for i in changed:
            others = arrays[:i] + arrays[i + 1 :]
            assert not any(_overlap(arrays[i], other) for other in others), "__restrict__ is broken"
            if name in self.machine.corrupted and self.machine.corrupted[name] == arrays[i].dtype:
                contents(arrays[i])[...] ^= 1
        self.access(arrays, [arrays[i] for i in changed])
        self.machine.launched.append(name)
        self.machine.spend("launch")
