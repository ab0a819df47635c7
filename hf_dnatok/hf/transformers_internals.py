"""All that needs the private names of transformers, and most differences between 4.57 and 5.

The exceptions are the hooks that `DNATokenizerFast` overrides, and the attribute `_tokenizer`.
"""

import importlib.util
import inspect
import sys
from types import ModuleType
from typing import Any

import transformers
from transformers import BatchEncoding
from transformers.utils import cached_file

V5 = int(transformers.__version__.partition(".")[0]) >= 5
AUTO_OPTIONS = ("_from_auto", "_commit_hash", "use_fast")  # which `AutoTokenizer` adds to a load's arguments

_AUTO = "transformers.models.auto.tokenization_auto"


def special_token(tokenizer: Any, name: str) -> str | None:
    """Return `tokenizer.pad_token` or the like, in a tenth of the time."""
    token = tokenizer._special_tokens_map.get(name)
    return None if token is None else str(token)


def extra_special_tokens(tokenizer: Any) -> list[Any]:
    """Return the tokenizer's own list of the special tokens that have no role."""
    return (
        tokenizer._extra_special_tokens if V5 else tokenizer._special_tokens_map["additional_special_tokens"]
    )


def attention_of(model: Any) -> str | None:
    """Return the name of a model's implementation of attention, such as "sdpa", if it has one."""
    return getattr(getattr(model, "config", None), "_attn_implementation", None)


def set_switch(tokenizer: Any, name: str, value: bool) -> None:
    """Set `add_bos_token` or `add_eos_token`, without version 5 replacing the template."""
    vars(tokenizer)["_" * V5 + name] = value


def strategies(tokenizer: Any, padding: Any, truncation: Any = None, **options: Any) -> tuple[Any, Any, Any]:
    """Return the padding strategy, truncation strategy and length of a call, with the stock warnings."""
    return tokenizer._get_padding_truncation_strategies(padding, truncation, **options)[:3]


def warn_if_too_long(
    tokenizer: Any, length: int, max_length: int | None = None, verbose: bool = True
) -> None:
    """Give the stock warning, once, of a row that is longer than `model_max_length`."""
    if length > tokenizer.model_max_length:
        tokenizer._eventual_warn_about_too_long_sequence(range(length), max_length, verbose)


def new_batch(
    cls: type[BatchEncoding], data: dict[str, Any], encodings: Any, sequences: int
) -> BatchEncoding:
    """Return `cls(data, encodings)` without its constructor, which takes as long as a short text does."""
    batch = object.__new__(cls)
    batch.__dict__ = {"data": data, "_encodings": encodings, "_n_sequences": sequences}
    return batch


def set_encodings(batch: BatchEncoding, encodings: Any) -> None:
    batch._encodings = encodings


class HandedOver:
    """A `tokenizer_object` that the stock constructor need not copy, which for Qwen takes half a second."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __deepcopy__(self, memo: Any) -> Any:
        return self._backend


def optional_file(name: str, filename: str, **hub_options: Any) -> str | None:
    """Return the path of a checkpoint's file, or None if it has none."""
    return cached_file(name, filename, _raise_exceptions_for_missing_entries=False, **hub_options)


def is_batch(text: Any, batch_hook: bool) -> bool:
    """Version 5 sends batches to `_encode_plus` too, where 4.57 has `_batch_encode_plus` for them."""
    return batch_hook or (V5 and isinstance(text, list | tuple))


def stock_encode(tokenizer: Any, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any]) -> Any:
    """Run the stock class's own hook."""
    if batch_hook:
        return transformers.PreTrainedTokenizerFast._batch_encode_plus(tokenizer, text, **options)
    return transformers.PreTrainedTokenizerFast._encode_plus(tokenizer, text, text_pair, **options)


def only_stock_knows(options: dict[str, Any]) -> bool:
    """Return whether unknown call options need the stock method: 4.57 raises, and 5 ignores all but one."""
    return bool(options.get("sanitize_control_tokens") if V5 else options)


def portable_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a `tokenizer_config.json` in the form that both versions read alike."""
    config = dict(config)
    if isinstance(config.get("extra_special_tokens"), list):  # 4.57 takes it to be a dict
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config


def config_overrides(config: dict[str, Any]) -> dict[str, Any]:
    """Return the load options with which 4.57 can read a `tokenizer_config.json` that version 5 saved."""
    if V5 or not isinstance(tokens := config.get("extra_special_tokens"), list):
        return {}
    return {"extra_special_tokens": {}, "additional_special_tokens": tokens}


def register(tokenizer_class: Any) -> None:
    """Let `AutoTokenizer` take `tokenizer_type="dnatok"`, as soon as it is imported, which loads torch."""

    # A registered class is also found by any config that names it, with or without "Fast". DNABERT-1's config
    # names "DNATokenizer", so a class with another name is registered in place of ours.
    class HfDnatokLoader:
        @staticmethod
        def from_pretrained(*args: Any, **kwargs: Any) -> Any:
            # `AutoTokenizer` keeps `trust_remote_code` to itself, so only its frame shows what the user gave.
            caller = inspect.currentframe().f_back  # type: ignore[union-attr]
            if caller and caller.f_globals["__name__"] == _AUTO:
                kwargs.setdefault("trust_remote_code", caller.f_locals.get("trust_remote_code"))
            return tokenizer_class.from_pretrained(*args, **kwargs)

    if _AUTO in sys.modules:
        _add_type(importlib.import_module(_AUTO), HfDnatokLoader)  # waits if another thread is importing it
    else:
        sys.meta_path.insert(0, _AutoFinder(HfDnatokLoader))


def _add_type(auto: Any, loader: type) -> None:
    from transformers.models.auto import configuration_auto

    # Registration needs a model's config class. No model has this one.
    auto.AutoTokenizer.register(type("NoModel", (), {}), fast_tokenizer_class=loader, exist_ok=True)
    auto.TOKENIZER_MAPPING_NAMES["dnatok"] = loader.__name__ if V5 else (None, loader.__name__)
    # Looking a class up by name imports the module of each type that lists it.
    configuration_auto.SPECIAL_MODEL_TYPE_TO_MODULE_NAME["dnatok"] = "auto"


class _AutoFinder:
    """An import hook that registers `loader` once `AutoTokenizer`'s module has run, and then leaves."""

    def __init__(self, loader: type) -> None:
        self._loader, self._finding = loader, False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != _AUTO or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        run = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run(module)
            _add_type(module, self._loader)
            # A new list, since another thread's import may be going through this one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

        spec.loader.exec_module = exec_module
        return spec
