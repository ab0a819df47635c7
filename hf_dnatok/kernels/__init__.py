"""Plain Python functions over arrays, which each engine compiles for its own device.

A kernel takes `(first, last, thread, ...)` and handles the work items from `first` up to `last`. Its other
arguments are numbers, contiguous arrays and named tuples of those. An array that it writes overlaps no other.

The code keeps to what both Numba and `cupyx.jit` accept: no allocation, slices, chained comparisons,
annotated locals, C++ keywords as names, or new tuples as arguments. On CUDA a local keeps the type of its
first value, so narrow loads are wrapped in `int64`. Both drop a branch that tests only `WIDTH`, `LANES` or
`VECTORS`, so code in such a branch that only a CPU takes may use the vectors of simd.py.

Each named tuple adds about 1 us to a launch on the CPU, which Numba spends on finding its type.
"""

from collections.abc import Callable

COOPERATIVE: set[Callable[..., None]] = set()


def cooperative(kernel: Callable[..., None]) -> None:
    """Declare that `WIDTH` threads share each item of `kernel`. CuPy would warn of a decorator."""
    COOPERATIVE.add(kernel)
