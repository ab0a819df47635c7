import pytest

from tests.cuda.emulator import emulated


@pytest.fixture
def machine():
    """Two emulated GPUs."""
    with emulated(gpus=2) as machine:
        yield machine


@pytest.fixture
def on_gpu(machine, load):
    """Loads a tokenizer that sends every batch to a GPU. Its probe and its tables are not counted."""

    def loaded(name, device="cuda", **options):
        tok = load(name, device=device, gpu_threshold=0, **options)
        tok(["ACGT"], return_tensors="pt")
        assert tok.explain().engine.startswith("cuda")
        machine.reset()
        return tok

    return loaded
