"""Every kernel, with every set of types that the passes give it, compiles for the GPU."""

import importlib
import inspect
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hf_dnatok import kernels
from hf_dnatok.batches.objectives import Masking, Targets, mask
from hf_dnatok.engines import devices
from hf_dnatok.engines.base import Geometry
from hf_dnatok.hf.calls import sequence_encoder
from hf_dnatok.kernels.masking import thin_repeats
from tests.cuda.emulator import emulated
from tests.equivalence import long_texts

PRIVATE_NAMES = [
    "_compile.transpile",
    "_cuda_types.CArray",
    "_cuda_types.Scalar",
    "_cuda_types.Tuple",
    "_cuda_types.void",
    "_internal_types.BuiltinFunc",
    "_internal_types.Data",
]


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
        load("carbon", device="cuda")("A gene<dna>GATTACA", return_tensors="pt", return_offsets_mapping=True)
        with engine.session():
            rules = Targets.of(sequence_encoder(load("bpe"))), Masking(0.15, 0.8, 0.1, 2, 4)
            mask(engine, np.arange(9, dtype=np.int32), np.array([0, 9]), *rules, np.ones(1, int))
            arrays = map(engine.upload, (np.array([0, 9]), np.ones(1, int), np.ones(9, np.float32)))
            engine.run(thin_repeats, 1, 9, *arrays, 0.5, engine.upload(np.arange(9)))
    return sorted(machine.sources)


def compiled(source, arch, method):
    """Compile with NVRTC, as at run time. CuPy's public functions would ask for a device."""
    from cupy.cuda.compiler import _NVRTCProgram

    code, _, options = source
    return _NVRTCProgram(code, method=method).compile((*options, f"-arch={arch}", "-ftz=true"))[0]


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_the_private_names_of_cupy_have_not_moved(name):
    cupy = pytest.importorskip("cupy")
    try:
        pkgutil.resolve_name(f"cupyx.jit.{name}")
    except (ImportError, AttributeError):
        pytest.fail(f"CuPy {cupy.__version__} has no cupyx.jit.{name}: port hf_dnatok/engines/translation.py")


def test_only_the_translator_uses_private_names_of_cupy():
    package = Path(kernels.__file__).parents[1]
    private = re.compile(r"\bcupyx?(\.\w+)*(\.| import (\w+, )*)_[a-z]")
    users = [path for path in package.rglob("*.py") if private.search(path.read_text())]
    assert users == [package / "engines" / "translation.py"]
    used = re.findall(r"\b(?:_compile|_cuda_types|_internal_types)\.\w+", users[0].read_text())
    assert set(used) == set(PRIVATE_NAMES)


def test_no_entry_point_is_left_out(sources):
    modules = [
        importlib.import_module(f"{kernels.__name__}.{m.name}")
        for m in pkgutil.iter_modules(kernels.__path__)
    ]
    functions = {f for module in modules for _, f in inspect.getmembers(module, inspect.isfunction)}
    entries = (f for f in functions if [*inspect.signature(f).parameters][:3] == ["first", "last", "thread"])
    assert {name for _, name, _ in sources} == {f"launch_{f.__name__}" for f in entries}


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
        else:  # the text's wide loads; the only other 64-bit array is the chunk table, which is written
            assert "ld.global.nc.u64" in loads
