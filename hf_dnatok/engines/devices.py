"""Resolve a `device` option to a device, and a device to its engine. Only the engine starts CuPy."""

import functools
import importlib.util
import os
import re
import subprocess
import sys
from typing import Any

from hf_dnatok.engines.base import DeviceError, Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.tensors import chosen_gpu, will_be_pinned
from hf_dnatok.runtime.threads import imported, loader_workers

_INSTALL = "install CuPy with the extra for your CUDA version, hf-dnatok[cuda12] or hf-dnatok[cuda13]"
_SURVEY = """
import cupy
print("GPUs:", cupy.cuda.runtime.getDeviceCount(), flush=True)
from cuda.pathfinder import find_nvidia_header_directory
cupy.cuda.nvrtc.getVersion()
raise SystemExit(not find_nvidia_header_directory("cudart"))
"""
_IMPORTING_PROCESS = os.getpid()


def _is_worker() -> bool:
    """Return True in a fork, where CUDA may not work, and in a DataLoader worker, which it would slow."""
    return os.getpid() != _IMPORTING_PROCESS or loader_workers() > 0


@functools.cache
def _survey() -> tuple[int, bool]:
    """Return how many GPUs CuPy finds, and whether it has the compiler and headers that it needs.

    This runs in a child process, since counting starts CUDA, which later forks could then not use.
    """
    if importlib.util.find_spec("cupy") is None:
        return 0, False
    try:
        answer = subprocess.run([sys.executable, "-P", "-c", _SURVEY], capture_output=True, check=False)
    except OSError:
        return 0, False
    found = re.search(rb"^GPUs: (\d+)", answer.stdout, re.MULTILINE)
    return int(found[1]) if found else 0, answer.returncode == 0


def _torch_cuda() -> Any:
    try:
        return imported("torch").cuda
    except (ImportError, OSError):
        return None


@functools.cache
def gpu_count() -> int:
    """Count the GPUs that CuPy finds or, if it is broken, that torch finds."""
    return _survey()[0] or (cuda.device_count() if (cuda := _torch_cuda()) else 0)


@functools.cache
def _auto_means_cuda() -> bool:
    return all(_survey()) and bool(cuda := _torch_cuda()) and cuda.is_available()


def check_device(device: object) -> str:
    """Return `device` as "cpu", "auto", "cuda" or "cuda:N", or raise why it cannot be used."""
    name = str(device)
    if not re.fullmatch(r"cpu|auto|cuda(:(0|[1-9][0-9]*))?", name):
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto", not {device!r}')
    if name.startswith("cuda") and not _is_worker():
        if importlib.util.find_spec("cupy") is None:
            raise ImportError(
                f'device="{name}" needs CuPy and an NVIDIA GPU: {_INSTALL}, or use device="auto"'
            )
        if int(name.partition(":")[2] or 0) >= gpu_count():
            raise ValueError(
                f'device="{name}" is not available: CuPy finds {gpu_count()} GPUs. '
                f'Check the NVIDIA driver and {_INSTALL}, or use device="auto"'
            )
    return name


def _default_index() -> int:
    """Return torch's current GPU, once it has chosen one. Until then that of LOCAL_RANK, if it is visible."""
    rank = os.environ.get("LOCAL_RANK", "")
    return chosen_gpu(int(rank) if rank.isdecimal() and int(rank) < gpu_count() else 0)


def resolve_device(device: str) -> str:
    """Return what a result of `check_device` means in this process and thread: "cpu" or "cuda:N"."""
    if device == "cpu" or _is_worker():
        return "cpu"
    if not (_auto_means_cuda() if device == "auto" else gpu_count()) or will_be_pinned():
        return "cpu"
    return device if ":" in device else f"cuda:{_default_index()}"


def device_of(array: Any) -> str | None:
    """Return the GPU that holds `array`, or None if it is on the host."""
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return f"cuda:{array.device.id}"  # the protocols would call into CUDA on the thread's current GPU
    return f"cuda:{array.__dlpack_device__()[1]}" if hasattr(array, "__cuda_array_interface__") else None


@functools.cache
def _cuda_engine(device: str) -> Engine:
    try:
        return imported("hf_dnatok.engines.cuda").CudaEngine(int(device.partition(":")[2]))
    except Exception as error:  # a broken install raises many kinds
        raise DeviceError(f"CuPy could not start: {error}") from error


def engine_on(device: str) -> Engine:
    """Return the engine of a resolved device, or raise `DeviceError`."""
    return CPU if device == "cpu" else _cuda_engine(device)


def card_name(device: str) -> str:
    """Return the model name of a resolved device's GPU."""
    with engine_on(device).session() as engine:
        return engine.xp.cuda.runtime.getDeviceProperties(int(device.partition(":")[2]))["name"].decode()
