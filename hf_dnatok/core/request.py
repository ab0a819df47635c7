"""What a caller asks of the core."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hf_dnatok.core.flat import FlatColumn
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import IDS
from hf_dnatok.passes.plan import Shape
from hf_dnatok.passes.rows import Rows

Texts = tuple[str, ...] | Rows


@dataclass(slots=True)
class Request:
    """The options of one call. Each call makes its own, so a result may keep it."""

    shape: Shape
    keys: tuple[str, ...] = (IDS,)  # the outputs to make, from `OUTPUTS`
    tensors: str | None = "np"  # or "pt", "cupy", or None for lists
    flat: bool = False  # give each key's values end to end in its narrow type, and not as a matrix
    add_special_tokens: bool = True
    split_special_tokens: bool = False
    pair: bool = False  # the second half of the rows are the partners of the first
    reverse: Array = False  # take the reverse complement: a bool, or an array with one for each row
    trim: str | None = None  # the side on which to drop the bases that do not fill a k-mer
    auto_dna_tags: bool = False  # Carbon's option
    mark_filling: bool = False  # give Carbon's marked ids, from which its `token_mask` follows
    labels: dict[str, FlatColumn] | None = None  # for each base, to be turned into labels for each token
    pooling: str | None = None  # how, one of `labels.POOLINGS`
    bases: Rows | None = None  # for rows that hold tags: the same rows in their first case, tags blanked
    device: str = "cpu"
    gpu_threshold: float | None = None  # the bytes of text from which to use a GPU; None to measure that
    validate: float = 0  # the share of rows to check
    own_class: Callable[[tuple[str, ...], "Request"], list[list[int]]] | None = None  # to check them against
    live_model: Any = None  # a Rust model that may differ from the definition's, and so must give the ids
    needs_kernels: bool = False  # wait for them, and do not let Rust answer meanwhile
    quiet: bool = False  # give no warning of unknown bases


def strings_of(texts: Texts) -> tuple[str, ...]:
    return texts if isinstance(texts, tuple) else texts.strings()


def lengths_of(texts: Texts) -> Array:
    """Return the length of each row. A row that is no string has 0, and is reported when it is encoded."""
    if isinstance(texts, tuple):
        return np.array([len(text) if isinstance(text, str) else 0 for text in texts], np.int64)
    return texts.stops - texts.starts


def size_of(texts: Texts) -> int:
    """Return about how many bytes there are in all."""
    try:
        return sum(map(len, texts)) if isinstance(texts, tuple) else int(lengths_of(texts).sum())
    except TypeError:  # a row is no string, which is reported when it is encoded
        return 0


def select(texts: Texts, request: Request, rows: Sequence[int]) -> tuple[tuple[str, ...], Request]:
    """Return some of the rows as strings, and the request for those alone."""
    chosen = tuple(texts[row] if isinstance(texts, tuple) else texts.string(row) for row in rows)
    reverse = request.reverse if isinstance(request.reverse, bool) else request.reverse[list(rows)]
    return chosen, replace(request, reverse=reverse)


def read_strands(reverse: Any, samples: int, pair: bool = False) -> Array:
    """Turn a caller's `reverse_complement` into `Request.reverse`. Both texts of a pair take its strand."""
    flags = np.asarray(reverse.tolist() if hasattr(reverse, "is_cuda") else reverse)
    if flags.size and flags.dtype != bool and not (flags.dtype.kind in "iu" and np.isin(flags, (0, 1)).all()):
        raise TypeError(
            f"reverse_complement must be True, False or one of those for each row, not {reverse!r:.80}"
        )
    if flags.ndim == 0:
        return bool(flags)
    if flags.shape != (samples,):
        raise ValueError(f"reverse_complement has the shape {flags.shape}, but there are {samples} rows")
    return np.tile(flags.astype(bool), 1 + pair) if flags.any() else False
