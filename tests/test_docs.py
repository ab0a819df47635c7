"""The examples in the docs run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODEL = str(ROOT / "examples" / "tiny-bpe")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"MODEL": MODEL}
    for example in examples(page):
        if "datasets import" in example:
            pytest.importorskip("datasets")
        exec(example.replace('"zhihan1996/DNABERT-2-117M"', "MODEL"), scope)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "model_cards" / "README.md"], ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
