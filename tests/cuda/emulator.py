"""The CUDA engine without a GPU.

The C++ that CuPy makes of each kernel is built for the host and run one thread after another, last first.
Device arrays are NumPy's behind a wrapper that, like CuPy, refuses to mix with host arrays.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cupyx.jit import _compile, _cuda_typerules, _cuda_types

HEADER = Path(__file__).with_name("device.h").read_text()


def on_device(value):
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def bare(value):
    if isinstance(value, tuple | list):
        return type(value)(map(bare, value))
    assert not isinstance(value, np.ndarray), "a host array in an operation on the device"
    return value.array if isinstance(value, DeviceArray) else value


def lifted(function):
    return lambda *args, **kwargs: on_device(function(*bare(args), **{k: bare(v) for k, v in kwargs.items()}))


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, array):
        self.array = array

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return lifted(getattr(ufunc, method))(*args, **kwargs)

    def __getattr__(self, name):
        value = getattr(self.array, name)
        return lifted(value) if callable(value) else value

    def __getitem__(self, index):
        return on_device(self.array[bare(index)])

    def __setitem__(self, index, value):
        self.array[bare(index)] = bare(value)

    def __len__(self):
        return len(self.array)

    def __bool__(self):
        return bool(self.array)

    def __int__(self):
        return int(self.array)

    def __dlpack_device__(self):
        return 2, 0

    @property
    def data(self):
        return SimpleNamespace(ptr=self.array.ctypes.data)

    def get(self):
        return self.array.copy()

    def set(self, host, stream):
        self.array[...] = host


def _asarray(value):
    if isinstance(value, DeviceArray):
        return value
    return DeviceArray(value.copy() if isinstance(value, np.ndarray) else value.numpy())


class _Stream(contextlib.nullcontext):
    def synchronize(self):
        pass


cupy = SimpleNamespace(
    asarray=_asarray,
    empty=lambda shape, dtype: DeviceArray(np.full(shape, 0x55, dtype)),
    cuda=SimpleNamespace(Device=contextlib.nullcontext, get_current_stream=_Stream),
    **{
        name: lifted(getattr(np, name))
        for name in (
            "zeros",
            "ones",
            "arange",
            "concatenate",
            "count_nonzero",
            "flatnonzero",
            "maximum",
            "searchsorted",
        )
    },
)
cupyx = SimpleNamespace(empty_pinned=np.empty)


def cuda_type(argument):
    if not hasattr(argument, "flags") or np.isscalar(argument):
        return _cuda_typerules.get_ctype_from_scalar("numpy", argument)
    assert argument.flags.c_contiguous
    return _cuda_types.CArray(argument.dtype, argument.ndim, True, True)


def translate(entry, types):
    """What CuPy would hand to NVRTC."""
    return _compile.transpile(entry._func, ['extern "C"', "__global__"], "numpy", types, _cuda_types.void)


@functools.cache
def _build(entry, types):
    result = translate(entry, types)
    arguments = ", ".join(
        f"a + {3 * i}" if isinstance(t, _cuda_types.CArray) else f"a[{3 * i}]" for i, t in enumerate(types)
    )
    source = f"""{HEADER}{result.code.replace('#include "cupy/float16.cuh"', "")}
        extern "C" int run(unsigned grid, unsigned block, const long long *a) {{
          gridDim.x = grid, blockDim.x = block;
          try {{
            for (blockIdx.x = grid; blockIdx.x--;)
              for (threadIdx.x = block; threadIdx.x--;) {result.func_name}({arguments});
          }} catch (OutOfBounds) {{ return 1; }}
          return 0;
        }}"""
    library = Path(os.environ["HF_DNATOK_CACHE"], hashlib.sha256(source.encode()).hexdigest() + ".so")
    if not library.exists():
        draft = library.with_suffix(f".{os.getpid()}")
        library.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-xc++", "-", "-o", draft],
            input=source,
            text=True,
            check=True,
        )
        draft.replace(library)
    return ctypes.PyDLL(library).run


def emulated(entry_point):
    """A stand-in for `entry_point`."""

    def launch(kernel, grid, block, arguments):
        arguments = bare(arguments)
        records = [
            (a.ctypes.data, *a.shape, 1)[:3] if isinstance(a, np.ndarray) else (a, 0, 0) for a in arguments
        ]
        run = _build(entry_point(kernel), tuple(map(cuda_type, arguments)))
        assert not run(*grid, *block, np.array(records, np.int64).ctypes), (
            f"{kernel.__name__} went out of bounds"
        )

    return lambda kernel: functools.partial(launch, kernel)
