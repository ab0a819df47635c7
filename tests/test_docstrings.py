"""Each public name documents its arguments and result, and the examples in docstrings run."""

import doctest
import importlib
import inspect
from pathlib import Path

import pytest
from transformers import PreTrainedTokenizerFast

import hf_dnatok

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
    scope = {"hf_dnatok": hf_dnatok, "Path": Path}
    scope["MODEL"] = str(ROOT / "examples" / "tiny-bpe")
    result = doctest.testmod(importlib.import_module(module), globs=scope)
    assert result.attempted
    assert not result.failed


def public_names():
    """What the package exports, and what the tokenizer adds to the stock class."""
    yield from ((name, getattr(hf_dnatok, name)) for name in hf_dnatok.__all__)
    added = vars(hf_dnatok.DNATokenizerFast).keys() - dir(PreTrainedTokenizerFast)
    stock_in_version_4 = {"encode_plus", "batch_encode_plus", "build_inputs_with_special_tokens"}
    for name in sorted(added - stock_in_version_4):
        if name[0] != "_":
            yield name, getattr(hf_dnatok.DNATokenizerFast, name)


@pytest.mark.parametrize(
    ("name", "value"), list(public_names()), ids=lambda value: value if isinstance(value, str) else ""
)
def test_a_public_name_has_its_arguments_and_an_example(name, value):
    assert ">>> " in value.__doc__
    if callable(value) and not name.endswith(("Error", "Warning", "Fast")):
        missing = [word for word in inspect.signature(value).parameters if f"{word}:" not in value.__doc__]
        assert set(missing) <= {"self"}


@pytest.mark.parametrize("name", ["__call__", "from_pretrained", "pad", "decode", "batch_decode", "tokenize"])
def test_an_override_keeps_the_stock_docstring(name):
    ours, stock = (
        inspect.getdoc(getattr(cls, name)) for cls in (hf_dnatok.DNATokenizerFast, PreTrainedTokenizerFast)
    )
    assert ours.startswith(stock)
