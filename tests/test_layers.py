"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "hf_dnatok"
LAYERS = [
    "errors",
    "runtime",
    "kernels",
    "compiler",
    "engines",
    "passes",
    "families",
    "core",
    "files",
    "genome",
    "training",
    "hf",
    "variants",
    "collating",
    "datasets",
    "streaming",
    "checking",
    "corpus",
    "__init__",
]
FIRST_USERS = {
    "numba": "runtime",
    "cupy": "engines",
    "tokenizers": "compiler",
    "transformers": "hf",
    "torch": "engines",
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize(
    "layer", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")})
)
def test_a_layer_imports_only_those_below(layer):
    if layer == "runtime":
        return
    allowed = LAYERS[: LAYERS.index(layer.removesuffix(".py")) + 1]
    for path in [PACKAGE / layer] if layer.endswith(".py") else (PACKAGE / layer).rglob("*.py"):
        for parts in imported(path):
            needed = parts[1] if parts[0] == "hf_dnatok" else FIRST_USERS.get(parts[0], "errors")
            assert needed in allowed, f"{path.name} imports {'.'.join(parts)}"
            assert parts[0] != "hf_dnatok_cli"
