import shutil

import pytest

from hf_dnatok.runtime import background, cache
from hf_dnatok.runtime.background import Background
from hf_dnatok.runtime.gate import LISTS

_MARK_BYTES = 4  # a checksum alone


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Calls go as a user's do on a new machine."""
    monkeypatch.setenv("HF_DNATOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_DNATOK_WAIT")
    monkeypatch.setattr(background, "NICENESS", 0)  # or other tests would starve it
    monkeypatch.setattr(Background, "_latest", None)
    for name, value in vars(type(LISTS)(None)).items():
        monkeypatch.setattr(LISTS, name, value)
    yield tmp_path / "cache"
    if Background._latest:
        Background._latest.stop()


@pytest.fixture
def unmarked_cache(request):
    """As `empty_cache`, but the background process finds machine code there, and so is quick."""
    source = cache._writable_path("").parent
    folder = request.getfixturevalue("empty_cache")
    target = cache._writable_path("").parent
    for entry in source.iterdir():
        if entry.is_file() and entry.stat().st_size > _MARK_BYTES:
            shutil.copy(entry, target)
    return folder
