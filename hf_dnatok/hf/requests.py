"""The options of a call, read once. Anything that the stock method would question is left to it."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_dnatok.errors import Unsupported
from hf_dnatok.hf import versions
from hf_dnatok.passes.layout import ATTENTION, BASE_TO_TOKEN, IDS, OFFSETS, SOFT_MASK, SPECIAL, TYPES
from hf_dnatok.passes.windows import LONGEST, STRATEGIES, Shape

LENGTH, SAMPLES = "length", "overflow_to_sample_mapping"
REVERSE = "reverse_complement"
LOAD_OPTIONS = ("device", "validate", "uppercase", "overlapping_kmers")
OWN_OPTIONS = (REVERSE, "return_base_to_token", "return_soft_mask")
_STRATEGIES = {name: number for number, name in enumerate(STRATEGIES)}


@dataclass(slots=True)
class Request:
    shape: Shape
    add_special_tokens: bool
    keys: list[str]  # in the order of the stock result
    tensors: Any
    reverse_complement: bool
    warn_if_long: bool


def _count(value: Any, name: str) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**48:
        raise Unsupported(f"{name} is not a count")
    return int(value)


def _is_left(side: Any) -> bool:
    if side not in ("left", "right"):
        raise Unsupported("a side is neither left nor right")
    return side == "left"


def read_request(
    tokenizer: Any,
    /,
    add_special_tokens: Any = True,
    padding_strategy: Any = "do_not_pad",
    truncation_strategy: Any = "do_not_truncate",
    max_length: Any = None,
    stride: Any = 0,
    is_split_into_words: Any = False,
    pad_to_multiple_of: Any = None,
    padding_side: Any = None,
    return_tensors: Any = None,
    return_token_type_ids: Any = None,
    return_attention_mask: Any = None,
    return_overflowing_tokens: Any = False,
    return_special_tokens_mask: Any = False,
    return_offsets_mapping: Any = False,
    return_length: Any = False,
    verbose: Any = True,
    split_special_tokens: Any = None,
    reverse_complement: Any = False,
    return_base_to_token: Any = False,
    return_soft_mask: Any = False,
    **unknown: Any,
) -> Request:
    """Read the arguments of `_encode_plus`."""
    if is_split_into_words is not False:
        raise Unsupported("is_split_into_words")
    if tokenizer.split_special_tokens if split_special_tokens is None else split_special_tokens:
        raise Unsupported("split_special_tokens")
    if not isinstance(add_special_tokens, bool) or (unknown and versions.only_rust_knows(unknown)):
        raise Unsupported("an option that only the stock method knows")

    shape = Shape(overflow=bool(return_overflowing_tokens))
    if truncation_strategy != "do_not_truncate":
        shape.strategy = _STRATEGIES[truncation_strategy.value]
        shape.max_length, shape.stride = _count(max_length, "max_length"), _count(stride, "stride")
        shape.truncate_left = _is_left(tokenizer.truncation_side)
    if padding_strategy != "do_not_pad":
        shape.pad_to = LONGEST if padding_strategy == "longest" else _count(max_length, "max_length")
        if pad_to_multiple_of is not None:
            shape.pad_multiple = _count(pad_to_multiple_of, "pad_to_multiple_of") or 1
        shape.pad_left = _is_left(tokenizer.padding_side if padding_side is None else padding_side)
        shape.pad_token = str(tokenizer._special_tokens_map["pad_token"])
        shape.pad_id, shape.pad_type = (
            tokenizer.convert_tokens_to_ids(shape.pad_token),
            tokenizer.pad_token_type_id,
        )

    names = tokenizer.model_input_names
    wanted = (
        (IDS, True),
        (TYPES, TYPES in names if return_token_type_ids is None else return_token_type_ids),
        (ATTENTION, ATTENTION in names if return_attention_mask is None else return_attention_mask),
        (SPECIAL, return_special_tokens_mask),
        (OFFSETS, return_offsets_mapping),
        (LENGTH, return_length),
        (SAMPLES, return_overflowing_tokens),
        (BASE_TO_TOKEN, return_base_to_token),
        (SOFT_MASK, return_soft_mask),
    )
    keys = [key for key, on in wanted if on]
    warn = max_length is None and bool(verbose)
    return Request(shape, add_special_tokens, keys, return_tensors, bool(reverse_complement), warn)


# What `__call__` takes, beside the texts.
_PARAMETERS = set(inspect.signature(read_request).parameters) - {"tokenizer", "unknown"}
CALL_OPTIONS = {name.removesuffix("_strategy") for name in _PARAMETERS}


def read_texts(text: Any, text_pair: Any, batched: bool) -> tuple[tuple[Any, ...], bool]:
    """The texts of a call, with all second sequences after all first ones, and whether there are any."""
    if not batched:
        return (
            ((text, text_pair), True)
            if isinstance(text_pair, str) and text_pair
            else _single(text, text_pair)
        )
    if not isinstance(text, list | tuple) or not text:
        raise Unsupported("not a batch of strings")
    if text_pair is not None:
        if not isinstance(text_pair, list | tuple) or len(text) != len(text_pair):
            raise Unsupported("not a batch of pairs")
        return (*text, *text_pair), True
    if isinstance(text[0], str):
        return tuple(text), False
    if not all(isinstance(item, list | tuple) and len(item) == 2 for item in text):
        raise Unsupported("not a batch of strings or of pairs")
    return tuple(item[side] for side in (0, 1) for item in text), True


def _single(text: Any, text_pair: Any) -> tuple[tuple[Any, ...], bool]:
    if not isinstance(text_pair, str | None):
        raise Unsupported("not a pair of strings")
    return (text,), False
