"""What the passes ask of an engine, and how an engine makes the kernels its own."""

import abc
import contextlib
import functools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.kernels.fields import Array

Function = Callable[..., Any]


class DeviceError(RuntimeError):
    """CuPy could not start, compile or run."""


@dataclass(frozen=True)
class Geometry:
    """How work is cut up. It affects speed and never ids."""

    chunk: int  # bytes of a row that are encoded in one go, or that chunks walked together share
    warm: int  # bytes read on each side of a chunk to guess the state of its seams
    patience: int  # rounds of correcting guesses before entries are mapped
    block: int  # output cells to an item


GPU_GEOMETRY = Geometry(chunk=480, warm=60, patience=2, block=1024)  # not yet tuned on hardware


class Engine(abc.ABC):
    name: str
    geometry: Geometry
    xp: Any  # NumPy or CuPy
    lanes: int  # the kernels' LANES
    on_host = True  # so that reading an array costs no wait

    @abc.abstractmethod
    def team(self, items: int, work: int) -> int:
        """How many threads should share `items` that together touch about `work` bytes."""

    @abc.abstractmethod
    def launch(self, kernel: Function, items: int, team: int, *arguments: Any) -> None:
        """Run `kernel` over all items, on contiguous arrays of which none that it writes overlaps another.

        Its `thread` argument stays below `team`, unless it is cooperative.
        """

    @abc.abstractmethod
    def upload(self, array: Array) -> Array: ...

    @abc.abstractmethod
    def download(self, array: Array) -> Array: ...

    def upload_all(self, *arrays: Array) -> Sequence[Array]:
        """`upload` for several arrays, in one copy."""
        return arrays

    def staging(self, size: int) -> Array:
        """Host bytes to fill, which `upload` then takes with no other copy."""
        return np.empty(size, np.uint8)

    def resident(self, table: Array) -> Array:
        """`upload` for a table that never changes, and whose last reader the caller will wait for."""
        return self.upload(table)

    def empty(self, size: int, dtype: Any, *, sparse: bool = False) -> Array:
        """A new flat array. `sparse` says that most of it will never be touched."""
        return self.xp.empty(size, dtype)

    def matrix(self, rows: int, columns: int, dtype: Any) -> Array:
        return self.xp.empty((rows, columns), dtype)

    def signal(self) -> Array:
        """A cell that a kernel sets when it leaves work for another; or none, where nobody looks."""
        return np.zeros(1, np.int64)

    def may_be_set(self, signal: Array) -> bool:
        """Read and clear `signal`, or where that would cost a wait, say yes."""
        found, signal[0] = signal[0], 0
        return bool(found)

    def session(
        self, *, cupy_input: bool = False, cupy_output: bool = False
    ) -> contextlib.AbstractContextManager["Engine"]:
        """The context that all other calls need. The options say which of the caller's arrays are CuPy's."""
        return contextlib.nullcontext(self)

    def run(self, kernel: Function, items: int, work: int, *arguments: Any) -> None:
        """Launch a kernel that needs no scratch."""
        self.launch(kernel, items, self.team(items, work), *arguments)

    def bind(
        self, kernel: Function, items: int, work: int, *arguments: Any, team: int = 0
    ) -> Callable[[], None]:
        """`run`, or with a `team` `launch`, made ready to be called many times."""
        return functools.partial(self.launch, kernel, items, team or self.team(items, work), *arguments)


class Rebuilder:
    """Copies kernels over globals of their own, in which the helpers that they call are compiled too.

    No function can be called from both Numba and CuPy, so each engine needs its own copy.
    """

    def __init__(self, compile: Callable[[Function], Any], **constants: Any) -> None:
        self._compile, self._constants = compile, constants
        self._built: dict[Function, Any] = {}

    def __call__(self, function: Function) -> Any:
        if function not in self._built:
            scope: dict[str, Any] = function.__globals__ | self._constants
            for name in function.__code__.co_names:
                if isinstance(scope.get(name), types.FunctionType):
                    scope[name] = self(scope[name])
            self._built[function] = self._compile(types.FunctionType(function.__code__, scope))
        return self._built[function]
