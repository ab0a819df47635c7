"""Contigs that lie in a mapped file as text, in lines of even width."""

from typing import Any

import numpy as np

from hf_dnatok.files.source import FormatError, Mapped
from hf_dnatok.runtime.jit import emit_prefetch, inlined, intrinsic, jit

# The columns of a layout, which are those of a .fai file: the contig's bases and the place of the
# first, and the bases and bytes of a line.
LENGTH, OFFSET, WIDTH, STRIDE = range(4)
_LOWEST_BASE = ord("*")
_AHEAD, _CACHE_LINE = 2048, 64  # bytes


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), for_writing=False)

    return types.void(types.intp), generate


@inlined
def _place(layout: np.ndarray, row: int, start: int) -> int:
    line, column = divmod(start, layout[row, WIDTH])
    return layout[row, OFFSET] + line * layout[row, STRIDE] + column


@jit
def _copy(
    text: np.ndarray,
    layout: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> int:
    """Returns the first row that holds white space or is not ASCII, or -1."""
    for row in range(len(starts)):
        if row + 2 < len(starts):  # In a large genome, most of the time goes to waiting for memory.
            following = np.intp(text.ctypes.data) + _place(layout, row + 2, starts[row + 2])
            for step in range(0, min(ends[row + 2] - starts[row + 2] + _CACHE_LINE, _AHEAD), _CACHE_LINE):
                _prefetch(following + step)
        width, stride = layout[row, WIDTH], layout[row, STRIDE]
        source, size = _place(layout, row, starts[row]), width - starts[row] % width
        target, end = places[row], places[row] + ends[row] - starts[row]
        while target < end:
            # Unsigned indices let these loops vectorize.
            for i in range(np.uint64(min(size, end - target))):
                out[np.uint64(target) + i] = text[np.uint64(source) + i]
            source, target, size = source + size + stride - width, target + size, width
        lowest = np.int8(_LOWEST_BASE)
        for i in range(np.uint64(places[row]), np.uint64(end)):
            lowest = min(lowest, np.int8(out[i]))
        if lowest < _LOWEST_BASE:
            return row
    return -1


class Lines:
    def __init__(self, file: Mapped, names: list[str], layout: np.ndarray) -> None:
        self.file, self.names, self.layout = file, names, layout
        self.lengths = layout[:, LENGTH].copy()

    def copy(
        self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray, places: np.ndarray
    ) -> None:
        """Write each region, which lies within its contig, to `out` at its place."""
        row = _copy(self.file.intact(), self.layout.take(contigs, 0), starts, ends, out, places)
        if row >= 0:
            raise FormatError(
                f"{self.file.path}: {self.names[contigs[row]]}:{starts[row]}-{ends[row]} is not sequence "
                "where the index says that it is. Delete the .fai file, and open the genome again"
            )
