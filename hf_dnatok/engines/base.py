"""The interface between the passes and a device, and the copying of kernels for each device's compiler."""

import abc
import contextlib
import functools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hf_dnatok.kernels.fields import Array

Function = Callable[..., Any]
Tables = TypeVar("Tables", bound=tuple)


class DeviceError(RuntimeError):
    """CuPy could not start, compile or run."""


@dataclass(frozen=True)
class Geometry:
    """How work is divided. It affects speed, and never ids."""

    chunk: int  # bytes in a chunk or, where the automaton interleaves chunks, in those together
    warm: int  # bytes read on each side of a chunk to guess the state of its seams
    patience: int  # rounds of correcting seams from their neighbours, before entries are mapped
    block: int  # output cells in one work item


GPU_GEOMETRY = Geometry(chunk=480, warm=60, patience=2, block=1024)  # not yet tuned on hardware


class Engine(abc.ABC):
    """Allocates arrays and launches kernels on one device."""

    name: str
    geometry: Geometry
    xp: Any  # NumPy or CuPy
    lanes: int  # the kernels' LANES
    on_host = True  # whether the host can read its arrays without a copy or a wait
    # Returns a shared array with no cells, of the given dtype, for a kernel argument that is not used.
    nothing: Callable[[Any], Array] = staticmethod(functools.cache(functools.partial(np.empty, 0)))

    @abc.abstractmethod
    def team(self, items: int, work: int) -> int:
        """Return how many threads should share `items` that together touch about `work` bytes."""

    @abc.abstractmethod
    def launch(self, kernel: Function, items: int, team: int, *arguments: Any) -> None:
        """Run `kernel` over all items. Its `thread` stays below `team`, unless it is cooperative."""

    @abc.abstractmethod
    def upload(self, array: Array) -> Array: ...

    @abc.abstractmethod
    def download(self, array: Array) -> Array: ...

    def upload_all(self, *arrays: Array) -> Sequence[Array]:
        """Upload several arrays in one copy."""
        return arrays

    def download_all(self, *arrays: Array) -> Sequence[Array]:
        """Download several arrays in one copy."""
        return arrays

    def staging(self, size: int) -> Array:
        """Return a host buffer that `send` can copy from. Only an engine that is not `on_host` has one."""
        raise NotImplementedError

    def send(self, staged: Array, target: Array) -> None:
        """Start to copy a part of a `staging` buffer, which the caller keeps until it has waited."""
        raise NotImplementedError

    def wait(self) -> None:  # noqa: B027
        """Wait for all the work that was started."""

    def resident(self, tables: Tables) -> Tables:
        """Return a named tuple of constant tables on the device. Each array is uploaded only once.

        The caller must keep `tables` alive until it has waited for the kernels that read them.
        """
        return tables

    def empty(self, size: int, dtype: Any, *, sparse: bool = False) -> Array:
        """Allocate a flat array. `sparse` says that most of it will never be touched."""
        return self.xp.empty(size, dtype)

    def matrix(self, rows: int, columns: int, dtype: Any) -> Array:
        return self.xp.empty((rows, columns), dtype)

    def signal(self) -> Array:
        """Return a cell that a kernel sets to ask for another launch. On a GPU it is an empty array."""
        return np.zeros(1, np.int64)

    def may_be_set(self, signal: Array) -> bool:
        """Read and clear `signal`. On a GPU, where reading would cost a wait, return True."""
        found, signal[0] = signal[0], 0
        return bool(found)

    def session(
        self, *, cupy_input: bool = False, cupy_output: bool = False
    ) -> contextlib.AbstractContextManager["Engine"]:
        """Return the context that all other calls need. The options say whether the user works in CuPy."""
        return contextlib.nullcontext(self)

    def run(self, kernel: Function, items: int, work: int, *arguments: Any) -> None:
        """Launch a kernel that needs no scratch for each thread, on a team that suits `work`."""
        self.launch(kernel, items, self.team(items, work), *arguments)

    def bind(
        self, kernel: Function, items: int, work: int, *arguments: Any, team: int = 0
    ) -> Callable[[], None]:
        """Prepare a launch that can be called many times. Without `team`, it is chosen as in `run`."""
        return functools.partial(self.launch, kernel, items, team or self.team(items, work), *arguments)


class Rebuilder:
    """Compiles a kernel and the helpers that it calls for one engine, with `constants` among their globals.

    A function that is compiled for Numba cannot be called from CuPy, or the reverse, so each works on copies.
    `replaced` gives the engine's own forms of some helpers.
    """

    def __init__(
        self, compile: Callable[[Function], Any], replaced: dict[Function, Any], **constants: Any
    ) -> None:
        self._compile, self._constants, self._built = compile, constants, dict(replaced)

    def __call__(self, function: Function) -> Any:
        if function not in self._built:
            scope: dict[str, Any] = function.__globals__ | self._constants
            for name in function.__code__.co_names:  # which include attributes, as in `np.where`
                if isinstance(scope.get(name), types.FunctionType) and scope[name] is not function:
                    scope[name] = self(scope[name])
            self._built[function] = self._compile(types.FunctionType(function.__code__, scope))
        return self._built[function]
