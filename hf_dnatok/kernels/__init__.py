"""Plain Python functions over arrays, which each engine compiles for its own device.

An entry point takes `(first, last, thread, ...)` and handles the items `first` to `last`. The code keeps
to what both Numba and `cupyx.jit` accept: no allocation, slices, chained comparisons, annotated
locals, or C++ keywords as names. On CUDA a local keeps the type of its first value, so narrow loads
are wrapped in `int64`. Both drop a branch on `WIDTH` or `LANES` alone before they compile it.

Arrays are contiguous, and one that a kernel writes overlaps no other argument.
"""

from collections.abc import Callable

COOPERATIVE: set[Callable[..., None]] = set()


def cooperative(kernel: Callable[..., None]) -> None:
    """Mark an entry point whose items are each shared by `WIDTH` threads, at neighbouring addresses.

    This is not a decorator, because CuPy warns of those.
    """
    COOPERATIVE.add(kernel)
