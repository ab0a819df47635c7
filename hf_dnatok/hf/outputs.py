"""Flat planes to what a caller gets: lists, NumPy arrays or tensors."""

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from tokenizers import Encoding
from transformers import BatchEncoding

from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.formats import Array

_PAIR = np.dtype("i8,i8")  # whose `tolist` gives tuples
_SMALL = 256  # Python keeps one object for each integer up to this
_MANY = 4096  # cells from which sharing objects pays for its table


class LazyEncodings(Sequence[Encoding]):
    """The Rust encodings behind `word_ids` and the like, made on first use."""

    def __init__(
        self, count: int, reference: Any, texts: tuple[str, ...], pair: bool, *settings: Any
    ) -> None:
        self._count, self._reference, self._texts, self._pair, self._settings = (
            count,
            reference,
            texts,
            pair,
            settings,
        )

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._encodings[index]

    @functools.cached_property
    def _encodings(self) -> list[Encoding]:
        shape, add_special_tokens, strands = self._settings
        texts = list(map(strands.reverse, self._texts)) if strands else self._texts
        half = len(texts) // 2
        inputs = list(zip(texts[:half], texts[half:], strict=True)) if self._pair else texts
        return self._reference.replay(inputs, shape, add_special_tokens)


def batch_encoding(data: dict[str, Any], encodings: LazyEncodings, sequences: int) -> BatchEncoding:
    """`BatchEncoding(data, encodings)`, whose constructor would take as long as a short text does."""
    result = BatchEncoding.__new__(BatchEncoding)
    result.__dict__ = {"data": data, "_encodings": encodings, "_n_sequences": sequences}
    return result


@functools.cache
def _integers(count: int) -> Array:
    return np.arange(count).astype(object)


def _shared_pairs(pairs: Array) -> Array:
    """An array of tuples, in which equal pairs are one object where they repeat enough to gain by it."""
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


def to_lists(plane: Array, bounds: list[int], rectangular: bool) -> list[list[Any]]:
    """A list for each row. A plane with two columns gives tuples."""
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


def to_ragged_array(plane: Array, bounds: list[int]) -> Array:
    return np.fromiter((plane[start:stop] for start, stop in pairwise(bounds)), object, len(bounds) - 1)


def torch_module() -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError('return_tensors="pt" needs PyTorch: install hf-dnatok[torch]') from error
    return torch


class TorchMemory:
    """Output on a GPU lives in torch's memory, so that tensors are freed and reused by torch's rules."""

    def __init__(self, engine: Any) -> None:
        self._engine, self._torch = engine, torch_module()
        self._blocks: list[tuple[Array, Any]] = []

    def allocate(self, size: int, dtype: Any) -> Array:
        if not size:
            return self._engine.empty(0, dtype)
        tensor = self._torch.empty(
            size, dtype=getattr(self._torch, np.dtype(dtype).name), device=self._engine.name
        )
        self._blocks.append((array := self._engine.xp.asarray(tensor), tensor))
        return array

    def tensor(self, array: Array) -> Any:
        """The tensor over a view of what `allocate` gave, or a copy of an array on the host."""
        for block, tensor in self._blocks if not isinstance(array, np.ndarray) else ():
            if 0 <= (offset := array.data.ptr - block.data.ptr) < block.nbytes:
                return tensor[offset // block.itemsize :][: array.size].view(array.shape)
        host = array if isinstance(array, np.ndarray) else self._engine.download(array)
        return self._torch.from_numpy(host).to(self._engine.name)


def destination(engine: Engine, tensors: Any) -> tuple[Callable[[int, Any], Array], Callable[[Array], Any]]:
    """How to allocate output on `engine`, and how to turn it into a tensor for "pt", or else NumPy."""
    if tensors != "pt":
        return engine.empty, lambda array: array if isinstance(array, np.ndarray) else engine.download(array)
    if engine.xp is np:
        return engine.empty, torch_module().from_numpy
    memory = TorchMemory(engine)
    return memory.allocate, memory.tensor
