"""Every kernel, with every set of types that the passes give it, compiles for the GPU."""

import importlib
import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hf_dnatok import kernels
from hf_dnatok.engines import devices
from hf_dnatok.engines.base import Geometry
from tests.cuda.emulator import emulated
from tests.equivalence import long_texts

GPU_MODULES = ("automaton", "bases", "byte_level", "direct", "layout", "merge", "seams", "text")


@pytest.fixture(scope="module")
def sources(load):
    with emulated() as machine:
        engine = devices.engine_on("cuda:0")
        engine.geometry = Geometry(chunk=24, warm=6, patience=1, block=64)
        for name in ("bpe", "kmers", "bpe-irregular", "byte-level"):
            tok = load(name, device="cuda")
            with engine.session():
                text = engine.upload(np.frombuffer(("NC" + "A" * 9000).encode(), np.uint8))
            tok.encode_flat(text, reverse_complement=True)
            tok(long_texts(2000), padding=True, return_tensors="pt", return_soft_mask=True)
    return sorted(machine.sources)


def compiled(source, arch, method):
    """With NVRTC and CuPy's headers, as at run time. CuPy's public route to it would ask for a device."""
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy._core import core
    from cupy.cuda.compiler import _NVRTCProgram

    bundled = Path(core._get_header_dir_path())
    folders = [*bundled.glob("cupy/_cccl/*/"), bundled, find_nvidia_header_directory("cudart")]
    code, _, options = source
    options += (f"-arch={arch}", "--device-as-default-execution-space", *(f"-I{path}" for path in folders))
    return _NVRTCProgram(code, method=method).compile(options)[0]


def test_no_entry_point_is_left_out(sources):
    modules = [importlib.import_module(f"{kernels.__name__}.{name}") for name in GPU_MODULES]
    functions = {f for module in modules for _, f in inspect.getmembers(module, inspect.isfunction)}
    assert {name for _, name, _ in sources} == {
        f"launch_{f.__name__}" for f in functions if "thread" in inspect.signature(f).parameters
    }


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_compiles(sources, arch):
    with ThreadPoolExecutor(2) as pool:
        for (_, name, _), binary in zip(
            sources, pool.map(lambda s: compiled(s, arch, "cubin"), sources), strict=True
        ):
            assert binary.startswith(b"\x7fELF")
            assert name.encode() in binary
