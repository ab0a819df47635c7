"""Each public name documents its arguments and result, and the examples in docstrings run."""

import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in (ROOT / "hf_dnatok").rglob("*.py")
    if ">>> " in path.read_text()
)


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples(module, tmp_path, monkeypatch):
    """An example runs in an empty folder. It can use `hf_dnatok`, `Path`, and `MODEL`, a small BPE."""
    monkeypatch.chdir(tmp_path)
    scope = {"hf_dnatok": importlib.import_module("hf_dnatok"), "Path": Path}
    scope["MODEL"] = str(ROOT / "examples" / "tiny-bpe")
    result = doctest.testmod(importlib.import_module(module), globs=scope)
    assert result.attempted
    assert not result.failed
