"""From a stock tokenizer to ours with its load options, and back."""

import copy
from dataclasses import replace
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.core.checks import probes, require_same
from hf_dnatok.core.preparation import ADJACENT, OVERLAPPING, Preparation
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.sequence import prove
from hf_dnatok.engines.devices import check_device
from hf_dnatok.families.published import overlaps
from hf_dnatok.hf.arguments import read_request
from hf_dnatok.hf.backend import Backend
from hf_dnatok.hf.checkpoint import pop_preparation, preparation_config
from hf_dnatok.hf.python_classes import FAMILY_KEY, attributes


def class_settings(source: Any) -> dict[str, Any]:
    """Return the settings in which a tokenizer, or its class, departs from the stock class."""
    values = {
        name: getattr(source, name) for name in ("padding_side", "truncation_side", "model_input_names")
    }
    return {name: value for name, value in values.items() if value != getattr(PreTrainedTokenizerFast, name)}


def stock_copy(tokenizer: Any, *, deep: bool = True) -> Any:
    """Copy a fast tokenizer into one of the stock class. Its config records what that class would lose."""
    state = copy.deepcopy(vars(tokenizer)) if deep else dict(vars(tokenizer))
    state["init_kwargs"] = class_settings(type(tokenizer)) | tokenizer.init_kwargs
    if backend := state.pop("_backend", None):
        state["_tokenizer"] = backend.rust
        state["init_kwargs"] |= preparation_config(backend.preparation)
    stock = object.__new__(PreTrainedTokenizerFast)
    vars(stock).update(state)
    return stock


def adopt(
    tokenizer: Any,
    stock: Any,
    device: Any = "cpu",
    gpu_threshold: float | None = None,
    validate: float = False,
    **steps: Any,
) -> Any:
    """Give a new `tokenizer` the state of `stock`, which nobody else may use, and the load options."""
    if not 0 <= validate <= 1:
        raise ValueError(f"validate must be True or a share of the rows from 0 to 1, not {validate!r}")
    if gpu_threshold is not None and not gpu_threshold >= 0:
        raise ValueError(f"gpu_threshold must be a number of bytes from 0, not {gpu_threshold!r}")
    state = vars(tokenizer)
    state.update(vars(stock_copy(stock, deep=False)))
    state.update(_device=check_device(device), _gpu_threshold=gpu_threshold, _validate=float(validate))
    rust, config = state.pop("_tokenizer"), tokenizer.init_kwargs
    state.update(attributes(tokenizer, rust) | state)
    saved = pop_preparation(config)
    cuts_itself = overlaps(config.get(FAMILY_KEY), config)
    if cuts_itself or saved.overlap is True:
        saved = replace(saved, overlap=0)
        if not steps.get("kmers") and (
            cuts_itself or steps.get("raw_sequence") is not False or not saved.raw
        ):
            steps = {"overlapping_kmers": True} | {
                key: value for key, value in steps.items() if value is not None
            }
    preparation = saved
    if any(value is not None for value in steps.values()):
        reference = Reference(Definition(rust.to_str()), saved)
        preparation = _apply_options(reference, **steps)
        if replace(preparation, overlap=0) != replace(reference.preparation, overlap=0):
            rust = Tokenizer.from_str(reference.prepared_definition(preparation))
            rust.encode_special_tokens = tokenizer.split_special_tokens
        if steps.get("raw_sequence") or steps.get("molecule"):
            prove(Reference(Definition(rust.to_str()), preparation))
    if cuts_itself and not preparation.overlap:
        del config["nmers"]  # or copies and saved folders would cut the k-mers again
    state["_backend"] = Backend(rust, replace(preparation, uppercase=False))
    return tokenizer


def _apply_options(
    reference: Reference,
    raw_sequence: bool | None = None,
    molecule: str | None = None,
    kmers: str | None = None,
    uppercase: bool | None = None,
    overlapping_kmers: bool | None = None,
) -> Preparation:
    """Return the preparation of `reference`, changed as the load options say."""
    new, not_raw = reference.preparation, raw_sequence is not None and not raw_sequence
    if overlapping_kmers and kmers == ADJACENT:
        raise ValueError('overlapping_kmers=True contradicts kmers="adjacent"')
    if molecule and not_raw:
        raise ValueError("molecule says how to prepare raw sequence, so it contradicts raw_sequence=False")
    if not_raw and new.raw:
        new = Preparation()
    if overlapping_kmers:
        kmers = kmers or OVERLAPPING
    elif overlapping_kmers is not None:
        new = replace(new, overlap=0)
    if raw_sequence or molecule:
        new = new.for_sequence(reference.model_vocabulary, kmers, molecule)
    elif kmers:
        new = new.cutting(reference.model_vocabulary, kmers)
    return new if uppercase is None else replace(new, uppercase=bool(uppercase))


def compare(ours: Any, original: Any) -> None:
    """Raise `MismatchError` unless the Rust form of `ours` gives the ids of `original` on the probes."""
    source, reference = f"the code of {type(original).__name__}", ours._backend.encoder().reference
    request, texts = read_request(ours, 1, False), probes(reference, 300)
    for text, found in zip(texts, reference.encode(texts, request), strict=True):
        where, expected = f"{original.name_or_path}, on {text[:40]!r}", original(text, verbose=False)
        require_same(found.ids, list(expected["input_ids"]), where, source)
