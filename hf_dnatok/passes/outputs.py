"""Everything that a call can return. This table drives layout, padding, Arrow types and call options."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.kernels.derived_outputs import NO_TOKEN, map_bases, share_lower_case

IDS, ATTENTION, TYPES, SPECIAL = "input_ids", "attention_mask", "token_type_ids", "special_tokens_mask"
OFFSETS, BASE_TO_TOKEN, SOFT_MASK = "offset_mapping", "base_to_token", "soft_mask"
TOKEN_MASK = "token_mask"
LENGTH, SAMPLES, BOUNDS, RANGES = "length", "overflow_to_sample_mapping", "row_offsets", "ranges"

PER_TOKEN, PER_BASE, PER_ROW = "token", "base", "row"


class Output(NamedTuple):
    """One key of a call's result."""

    per: str  # whether it has a value for each token, base or row
    dtype: Any  # its type in flat results; in padded matrices, all integers are int64
    attribute: str = ""  # the attribute of a Rust `Encoding` that holds it, if there is one
    fill: int = 0  # its value in padding, except for IDS and TYPES, where the tokenizer decides
    columns: int = 1
    kernel: Callable[..., None] | None = None  # derives it from the spans


OUTPUTS = {
    IDS: Output(PER_TOKEN, np.int32, "ids"),
    TYPES: Output(PER_TOKEN, np.int8, "type_ids"),
    ATTENTION: Output(PER_TOKEN, np.int8, "attention_mask"),
    SPECIAL: Output(PER_TOKEN, np.int8, "special_tokens_mask", fill=1),
    OFFSETS: Output(PER_TOKEN, np.int64, "offsets", columns=2),
    LENGTH: Output(PER_ROW, np.int64),
    SAMPLES: Output(PER_ROW, np.int64),
    BOUNDS: Output(PER_ROW, np.int64),  # where each row starts in the flat ids, and then their number
    RANGES: Output(PER_ROW, np.int64, columns=2),  # the range of text that each row's tokens cover
    BASE_TO_TOKEN: Output(PER_BASE, np.int64, fill=NO_TOKEN, kernel=map_bases),
    SOFT_MASK: Output(PER_TOKEN, np.float32, kernel=share_lower_case),
    TOKEN_MASK: Output(PER_TOKEN, np.int8, fill=-2),  # Carbon's: -1 on text, and else the bases in a token
}
DERIVED = tuple(key for key, output in OUTPUTS.items() if output.kernel)
EXTRAS = (*DERIVED, TOKEN_MASK)  # the keys that stock tokenizers lack, and that `return_<key>=True` adds
BEYOND_RUST = frozenset({*DERIVED, RANGES})  # keys that Rust cannot give
NEED_SPANS = BEYOND_RUST | {OFFSETS}
