"""Every difference between transformers 4.57 and 5."""

import inspect
from typing import Any

import transformers
from transformers import AutoTokenizer, PretrainedConfig, PreTrainedTokenizerFast
from transformers.models.auto import configuration_auto, tokenization_auto

V5 = int(transformers.__version__.partition(".")[0]) >= 5
TOKENIZER_TYPE = "dnatok"


class _NoModel(PretrainedConfig):
    """Registration needs a model's config class. No model has this one."""


def register(cls: type) -> None:
    """Make `AutoTokenizer.from_pretrained(..., tokenizer_type="dnatok")` reach `cls`."""
    AutoTokenizer.register(_NoModel, fast_tokenizer_class=cls, exist_ok=True)
    tokenization_auto.TOKENIZER_MAPPING_NAMES[TOKENIZER_TYPE] = cls.__name__ if V5 else (None, cls.__name__)
    # Looking a class up by name imports the module of each type that lists it.
    configuration_auto.SPECIAL_MODEL_TYPE_TO_MODULE_NAME[TOKENIZER_TYPE] = "auto"


def swallowed_trust(frame: Any) -> bool:
    """The `trust_remote_code` that `AutoTokenizer.from_pretrained`, running in `frame`, does not pass on."""
    return frame.f_code is inspect.unwrap(AutoTokenizer.from_pretrained).__code__ and bool(
        frame.f_locals.get("trust_remote_code")
    )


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


def portable_config(config: dict[str, Any], tokenizer: Any) -> dict[str, Any]:
    """A saved `tokenizer_config.json`, so changed that both versions read it alike."""
    config = config | {"model_input_names": list(tokenizer.model_input_names)}  # their defaults differ
    if isinstance(config.get("extra_special_tokens"), list):  # which 4.57 takes to be a dict
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    return config


def keep_template(tokenizer: Any, config: dict[str, Any]) -> None:
    """Tell version 5, which rebuilds the template when either flag is assigned, what the other one is."""
    for flag in ("add_bos_token", "add_eos_token"):
        if V5 and flag in config:
            vars(tokenizer)[f"_{flag}"] = config[flag]
