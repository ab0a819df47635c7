"""Every kernel, with every set of types that the passes give it, compiles for the GPU."""

import importlib
import inspect
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

cupy = pytest.importorskip("cupy")

from hf_dnatok import kernels  # noqa: E402
from hf_dnatok.engines import cuda  # noqa: E402
from hf_dnatok.engines.cpu import CPU  # noqa: E402
from tests.cuda.emulator import cuda_type, translate  # noqa: E402
from tests.equivalence import long_texts  # noqa: E402


@pytest.fixture(scope="module")
def launches(load):
    found, launch = set(), CPU.launch

    def record(kernel, items, team, *arguments):
        found.add((kernel, tuple(map(cuda_type, (items, *arguments)))))
        launch(kernel, items, team, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CPU, "launch", record)
        for name in ("bpe", "kmers", "bpe-irregular", "byte-level"):
            tok = load(name)
            tok.encode_flat(["C" + "A" * 1_100_000, "N" + "ACGT" * 300_000])
            tok(
                long_texts(20_000),
                padding=True,
                return_tensors="pt",
                return_soft_mask=True,
                reverse_complement=True,
            )
    return found


def test_no_entry_point_is_left_out(launches):
    modules = [
        importlib.import_module(f"{kernels.__name__}.{module.name}")
        for module in pkgutil.iter_modules(kernels.__path__)
    ]
    functions = {
        function for module in modules for _, function in inspect.getmembers(module, inspect.isfunction)
    }
    assert {kernel for kernel, _ in launches} == {
        f for f in functions if "thread" in inspect.signature(f).parameters
    }


@pytest.mark.parametrize("arch", ["80", "90"])
def test_compiles(launches, arch):
    """With NVRTC and CuPy's headers, as at run time. CuPy's public route to it would ask for a device."""
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy._core import core
    from cupy.cuda.compiler import _NVRTCProgram

    bundled = Path(core._get_header_dir_path())
    folders = [bundled, *bundled.glob("cupy/_cccl/*/"), find_nvidia_header_directory("cudart")]
    options = (
        f"-arch=sm_{arch}",
        "--device-as-default-execution-space",
        *(f"-I{folder}" for folder in folders),
    )
    header = "".join(f"#include <{name}>\n" for name in core._cupy_header_list)
    results = [translate(cuda.entry_point(kernel), types) for kernel, types in launches]

    def build(result):
        return _NVRTCProgram(header + result.code, method="cubin").compile(result.options + options)[0]

    with ThreadPoolExecutor(2) as pool:
        for result, binary in zip(results, pool.map(build, results), strict=True):
            assert binary.startswith(b"\x7fELF")
            assert result.func_name.encode() in binary
