"""Ids as flat arrays, from text in any container, with no Python object for a row or a token."""

import re
import sys
from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.core.request import Request, Texts, read_strands
from hf_dnatok.engines.devices import device_of, engine_on
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.encoding import EncodingMethods
from hf_dnatok.passes.outputs import BOUNDS, IDS, RANGES, SAMPLES
from hf_dnatok.passes.plan import LONGEST_FIRST, Shape
from hf_dnatok.passes.rows import Rows, from_arrow, from_bytes, from_device

_LETTERS = re.compile(r"[A-Za-z*.-]*")


class FlatEncoding(NamedTuple):
    """Row `r` is `ids[row_offsets[r]:row_offsets[r + 1]]`."""

    ids: Any
    row_offsets: Any


class Windows(NamedTuple):
    """Window `w` is `ids[row_offsets[w]:row_offsets[w + 1]]`, bases `starts[w]` to `ends[w]` of `rows[w]`."""

    ids: Any
    row_offsets: Any
    rows: Any
    starts: Any
    ends: Any


def _is_a(value: Any, module: str, *names: str) -> bool:
    return module in sys.modules and isinstance(
        value, tuple(getattr(sys.modules[module], name) for name in names)
    )


def sequence_of(value: Any) -> str | None:
    """The sequence of a string, a record, or an object like Biopython's `Seq` that prints as its letters."""
    for field in ("sequence", "seq"):
        value = getattr(value, field, value) if not hasattr(value, "shape") else value
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | bytes) or hasattr(value, "shape") or not hasattr(value, "__len__"):
        return None
    text = str(value)
    return text if len(text) == len(value) and (hasattr(value, "upper") or _LETTERS.fullmatch(text)) else None


def _as_bytes(value: Any) -> Any:
    """An array over `value` if that holds bases as bytes, and otherwise None."""
    if isinstance(value, np.ndarray):
        strings = value.dtype.kind in "OUT" or (value.dtype.kind == "S" and value.itemsize > 1)
        return None if strings else value
    if _is_a(value, "torch", "Tensor"):
        return np.asarray(value)
    try:
        return np.asarray(memoryview(value))
    except TypeError:
        return None


def _read_offsets(offsets: Any) -> Any:
    if device_of(offsets):
        offsets = offsets.cpu() if _is_a(offsets, "torch", "Tensor") else offsets.get()
    offsets = np.asarray(offsets)
    if offsets.dtype.kind not in "iu":
        raise ValueError(f"offsets must be integers of at most 64 bits, not {offsets.dtype}")
    return offsets


def read_texts(sequences: Any, offsets: Any = None) -> Texts:
    """The rows in any container that `encode_flat` takes."""
    if offsets is None and type(sequences) is str:
        return (sequences,)
    if offsets is not None:
        offsets = _read_offsets(offsets)
    if device := device_of(sequences):
        return from_device(engine_on(device), sequences, offsets)
    if type(sequences) not in (list, tuple) and (data := _as_bytes(sequences)) is not None:
        return from_bytes(data, offsets)
    if offsets is not None:
        raise TypeError("offsets go with bytes or an array of bytes")
    if isinstance(sequences, Rows):
        return sequences
    if _is_a(sequences, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(sequences)
    if type(sequences) is not list and (text := sequence_of(sequences)) is not None:
        return (text,)
    rows = tuple(sequences)
    if not rows or isinstance(rows[0], str):
        return rows
    if isinstance(rows[0], bytes):
        for number, row in enumerate(rows):
            if not isinstance(row, bytes):
                raise TypeError(f"row {number} must be bytes like the first, not {type(row).__name__}")
        return from_bytes(np.frombuffer(b"".join(rows), np.uint8), np.cumsum([0, *map(len, rows)]))
    return tuple(row if (text := sequence_of(row)) is None else text for row in rows)


class FlatMethods(EncodingMethods):
    def _flat(self, texts: Texts, request: Request, reverse_complement: Any) -> dict[str, Any]:
        request.flat, request.split_special_tokens = True, bool(self.split_special_tokens)
        if reverse_complement is not False:
            request.reverse = read_strands(reverse_complement, len(texts), False)
        if isinstance(texts, Rows):
            request.device = device_of(texts.text) or "cpu"
        try:
            return self._submit(texts, request)[1].data
        except Unsupported as error:
            raise ValueError(f"flat output is not available: {error}") from None

    def encode_flat(
        self,
        sequences: Any,
        add_special_tokens: bool = True,
        *,
        offsets: Any = None,
        reverse_complement: Any = False,
        return_tensors: str | None = None,
    ) -> FlatEncoding:
        """The ids of all sequences end to end (int32), and where each row starts (int64), with no padding.

        `sequences` is a string, strings, an Arrow array, or bytes in a buffer or in a NumPy, CuPy or torch
        array. Bytes are one row, a row for each line of a matrix, or rows cut at `offsets`. The result
        is NumPy for input on the host, and stays on the GPU for input that is there; `return_tensors="pt"`
        asks for tensors on the tokenizer's device.
        """
        if return_tensors not in (None, "np", "pt"):
            raise ValueError(f'return_tensors must be "np" or "pt", not {return_tensors!r}')
        if return_tensors is None:
            return_tensors = (
                "np" if not device_of(sequences) else "pt" if hasattr(sequences, "is_cuda") else "cupy"
            )
        request = Request(Shape(), (IDS, BOUNDS), return_tensors, add_special_tokens=bool(add_special_tokens))
        return FlatEncoding(*self._flat(read_texts(sequences, offsets), request, reverse_complement).values())

    def encode_windows(
        self,
        sequences: Any,
        max_length: int,
        *,
        stride: int = 0,
        add_special_tokens: bool = True,
        reverse_complement: Any = False,
    ) -> Windows:
        """Cut each sequence into windows of at most `max_length` ids that share `stride` tokens.

        Nothing is dropped, and an empty sequence gives one window. `sequences` is as for `encode_flat`.
        """
        added = self.num_special_tokens_to_add() if add_special_tokens else 0
        if not 0 <= stride < max_length - added:
            raise ValueError(
                f"max_length ({max_length}) must exceed the {added} special tokens "
                f"plus the stride ({stride}), which must not be negative"
            )
        shape = Shape(LONGEST_FIRST, int(max_length), int(stride), overflow=True)
        request = Request(shape, (IDS, SAMPLES, BOUNDS, RANGES), add_special_tokens=bool(add_special_tokens))
        data = self._flat(read_texts(sequences), request, reverse_complement)
        return Windows(data[IDS], data[BOUNDS], data[SAMPLES], *data[RANGES].T.copy())
