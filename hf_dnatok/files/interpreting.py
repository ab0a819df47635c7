"""Running a compiled function as plain Python, while that is quicker than loading Numba."""

import functools
import types
from typing import Any

import numpy as np

from hf_dnatok.engines.jit import Compiled, Deferred
from hf_dnatok.engines.waiting import always_wait

# In bytes for the whole process. They take 0.2 s at most, and loading Numba takes 0.5 s with a full cache.
_budget = 50_000


@functools.cache
def _plain(compiled: Compiled | Deferred) -> Any:
    function: Any = compiled.function
    scope = function.__globals__
    callees = [
        name for name in function.__code__.co_names if isinstance(scope.get(name), Compiled | Deferred)
    ]
    return types.FunctionType(function.__code__, scope | {name: _plain(scope[name]) for name in callees})


def run(compiled: Compiled, size: int, *arguments: Any) -> Any:
    """Call `compiled`, which is to read about `size` bytes."""
    global _budget
    _budget -= size
    if _budget < 0 or always_wait():
        return compiled(*arguments)
    with np.errstate(over="ignore"):
        return _plain(compiled)(*arguments)
