"""The arguments of a call, read into a request. What the stock method would question is left to it."""

import difflib
import inspect
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from hf_dnatok.core.request import Request, read_strands
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf import versions
from hf_dnatok.hf.following import FAMILY_KEY
from hf_dnatok.passes.outputs import ATTENTION, DERIVED, IDS, LENGTH, OFFSETS, SAMPLES, SPECIAL, TYPES
from hf_dnatok.passes.plan import LONGEST, PYTHON_4, PYTHON_5, STRATEGIES, Shape

LOAD_OPTIONS = (
    "device",
    "gpu_threshold",
    "validate",
    "raw_sequence",
    "kmers",
    "uppercase",
    "overlapping_kmers",
)
REVERSE, TRIM = "reverse_complement", "trim_to_kmers"
_DERIVED_OPTIONS = {f"return_{key}": key for key in DERIVED}
OWN_OPTIONS = (REVERSE, TRIM, *_DERIVED_OPTIONS)
_STRATEGIES = {name: number for number, name in enumerate(STRATEGIES)}
_AS_IT_IS = Shape()


def reject_misspelt(names: Iterable[str], known: Collection[str]) -> None:
    """Raise for a name that is nearly an option of ours, or is one but not among those `known` here."""
    for name in set(names).difference(known):
        for meant in difflib.get_close_matches(name, LOAD_OPTIONS + OWN_OPTIONS, 1, 0.85):
            where = "when the tokenizer is loaded" if meant in LOAD_OPTIONS else "in a call"
            advice = f"did you mean {meant}?" if meant in known else f"{meant} is given {where}"
            raise TypeError(f"unexpected argument {name!r}: {advice}")


def _count(value: Any, name: str) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**48:
        raise Unsupported(f"{name} is not a count")
    return int(value)


def _is_left(side: Any) -> bool:
    if side not in ("left", "right"):
        raise Unsupported("a side is neither left nor right")
    return side == "left"


def _truncate(shape: Shape, tokenizer: Any, strategy: Any, max_length: Any, stride: Any) -> None:
    shape.strategy = _STRATEGIES[getattr(strategy, "value", strategy)]
    shape.max_length, shape.stride = _count(max_length, "max_length"), _count(stride, "stride")
    shape.truncate_left = _is_left(tokenizer.truncation_side)
    if FAMILY_KEY in tokenizer.init_kwargs and not shape.overflow:  # a Python class gives no windows
        shape.dialect, shape.stride = PYTHON_5 if versions.V5 else PYTHON_4, 0
        shape.strategy *= shape.max_length > 0


def _pad(shape: Shape, tokenizer: Any, strategy: Any, max_length: Any, multiple: Any, side: Any) -> None:
    shape.pad_to = LONGEST if strategy == "longest" else _count(max_length, "max_length")
    if multiple is not None:
        shape.pad_multiple = _count(multiple, "pad_to_multiple_of") or 1
    shape.pad_left = _is_left(tokenizer.padding_side if side is None else side)
    shape.pad_token = str(tokenizer._special_tokens_map["pad_token"])
    shape.pad_id, shape.pad_type = (
        tokenizer.convert_tokens_to_ids(shape.pad_token),
        tokenizer.pad_token_type_id,
    )


def read_request(
    tokenizer: Any,
    rows: int,
    pair: bool,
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
    trim_to_kmers: Any = None,
    **others: Any,
) -> Request:
    """Read the arguments of `_encode_plus`, for that many rows."""
    names = tokenizer.model_input_names
    keys = [IDS]
    if TYPES in names if return_token_type_ids is None else return_token_type_ids:
        keys.append(TYPES)
    if ATTENTION in names if return_attention_mask is None else return_attention_mask:
        keys.append(ATTENTION)
    if return_special_tokens_mask or return_offsets_mapping or return_length or return_overflowing_tokens:
        wanted = (
            return_special_tokens_mask,
            return_offsets_mapping,
            return_length,
            return_overflowing_tokens,
        )
        keys += [key for key, on in zip((SPECIAL, OFFSETS, LENGTH, SAMPLES), wanted, strict=True) if on]
    if others:
        keys += [key for option, key in _DERIVED_OPTIONS.items() if others.pop(option, False)]
        reject_misspelt(others, OWN_OPTIONS)
    if is_split_into_words is not False:
        raise Unsupported("is_split_into_words")
    if type(add_special_tokens) not in (bool, np.bool_) or (others and versions.only_rust_knows(others)):
        raise Unsupported("an option that only the stock method knows")

    truncated, padded = truncation_strategy != "do_not_truncate", padding_strategy != "do_not_pad"
    shape = Shape(overflow=bool(return_overflowing_tokens)) if truncated or padded else _AS_IT_IS
    if truncated:
        _truncate(shape, tokenizer, truncation_strategy, max_length, stride)
    if padded:
        _pad(shape, tokenizer, padding_strategy, max_length, pad_to_multiple_of, padding_side)

    tensors = "pt" if return_tensors == "pt" else "np" if return_tensors == "np" else None
    split = bool(tokenizer.split_special_tokens if split_special_tokens is None else split_special_tokens)
    request = Request(shape, tuple(keys), tensors, False, bool(add_special_tokens), split, pair)
    if reverse_complement is not False and reverse_complement is not None:
        request.reverse = read_strands(reverse_complement, rows // (1 + pair), pair)
    if trim_to_kmers is not None:
        if trim_to_kmers not in ("left", "right"):
            raise ValueError(f'trim_to_kmers must be "left" or "right", not {trim_to_kmers!r}')
        request.trim = trim_to_kmers
    return request


# What `__call__` takes, beside the texts.
_PARAMETERS = set(inspect.signature(read_request).parameters) - {"tokenizer", "rows", "pair", "others"}
CALL_OPTIONS = {name.removesuffix("_strategy") for name in _PARAMETERS} | set(_DERIVED_OPTIONS)


def read_call_texts(
    text: Any, text_pair: Any, batched: bool, python_class: bool
) -> tuple[tuple[Any, ...], bool]:
    """The texts of a call, with all second sequences after all first ones, and whether there are any."""
    if not batched:
        if not isinstance(text_pair, str | None):
            raise Unsupported("not a pair of strings")
        # Only a Python class takes an empty string for a second sequence.
        return (
            ((text, text_pair), True) if text_pair or (python_class and text_pair == "") else ((text,), False)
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
