"""Keep a tokenizer's compiled tables in the disk cache.

An entry is one line of JSON that describes the tables, followed by the bytes of each array, aligned.
"""

import json
import math
import re
import time
from typing import Any

import numpy as np
import tokenizers

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import TABLE_CLASSES, Program, compile_program
from hf_dnatok.runtime import cache

_COMPILER_DIGEST = cache.source_digest(cache.PACKAGE / "compiler")
_WORTH_CACHING_SECONDS = 0.05
_ALIGNMENT = 64


def stored_tables(definition: Definition, overlap: int) -> Program | str | None:
    """Load the cached result of `build_tables`. Return None on a miss."""
    stored = cache.load(_key(definition, overlap))
    return None if stored is None else _from_bytes(stored)


def build_tables(definition: Definition, overlap: int, *, keep: bool = False) -> Program | str:
    """Call `compile_program`, and cache its result if `keep` is set or if compiling was slow."""
    began = time.perf_counter()
    tables = compile_program(definition, overlap)
    if keep or time.perf_counter() - began > _WORTH_CACHING_SECONDS:
        cache.store(_key(definition, overlap), _to_bytes(tables))
    return tables


def structure(tables: Program | str) -> str:
    """Describe the classes and dtypes in `tables`. Tables of one structure use the same compiled kernels."""

    def types(outline: Any) -> Any:
        if not isinstance(outline, dict):
            return None
        if "class" in outline:
            return [outline["class"], *(types(item) for _, item in outline["fields"])]
        return outline.get("array") or outline

    return json.dumps(types(_outline(tables, [])))


def _key(definition: Definition, overlap: int) -> str:
    return repr((_COMPILER_DIGEST, np.__version__, tokenizers.__version__, overlap)) + definition.key


def _outline(value: Any, arrays: list[np.ndarray]) -> Any:
    """Convert `value` to JSON data. Arrays are appended to `arrays` and leave only their dtype and shape."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": value.dtype.name, "shape": value.shape}
    if isinstance(value, type):
        return {"dtype": np.dtype(value).name}
    if isinstance(value, TABLE_CLASSES):
        fields = [(name, _outline(getattr(value, name), arrays)) for name in value.__match_args__]
        return {"class": type(value).__name__, "fields": fields}
    return value.item() if isinstance(value, np.generic) else value


def _to_bytes(tables: Program | str) -> bytes:
    arrays: list[np.ndarray] = []
    line = json.dumps(_outline(tables, arrays)).encode() + b"\n"
    return b"".join(
        part + bytes(-len(part) % _ALIGNMENT) for part in (line, *map(np.ndarray.tobytes, arrays))
    )


def _from_bytes(stored: memoryview) -> Program | str:
    """Rebuild the tables from an entry. Their arrays are views of `stored`."""
    classes, line = {cls.__name__: cls for cls in TABLE_CLASSES}, re.match(rb".*\n", stored)
    assert line
    end = line.end()

    def revive(outline: dict[str, Any]) -> Any:
        nonlocal end
        if "array" in outline:
            start = end + -end % _ALIGNMENT
            array = np.frombuffer(stored, outline["array"], math.prod(outline["shape"]), start)
            end = start + array.nbytes
            return array.reshape(outline["shape"])
        if "dtype" in outline:
            return np.dtype(outline["dtype"]).type
        return classes[outline["class"]](**dict(outline["fields"]))

    return json.loads(bytes(line[0]), object_hook=revive)
