"""Reading the arguments of a call into a `Request`.

A call for which the stock method would warn or raise is `Unsupported`, and so is left to that method.
"""

import difflib
import functools
import inspect
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy

from hf_dnatok.core.request import Request, read_strands
from hf_dnatok.core.token_masks import ONLY_CARBON
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf import transformers_internals as stock
from hf_dnatok.hf.python_classes import FAMILY_KEY, family_of, ids_of
from hf_dnatok.passes.outputs import (
    ATTENTION,
    EXTRAS,
    IDS,
    LENGTH,
    OFFSETS,
    SAMPLES,
    SPECIAL,
    TOKEN_MASK,
    TYPES,
)
from hf_dnatok.passes.plan import LONGEST, PYTHON_4, PYTHON_5, STRATEGIES, Shape

DEVICE_OPTIONS = ("device", "gpu_threshold", "validate")
LOAD_OPTIONS = (*DEVICE_OPTIONS, "raw_sequence", "molecule", "kmers", "uppercase", "overlapping_kmers")
REVERSE, TRIM, AUTO_TAGS = "reverse_complement", "trim_to_kmers", "auto_dna_tags"
_EXTRA_OPTIONS = {f"return_{key}": key for key in EXTRAS}
OWN_OPTIONS = (REVERSE, TRIM, AUTO_TAGS, *_EXTRA_OPTIONS)
_STRATEGIES = {name: number for number, name in enumerate(STRATEGIES)}
_UNCHANGED = Shape()
_PADDINGS = {
    False: PaddingStrategy.DO_NOT_PAD,
    True: PaddingStrategy.LONGEST,
    "max_length": PaddingStrategy.MAX_LENGTH,
}
_TRUNCATIONS = (TruncationStrategy.DO_NOT_TRUNCATE, TruncationStrategy.LONGEST_FIRST)


def reject_misspelt(names: Iterable[str], known: Collection[str]) -> None:
    """Raise for a misspelling of one of our options, or for one of them that is not `known` in this place."""
    for name in set(names).difference(known):
        for meant in difflib.get_close_matches(name, LOAD_OPTIONS + OWN_OPTIONS, 1, 0.85):
            where = "when the tokenizer is loaded" if meant in LOAD_OPTIONS else "in a call"
            advice = f"did you mean {meant}?" if meant in known else f"{meant} is given {where}"
            raise TypeError(f"unexpected argument {name!r}: {advice}")


def with_strategies(tokenizer: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Convert the arguments of `__call__` to those of `_encode_plus`, in place."""
    if "padding_strategy" in options or options.keys().isdisjoint(("padding", "truncation", "max_length")):
        return options
    padding, truncation = options.pop("padding", False), options.pop("truncation", None)
    length, pad_token = options.get("max_length"), padding and stock.special_token(tokenizer, "pad_token")
    # The usual cases are read here, since the stock method takes as long as a short batch does.
    if padding == "max_length":
        usual = type(length) is int and (truncation is True or truncation is None)
    else:
        cut = (truncation is True and type(length) is int) or (truncation is None and length is None)
        usual = cut and type(padding) is bool
    can_pad = not padding or (pad_token and tokenizer._backend.rust.token_to_id(pad_token) is not None)
    if usual and can_pad and "pad_to_multiple_of" not in options:
        found = (_PADDINGS[padding], _TRUNCATIONS[bool(truncation)], length)
    else:
        found = stock.strategies(tokenizer, padding, truncation, **options)
    options["padding_strategy"], options["truncation_strategy"], options["max_length"] = found
    return options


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
        shape.dialect, shape.stride = PYTHON_5 if stock.V5 else PYTHON_4, 0
        shape.strategy *= shape.max_length > 0


def _pad(shape: Shape, tokenizer: Any, strategy: Any, max_length: Any, multiple: Any, side: Any) -> None:
    shape.pad_to = LONGEST if strategy == "longest" else _count(max_length, "max_length")
    if multiple is not None:
        shape.pad_multiple = _count(multiple, "pad_to_multiple_of") or 1
    shape.pad_left = _is_left(tokenizer.padding_side if side is None else side)
    shape.pad_token = str(stock.special_token(tokenizer, "pad_token"))
    shape.pad_id, shape.pad_type = (
        tokenizer.convert_tokens_to_ids(shape.pad_token),
        tokenizer.pad_token_type_id,
    )


def read_request(
    tokenizer: Any,
    rows: int,
    pair: bool,
    /,
    *,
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
    auto_dna_tags: Any = None,
    **others: Any,
) -> Request:
    """Read the arguments of `_encode_plus` for `rows` texts, of which with `pair` half are partners."""
    names = tokenizer.model_input_names
    keys = [IDS]
    if TYPES in names if return_token_type_ids is None else return_token_type_ids:
        keys.append(TYPES)
    if ATTENTION in names if return_attention_mask is None else return_attention_mask:
        keys.append(ATTENTION)
    if return_special_tokens_mask:
        keys.append(SPECIAL)
    if return_offsets_mapping:
        keys.append(OFFSETS)
    if return_length:
        keys.append(LENGTH)
    if return_overflowing_tokens:
        keys.append(SAMPLES)
    if others:
        keys += [key for option, key in _EXTRA_OPTIONS.items() if others.pop(option, False)]
        reject_misspelt(others, OWN_OPTIONS)
        for name in getattr(family_of(tokenizer), "unmet_options", ()):
            if others.pop(name, None):
                raise ValueError(f"hf_dnatok does not reproduce the option {name}; see this model's card")
    if is_split_into_words is not False:
        raise Unsupported("is_split_into_words")
    if type(add_special_tokens) not in (bool, np.bool_) or (others and stock.only_stock_knows(others)):
        raise Unsupported("an option that only the stock method knows")

    family = pair and add_special_tokens and family_of(tokenizer)
    if family and family.roles.pairs_need_eos and tokenizer.eos_token is None:
        raise ValueError("Cannot tokenize multiple sequences when EOS token is not set!")  # as the class does

    truncated, padded = truncation_strategy != "do_not_truncate", padding_strategy != "do_not_pad"
    shape = Shape(overflow=bool(return_overflowing_tokens)) if truncated or padded else _UNCHANGED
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
    if AUTO_TAGS in vars(tokenizer):
        request.auto_dna_tags = bool(tokenizer.auto_dna_tags if auto_dna_tags is None else auto_dna_tags)
    elif auto_dna_tags or TOKEN_MASK in keys:
        raise ValueError(ONLY_CARBON)
    if tokenizer._device != "cpu":
        request.device, request.gpu_threshold = tokenizer._device, tokenizer._gpu_threshold
    if tokenizer._validate:
        request.validate, own = tokenizer._validate, tokenizer._backend.own_class(tokenizer)
        request.own_class = None if own is None else functools.partial(ids_of, own)
    return request


# What `__call__` takes, beside the texts.
_PARAMETERS = set(inspect.signature(read_request).parameters) - {"tokenizer", "rows", "pair", "others"}
CALL_OPTIONS = {name.removesuffix("_strategy") for name in _PARAMETERS} | set(_EXTRA_OPTIONS)


def read_call_texts(
    text: Any, text_pair: Any, batched: bool, python_class: bool
) -> tuple[tuple[Any, ...], bool]:
    """Return the texts of a call, all second ones after all first ones, and whether they are pairs."""
    if not batched:
        if not isinstance(text_pair, str | None):
            raise Unsupported("not a pair of strings")
        # Only a Python class takes an empty string for a second sequence.
        pair = bool(text_pair) or (python_class and text_pair == "")
        return (text, text_pair) if pair else (text,), pair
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
