"""`train_new_from_iterator` on this package's trainer."""

import copy
import json
import logging
from collections.abc import Iterable
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import BPE

from hf_dnatok.errors import Unsupported
from hf_dnatok.training.corpus_words import WordCutter
from hf_dnatok.training.trainer import train_bpe

_logger = logging.getLogger(__name__)
_OPTIONS = {"min_frequency", "max_token_length", "initial_alphabet", "limit_alphabet", "show_progress"}


def _check_covered(model: Any, options: dict[str, Any]) -> None:
    if not isinstance(model, BPE):
        raise Unsupported(f"a {type(model).__name__} model")
    if model.continuing_subword_prefix or model.end_of_word_suffix:
        raise Unsupported("a subword prefix or an end-of-word suffix")
    if unknown := options.keys() - _OPTIONS:
        raise Unsupported(f"the options {sorted(unknown)}")


def _untrained_arguments(stock: Any, **arguments: Any) -> dict[str, Any]:
    """What the stock method would pass to its class after training on no text.

    The Rust tokenizer among them has only the special tokens, which come first in any vocabulary, so
    its post-processor is final. The tokenizer itself cannot be built yet: its constructor numbers
    other added tokens from the end of the vocabulary.
    """
    recorder = copy.copy(stock)
    # The stock method ends in `self.__class__(**arguments)`.
    recorder.__class__ = type("Recorder", (type(stock),), {"__new__": lambda _, **passed: passed})
    try:
        return recorder.train_new_from_iterator(
            [], **arguments | {"limit_alphabet": 0, "show_progress": False}
        )
    except ValueError as error:
        raise Unsupported(f"a post-processor with a token that is not special ({error})") from error


def train_like(
    stock: Any,
    text_iterator: Iterable[str | Iterable[str]],
    vocab_size: int,
    length: int | None = None,
    new_special_tokens: list[Any] | None = None,
    special_tokens_map: dict[str, str] | None = None,
    **kwargs: Any,
) -> Any:
    """What `stock.train_new_from_iterator` returns, for a stock `PreTrainedTokenizerFast`.

    A tokenizer or an option that this trainer does not cover goes to that method, and the reason is logged.
    """
    arguments = {
        "vocab_size": vocab_size,
        "length": length,
        "new_special_tokens": new_special_tokens,
        "special_tokens_map": special_tokens_map,
        **kwargs,
    }
    try:
        _check_covered(stock.backend_tokenizer.model, kwargs)
        cutter = WordCutter(stock.backend_tokenizer)
        untrained = _untrained_arguments(stock, **arguments)
    except Unsupported as reason:
        _logger.warning("Using the Rust trainer: hf_dnatok's does not cover this (%s).", reason)
        return stock.train_new_from_iterator(text_iterator, **arguments)

    definition = json.loads(untrained["tokenizer_object"].to_str())
    model = definition["model"]
    special_tokens = sorted(model["vocab"], key=model["vocab"].get)
    # Rust takes the first character of each entry.
    kwargs["initial_alphabet"] = [entry[0] for entry in kwargs.get("initial_alphabet", ()) if entry]
    model["vocab"], model["merges"] = train_bpe(
        cutter.blocks(text_iterator), vocab_size, special_tokens=special_tokens, **kwargs
    )
    return type(stock)(**untrained | {"tokenizer_object": Tokenizer.from_str(json.dumps(definition))})
