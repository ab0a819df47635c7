"""Whatever is wrong with CUDA, the caller gets the right ids where they were asked for, or an error."""

import itertools
import sys
import warnings

import numpy as np
import pytest
from typer.testing import CliRunner

from hf_dnatok import MismatchError
from hf_dnatok.engines import devices
from hf_dnatok.hf import check as checking
from hf_dnatok_cli import app
from tests.checkpoints import dna
from tests.equivalence import outcome, rows_of

PADDED = {"padding": True, "return_tensors": "pt"}
BATCH = [dna(3000), "ACGTN", dna(700)]


def falls_back(tok, host, reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            result = tok(BATCH, **PADDED)
            assert {str(value.device) for value in result.values()} == {"cuda:0"}
            assert outcome(dict, result) == outcome(host, BATCH, **PADDED)
            assert tok(BATCH) == host(BATCH)
            assert rows_of(tok.encode_flat(BATCH, return_tensors="pt")) == host(BATCH)["input_ids"]
        report = tok.explain()
    (warning,) = caught
    assert reason in str(warning.message)
    assert reason in str(report)
    assert (report.engine, report.rust_rows) == ("cpu", 0)


@pytest.mark.parametrize(
    ("name", "kernel", "dtype"),
    [("bpe", "lay_out", np.int64), ("hyena", "lay_out", np.int64), ("kmers", "look_up_chunks", np.int16)],
)
def test_a_kernel_is_wrong(name, kernel, dtype, machine, load):
    machine.corrupt(kernel, dtype)
    falls_back(load(name, device="cuda", gpu_threshold=0), load(name), "failed their check on cuda:0")


def test_the_hand_over_to_torch_is_wrong(machine, load, monkeypatch):
    from hf_dnatok.engines import tensors

    owner = tensors._owner
    monkeypatch.setattr(tensors, "_owner", lambda *arguments: owner(*arguments).flip(-1))
    falls_back(load("bpe", device="cuda", gpu_threshold=0), load("bpe"), "failed their check on cuda:0")


def test_cupy_cannot_compile(machine, load):
    machine.break_compiler()
    machine.interrupted = True
    falls_back(load("bpe", device="cuda", gpu_threshold=0), load("bpe"), "Failed to find CUDA headers")


def test_cupy_cannot_start(machine, load, monkeypatch):
    def imported(name, real=devices.imported):
        if name.endswith(".cuda"):
            raise ImportError("libcudart.so.12: cannot open shared object file")
        return real(name)

    monkeypatch.setattr(devices, "imported", imported)
    monkeypatch.setattr(devices, "_survey", lambda: (0, "CuPy finds no GPU"))
    falls_back(load("bpe", device="cuda", gpu_threshold=0), load("bpe"), "libcudart.so.12")


def test_a_launch_fails_after_the_probe(machine, on_gpu, load, monkeypatch):
    def refuse(*arguments):
        raise sys.modules["cupy"].cuda.runtime.CUDARuntimeError(701)

    tok, machine.interrupted = on_gpu("bpe"), True
    monkeypatch.setattr(machine.cupy, "launch", refuse)
    devices.engine_on("cuda:0")._functions.clear()
    falls_back(tok, load("bpe"), "cudaErrorLaunchOutOfResources")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("probed", [False, True])
@pytest.mark.parametrize("library", ["torch", "cupy", "cuda"])
def test_a_full_gpu_is_passed_over_for_one_call(library, probed, machine, load):
    import cupy
    import torch

    error = {
        "torch": torch.OutOfMemoryError("CUDA out of memory"),
        "cupy": cupy.cuda.memory.OutOfMemoryError(1, 1),
        "cuda": cupy.cuda.runtime.CUDARuntimeError(2),
    }[library]
    expected, machine.interrupted = outcome(load("bpe"), BATCH, **PADDED), True
    for earlier in range(5):
        tok = load("bpe", device="cuda", gpu_threshold=0)
        if probed:
            tok(BATCH, **PADDED)
        machine.allocation_errors = iter([None] * earlier + [error])
        result = tok(BATCH, **PADDED)
        assert not list(machine.allocation_errors)
        assert result["input_ids"].is_cuda
        assert outcome(dict, result) == expected
        machine.reset()
        assert outcome(tok, BATCH, **PADDED) == expected
        assert "lay_out" in machine.launched


def test_no_room_for_the_result_is_torchs_error(machine, on_gpu):
    import torch

    tok, machine.interrupted = on_gpu("bpe"), True
    machine.allocation_errors = itertools.repeat(torch.OutOfMemoryError("CUDA out of memory"))
    with pytest.raises(torch.OutOfMemoryError):
        tok(BATCH, **PADDED)
    assert not tok.explain().faults


def test_validate_reads_the_tensors(machine, on_gpu):
    tok = on_gpu("bpe", validate=True)
    machine.corrupt("lay_out", np.int64)
    with pytest.raises(MismatchError):
        tok(BATCH, **PADDED)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lacking", ["headers", "torch's CUDA"])
def test_auto_means_the_cpu(lacking, machine, load, monkeypatch):
    if lacking == "headers":
        machine.break_compiler()
    else:
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    tok, host = load("bpe", device="auto", gpu_threshold=0), load("bpe")
    for _ in range(2):
        assert not tok(BATCH, **PADDED)["input_ids"].is_cuda
        assert tok(BATCH) == host(BATCH)
    assert tok.device == tok.explain().engine == "cpu"
    assert not machine.contexts


def test_cuda_tensors_from_a_torch_without_cuda(machine, load, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    tok = load("bpe", device="cuda", gpu_threshold=0)
    with pytest.raises(RuntimeError, match="has no CUDA here"):
        tok(BATCH, **PADDED)
    assert tok(BATCH) == load("bpe")(BATCH)
    assert machine.allocated["cupy"] > machine.allocated["torch"] == 0


@pytest.mark.parametrize("broken", [False, True])
def test_the_check_command(broken, machine, folder_of, monkeypatch):
    rates = checking.rates
    monkeypatch.setattr(checking, "rates", lambda tokenizer, rows, length: rates(tokenizer, 4, length))
    monkeypatch.setattr(checking, "_SEEDS", 1)
    monkeypatch.setattr(
        "hf_dnatok_cli.common._import_transformers_alone", lambda: pytest.fail("torch is needed")
    )
    if broken:
        machine.corrupt("lay_out", np.int64)
    result = CliRunner().invoke(app, ["check", folder_of("bpe"), "--device", "cuda"])
    assert result.exit_code == broken
    assert ("failed their check on cuda:0" if broken else "cuda:0, Emulated GPU") in result.output
    assert ("GPU for output on the host" in result.output) != broken
    assert ("Mbp/s" in result.output) != broken
