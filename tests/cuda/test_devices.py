"""Which GPU, stream and allocator a call uses. The machine itself checks the order of all work."""

import functools
import io
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hf_dnatok import stream
from hf_dnatok.engines import devices
from hf_dnatok.engines.tensors import to_tensors
from tests.checkpoints import dna
from tests.cuda.emulator import forget_devices
from tests.equivalence import outcome, rows_of

torch = pytest.importorskip("torch")

PADDED = {"padding": True, "return_tensors": "pt"}
BATCH = [dna(3000), "ACGTN", dna(700)]
DATA = np.frombuffer(dna(3000).encode(), np.uint8)


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """Runs the real survey on a stand-in for CuPy, which only this process's `sys.path` leads to."""

    def run(count="3", headers="'/usr/include'"):
        (tmp_path / "cupy.py").write_text(
            "import os, sys, time\n"
            "cuda = runtime = nvrtc = sys.modules['cuda.pathfinder'] = sys.modules['cupy']\n"
            f"getDeviceCount, getVersion = lambda: {count}, print\n"
            f"find_nvidia_header_directory = {{'cudart': {headers}}}.get\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        return devices._survey.__wrapped__()

    return run


@pytest.mark.parametrize(
    ("cupy", "found"),
    [
        ({}, (3, "")),
        ({"count": "print('a notice') or 4"}, (4, "")),
        ({"count": "0"}, (0, "CuPy finds no GPU")),
        ({"headers": "None"}, (3, "CuPy's check failed: the CUDA headers are missing")),
        ({"count": "1 / 0"}, (0, "CuPy's check failed: ZeroDivisionError: division by zero")),
        ({"count": "os.kill(os.getpid(), 9)"}, (0, "CuPy's check failed: it was ended by signal 9")),
    ],
)
def test_the_survey(cupy, found, survey):
    assert survey(**cupy) == found


def test_the_survey_fits_the_real_cupy(monkeypatch, capsys):
    pytest.importorskip("cupy")
    monkeypatch.setattr("cupy.cuda.runtime.getDeviceCount", lambda: 3)
    monkeypatch.setattr("cuda.pathfinder.find_nvidia_header_directory", {"cudart": "/usr/include"}.get)
    monkeypatch.setattr(sys, "argv", ["-c", *sys.path])
    with pytest.raises(SystemExit) as exit:
        exec(devices._SURVEY, {})
    assert (exit.value.code, capsys.readouterr().out) == (0, "GPUs: 3\n")


def test_a_survey_that_hangs_is_given_up(survey, monkeypatch):
    monkeypatch.setattr(devices, "_SURVEY_SECONDS", 0.2)
    assert survey("time.sleep(100)") == (0, "CuPy did not count the GPUs within 0.2 seconds")


def test_a_frozen_program_is_not_run_again(survey, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    count, reason = survey()
    assert count == 0 and reason.endswith("there is no Python interpreter to run it")


def test_why_auto_means_the_cpu(machine, monkeypatch):
    assert [devices.why_cpu(device) for device in ("cpu", "auto", "cuda")] == [""] * 3
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    forget_devices()
    assert devices.why_cpu("auto") == "PyTorch is missing or has no CUDA"
    machine.break_compiler()
    forget_devices()
    assert (devices.why_cpu("auto"), devices.why_cpu("cuda")) == ("CuPy cannot compile", "")
    monkeypatch.setattr(devices, "loader_workers", lambda: 2)
    assert devices.why_cpu("cuda") == "this process is a fork or a DataLoader worker"


@pytest.mark.parametrize("option", ["cuda", "auto"])
@pytest.mark.parametrize(("rank", "index"), [("1", 1), ("0", 0), ("2", 0), ("-1", 0), ("", 0)])
def test_local_rank(option, rank, index, machine, load, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", rank)
    tok = load("hyena", device=option, gpu_threshold=0)
    assert not machine.contexts
    for _ in range(2):  # the first call starts torch, which has still chosen nothing
        assert tok(BATCH, **PADDED)["input_ids"].device.index == index
    assert machine.contexts == {index}
    torch.cuda.set_device(1 - index)
    assert tok(BATCH, **PADDED)["input_ids"].device.index == 1 - index


@pytest.mark.parametrize("threshold", [0, 1 << 20])
def test_no_context_on_another_gpu(threshold, machine, load):
    tok = load("bpe", device="cuda:1", gpu_threshold=threshold)
    tok(BATCH, return_length=True, return_soft_mask=True, **PADDED)
    tok.encode_flat(torch.from_numpy(DATA.copy()).to("cuda:1"))
    assert len(list(stream(tok, BATCH, 2))) == 2
    assert devices.card_name(tok.explain().engine) == "Emulated GPU"
    assert machine.contexts == {1}
    assert torch.cuda.current_device() == 0


def test_without_torch(machine, load, monkeypatch):
    tok = load("bpe", device="cuda:1", gpu_threshold=0)
    monkeypatch.setattr("hf_dnatok.engines.cuda.loaded_torch", lambda: None)
    assert tok(BATCH) == load("bpe")(BATCH)
    assert machine.contexts == {1}
    machine.select(0)
    tok(BATCH)
    assert machine.device() == 0
    assert machine.allocated["cupy"] > machine.allocated["torch"] == 0


def test_stream_keeps_to_the_callers_gpu_and_to_one_side_stream(machine, load):
    torch.cuda.set_device(1)
    tok, host = load("bpe", device="cuda", gpu_threshold=0), load("bpe")
    for _ in range(3):
        for batch, start in zip(stream(tok, BATCH, 2), (0, 2), strict=True):
            model_input = batch["input_ids"] + 0  # on the caller's stream
            assert model_input.tolist() == host(BATCH[start : start + 2], padding=True)["input_ids"]
    assert machine.contexts == {1}
    assert len(machine.streams) == machine.gpus + 1


def test_all_memory_is_torchs(machine, on_gpu):
    tok = on_gpu("bpe")
    tok([*BATCH, "é", "C" + "A" * 9000], return_base_to_token=True, **PADDED)
    tok.encode_windows(BATCH, 100)
    assert machine.allocated["torch"] > machine.allocated["cupy"] == 0


@pytest.mark.parametrize("threshold", [0, 1 << 20])
@pytest.mark.parametrize("default", [True, False])
def test_tensors_are_ordered_on_torchs_stream(threshold, default, machine, load):
    tok, expected = (
        load("hyena", device="cuda", gpu_threshold=threshold),
        outcome(load("hyena"), BATCH, **PADDED),
    )
    with torch.cuda.stream(None if default else torch.cuda.Stream()), machine.new_stream(0):
        tok(BATCH, **PADDED)
        assert outcome(tok, BATCH, **PADDED) == expected


def test_the_machine_notices_a_race(machine, on_gpu):
    tok = on_gpu("hyena")
    with torch.cuda.stream(torch.cuda.Stream()):
        ids = tok(BATCH, **PADDED)["input_ids"]
    with pytest.raises(AssertionError, match="races"):
        ids.tolist()


@pytest.mark.parametrize("tensors", [None, "pt"])
def test_cupy_input_on_a_stream_of_its_own(tensors, machine, on_gpu):
    tok, cupy = on_gpu("hyena"), pytest.importorskip("cupy")
    with machine.new_stream(0):
        for _ in range(2):
            found = tok.encode_flat(
                cupy.asarray(DATA), return_tensors=tensors
            )  # whose input is freed at once
            assert rows_of(found) == [tok.encode(DATA.tobytes().decode())]


def test_two_threads_on_their_own_streams(machine, on_gpu, load):
    tok, expected = on_gpu("bpe"), outcome(load("bpe"), BATCH, **PADDED)

    def work(_):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [outcome(tok, BATCH, **PADDED) for _ in range(5)]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [[expected] * 5] * 2


def test_arrays_of_any_type_and_shape_go_in_one_copy(machine):
    arrays = [
        np.arange(6).reshape(2, 3).T,
        np.ones(3, np.float32),
        np.ones(5, np.int8),
        np.ones((0, 2), np.int32),
    ]
    sent = to_tensors(arrays, "cuda:1")
    assert (machine.uploads, machine.waits, machine.contexts) == (1, 0, {1})
    for tensor, array in zip(sent, arrays, strict=True):
        np.testing.assert_array_equal(tensor.cpu().numpy(), array, strict=True)
    with torch._C.DisableTorchFunctionSubclass():
        torch.save([tensor.data for tensor in sent], io.BytesIO())


@pytest.mark.parametrize("pinned", [True, False])
def test_a_collator_under_a_loader_that_pins(pinned, machine, load, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    tok = load("bpe", device="cuda", gpu_threshold=0)

    def collate(rows):
        batch = tok(rows, **PADDED)
        return {**batch, "labels": batch["input_ids"].clone()}

    (batch,) = torch.utils.data.DataLoader(BATCH, 3, collate_fn=collate, pin_memory=pinned)
    assert batch["labels"].tolist() == load("bpe")(BATCH, padding=True)["input_ids"]
    assert batch["labels"].is_cuda is not pinned
    made_before = tok(BATCH, **PADDED)
    (batch,) = torch.utils.data.DataLoader([0], collate_fn=lambda _: made_before, pin_memory=pinned)
    assert batch["input_ids"].is_cuda


def test_a_side_stream_is_not_tied_to_the_default_one(machine, on_gpu):
    tok, model_input = on_gpu("bpe"), torch.ones(3, device="cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        tok(BATCH, **PADDED)
        tok.encode_flat(torch.from_numpy(DATA.copy()).to("cuda"))
    assert not side.follows(machine.stream(0), machine.stream(0).clock[machine.stream(0)])
    assert model_input.tolist() == [1, 1, 1]


def device_with_gpus(option, items):
    devices._survey = lambda: (2, "")
    forget_devices()
    return devices.resolve_device(devices.check_device(option))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_use_the_cpu(method):
    pytest.importorskip("cupy")
    collate = functools.partial(device_with_gpus, "cuda:1")
    loader = torch.utils.data.DataLoader(
        [0], num_workers=1, collate_fn=collate, multiprocessing_context=method
    )
    assert list(loader) == ["cpu"]
