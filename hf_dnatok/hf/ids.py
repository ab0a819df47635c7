"""The faster forms of the stock methods that take ids: `pad` and decoding."""

import inspect
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from transformers import BatchEncoding
from transformers import PreTrainedTokenizerFast as Stock
from transformers.utils import to_py_obj

from hf_dnatok.core.decoding import CLEANED_UP, FEW_IDS
from hf_dnatok.core.flat import FlatBatch, FlatColumn, flatten, flatten_integers, rounded_up
from hf_dnatok.core.results import convert
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf import transformers_internals as stock
from hf_dnatok.hf.python_classes import family_of
from hf_dnatok.passes.outputs import ATTENTION, BASE_TO_TOKEN, EXTRAS, OUTPUTS, SPECIAL, TYPES
from hf_dnatok.runtime.gate import LISTS

PAD_DEFAULTS = {
    name: p.default for name, p in inspect.signature(Stock.pad).parameters.items() if p.default is not p.empty
}
_needs_clean_up = re.compile(f"[{''.join(CLEANED_UP)}]").search


def pad(tokenizer: Any, features: Any, options: dict[str, Any]) -> BatchEncoding:
    """Do the work of `DNATokenizerFast.pad`, whose other arguments are `options`."""
    if isinstance(features, list | tuple) and features and isinstance(features[0], Mapping):
        features = {key: [example[key] for example in features] for key in features[0]}
    side = options["padding_side"] or tokenizer.padding_side
    if isinstance(features, Mapping) and not features.keys().isdisjoint(EXTRAS):
        padded = tokenizer.pad({key: features[key] for key in features if key not in EXTRAS}, **options)
        padding = options["padding"] not in (False, None, "do_not_pad")
        _pad_extras(features, padded, tokenizer.model_input_names[0], side == "left", padding)
        return BatchEncoding({key: padded[key] for key in (*features, *padded)})
    try:
        return _pad_to_arrays(tokenizer, features, side, options)
    except Unsupported:
        pass
    return Stock.pad(tokenizer, features, **options)


def _pad_to_arrays(tokenizer: Any, features: Any, side: str, options: dict[str, Any]) -> BatchEncoding:
    """Pad a batch that becomes rectangular tensors. Raise `Unsupported` for any other."""
    main, tensors = tokenizer.model_input_names[0], options["return_tensors"]
    padding, max_length = options["padding"], options["max_length"]
    if tokenizer._subclassed or len(options) > len(PAD_DEFAULTS):
        raise Unsupported("the stock method must decide")
    if tensors not in ("np", "pt") or not isinstance(features, Mapping):
        raise Unsupported("not a batch for arrays")
    if main not in features or side not in ("left", "right") or (padding is True and max_length is not None):
        raise Unsupported("the stock method warns or raises")
    ids, bounds = flatten_integers(features[main])
    batch = FlatBatch({}, bounds)
    if not len(ids) or any(len(rows) != len(batch) for rows in features.values()):
        raise Unsupported("not a regular batch")
    strategy, _, width = stock.strategies(tokenizer, padding, max_length=max_length)
    if strategy == "do_not_pad":
        raise Unsupported("nothing to pad")
    longest = int(batch.lengths.max())
    width = rounded_up(longest if strategy == "longest" else width, options["pad_to_multiple_of"])
    if longest > width:
        raise Unsupported("a row is longer than max_length")

    fills = {main: tokenizer.pad_token_id, TYPES: tokenizer.pad_token_type_id, SPECIAL: OUTPUTS[SPECIAL].fill}
    asked = options["return_attention_mask"]
    if ATTENTION in tokenizer.model_input_names if asked is None else asked:
        fills[ATTENTION] = OUTPUTS[ATTENTION].fill
    data = {}
    for key, rows in features.items():
        if key not in fills:
            data[key] = list(rows) if isinstance(features[main][0], list) else to_py_obj(rows)
            continue
        batch.per_token[key], own_bounds = (ids, bounds) if key == main else flatten_integers(rows)
        if not np.array_equal(own_bounds, bounds):
            raise Unsupported("the keys differ in length")
    matrices = batch.padded(width, side == "left", fills, ATTENTION in fills)
    data |= zip(matrices, convert(list(matrices.values()), tensors, "cpu"), strict=True)
    return BatchEncoding({key: data[key] for key in (*features, *data)}, tensor_type=tensors)


