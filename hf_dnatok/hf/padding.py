"""`pad` for the collators: rows of integers straight to a matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from transformers import BatchEncoding
from transformers.utils import to_py_obj

from hf_dnatok.core.integers import flatten
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.errors import Unsupported
from hf_dnatok.passes.outputs import ATTENTION, BASE_TO_TOKEN, DERIVED, OUTPUTS, PER_BASE, SPECIAL, TYPES
from hf_dnatok.passes.plan import filled_cells


def by_key(features: Any) -> Any:
    """A list of examples as a mapping of lists."""
    if isinstance(features, list | tuple) and features and isinstance(features[0], Mapping):
        return {key: [example[key] for example in features] for key in features[0]}
    return features


def with_derived(features: Mapping[str, Any], padded: Any, main: str, left: bool, padding: bool) -> Any:
    """Add our own keys of `features` to the `padded` rest, as a padded call would have given them."""
    before, after = features[main], padded[main]
    single = not len(before) or np.ndim(before[0]) == 0
    widths = [len(after)] if single else list(map(len, after))
    gains = [width - len(row) for width, row in zip(widths, [before] if single else before, strict=True)]
    for key in (key for key in DERIVED if key in features):
        output, rows = (
            OUTPUTS[key],
            [np.asarray(to_py_obj(row)) for row in ([features[key]] if single else features[key])],
        )
        longest = max(map(len, rows))
        for number, (row, gain) in enumerate(zip(rows, gains, strict=True)):
            ahead, size = gain * left, len(row) + gain
            if key == BASE_TO_TOKEN:
                row = np.where(row < 0, row, row + ahead)
            if output.per == PER_BASE:
                ahead, size = 0, longest if padding else len(row)
            rows[number] = np.full(
                size, output.fill, float if isinstance(after, list) and row.dtype == float else output.dtype
            )
            rows[number][ahead : ahead + len(row)] = row
        if isinstance(after, list):
            values: Any = [row.tolist() for row in rows]
        else:
            values = (
                np.stack(rows) if isinstance(after, np.ndarray) else torch_module().from_numpy(np.stack(rows))
            )
        padded[key] = values[0] if single else values
    return BatchEncoding({key: padded[key] for key in (*features, *padded)})


def pad_to_arrays(
    tokenizer: Any,
    features: Any,
    padding: Any,
    max_length: Any,
    multiple: Any,
    side: Any,
    with_mask: Any,
    tensors: Any,
) -> BatchEncoding:
    """What the stock `pad` gives for a batch that becomes rectangular tensors. Any other is `Unsupported`."""
    main = tokenizer.model_input_names[0]
    side = tokenizer.padding_side if side is None else side
    if tensors not in ("np", "pt") or not isinstance(features, Mapping) or main not in features:
        raise Unsupported("not a batch for arrays")
    ids, bounds = flatten(features[main])
    lengths = np.diff(bounds)
    if (
        not len(ids)
        or side not in ("left", "right")
        or any(len(rows) != len(lengths) for rows in features.values())
    ):
        raise Unsupported("not a regular batch")
    if padding is True and max_length is not None:
        raise Unsupported("the stock method warns of this")
    strategy, _, width, _ = tokenizer._get_padding_truncation_strategies(
        padding=padding, max_length=max_length
    )
    if strategy == "do_not_pad":
        raise Unsupported("nothing to pad")
    width = int(lengths.max()) if strategy == "longest" else width
    width = width if multiple is None else -(-width // multiple) * multiple
    if lengths.max() > width:
        raise Unsupported("a row is longer than max_length")

    filled = filled_cells(lengths, width, side == "left")
    fillers = {
        main: tokenizer.pad_token_id,
        TYPES: tokenizer.pad_token_type_id,
        SPECIAL: OUTPUTS[SPECIAL].fill,
    }
    if ATTENTION in tokenizer.model_input_names if with_mask is None else with_mask:
        fillers[ATTENTION] = OUTPUTS[ATTENTION].fill
    finish = torch_module().from_numpy if tensors == "pt" else np.asarray
    data = {}
    for key, rows in features.items():
        if key not in fillers:
            data[key] = list(rows) if isinstance(features[main][0], list) else to_py_obj(rows)
            continue
        values, own_bounds = (ids, bounds) if key == main else flatten(rows)
        if not np.array_equal(own_bounds, bounds):
            raise Unsupported("the keys differ in length")
        matrix = np.full(filled.shape, fillers[key], np.int64)
        matrix[filled] = values
        data[key] = finish(matrix)
    if ATTENTION in fillers and ATTENTION not in data:
        data[ATTENTION] = finish(filled.astype(np.int64))
    return BatchEncoding(data, tensor_type=tensors)
