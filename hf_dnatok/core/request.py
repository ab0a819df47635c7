"""What a caller asks of the core."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import IDS
from hf_dnatok.passes.plan import Shape
from hf_dnatok.passes.rows import Rows

Texts = tuple[str, ...] | Rows

GPU_THRESHOLD = 1 << 20  # an estimate: no GPU has been timed


@dataclass(slots=True)
class Request:
    """The core never changes a request, so a result may keep it."""

    shape: Shape
    keys: tuple[str, ...] = (IDS,)  # of `OUTPUTS`, in its order
    tensors: str | None = "np"  # or "pt", "cupy", or None for lists
    flat: bool = False  # each key's values end to end in its narrow type, and not as a matrix
    add_special_tokens: bool = True
    split_special_tokens: bool = False
    pair: bool = False  # the second half of the rows are the partners of the first
    reverse: Array = False  # take the reverse complement: a bool, or an array with one for each row
    trim: str | None = None  # the side on which to drop the bases that do not fill a k-mer
    device: str = "cpu"
    gpu_threshold: int = GPU_THRESHOLD  # the bytes of text from which a GPU is worth the trip
    quiet: bool = False  # give no warning of unknown bases
    validate: float = 0  # the share of rows to check
    own_class: Callable[[tuple[str, ...], "Request"], list[list[int]]] | None = None  # to check them against


def strings_of(texts: Texts) -> tuple[str, ...]:
    return texts if isinstance(texts, tuple) else texts.strings()


def select(texts: Texts, request: Request, rows: Sequence[int]) -> tuple[tuple[str, ...], Request]:
    """Some of the rows as strings, and the request for those alone."""
    chosen = tuple(texts[row] if isinstance(texts, tuple) else texts.string(row) for row in rows)
    reverse = request.reverse if isinstance(request.reverse, bool) else request.reverse[list(rows)]
    return chosen, replace(request, reverse=reverse)


def size_of(texts: Texts) -> int:
    """About how many bytes there are."""
    if isinstance(texts, Rows):
        return int((texts.stops - texts.starts).sum())
    try:
        return sum(map(len, texts))
    except TypeError:  # whichever driver reads them names the row
        return 0


def read_strands(reverse: Any, samples: int, pair: bool) -> Array:
    """`Request.reverse` from a caller's `reverse_complement`. Both texts of a pair take its strand."""
    flags = np.asarray(reverse.tolist() if hasattr(reverse, "is_cuda") else reverse)
    if (flags.dtype.kind not in "biu" and flags.size) or (
        flags.dtype != bool and not np.isin(flags, (0, 1)).all()
    ):
        raise TypeError(
            f"reverse_complement must be True, False or one of those for each row, not {reverse!r:.80}"
        )
    if flags.ndim == 0:
        return bool(flags)
    if flags.shape != (samples,):
        raise ValueError(f"reverse_complement has the shape {flags.shape}, but there are {samples} rows")
    return np.tile(flags.astype(bool), 1 + pair) if flags.any() else False