def _pad_extras(features: Mapping[str, Any], padded: Any, main: str, left: bool, padding: bool) -> None:
    """Add our own keys of `features` to the `padded` others, as a padded call would have given them."""
    single = not len(features[main]) or np.ndim(features[main][0]) == 0

    def rows(values: Any) -> Any:
        return [values] if single else values

    after = padded[main]
    tensors = None if isinstance(after, list) else "np" if isinstance(after, np.ndarray) else "pt"
    gains = np.array(list(map(len, rows(after)))) - list(map(len, rows(features[main])))
    for key in (key for key in EXTRAS if key in features):
        values, bounds = flatten(rows(features[key]), key)
        lengths, on_left = np.diff(bounds), left and key != BASE_TO_TOKEN
        widths = lengths + gains
        if key == BASE_TO_TOKEN:  # whose indices move with the tokens, and whose padding is on the right
            values = np.where(values < 0, values, values + np.repeat(gains * left, lengths))
            widths = np.maximum(lengths, lengths.max() * padding)
        batch = FlatBatch({key: values.astype(OUTPUTS[key].dtype)}, bounds)
        matrix = batch.padded(int(widths.max()), on_left, {})[key]
        if tensors:
            result = convert([matrix], tensors, "cpu")[0]
        else:  # a row that is longer than max_length stays so
            cut = zip(matrix.tolist(), widths.tolist(), strict=True)
            result = [row[len(row) - width :] if on_left else row[:width] for row, width in cut]
        padded[key] = result[0] if single else result


def _skipped(tokenizer: Any, skip_special_tokens: Any) -> Collection[int] | None:
    """Return the ids that decoding leaves out, or None for those that Rust takes to be special."""
    if not skip_special_tokens:
        return ()
    if not (family := family_of(tokenizer)):
        return None
    added = tokenizer.added_tokens_decoder.items() if family.has_rule else ()  # Carbon's tags, and Qwen's
    return {*tokenizer.all_special_ids, *(id for id, token in added if token.special)} - {None}


def decode_list(
    tokenizer: Any, token_ids: Any, skip_special_tokens: Any = False, *args: Any, **options: Any
) -> str:
    """Do the work of the hook `_decode`."""
    ids = [token_ids] if isinstance(token_ids, int) else token_ids
    clean_up = args[0] if args else options.pop("clean_up_tokenization_spaces", None)
    if type(ids) is list:
        if skip_special_tokens and (skipped := _skipped(tokenizer, True)) is not None:
            ids, skip_special_tokens = [id for id in ids if id not in skipped], False
        text = tokenizer._backend.rust.decode(ids, skip_special_tokens)
        asked = tokenizer.clean_up_tokenization_spaces if clean_up is None else clean_up
        if not (asked and _needs_clean_up(text)):
            return text
    with tokenizer._backend.lend():
        return Stock._decode(tokenizer, ids, skip_special_tokens, clean_up, **options)


def length_of(ids: Any) -> int:
    """Return the length of a list or a vector, and 0 for anything else."""
    return len(ids) if type(ids) is list or getattr(ids, "ndim", 0) == 1 else 0


def decode_rows(tokenizer: Any, rows: Any, skip_special_tokens: Any, **options: Any) -> list[str]:
    """Return the text of each row of ids. Raise `Unsupported` where the stock method would do as well."""
    if tokenizer._subclassed or not isinstance(skip_special_tokens, bool):
        raise Unsupported("the stock method must decide")
    listed = (type(rows) is list or getattr(rows, "ndim", 0) == 2) and len(rows) > 0
    if listed and 0 < len(rows) * length_of(rows[0]) <= FEW_IDS:
        return [tokenizer.decode(row, skip_special_tokens, **options) for row in to_py_obj(rows)]
    ids, bounds = flatten_integers(rows)
    if (
        len(ids) <= FEW_IDS
        or tokenizer._backend.fetched
        or not (LISTS.open or LISTS.ready(len(ids), len(bounds)))
    ):
        raise Unsupported("a table would not pay")
    if (decoder := tokenizer._backend.encoder().decoder) is None:
        raise Unsupported("the decoder looks across tokens")
    texts, left = decoder.decode(FlatColumn(ids, bounds), _skipped(tokenizer, skip_special_tokens))
    for row in left:
        texts[row] = tokenizer._decode(
            ids[bounds[row] : bounds[row + 1]].tolist(), skip_special_tokens, **options
        )
    return texts
