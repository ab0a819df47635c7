"""From flat planes, one for each key, to what a caller gets: lists, NumPy arrays or tensors."""

import functools
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from tokenizers import Encoding

from hf_dnatok.compiler.program import Program
from hf_dnatok.core.flat import FlatBatch, widened
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts
from hf_dnatok.engines.devices import engine_on
from hf_dnatok.engines.tensors import to_tensors
from hf_dnatok.kernels.fields import ROW, Array
from hf_dnatok.passes.outputs import (
    ATTENTION,
    BOUNDS,
    IDS,
    LENGTH,
    OUTPUTS,
    PER_BASE,
    PER_ROW,
    PER_TOKEN,
    SAMPLES,
)
from hf_dnatok.passes.plan import NO_PADDING, Plan

_PAIR = np.dtype("i8,i8")  # whose `tolist` gives tuples
_SMALL = 256  # Python keeps one object for each integer up to this
_MANY = 4096  # cells from which sharing objects pays for its table

_FROM_PLAN = {
    LENGTH: lambda plan: plan.bounds[1:] - plan.bounds[:-1],
    SAMPLES: lambda plan: plan.windows[:, ROW].copy(),
    BOUNDS: lambda plan: plan.bounds,
}


def _is_ragged(value: Any) -> bool:
    """Return whether `value` holds an object for each row."""
    return isinstance(value, list) or str(value.dtype) == "object"


@dataclass(slots=True)
class Result:
    """What a request gave. Even if tensors were asked for, a key holds lists if its rows are ragged."""

    data: dict[str, Any]  # the keys of the request, in its form
    plan: Plan
    suspect: bool = False  # there is an unknown token that preparing the sequence might have avoided
    rust_rows: int = 0  # which the kernels refused
    encodings: list[Encoding] | None = None  # if Rust did all the work
    program: Program | None = None  # the tables, if the kernels did
    reference: Reference | None = None  # with which Rust can make the encodings of `texts` later, if it can
    texts: Texts = ()
    labels: dict[str, Any] | None = None  # in the request's form; if that is flat, each is a `FlatColumn`

    def flat_batch(self) -> FlatBatch:
        """Return a result that was asked for as flat NumPy arrays."""
        per_token = {key: plane for key, plane in self.data.items() if OUTPUTS[key].per == PER_TOKEN}
        per_row = {key: plane for key, plane in self.data.items() if OUTPUTS[key].per == PER_ROW}
        return FlatBatch(per_token, self.plan.bounds, per_row)

    def holds(self, id: int | None) -> bool:
        """Return whether `id` is among the ids."""
        ids = self.data[IDS]
        return id is not None and (
            any(id in row for row in ids) if _is_ragged(ids) else bool((ids == id).any())
        )

    def row(self, key: str, number: int) -> list[Any]:
        """Return the value of `key` for each token of one output row, whatever the form."""
        value, bounds = self.data[key], self.plan.bounds
        flat = not _is_ragged(value) and value.ndim == 1 + (OUTPUTS[key].columns > 1)
        found = value[int(bounds[number]) : int(bounds[number + 1])] if flat else value[number]
        found = found if isinstance(found, list) else found.tolist()
        return list(map(tuple, found)) if OUTPUTS[key].columns > 1 else found


@functools.cache
def _integers(count: int) -> Array:
    return np.arange(count).astype(object)


