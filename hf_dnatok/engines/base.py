"""What the passes ask of an engine, and how an engine makes the kernels its own."""

import abc
import contextlib
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hf_dnatok.kernels.formats import Array

Function = Callable[..., Any]


@dataclass(frozen=True)
class Geometry:
    """How work is cut up. It affects speed and never ids."""

    chunk: int  # bytes of a row that are encoded in one go
    warm: int  # bytes read on each side of a chunk to guess the state of its seams
    patience: int  # rounds of correcting guesses before every possible entry is mapped
    block: int  # output cells to an item


GPU_GEOMETRY = Geometry(chunk=480, warm=60, patience=8, block=1024)  # not yet tuned on hardware


class Engine(abc.ABC):
    name: str
    geometry: Geometry
    xp: Any  # NumPy or CuPy
    lanes: int  # the kernels' LANES

    @abc.abstractmethod
    def team(self, items: int, work: int) -> int:
        """How many threads should share `items` that together touch about `work` bytes."""

    @abc.abstractmethod
    def launch(self, kernel: Function, items: int, team: int, *arguments: Any) -> None:
        """Run `kernel` over all items. Its `thread` argument stays below `team`, unless it is cooperative."""

    @abc.abstractmethod
    def upload(self, array: Array) -> Array: ...

    @abc.abstractmethod
    def download(self, array: Array) -> Array: ...

    def resident(self, table: Array) -> Array:
        """`upload` for a table that never changes."""
        return self.upload(table)

    def empty(self, size: int, dtype: Any, *, sparse: bool = False) -> Array:
        """A new flat array. `sparse` says that most of it will never be touched."""
        return self.xp.empty(size, dtype)

    def session(self) -> contextlib.AbstractContextManager["Engine"]:
        """The context that all other calls need."""
        return contextlib.nullcontext(self)

    def run(self, kernel: Function, items: int, work: int, *arguments: Any) -> None:
        """Launch a kernel that needs no scratch."""
        self.launch(kernel, items, self.team(items, work), *arguments)


class Rebuilder:
    """Copies kernels over globals of their own, in which the helpers that they call are compiled too.

    No function can be called from both Numba and CuPy, so each engine needs its own copy.
    """

    def __init__(self, compile: Callable[[Function], Any], **constants: int) -> None:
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
