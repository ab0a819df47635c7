"""Every kernel, with every set of types that the passes give it, compiles for the GPU."""

import importlib
import inspect
import pkgutil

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
    from cupy._core import core
    from cupy.cuda import compiler

    header = "".join(f"#include <{name}>\n" for name in core._cupy_header_list)
    for kernel, types in launches:
        result = translate(cuda.entry_point(kernel), types)
        options = core.assemble_cupy_compiler_options(result.options)
        binary, _ = compiler.compile_using_nvrtc(header + result.code, options, arch)
        assert result.func_name.encode() in binary
