import functools
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Kept between runs, since compiling takes longer than the tests; and apart from the user's own cache.
os.environ.setdefault("HF_DNATOK_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "hf_dnatok"))
os.environ["HF_DNATOK_WAIT"] = "1"  # or Rust would answer in place of the kernels that are under test

from hf_dnatok import DNATokenizerFast
from hf_dnatok.engines.base import Geometry
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.devices import gpu_count
from tests import carbon, checkpoints
from tests.equivalence import PUBLISHED
from tests.shared import SHARED

settings.register_profile(
    "quick",
    max_examples=int(os.environ.get("EXAMPLES", "30")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

if os.environ.get("HF_DNATOK_TEST_NO_POOL"):  # for compute-sanitizer
    pytest.importorskip("cupy").cuda.set_allocator(None)

DEVICES = ["cpu", *(f"cuda:{index}" for index in range(gpu_count()))]


@pytest.fixture(scope="session")
def folder_of():
    """From the name of a checkpoint, our own or a published one, to its folder."""
    with tempfile.TemporaryDirectory() as root:

        @functools.cache
        def folder(name):
            if name not in (*checkpoints.NAMES, *carbon.SETTINGS):
                published = SHARED / "tokenizers" / name
                return str(published if published.exists() else SHARED / "neighbours" / name)
            Path(root, name).mkdir()
            (carbon if name in carbon.SETTINGS else checkpoints).write(name, Path(root, name))
            return str(Path(root, name))

        yield folder


@pytest.fixture(scope="session")
def load(folder_of):
    def load(name, **options):  # with the default threshold, no test would reach a GPU
        return DNATokenizerFast.from_pretrained(folder_of(name), **{"gpu_threshold": 0} | options)

    return load


@pytest.fixture(params=checkpoints.OWN + PUBLISHED)
def name(request):
    return request.param


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def chunking(monkeypatch):
    """Sets how the CPU engine cuts up its work."""
    return lambda *sizes: monkeypatch.setattr(CPU, "geometry", Geometry(*sizes))


def pytest_make_parametrize_id(val, argname):
    """Workers must collect the same names, and the bytes of a gzip file hold the time of day."""
    return argname if isinstance(val, bytes) else None
