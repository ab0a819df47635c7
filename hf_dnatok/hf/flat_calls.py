"""The work of `encode_flat` and `encode_windows`, whose rows lie end to end."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.core.containers import read_rows
from hf_dnatok.core.region_outputs import own_tags
from hf_dnatok.core.request import Texts, lengths_of
from hf_dnatok.engines.devices import device_of
from hf_dnatok.hf.calls import flat_request, sequence_encoder, text_encoder, window_shape
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import BASE_TO_TOKEN, BOUNDS, IDS, RANGES, SAMPLES
from hf_dnatok.passes.plan import Shape
from hf_dnatok.passes.rows import Rows, all_ascii
from hf_dnatok.runtime.jit import jit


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


class MappedWindows(NamedTuple):
    """`Windows`, and for base `b` of row `r` the index in `ids` at `base_to_token[base_offsets[r] + b]`."""

    ids: Any
    row_offsets: Any
    rows: Any
    starts: Any
    ends: Any
    base_to_token: Any
    base_offsets: Any


def encode_flat(tokenizer: Any, rows: Any, offsets: Any, tensors: str | None, **options: Any) -> FlatEncoding:
    """Do the work of `DNATokenizerFast.encode_flat`."""
    if tensors not in (None, "np", "pt"):
        raise ValueError(f'return_tensors must be "np" or "pt", not {tensors!r}')
    texts, records = read_rows(rows, offsets)
    request = flat_request(tokenizer, texts, [BOUNDS], **options)
    request.tensors = tensors or (
        "np" if not device_of(rows) else "pt" if hasattr(rows, "is_cuda") else "cupy"
    )
    encoder = sequence_encoder(tokenizer) if records else text_encoder(tokenizer)
    return FlatEncoding(*encoder.encode(texts, request).data.values())


def _characters(texts: Texts) -> Array:
    """Return the length of each row in characters, which is what offsets count."""
    in_bytes = isinstance(texts, Rows) and texts.on_host and not all_ascii(texts)
    return lengths_of(texts.strings() if isinstance(texts, Rows) and in_bytes else texts)


@jit
def _choose_windows(
    tokens: Array, base_offsets: Array, first_windows: Array, first_cells: Array, size: int, step: int
) -> None:
    """Turn each base's token in its row into a cell of the window whose middle is nearest to that token."""
    for row in range(len(base_offsets) - 1):
        first, last = first_windows[row], first_windows[row + 1] - 1
        window = first
        for base in range(base_offsets[row], base_offsets[row + 1]):
            token = tokens[base]
            if token >= 0:
                # A step at a time, since a division for each base would take longer than the rest.
                while window < last and 2 * (token - (window - first) * step) >= size - 1 + step:
                    window += 1
                while window > first and 2 * (token - (window - first) * step) < size - 1 - step:
                    window -= 1
                tokens[base] = first_cells[window] + token - (window - first) * step


def encode_windows(
    tokenizer: Any, rows: Any, max_length: int, stride: int, mapped: bool, **options: Any
) -> Windows | MappedWindows:
    """Do the work of `DNATokenizerFast.encode_windows`."""
    (texts, records), special = read_rows(rows), options["add_special_tokens"]
    encoder = sequence_encoder(tokenizer) if records else text_encoder(tokenizer)
    added = encoder.reference.template(False, special).added
    if not 0 <= stride < max_length - added:
        raise ValueError(
            f"max_length ({max_length}) must exceed the {added} special tokens "
            f"plus the stride ({stride}), which must not be negative"
        )
    if mapped and special and encoder.reference.tags_sequence and (tagged := own_tags(texts)):
        raise ValueError(
            f"return_base_to_token needs sequence alone, and row {min(tagged)} has tags of its own"
        )
    shape = window_shape(max_length, stride)
    request = flat_request(tokenizer, texts, [SAMPLES, BOUNDS, RANGES], shape=shape, **options)
    data = encoder.encode(texts, request).data
    samples, ranges = data[SAMPLES], data[RANGES]
    if request.reverse is not False:
        flipped = np.broadcast_to(request.reverse, len(texts))[samples]
        ranges[flipped] = _characters(texts)[samples[flipped], None] - ranges[flipped, ::-1]
    windows = Windows(data[IDS], data[BOUNDS], samples, *ranges.T.copy())
    if not mapped:
        return windows
    whole = replace(request, shape=Shape(), keys=(IDS, BASE_TO_TOKEN), add_special_tokens=False)
    result = encoder.encode(texts, whole)
    tokens, base_offsets = result.data[BASE_TO_TOKEN], result.plan.base_bounds
    first_cells = windows.row_offsets + encoder.reference.template_for(request).added_before[0]
    first_windows, size = samples.searchsorted(np.arange(len(texts) + 1)), int(max_length) - added
    _choose_windows(tokens, base_offsets, first_windows, first_cells, size, size - int(stride))
    return MappedWindows(*windows, tokens, base_offsets)
