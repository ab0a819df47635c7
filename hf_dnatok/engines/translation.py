"""From a kernel to CUDA C++. `cupyx.jit` translates the Python, and the entry point is ours.

Its own launcher takes about 20 us for each array, to work out types that are the same every time.
"""

import functools
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types, _internal_types

from hf_dnatok.engines.base import Function, Rebuilder
from hf_dnatok.kernels import COOPERATIVE

WARP = 32
BLOCK = 128

# The type of each argument: a scalar's class, or an array's dtype and number of dimensions.
Signature = tuple[Any, ...]

_PRELUDE = Path(__file__).with_name("prelude.cuh").read_text()
_ENTRY = """
extern "C" __global__ void __launch_bounds__({block}) {name}(long long items, {parameters}) {{
  long long thread = (long long)blockIdx.x * {block} + threadIdx.x, threads = (long long)gridDim.x * {block};
  for (long long item = thread / {share}; item < items; item += threads / {share})
    {kernel}(item, item + 1, thread, {arguments});
}}
"""
_INT64 = _cuda_types.Scalar(np.int64)


class Source(NamedTuple):
    """The arguments of `cupy.RawKernel`."""

    code: str
    name: str
    options: tuple[str, ...]


class _Array(_cuda_types.CArray):
    def __str__(self) -> str:
        return f"Array<{self.child_type}, {self._ndim}>"


class _BytesAt(_internal_types.BuiltinFunc):
    def call(self, env: Any, *arguments: Any) -> Any:
        codes = ", ".join(_internal_types.Data.init(argument, env).code for argument in arguments)
        return _internal_types.Data(f"bytes_at({codes})", _INT64)


def _device_function(function: Function) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        return jit.rawkernel(mode="numpy", device=True)(function)  # that mode keeps integers 64-bit


_for_cuda = Rebuilder(_device_function, WIDTH=WARP, LANES=1, bytes_at=_BytesAt())


def share(kernel: Function) -> int:
    """How many threads work on each item."""
    return WARP if kernel in COOPERATIVE else 1


@functools.cache
def translate(kernel: Function, signature: Signature) -> Source:
    """An entry point that strides over the items. It takes their count, and each array before its shape."""
    types, parameters, arguments = [_INT64] * 3, [], []
    for i, kind in enumerate(signature):
        if isinstance(kind, tuple):
            types.append(array := _Array(*kind, True, False))
            sizes = [f"a{i}_{axis}" for axis in range(kind[1])]
            parameters += [f"{array.child_type} *__restrict__ a{i}", *(f"long long {size}" for size in sizes)]
            arguments.append(f"{{a{i}, {{{', '.join(sizes)}}}}}")
        else:
            types.append(_cuda_types.Scalar(np.int64 if kind is int else kind))
            parameters.append(f"{types[-1]} a{i}")
            arguments.append(f"a{i}")
    body = _compile.transpile(_for_cuda(kernel).__wrapped__, ["__device__"], "numpy", types, _cuda_types.void)
    name = f"launch_{kernel.__name__}"
    entry = _ENTRY.format(
        name=name,
        kernel=body.func_name,
        block=BLOCK,
        share=share(kernel),
        parameters=", ".join(parameters),
        arguments=", ".join(arguments),
    )
    return Source(_PRELUDE + re.sub("#include .*", "", body.code) + entry, name, ("--std=c++17",))
