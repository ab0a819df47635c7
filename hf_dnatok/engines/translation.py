"""Translate a kernel to CUDA C++. This is the only module that uses CuPy's private names.

`cupyx.jit` translates the Python, but the entry point is ours. CuPy's launcher takes about 20 us for each
array, to work out types that never change, and its parameters cannot be `__restrict__`.
"""

import functools
import re
import types
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cupyx import jit
from cupyx.jit import _compile, _cuda_types, _internal_types

from hf_dnatok.engines.base import Function, Rebuilder
from hf_dnatok.kernels import COOPERATIVE
from hf_dnatok.kernels.fields import bytes_at

WARP = 32
THREADS_PER_BLOCK = 128

_PRELUDE = Path(__file__).with_name("prelude.cuh").read_text()
_ENTRY_POINT = """
extern "C" __global__ void __launch_bounds__({block}) {name}(long long items, {parameters}) {{
  long long thread = (long long)blockIdx.x * {block} + threadIdx.x, threads = (long long)gridDim.x * {block};
  for (long long item = thread / {share}; item < items; item += threads / {share})
    {kernel}(item, item + 1, thread, {arguments});
}}
"""
_INT64 = _cuda_types.Scalar(np.int64)


class CudaSource(NamedTuple):
    """The arguments of `cupy.RawKernel`."""

    code: str
    name: str
    options: tuple[str, ...]


class _ArrayType(_cuda_types.CArray):
    """The `Array` of prelude.cuh."""

    def __str__(self) -> str:
        return f"Array<{self.child_type}, {self._ndim}>"


class _NamedTupleType(_cuda_types.Tuple):
    """A C++ tuple whose members a kernel can also read by name."""

    def __init__(self, fields: tuple[str, ...], members: list[Any]) -> None:
        super().__init__(members)
        for i, field in enumerate(fields):  # CuPy translates `value.field` by calling the type's method
            setattr(self, field, types.MethodType(self._member, i))

    def _member(self, i: int, value: Any) -> Any:
        return _internal_types.Data(f"STD::get<{i}>({value.code})", self.types[i])

    def __hash__(self) -> int:
        return hash(str(self))


class _BytesAt(_internal_types.BuiltinFunc):
    """Translates a call of `bytes_at` to a call of its namesake in prelude.cuh."""

    def call(self, env: Any, *arguments: Any) -> Any:
        codes = ", ".join(_internal_types.Data.init(argument, env).code for argument in arguments)
        return _internal_types.Data(f"bytes_at({codes})", _INT64)


def _device_function(function: Function) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        return jit.rawkernel(mode="numpy", device=True)(function)  # that mode keeps integers 64-bit


_for_cuda = Rebuilder(_device_function, {bytes_at: _BytesAt()}, WIDTH=WARP, LANES=1)


def threads_per_item(kernel: Function) -> int:
    """Return how many threads work on each item of `kernel`."""
    return WARP if kernel in COOPERATIVE else 1


def _declare(kind: Any, parameters: list[str]) -> tuple[Any, str]:
    """Append the C++ parameters of one argument. Return its type, and the expression that rebuilds it."""
    name = f"a{len(parameters)}"
    if not isinstance(kind, tuple):
        scalar = _cuda_types.Scalar(np.int64 if kind is int else kind)
        parameters.append(f"{scalar} {name}")
        return scalar, name
    if isinstance(kind[0], np.dtype):
        array, sizes = _ArrayType(*kind, True, False), [f"{name}_{axis}" for axis in range(kind[1])]
        parameters += [f"{array.child_type} *__restrict__ {name}", *(f"long long {size}" for size in sizes)]
        return array, f"{array}{{{name}, {{{', '.join(sizes)}}}}}"
    members, codes = zip(*[_declare(member, parameters) for member in kind[1]], strict=True)
    return _NamedTupleType(kind[0]._fields, list(members)), f"STD::make_tuple({', '.join(codes)})"


@functools.cache
def translate(kernel: Function, signature: tuple[Any, ...]) -> CudaSource:
    """Return the source of an entry point that strides over the items of `kernel`.

    For each argument, `signature` has a scalar's class, an array's (dtype, dimensions), or a named tuple's
    (class, signature). The entry point takes the number of items, and then every scalar and array in order,
    each array followed by its shape.
    """
    parameters: list[str] = []
    kinds, arguments = zip(*[_declare(kind, parameters) for kind in signature], strict=True)
    function = _for_cuda(kernel).__wrapped__
    body = _compile.transpile(function, ["__device__"], "numpy", (_INT64,) * 3 + kinds, _cuda_types.void)
    name = f"launch_{kernel.__name__}"
    entry = _ENTRY_POINT.format(
        name=name,
        kernel=body.func_name,
        block=THREADS_PER_BLOCK,
        share=threads_per_item(kernel),
        parameters=", ".join(parameters),
        arguments=", ".join(arguments),
    )
    return CudaSource(_PRELUDE + re.sub("#include .*", "", body.code) + entry, name, ("--std=c++17",))
