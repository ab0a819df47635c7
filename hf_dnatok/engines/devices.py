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
from hf_dnatok.runtime.background import interpreter, why_ended
from hf_dnatok.runtime.threads import imported, loader_workers, shielded

_INSTALL = "install CuPy with the extra for your CUDA version, hf-dnatok[cuda12] or hf-dnatok[cuda13]"
_SURVEY_SECONDS = 60  # a driver that is not kept loaded takes seconds for each GPU to start
_SURVEY = """
import sys
sys.path[:] = sys.argv[1:]
import cupy
print("GPUs:", cupy.cuda.runtime.getDeviceCount(), flush=True)
from cuda.pathfinder import find_nvidia_header_directory
cupy.cuda.nvrtc.getVersion()
sys.exit(0 if find_nvidia_header_directory("cudart") else "the CUDA headers are missing")
"""
_IMPORTING_PROCESS = os.getpid()


def _is_worker() -> bool:
    """Return True in a fork, where CUDA may not work, and in a DataLoader worker, which it would slow."""
    return os.getpid() != _IMPORTING_PROCESS or loader_workers() > 0


@functools.cache
@shielded
def _survey() -> tuple[int, str]:
    """Return how many GPUs CuPy finds, and why it cannot compile for them, or "".

    This runs in a child process, since counting starts CUDA, which later forks could then not use.
    """
    if importlib.util.find_spec("cupy") is None:
        return 0, f"CuPy is missing: {_INSTALL}"
    try:
        command = [interpreter(), "-P", "-c", _SURVEY, *map(str, sys.path)]
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SURVEY_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return 0, f"CuPy did not count the GPUs within {_SURVEY_SECONDS} seconds"
    except OSError as error:
        return 0, f"the GPUs could not be counted in a child process: {error}"
    found = re.search(rb"^GPUs: (\d+)", answer.stdout, re.MULTILINE)
    count = int(found[1]) if found else 0
    if answer.returncode:
        return count, f"CuPy's check failed: {why_ended(answer.returncode, answer.stderr)}"
    return count, "" if count else "CuPy finds no GPU"


def _torch_cuda() -> Any:
    try:
        return imported("torch").cuda
    except (TimeoutError, InterruptedError):  # from a signal handler, unlike the OSError of a broken install
        raise
    except (ImportError, OSError):
        return None


@functools.cache
def gpu_count() -> int:
    """Count the GPUs that CuPy finds or, if it is broken, that torch finds."""
    return _survey()[0] or (cuda.device_count() if (cuda := _torch_cuda()) else 0)


@functools.cache
def _why_auto_is_cpu() -> str:
    if reason := _survey()[1]:
        return reason
    return "" if (cuda := _torch_cuda()) and cuda.is_available() else "PyTorch is missing or has no CUDA"


def why_cpu(device: str) -> str:
    """Return why a result of `check_device` that asks for a GPU means the CPU here. Otherwise return ""."""
    if device == "cpu":
        return ""
    if _is_worker():
        return "this process is a fork or a DataLoader worker"
    if (device == "auto" or not gpu_count()) and (reason := _why_auto_is_cpu()):
        return reason
    return "a DataLoader will pin this batch" if will_be_pinned() else ""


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
    if device == "cpu" or why_cpu(device):
        return "cpu"
    return device if ":" in device else f"cuda:{_default_index()}"


def device_of(array: Any) -> str | None:
    """Return the GPU that holds `array`, or None if it is on the host."""
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return f"cuda:{array.device.id}"  # the protocols would call into CUDA on the thread's current GPU
    return f"cuda:{array.__dlpack_device__()[1]}" if hasattr(array, "__cuda_array_interface__") else None


@functools.cache
@shielded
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
