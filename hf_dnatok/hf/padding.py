"""`pad` for the collators: rows of integers straight to a matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from transformers import BatchEncoding
from transformers.utils import to_py_obj

from hf_dnatok.core.integers import flatten
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.outputs import torch_module
from hf_dnatok.passes.layout import ATTENTION, SPECIAL, TYPES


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
    if isinstance(features, list | tuple) and features and isinstance(features[0], Mapping):
        features = {key: [example[key] for example in features] for key in features[0]}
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

    columns = np.arange(width, dtype=np.int32)
    filled = (columns if side == "right" else columns[::-1].copy()) < lengths.astype(np.int32)[:, None]
    fillers = {main: tokenizer.pad_token_id, TYPES: tokenizer.pad_token_type_id, SPECIAL: 1}
    if ATTENTION in tokenizer.model_input_names if with_mask is None else with_mask:
        fillers[ATTENTION] = 0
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
