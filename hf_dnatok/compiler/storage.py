"""Tables as bytes: a line of JSON for their structure, then each array in NumPy's format."""

import dataclasses
import io
import json
from collections.abc import Collection
from typing import Any

import numpy as np


def _outline(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": value.dtype.name}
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
        return (
            [outline["class"], *(types(item) for _, item in outline["fields"])]
            if "class" in outline
            else outline
        )

    return json.dumps(types(_outline(tables, [])))


def to_bytes(tables: Any) -> bytes:
    """`tables` is made of dataclasses, arrays, NumPy's types and what JSON can hold but for dicts."""
    arrays: list[np.ndarray] = []
    stream = io.BytesIO()
    stream.write(json.dumps(_outline(tables, arrays)).encode() + b"\n")
    for array in arrays:
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def from_bytes(stored: memoryview, classes: Collection[type]) -> Any:
    """The tables again. They may hold no dataclass but `classes`."""
    stream, by_name = io.BytesIO(stored), {cls.__name__: cls for cls in classes}

    def revive(outline: dict[str, Any]) -> Any:
        if "array" in outline:
            return np.load(stream, allow_pickle=False)
        if "dtype" in outline:
            return np.dtype(outline["dtype"]).type
        return by_name[outline["class"]](**dict(outline["fields"]))

    return json.loads(stream.readline(), object_hook=revive)
