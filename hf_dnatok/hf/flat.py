"""Ids as flat arrays, from text in any container, with no Python object for a row or a token."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.compiler.template import Template
from hf_dnatok.engines import devices
from hf_dnatok.engines.base import Engine
from hf_dnatok.hf.outputs import destination
from hf_dnatok.kernels.formats import KEEP, ROW, SKIP, Array
from hf_dnatok.passes.layout import IDS, lay_out_planes
from hf_dnatok.passes.rows import Rows, from_arrow, from_bytes, from_strings
from hf_dnatok.passes.tokens import Tokens
from hf_dnatok.passes.windows import Plan, Shape, plan_windows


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


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def device_engine(sequences: Any) -> Engine | None:
    """The engine of the GPU that holds `sequences`, if one does."""
    if not hasattr(sequences, "__cuda_array_interface__"):
        return None
    return devices.cuda_engine(sequences.__dlpack_device__()[1])


def read_rows(sequences: Any, offsets: Any, engine: Engine | None) -> Rows:
    """Rows over `sequences`, which `engine` holds if it is given."""
    if hasattr(offsets, "__cuda_array_interface__"):
        offsets = offsets.cpu() if _is_tensor(offsets) else offsets.get()
    if engine:
        return from_bytes(engine.xp.asarray(sequences), offsets)
    if isinstance(sequences, bytes | bytearray | memoryview):
        return from_bytes(np.frombuffer(sequences, np.uint8), offsets)
    if isinstance(sequences, np.ndarray) and sequences.dtype.kind == "S" and sequences.itemsize > 1:
        sequences = sequences.tolist()
    if _is_tensor(sequences) or (isinstance(sequences, np.ndarray) and sequences.dtype.kind not in "OUT"):
        return from_bytes(np.asarray(sequences), offsets)
    if offsets is not None:
        raise TypeError("offsets go with bytes or an array of bytes")
    if isinstance(sequences, pa.Array | pa.ChunkedArray):
        return from_arrow(sequences)
    strings: Sequence[Any] = (sequences,) if isinstance(sequences, str) else tuple(sequences)
    if strings and isinstance(strings[0], bytes):
        return from_arrow(pa.array(strings, pa.large_binary()))
    return from_strings(strings)


def lay_out_flat(
    engine: Engine, tokens: Tokens, template: Template, shape: Shape, tensors: Any
) -> tuple[FlatEncoding, Plan]:
    """The ids as NumPy ("np"), torch ("pt") or the engine's own arrays (None)."""
    allocate, finish = destination(engine, tensors)
    plan = plan_windows(tokens.counts, False, template.added, shape)
    ids = lay_out_planes(engine, tokens, plan, template, shape, (), wide=False, allocate=allocate)[IDS]
    if tensors is None:
        return FlatEncoding(ids, engine.upload(plan.bounds)), plan
    return FlatEncoding(finish(ids), finish(plan.bounds)), plan


def window_ranges(engine: Engine, tokens: Tokens, plan: Plan) -> tuple[Array, Array]:
    """Where each window's first token starts and its last one ends. An empty window has 0 for both."""
    xp, filled = engine.xp, plan.windows[:, KEEP] > 0
    windows = engine.upload(plan.windows[filled])
    first = tokens.before[tokens.row_chunks[windows[:, ROW]]] + windows[:, SKIP]
    ranges = np.zeros((2, len(filled)), np.int64)
    for side, token in enumerate((first, first + windows[:, KEEP] - 1)):
        chunk = xp.searchsorted(tokens.before, token, "right") - 1
        ranges[side, filled] = engine.download(
            tokens.spans[2 * (tokens.slots[chunk] + token - tokens.before[chunk]) + side]
        )
    return ranges[0], ranges[1]
