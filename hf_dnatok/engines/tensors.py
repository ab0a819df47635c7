"""Handing arrays over to torch. Nothing here needs CuPy, so it still works where CuPy does not."""

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hf_dnatok.kernels.fields import Array
from hf_dnatok.runtime.threads import imported

_ALIGNMENT = 16


def torch_module(device: str = "cpu") -> Any:
    """torch, which is to make tensors on `device`."""
    try:
        torch = imported("torch")
    except ImportError as error:
        raise ImportError('return_tensors="pt" needs PyTorch: install hf-dnatok[torch]') from error
    if device != "cpu" and not torch.cuda.is_initialized() and not torch.cuda.is_available():
        raise RuntimeError(
            f"tensors cannot be put on {device}, because PyTorch {torch.__version__} has no CUDA here: "
            'install a build that suits the NVIDIA driver, or load the tokenizer with device="auto"'
        )
    return torch


def loaded_torch() -> Any:
    """torch, if the program has imported it and it has CUDA. Otherwise None."""
    torch = sys.modules.get("torch")
    return torch if torch and (torch.cuda.is_initialized() or torch.cuda.is_available()) else None


def packed_size(arrays: Sequence[Array]) -> int:
    return sum([array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays])


def pack(arrays: Sequence[Array], into: Array) -> list[int]:
    """Copy host arrays end to end into bytes, and say where each starts."""
    offsets, offset = [], 0
    for array in arrays:
        np.ndarray(array.shape, array.dtype, into, offset)[...] = array
        offsets.append(offset)
        offset += array.nbytes + -array.nbytes % _ALIGNMENT
    return offsets


@functools.cache
def _torch_dtype(dtype: np.dtype) -> Any:
    return getattr(torch_module(), dtype.name)


def _send(torch: Any, arrays: Sequence[Array], device: str) -> list[Any]:
    """One copy, with no wait. torch keeps the pinned memory until the copy is done."""
    with torch.cuda.device(device):  # or pinning would open a context on the thread's current GPU
        staged = torch.empty(
            packed_size(arrays) or _ALIGNMENT, dtype=torch.uint8, device="cpu", pin_memory=True
        )
        offsets = pack(arrays, staged.numpy())
        block = staged.to(device, non_blocking=True)
    tensors = []
    for array, offset in zip(arrays, offsets, strict=True):
        tensor = block[offset : offset + array.nbytes].view(_torch_dtype(array.dtype)).view(array.shape)
        # torch.save refuses tensors of two dtypes over one block.
        tensors.append(tensor if array.dtype == arrays[0].dtype else tensor.clone())
    return tensors


def _owner(torch: Any, array: Array, device: str) -> Any:
    """The tensor over a CuPy array that was allocated in an engine's session."""
    dtype, size = _torch_dtype(array.dtype), array.itemsize
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device=device)
    memory = array.data.mem
    strides = [stride // size for stride in array.strides]
    return memory.tensor.view(dtype).as_strided(array.shape, strides, (array.data.ptr - memory.ptr) // size)


def to_tensors(arrays: Sequence[Array], device: str) -> list[Any]:
    """Tensors on `device`, ordered on torch's current stream, from arrays on the host or already there."""
    torch = torch_module(device)
    if device == "cpu":
        return list(map(torch.from_numpy, arrays))
    on_host = [array for array in arrays if isinstance(array, np.ndarray)]
    sent = iter(_send(torch, on_host, device) if on_host else ())
    return [next(sent) if isinstance(a, np.ndarray) else _owner(torch, a, device) for a in arrays]


@functools.cache
def _side_stream(device: str) -> Any:
    """One for each GPU, because torch keeps a pool of memory for every stream."""
    return torch_module(device).cuda.Stream(device)


class SideStream:
    """Makes tensors beside the caller's work on the GPU, and hands them over to the caller's stream."""

    def __init__(self, device: str) -> None:
        self._cuda, self._device, self._stream = torch_module(device).cuda, device, _side_stream(device)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        # Without the first, leaving the second opens a context on the thread's GPU, which starts as 0.
        with self._cuda.device(self._device), self._cuda.stream(self._stream):
            yield

    def mark(self) -> Any:
        """An event that follows all that has been made so far."""
        return self._stream.record_event()

    def hand_over(self, values: Iterable[Any], mark: Any) -> None:
        """Let this thread's current stream use the tensors among `values`, which were made before `mark`."""
        current = self._cuda.current_stream(self._device)
        current.wait_event(mark)
        for value in values:
            if getattr(value, "is_cuda", False):
                value.record_stream(current)  # or its memory could be reused while the model still reads it
