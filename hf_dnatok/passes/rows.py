"""View each kind of input as rows: ranges in one array of bytes, made without copying the text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.errors import NotText
from hf_dnatok.kernels.fields import CASE_BIT, LETTERS, LOWER_A, REVERSED, Array, ix, uint8
from hf_dnatok.kernels.layout import gather_rows
from hf_dnatok.runtime.jit import c_function, jit
from hf_dnatok.runtime.threads import imported

NO_COMPLEMENTS = np.zeros(0, np.uint8)

_item = c_function("PyTuple_GetItem", "intp", "intp", "intp")
_utf8 = c_function("PyUnicode_AsUTF8AndSize", "intp", "intp", "intp")
_clear_error = c_function("PyErr_Clear", "void")


@dataclass(slots=True)
class Rows:
    """Row `r` is the UTF-8 in `text[starts[r]:stops[r]]`. Rows may overlap. The positions are on the host."""

    text: Array
    starts: Array
    stops: Array
    tensor: Any = None  # the torch tensor on a GPU that owns `text`, if there is one

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def on_host(self) -> bool:
        return isinstance(self.text, np.ndarray)

    @property
    def from_cupy(self) -> bool:
        return not self.on_host and self.tensor is None

    def string(self, row: int) -> str:
        try:
            return self.text[self.starts[row] : self.stops[row]].tobytes().decode()
        except UnicodeDecodeError as error:
            raise ValueError(f"row {row} is not UTF-8: {error.reason} at byte {error.start}") from None

    def strings(self) -> tuple[str, ...]:
        rows = self.to_host()
        return tuple(map(rows.string, range(len(rows))))

    def to_host(self) -> "Rows":
        if self.on_host:
            return self
        text = self.text.get() if self.tensor is None else self.tensor.cpu().numpy()  # on its owner's stream
        return from_ranges(text.ravel(), self.starts, self.stops)


class _Memory:
    """Shows NumPy a range of this process's memory, and keeps the `owner` of the strings in it alive."""

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"data": (address, True), "shape": (size,), "typestr": "|u1", "version": 3}
        self.owner = owner


def _locate(strings: int, starts: Array, stops: Array) -> tuple[int, int, int]:
    """Find the UTF-8 of each string in the tuple at address `strings`, relative to the lowest address.

    Return (first bad row or -1, the lowest address, the distance from there to the highest).
    """
    low, high = 1 << 62, 0
    for row in range(len(starts)):
        starts[row] = _utf8(_item(strings, row), np.intp(stops.ctypes.data) + 8 * row)
        if starts[row] == 0:
            _clear_error()
            return row, 0, 0
        stops[row] += starts[row]
        low, high = min(low, starts[row]), max(high, stops[row])
    for row in range(len(starts)):
        starts[row] -= low
        stops[row] -= low
    return -1, low, high - low


_locate_strings = jit(_locate, nogil=False)


def _read_only(text: Array) -> Array:
    """Return a read-only view. Numba would otherwise compile each kernel for writable text too."""
    if isinstance(text, np.ndarray):
        text = text.view()
        text.flags.writeable = False
    return text


def not_text(row: int, value: object) -> NotText:
    """Return the error for a row that is not a valid string."""
    found = "a str that is not valid Unicode" if isinstance(value, str) else type(value).__name__
    return NotText(f"row {row} must be a str, not {found}")


def from_ranges(text: Array, starts: Array, stops: Array) -> Rows:
    """Make rows from ranges of a contiguous array of bytes. The ranges are not checked."""
    return Rows(_read_only(text), np.array(starts, np.int64), np.array(stops, np.int64))


def from_strings(strings: Sequence[str]) -> Rows:
    """Make rows that point at the strings' own bytes. Python needs no copy for the UTF-8 of ASCII."""
    held = tuple(strings)
    starts, stops = np.empty(len(held), np.int64), np.empty(len(held), np.int64)
    if not held:
        return Rows(_read_only(np.zeros(0, np.uint8)), starts, stops)
    bad, address, size = _locate_strings(id(held), starts, stops)
    if bad >= 0:
        raise not_text(bad, held[bad])
    return Rows(np.asarray(_Memory(address, size, held)), starts, stops)


