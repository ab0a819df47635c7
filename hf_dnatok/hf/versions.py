"""Every difference between transformers 4.57 and 5."""

from typing import Any

import transformers
from transformers import PreTrainedTokenizerFast

V5 = int(transformers.__version__.partition(".")[0]) >= 5


def add_tokenizer_type(auto: Any, name: str, cls: type) -> None:
    """Make `tokenizer_type=name` reach `cls`. `auto` is the module of `AutoTokenizer`."""
    from transformers.models.auto import configuration_auto

    # Registration needs a model's config class. No model has this one.
    auto.AutoTokenizer.register(type("NoModel", (), {}), fast_tokenizer_class=cls, exist_ok=True)
    auto.TOKENIZER_MAPPING_NAMES[name] = cls.__name__ if V5 else (None, cls.__name__)
    # Looking a class up by name imports the module of each type that lists it.
    configuration_auto.SPECIAL_MODEL_TYPE_TO_MODULE_NAME[name] = "auto"


def is_batch(text: Any, batch_hook: bool) -> bool:
    """Version 5 sends batches to `_encode_plus` too; 4.57 has `_batch_encode_plus` for them."""
    return batch_hook or (V5 and isinstance(text, list | tuple))


def uses_batch_hook(text: str | list[str], options: dict[str, Any]) -> bool:
    return not V5 and isinstance(text, list) and not options.get("is_split_into_words")


def stock_encode(stock: Any, text: Any, text_pair: Any, batch_hook: bool, options: dict[str, Any]) -> Any:
    if batch_hook:
        return PreTrainedTokenizerFast._batch_encode_plus(stock, text, **options)
    return PreTrainedTokenizerFast._encode_plus(stock, text, text_pair, **options)


def only_rust_knows(options: dict[str, Any]) -> bool:
    """Whether to leave unknown call options to the stock method: 4.57 raises, and 5 ignores all but one."""
    return bool(options.get("sanitize_control_tokens") if V5 else options)


def portable_config(config: dict[str, Any]) -> dict[str, Any]:
    """A `tokenizer_config.json`, so changed that both versions read it alike."""
    config = dict(config)
    if isinstance(config.get("extra_special_tokens"), list):  # which 4.57 takes to be a dict
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config


def extra_special_tokens(tokenizer: Any) -> list[Any]:
    """The tokenizer's own list of the special tokens that have no role."""
    return (
        tokenizer._extra_special_tokens if V5 else tokenizer._special_tokens_map["additional_special_tokens"]
    )


def set_switch(tokenizer: Any, name: str, value: bool) -> None:
    """Set `add_bos_token` or `add_eos_token`, without version 5 putting its own template in."""
    vars(tokenizer)["_" * V5 + name] = value
