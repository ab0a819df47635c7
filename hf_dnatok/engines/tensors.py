"""Hand arrays over to torch, without needing CuPy. Every use of torch's private names is here."""

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hf_dnatok.kernels.fields import Array
from hf_dnatok.runtime.threads import imported

_PACKING = 16  # packed arrays start at multiples of this many bytes


def torch_module(device: str = "cpu") -> Any:
    """Import torch. Raise if it is missing or cannot make tensors on `device`."""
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
    """Return torch if the program has imported it and it has CUDA, or else None."""
    torch = sys.modules.get("torch")
    return torch if torch and (torch.cuda.is_initialized() or torch.cuda.is_available()) else None


def memory_errors(device: str) -> tuple[type[Exception], ...]:
    """Return the exceptions that mean that `device` is full, if it is a GPU. CuPy's is a `MemoryError`."""
    if not device.startswith("cuda"):
        return ()
    torch = sys.modules.get("torch")
    return (MemoryError, torch.cuda.OutOfMemoryError) if torch else (MemoryError,)


def chosen_gpu(default: int) -> int:
    """Return the index of torch's current GPU, or `default` if the program has not chosen one."""
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        return default
    # torch also answers 0 before anyone has chosen, so 0 counts only once it has a context.
    return torch.cuda.current_device() or (
        0 if not default or torch._C._cuda_hasPrimaryContext(0) else default
    )


def will_be_pinned() -> bool:
    """Return True if this call comes from a DataLoader that pins its batches, as `Trainer`'s do."""
    # Pinning raises on any tensor on a GPU. Our batch's own `pin_memory` cannot help those that a collator
    # derives from it, such as labels, and torch tells a collator nothing of its loader. Only the stack does.
    frame = sys._getframe().f_back if "torch.utils.data" in sys.modules else None
    while frame and frame.f_code.co_name != "_next_data":
        frame = frame.f_back
    return bool(frame and getattr(frame.f_locals.get("self"), "_pin_memory", False))


def packed_size(arrays: Sequence[Array]) -> int:
    """Return how many bytes `pack` needs for `arrays`."""
    return sum([array.nbytes + -array.nbytes % _PACKING for array in arrays])


def packed_offsets(arrays: Sequence[Array]) -> Iterator[tuple[Array, int]]:
    """Yield each array with the byte at which it starts, when they lie end to end in one block."""
    offset = 0
    for array in arrays:
        yield array, offset
        offset += array.nbytes + -array.nbytes % _PACKING


def pack(arrays: Sequence[Array], into: Array) -> None:
    """Copy host arrays end to end into an array of bytes."""
    for array, offset in packed_offsets(arrays):
        np.ndarray(array.shape, array.dtype, into, offset)[...] = array


@functools.cache
def _torch_dtype(dtype: np.dtype) -> Any:
    return getattr(torch_module(), dtype.name)


def _send(torch: Any, arrays: Sequence[Array], device: str) -> list[Any]:
    """Upload host arrays in one copy, without waiting. torch keeps the pinned memory until it is done."""
    with torch.cuda.device(device):  # or pinning would open a context on the thread's current GPU
        staged = torch.empty(
            packed_size(arrays) or _PACKING, dtype=torch.uint8, device="cpu", pin_memory=True
        )
        pack(arrays, staged.numpy())
        block = staged.to(device, non_blocking=True)
    tensors = []
    for array, offset in packed_offsets(arrays):
        tensor = block[offset : offset + array.nbytes].view(_torch_dtype(array.dtype)).view(array.shape)
        # torch.save refuses tensors of two dtypes over one block.
        tensors.append(tensor if array.dtype == arrays[0].dtype else tensor.clone())
    return tensors


def _owner(torch: Any, array: Array, device: str) -> Any:
    """View as a tensor a CuPy array whose memory came from torch, in an engine's session."""
    dtype, size = _torch_dtype(array.dtype), array.itemsize
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device=device)
    memory = array.data.mem
    strides = [stride // size for stride in array.strides]
    return memory.tensor.view(dtype).as_strided(array.shape, strides, (array.data.ptr - memory.ptr) // size)


def to_tensors(arrays: Sequence[Array], device: str) -> list[Any]:
    """Turn arrays on the host or on `device` into tensors on `device`, in torch's current stream."""
    torch = torch_module(device)
    if device == "cpu":
        return list(map(torch.from_numpy, arrays))
    on_host = [array for array in arrays if isinstance(array, np.ndarray)]
    sent = iter(_send(torch, on_host, device) if on_host else ())
    return [next(sent) if isinstance(a, np.ndarray) else _owner(torch, a, device) for a in arrays]


@functools.cache
def _side_stream(device: str) -> Any:
    """Return the one side stream of a GPU. More would waste memory: torch keeps a pool for each stream."""
    return torch_module(device).cuda.Stream(device)


class SideStream:
    """Makes tensors beside the caller's work on the GPU, and hands them over to the caller's stream."""

    def __init__(self, device: str) -> None:
        self._cuda, self._device, self._stream = torch_module(device).cuda, device, _side_stream(device)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make the side stream current."""
        # Without `device`, leaving `stream` opens a context on the thread's GPU, which starts as 0.
        with self._cuda.device(self._device), self._cuda.stream(self._stream):
            yield

    def mark(self) -> Any:
        """Return an event that follows all the work on the side stream so far."""
        return self._stream.record_event()

    def hand_over(self, values: Iterable[Any], mark: Any) -> None:
        """Let this thread's current stream use the tensors among `values`, which were made before `mark`."""
        current = self._cuda.current_stream(self._device)
        current.wait_event(mark)
        for value in values:
            if getattr(value, "is_cuda", False):
                value.record_stream(current)  # or its memory could be reused while the model still reads it
