"""Tables as bytes: a line of JSON for their structure, then the bytes of each array, aligned."""

import dataclasses
import json
import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np

_ALIGNMENT = 64


def _outline(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": value.dtype.name, "shape": value.shape}
    if isinstance(value, type):
        return {"dtype": np.dtype(value).name}
    if dataclasses.is_dataclass(value):
        fields = {name: _outline(item, arrays) for name, item in vars(value).items()}
        return {"class": type(value).__name__, "fields": list(fields.items())}
    return value.item() if isinstance(value, np.generic) else value


def structure(tables: Any) -> str:
    """The classes and array types within `tables`, which decide the kernels that they need."""

    def types(outline: Any) -> Any:
        if not isinstance(outline, dict):
            return None
        if "class" in outline:
            return [outline["class"], *(types(item) for _, item in outline["fields"])]
        return outline.get("array") or outline

    return json.dumps(types(_outline(tables, [])))


def to_bytes(tables: Any) -> bytes:
    """`tables` is made of dataclasses, arrays, NumPy's types and what JSON can hold but for dicts."""
    arrays: list[np.ndarray] = []
    line = json.dumps(_outline(tables, arrays)).encode() + b"\n"
    return b"".join(
        part + bytes(-len(part) % _ALIGNMENT) for part in (line, *map(np.ndarray.tobytes, arrays))
    )


def from_bytes(stored: memoryview, classes: Collection[type]) -> Any:
    """The tables again, as views of `stored`. They may hold no dataclass but `classes`."""
    by_name, line = {cls.__name__: cls for cls in classes}, re.match(rb".*\n", stored)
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
        return by_name[outline["class"]](**dict(outline["fields"]))

    return json.loads(bytes(line[0]), object_hook=revive)