def _shared_pairs(pairs: Array) -> Array:
    """Convert offsets to an array of tuples. If many are equal they share one object, which is faster."""
    starts, lengths = pairs[:, 0], pairs[:, 1] - pairs[:, 0]
    if len(pairs) > _MANY and lengths.min() >= 0:
        base = int(lengths.max()) + 1
        if (size := (int(starts.max()) + 1) * base) < 2 * len(pairs):
            keys = starts * base + lengths
            present = np.zeros(size, bool)
            present[keys] = True
            used = np.flatnonzero(present)
            table = np.empty(size, object)
            table[used] = _tuples(np.stack([used // base, used // base + used % base], axis=1)).astype(object)
            return table.take(keys)
    return _tuples(pairs)


def _tuples(pairs: Array) -> Array:
    return pairs.view(_PAIR).ravel()


def _to_lists(plane: Array, bounds: list[int], rectangular: bool) -> list[list[Any]]:
    """Cut a plane into a list for each row. A plane with two columns gives tuples."""
    if plane.ndim == 2:
        plane = _shared_pairs(plane)
    elif len(plane) > _MANY and plane.dtype.kind == "i":
        low, high = int(plane.min()), int(plane.max())
        if low == high:
            return [[low] * (stop - start) for start, stop in pairwise(bounds)]
        if low >= 0 and _SMALL < high < 1 << 18:  # new integers cost more to make and free than all the rest
            integers = _integers(1 << high.bit_length())
            if len(plane) > 256 * len(bounds):
                return [integers.take(plane[start:stop]).tolist() for start, stop in pairwise(bounds)]
            plane = integers.take(plane)
    if rectangular:
        return plane.reshape(len(bounds) - 1, bounds[1]).tolist()
    if len(plane) < 32 * len(bounds):
        values = plane.tolist()
        return [values[start:stop] for start, stop in pairwise(bounds)]
    return [plane[start:stop].tolist() for start, stop in pairwise(bounds)]


def _as_lists(planes: dict[str, Array], plan: Plan, request: Request) -> dict[str, Any]:
    data, bounds = {}, plan.bounds.tolist()
    for key in request.keys:
        plane = planes.get(key)
        if plane is None:
            data[key] = _FROM_PLAN[key](plan).tolist()
        elif type(plane) is list:
            data[key] = plane
        elif key == ATTENTION and request.shape.pad_to == NO_PADDING:
            data[key] = [[1] * (stop - start) for start, stop in pairwise(bounds)]
        elif OUTPUTS[key].per == PER_BASE:
            data[key] = _to_lists(plane, plan.base_bounds.tolist(), False)
        else:
            data[key] = _to_lists(plane, bounds, plan.rectangular)
    return data


def _as_rows(plane: Array, bounds: Array, tensors: str) -> Any:
    """Cut a plane into a matrix, or if its rows are ragged or empty into what the stock tokenizer has."""
    lengths = np.diff(bounds)
    if len(plane) and lengths.min() == lengths.max():
        return plane.reshape(len(lengths), -1, *plane.shape[1:])
    plane, edges = plane if isinstance(plane, np.ndarray) else plane.get(), bounds.tolist()
    if tensors == "np" and lengths.all():
        return np.fromiter((plane[start:stop] for start, stop in pairwise(edges)), object, len(lengths))
    return _to_lists(plane, edges, False)  # transformers converts these, with its own errors and types


def deliver(planes: dict[str, Array], plan: Plan, request: Request, device: str) -> dict[str, Any]:
    """Return the keys of `request` in its form. Planes on a GPU can only become tensors there."""
    tensors = request.tensors
    if tensors is None:
        return _as_lists(planes, plan, request)
    data: dict[str, Any] = {}
    lists: dict[str, Any] = {}
    width = plan.rectangular and plan.widest
    for key in request.keys:
        plane, per = planes.get(key), OUTPUTS[key].per
        if plane is None:
            plane = _FROM_PLAN[key](plan)
        elif request.flat or per is PER_ROW:
            pass
        elif width and per is PER_TOKEN and plane.ndim == 1:  # as below, without looking at every row
            plane = plane.reshape(-1, width)
        else:
            plane = _as_rows(plane, plan.base_bounds if per is PER_BASE else plan.bounds, tensors)
        (lists if type(plane) is list else data)[key] = plane
    if tensors == "pt":
        data = dict(zip(data, to_tensors([*data.values()], device), strict=True))
    elif tensors == "cupy":
        with engine_on(device).session(cupy_output=True) as engine:
            data = {key: engine.xp.asarray(plane) for key, plane in data.items()}
    return {key: (data | lists)[key] for key in request.keys} if lists else data


def convert(arrays: list[Array], tensors: str | None, device: str) -> list[Any]:
    """Return host arrays as they are for "np", as tensors on `device` for "pt", or as lists for None."""
    if tensors == "pt":
        return to_tensors(arrays, device)
    return arrays if tensors else [array.tolist() for array in arrays]


def redeliver(flat: Result, labels: dict[str, Any], request: Request, device: str) -> Result:
    """Return a flat NumPy result, with a `FlatColumn` of each kind of `labels`, in the form of `request`."""
    plan, planes = flat.plan, {key: flat.data[key] for key in request.keys if key not in _FROM_PLAN}
    if not request.flat:
        planes = {key: widened(plane) for key, plane in planes.items()}
        for key, (plane, bounds) in labels.items():
            plane, lengths = widened(plane), np.diff(bounds)
            if request.tensors and len(lengths) and lengths.min() == lengths.max():
                matrix = plane.reshape(len(lengths), lengths[0], *plane.shape[1:])
                labels[key] = convert([matrix], request.tensors, device)[0]
            else:
                rows = [plane[start:stop] for start, stop in pairwise(bounds.tolist())]
                labels[key] = np.fromiter(rows, object) if request.tensors else convert(rows, None, device)
    return replace(flat, data=deliver(planes, plan, request, device), labels=labels)
