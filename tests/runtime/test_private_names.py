"""The private names of Numba and torch that the package uses are where it expects them."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import hf_dnatok
from hf_dnatok.engines.tensors import will_be_pinned
from hf_dnatok.runtime import numba_internals

NUMBA = {
    "numba.core.base:BaseContext": ["add_linking_libs", "call_internal_no_propagate", "enable_boundscheck"],
    "numba.core.cpu:CPUContext": ["get_python_api", "subtarget"],
    "numba.core.pythonapi:PythonAPI": ["get_env_manager", "serialize_object", "unserialize"],
    "numba.core.cgutils": ["do_boundscheck"],
    "numba.core.codegen:JITCodeLibrary": ["_optimize_final_module", "_finalize_final_module"],
    "numba.core.codegen:JITCPUCodegen": ["magic_tuple", "set_env"],
    "numba.core.compiler": ["Compiler"],
    "numba.core.compiler:CompileResult": ["_reduce", "_rebuild"],
    "numba.core.compiler_lock": ["global_compiler_lock"],
    "numba.core.cpu:CPUTargetOptions": ["_nrt", "no_cfunc_wrapper", "no_cpython_wrapper"],
    "numba.core.dispatcher:Dispatcher": ["_compilation_chain_init_hook", "add_overload", "get_call_template"],
    "numba.core.runtime:rtsys": ["initialize"],
    "numba.core.serialize": ["dumps"],
}


@pytest.mark.parametrize("owner", NUMBA)
def test_numba_has_its_private_names(owner):
    missing = [name for name in NUMBA[owner] if not hasattr(pkgutil.resolve_name(owner), name)]
    assert not missing, f"{owner} no longer has {missing}: update runtime/numba_internals.py"
    assert numba_internals.compiler_lock()


def test_torch_can_tell_whether_a_gpu_has_a_context():
    torch = pytest.importorskip("torch")
    # A build without CUDA lacks the function, but still has it in torch.compile's list of bindings.
    listed = (Path(inspect.getfile(torch)).parent / "_dynamo" / "trace_rules.py").read_text()
    names = dir(torch._C) if torch.version.cuda else listed
    assert "_cuda_hasPrimaryContext" in names, "torch has moved it: update chosen_gpu in engines/tensors.py"


@pytest.mark.parametrize("pinned", [True, False])
def test_a_loader_that_pins_is_found_on_the_stack(pinned, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    loader = torch.utils.data.DataLoader([0], collate_fn=lambda _: will_be_pinned(), pin_memory=pinned)
    assert list(loader) == [pinned], "torch's DataLoader has changed: update engines/tensors.py"


@pytest.mark.parametrize(
    ("names", "module"),
    [
        (r"numba\.core|\b_nrt\b", "numba_internals.py"),
        (r"torch\._C|data\._utils|\b_pin_memory", "tensors.py"),
    ],
)
def test_each_librarys_private_names_are_in_one_module(names, module):
    sources = Path(hf_dnatok.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(names, path.read_text())] == [module]
