"""Every kernel, with every set of types that the passes give it, compiles for the GPU."""

import importlib
import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hf_dnatok import kernels
from hf_dnatok.collating.targets import Masking, Targets, mask
from hf_dnatok.engines import devices
from hf_dnatok.engines.base import Geometry
from tests.cuda.emulator import emulated
from tests.equivalence import long_texts

GPU_MODULES = ("automaton", "bases", "byte_level", "direct", "layout", "masking", "merge", "seams", "text")


@pytest.fixture(scope="module")
def sources(load):
    with emulated() as machine:
        engine = devices.engine_on("cuda:0")
        engine.geometry = Geometry(chunk=24, warm=6, patience=1, block=64)
        for name in ("bpe", "kmers", "bpe-irregular", "byte-level"):
            tok = load(name, device="cuda", gpu_threshold=0)
            with engine.session():
                text = engine.upload(np.frombuffer(("NC" + "A" * 9000).encode(), np.uint8))
            tok.encode_flat(text, reverse_complement=True)
            tok(
                long_texts(2000),
                padding=True,
                return_tensors="pt",
                return_soft_mask=True,
                return_base_to_token=True,
            )
        with engine.session():
            rules = Targets.of(load("bpe")), Masking(0.15, 0.8, 0.1, 2, 4)
            mask(engine, np.arange(9, dtype=np.int32), np.array([0, 9]), *rules, 1)
    return sorted(machine.sources)


def compiled(source, arch, method):
    """With NVRTC, as at run time. CuPy's public route to it would ask for a device."""
    from cupy.cuda.compiler import _NVRTCProgram

    code, _, options = source
    return _NVRTCProgram(code, method=method).compile((*options, f"-arch={arch}", "-ftz=true"))[0]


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


@pytest.mark.parametrize("kernel", ["encode_chunks", "look_up_chunks", "lay_out"])
def test_hot_kernels_read_through_the_read_only_cache(sources, kernel):
    for source in (source for source in sources if source[1] == f"launch_{kernel}"):
        ptx = compiled(source, "compute_90", "ptx").decode()
        loads = set(re.findall(r"ld\.global\S*", ptx))
        assert not re.search(r"\.local|\bcall", ptx)
        assert "ld.global.nc.u8" in loads  # the text
        assert {"ld.global.nc.u32", "ld.global.nc.s32"} & loads  # the tables
        if kernel == "lay_out":
            assert all(".nc." in load for load in loads)
        else:  # whose only other 64-bit array, the records, is written too
            assert "ld.global.nc.u64" in loads
