"""Imports point one way, private names stay private, and no name has two meanings."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

from hf_dnatok import DNATokenizerFast

PACKAGE = Path(__file__).parents[1] / "hf_dnatok"
LAYERS = [
    *("errors", "kernels", "compiler", "runtime", "engines", "passes", "families", "core"),
    *("files", "genome", "training", "hf", "variants", "batches", "corpus", "__init__"),
]
MODULES = [
    path for path in sorted(PACKAGE.rglob("*.py")) if "warmup" not in path.parts
]  # which calls all layers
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
    allowed = LAYERS[: LAYERS.index(layer.removesuffix(".py")) + 1]
    for path in (path for path in MODULES if path.relative_to(PACKAGE).parts[0] == layer):
        for parts in imported(path):
            needed = parts[1] if parts[0] == "hf_dnatok" else FIRST_USERS.get(parts[0], "errors")
            assert needed in allowed, f"{path.name} imports {'.'.join(parts)}"
            assert parts[0] != "hf_dnatok_cli"


def test_nothing_outside_hf_touches_a_private_member_of_a_tokenizer():
    private = {name for name in dir(DNATokenizerFast) if name[0] == "_" and name[-1] != "_"}
    private |= DNATokenizerFast.__annotations__.keys()
    for path in [*PACKAGE.rglob("*.py"), *PACKAGE.with_name("hf_dnatok_cli").glob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text())) if path.parent.name != "hf" else ():
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
                assert node.attr not in private, f"{path.name} reads {ast.unparse(node)}"


def test_no_file_or_class_name_has_two_meanings():
    owners = defaultdict(set)
    for path in MODULES:
        # These three folders each have their part of one stage, under its name.
        folder = "stages" if path.parent.name in ("kernels", "compiler", "passes") else path.parent.name
        owners[path.stem].add(folder)
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                owners[node.name].add(f"{path.parent.name}/{path.name}")
    assert {name: found for name, found in owners.items() if len(found) > 1 and name[0] != "_"} == {}
