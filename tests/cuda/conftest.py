import pytest

from tests.cuda.emulator import emulated


@pytest.fixture
def machine():
    """Two emulated GPUs."""
    with emulated(gpus=2) as machine:
        yield machine
