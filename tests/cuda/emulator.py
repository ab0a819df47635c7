"""A machine with GPUs, for code that has none. The package itself runs unchanged on it."""

import contextlib
import functools
import shutil

import pytest

from hf_dnatok.engines import devices, tensors
from tests.cuda.machine import Machine


def forget_devices():
    for function in (devices.gpu_count, devices._why_auto_is_cpu, devices._cuda_engine, tensors._side_stream):
        function.cache_clear()


@contextlib.contextmanager
def emulated(gpus=1):
    """Gives the `Machine`, with its counts and the faults that can be put into it."""
    cupy = pytest.importorskip("cupy")
    if not shutil.which("g++"):
        pytest.skip("emulation needs g++")
    from tests.cuda.emulated_cupy import EmulatedCupy, contents
    from tests.cuda.emulated_torch import EmulatedTorch

    machine, pool = Machine(gpus), cupy.cuda.get_allocator()
    with pytest.MonkeyPatch.context() as patches:
        patch = functools.partial(patches.setattr, raising=False)
        machine.cupy, machine.torch = EmulatedCupy(machine), EmulatedTorch(machine)
        machine.contents = contents
        machine.cupy.install(patch)
        machine.torch.install(patch)
        patch(devices, "_survey", lambda: (gpus, "CuPy cannot compile" * machine.compiler_broken))
        cupy.cuda.set_allocator(machine.cupy.allocate)
        forget_devices()
        try:
            yield machine
        finally:
            cupy.cuda.set_allocator(pool)
            forget_devices()
    assert not machine.faults