def from_bytes(text: Array, offsets: Any = None) -> Rows:
    """Make rows from NumPy or CuPy bytes: one row, one for each line of a matrix, or cut at `offsets`."""
    if text.dtype not in (np.uint8, np.dtype("S1")) or text.ndim not in (1, 2):
        raise TypeError(
            f"an array of bases must be uint8 or S1, in 1 or 2 dimensions, not {text.dtype} in {text.ndim}"
        )
    if offsets is None:
        bounds = np.arange(len(text) + 1 if text.ndim == 2 else 2) * text.shape[-1]
    else:
        bounds = np.asarray(offsets).astype(np.int64, casting="same_kind")
        rising = bounds.ndim == 1 and len(bounds) and (bounds[:-1] <= bounds[1:]).all()
        if not rising or bounds[0] < 0 or bounds[-1] > text.size:
            raise ValueError(f"offsets must be one more than the rows, and rise within 0 to {text.size}")
    return Rows(_read_only(text.ravel().view(np.uint8)), bounds[:-1], bounds[1:])


def from_device(engine: Engine, array: Any, offsets: Any = None) -> Rows:
    """Do as `from_bytes`, for a torch or CuPy array on the GPU of `engine`."""
    tensor = array if hasattr(array, "is_cuda") else None
    with engine.session(cupy_output=tensor is None):  # a strided array is copied on the device
        rows = from_bytes(engine.xp.asarray(array), offsets)
    rows.tensor = tensor
    return rows


def from_arrow(array: Any) -> Rows:
    """Make rows from an Arrow array of strings or bytes, chunked or not."""
    pa = imported("pyarrow")
    if pa.types.is_dictionary(array.type):  # its `null_count` misses the nulls among its values
        array = array.cast(array.type.value_type)
    if array.null_count:
        raise ValueError(f"row {np.argmax(array.is_null().to_numpy(zero_copy_only=False))} is null")
    if array.type in (pa.string_view(), pa.binary_view()):
        array = array.cast(pa.large_binary())
    if array.type not in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        raise TypeError(f"an Arrow array of sequences must hold strings or bytes, not {array.type}")
    chunks = [chunk for chunk in getattr(array, "chunks", [array]) if len(chunk)]
    if not chunks:
        return from_strings(())
    # The chunks are not copied: rows are addresses, as in `from_strings`.
    offset_type: Any = np.int32 if array.type in (pa.string(), pa.binary()) else np.int64
    bounds = [
        np.frombuffer(chunk.buffers()[1], offset_type, len(chunk) + 1, chunk.offset * offset_type().itemsize)
        + np.int64(chunk.buffers()[2].address)
        for chunk in chunks
    ]
    starts, stops = np.concatenate([b[:-1] for b in bounds]), np.concatenate([b[1:] for b in bounds])
    filled = stops > starts
    low, high = (
        (int(starts[filled].min()), int(stops[filled].max())) if filled.any() else (id(chunks), id(chunks))
    )
    return Rows(np.asarray(_Memory(low, high - low, chunks)), (starts - low) * filled, (stops - low) * filled)


@jit
def _all_within(text: Array, starts: Array, stops: Array, fold: int, low: int, count: int) -> bool:
    """Return whether every `byte | fold` of the rows lies in `range(low, low + count)`."""
    others = False
    for row in range(len(starts)):
        for i in range(starts[row], stops[row]):
            others |= uint8((text[ix(i)] | fold) - low) >= uint8(count)
    return not others


def all_letters(rows: Rows) -> bool:
    """Return whether rows on the host hold only A to Z, in either case."""
    return _all_within(rows.text, rows.starts, rows.stops, CASE_BIT, LOWER_A, LETTERS)


def all_ascii(rows: Rows) -> bool:
    """Return whether rows on the host are all ASCII."""
    return _all_within(rows.text, rows.starts, rows.stops, 0, 0, 128)


def gather(
    engine: Engine, rows: Rows, complements: Array = NO_COMPLEMENTS, reverse: Array = False
) -> tuple[Array, Array, Array]:
    """Copy the rows end to end, reversing those that `reverse` selects and mapping them by `complements`.

    Return (text, row bounds, marks). A row's mark is UNMAPPED if one of its bytes had no complement.
    """
    bounds = np.zeros(len(rows) + 1, np.int64)
    (rows.stops - rows.starts).cumsum(out=bounds[1:])
    size, block = int(bounds[-1]), engine.geometry.block
    text = engine.empty(size, np.uint8)
    marks = engine.upload(np.full(len(rows), reverse, np.uint8) * REVERSED)
    arguments = engine.upload_all(rows.starts, bounds, complements)
    engine.run(gather_rows, -(-size // block), size // 4, block, rows.text, *arguments, text, marks)
    return text, bounds, marks


def to_engine(engine: Engine, rows: Rows) -> Rows:
    """Return the rows where `engine` can read them. For a GPU, this packs them and starts the upload."""
    if engine.on_host or not rows.on_host:
        return rows
    text, bounds, _ = gather(CPU, rows)
    return Rows(engine.upload(text), bounds[:-1], bounds[1:])
