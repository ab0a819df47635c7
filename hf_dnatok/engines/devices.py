"""From a `device` option to an engine. CUDA is first touched when an engine is asked for."""

import functools
import importlib.util
import os
import re
import subprocess
import sys

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU

_INSTALL = "install CuPy with the extra for your CUDA version, hf-dnatok[cuda12] or hf-dnatok[cuda13]"
_COUNT = "import cupy; print(cupy.cuda.runtime.getDeviceCount())"
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@functools.cache
def gpu_count() -> int:
    """How many GPUs CuPy can use. Another process is asked, since asking rules out CUDA in later forks."""
    if importlib.util.find_spec("cupy") is None:
        return 0
    answer = subprocess.run([sys.executable, "-c", _COUNT], capture_output=True, text=True, check=False)
    return int(answer.stdout.split()[-1]) if answer.returncode == 0 else 0


def check_device(device: object) -> str:
    """Return `device` as "cpu", "auto", "cuda" or "cuda:N", or raise why it cannot be used."""
    name = str(device)
    if not re.fullmatch(r"cpu|auto|cuda(:\d+)?", name):
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto", not {device!r}')
    if name.startswith("cuda") and not _forked:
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


@functools.cache
def cuda_engine(index: int) -> Engine:
    from hf_dnatok.engines.cuda import CudaEngine

    return CudaEngine(index)


def engine_for(device: str) -> Engine:
    """The engine of a checked device. A forked process, which cannot rely on CUDA, gets the CPU."""
    if device == "cpu" or _forked or not gpu_count():
        return CPU
    if ":" in device:
        return cuda_engine(int(device.partition(":")[2]))
    torch = sys.modules.get("torch")
    return cuda_engine(torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0)
