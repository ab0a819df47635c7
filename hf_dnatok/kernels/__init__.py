"""Plain Python functions over arrays, which each engine compiles for its own device.

An entry point takes `(first, last, thread, ...)` and handles the items `first` to `last`. The code keeps
to what both Numba and `cupyx.jit` accept: no allocation, slices, chained comparisons or annotated
locals. On CUDA a local keeps the type of its first value, so narrow loads are wrapped in `int64`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def cooperative(kernel: Kernel) -> Kernel:
    """Mark an entry point whose items are each shared by `WIDTH` threads, at neighbouring addresses."""
    kernel.cooperative = True  # type: ignore[attr-defined]
    return kernel
