"""The size from which a batch goes to the GPU is measured, here by the emulator's clock."""

import math

import pytest

from hf_dnatok.core import break_even, drivers
from hf_dnatok.core.request import size_of
from tests.checkpoints import dna
from tests.equivalence import outcome

PADDED = {"padding": True, "return_tensors": "pt"}


@pytest.fixture
def timed(machine, monkeypatch):
    """The machine, whose clock the measurement reads. The CPU engine costs `costs["cpu"]` for each byte."""
    in_passes = drivers.in_passes

    def charged(engine, reference, program, texts, *rest):
        if engine.on_host:
            machine.spend("cpu", size_of(texts))
        return in_passes(engine, reference, program, texts, *rest)

    monkeypatch.setattr(drivers, "in_passes", charged)
    monkeypatch.setattr(break_even, "perf_counter", lambda: machine.clock)
    monkeypatch.setattr(break_even, "SIZES", tuple(size // 4 for size in break_even.SIZES))
    return machine


def cost(machine, tok, batch, tensors):
    """Return a call's seconds, and whether the GPU made the result."""
    machine.reset()
    start = machine.clock
    tok(batch, padding=True, return_tensors=tensors, verbose=False)
    return machine.clock - start, bool(machine.launched)


@pytest.mark.parametrize("tensors", ["pt", "np"])
@pytest.mark.parametrize("cpu", [1e-9, 1e-10, 1e-11])
def test_a_gpu_is_never_slower_than_the_cpu(cpu, tensors, timed, load):
    timed.costs["cpu"] = cpu
    tok, gpu, host = (load("bpe", device="cuda", gpu_threshold=size) for size in (None, 0, math.inf))
    for size in (32, 512, 2048):
        batch = [dna(1024)] * size
        ours, on_gpu, on_cpu = ([cost(timed, t, batch, tensors) for _ in "12"][1] for t in (tok, gpu, host))
        assert ours[0] <= on_cpu[0] * 1.0001
        assert ours[1] or on_gpu[0] > 0.7 * on_cpu[0]


def test_it_is_measured_once_for_each_side(timed, load):
    timed.costs["cpu"] = 1e-10
    tok = load("bpe", device="cuda", gpu_threshold=None)
    report = tok.explain()
    assert timed.clock < 0.2
    assert 200_000 < report.gpu_thresholds["pt"] < 2_000_000
    assert report.gpu_thresholds["np"] == math.inf
    assert f"GPU for output on the GPU: from {report.gpu_thresholds['pt']:,} bytes" in str(report)
    assert "GPU for output on the host: never" in str(report)
    assert report.kernel_rows == 0
    timed.reset()
    assert tok.explain() == report
    assert not timed.launched


@pytest.mark.parametrize("cpu", [3e-8, 2e-7, 1e-6])
def test_a_slow_machine_is_measured_in_the_same_time(cpu, timed):
    rows = ("A" * 1024,) * (break_even.SIZES[0] // 1024)
    timed.costs["cpu"] = cpu
    found = break_even.break_even(
        lambda texts: timed.spend("launch"), lambda texts: timed.spend("cpu", size_of(texts)), rows
    )
    assert timed.clock < 0.1
    assert found == (break_even.SIZES[0] if cpu < 1e-6 else math.inf)


def test_a_small_batch_starts_nothing_on_the_gpu(timed, load):
    timed.costs["cpu"] = 1e-6
    tok, batch = load("bpe", device="cuda", gpu_threshold=None), [dna(1000)] * 8
    assert outcome(tok, batch, **PADDED) == outcome(load("bpe"), batch, **PADDED)
    assert not timed.sources


def test_a_given_threshold_is_not_measured(timed, load):
    timed.costs["cpu"] = 0
    assert load("bpe", device="cuda", gpu_threshold=5).explain().gpu_thresholds == {"pt": 5, "np": 5}
    assert not load("bpe").explain().gpu_thresholds
