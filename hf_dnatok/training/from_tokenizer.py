"""`train_new_from_iterator`: a new vocabulary for the pipeline of an existing tokenizer."""

import copy
import json
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import BPE

from hf_dnatok.compiler.stages import ASCII, Json, Run, read_normalizer, read_pre_tokenizer, with_stage
from hf_dnatok.errors import Unsupported
from hf_dnatok.training.cells import WORD_END
from hf_dnatok.training.distinct_words import BYTE_LETTERS, ByteLevelCounter
from hf_dnatok.training.trainer import train_bpe

_logger = logging.getLogger(__name__)
_COVERED = {"min_frequency", "max_token_length", "initial_alphabet", "limit_alphabet", "show_progress"}
_NOT_ASCII = 0x80  # Characters that only Rust can normalize are mapped to this byte.


def _pattern(runs: list[Run]) -> re.Pattern[bytes]:
    """Compile a choice of runs. `N{10,}` is written with ten `N`, since `re` finds literals much faster."""
    choices = []
    for chars, least, most in runs:
        one = f"[{re.escape(''.join(sorted(chars)))}]" if chars else "(?!)"
        choices.append(f"{one * least}{one}{{0,{'' if most is None else most - least}}}")
    return re.compile("|".join(choices).encode())


class WordSplitter:
    """Splits texts into words as a backend's normalizer and pre-tokenizer do, or raises `Unsupported`.

    Calling those from Python takes longer than all of training, so ASCII text is split with `re` instead.
    """

    def __init__(self, definition: Json) -> None:
        rust = with_stage(normalizer=definition["normalizer"], pre_tokenizer=definition["pre_tokenizer"])
        self._normalizer, self._pre_tokenizer = rust.normalizer, rust.pre_tokenizer
        self._steps = steps = read_normalizer(definition["normalizer"])
        splitting = read_pre_tokenizer(definition["pre_tokenizer"])
        if splitting.byte_level or splitting.refused:
            raise Unsupported(f"pre-tokenizer: {definition['pre_tokenizer']['type']}")
        self._table = bytes(ord(steps.chars.get(chr(code), chr(_NOT_ASCII))) for code in range(256))
        self._gap = steps.gap and _pattern([steps.gap])
        self._word = None if splitting.runs == [Run(frozenset(ASCII), 1, None)] else _pattern(splitting.runs)

    def block(self, text: str) -> bytes:
        """Return the words of `text` for `train_bpe`."""
        mapped = text.encode().translate(self._table)
        return (self._split_ascii(mapped) if mapped.isascii() else self._split_in_rust(text)) + WORD_END

    def _split_ascii(self, text: bytes) -> bytes:
        steps = self._steps
        text = text.lstrip() if steps.strip_left else text
        text = text.rstrip() if steps.strip_right else text
        if self._gap:
            text = steps.gap_char.encode().join(self._gap.split(text))
        if text and (mark := steps.prefix.encode()):
            # Oniguruma's ^ does not match after a line feed that ends the text.
            text = mark + text[:-1].replace(b"\n", b"\n" + mark) + text[-1:]
        return WORD_END.join(self._word.findall(text)) if self._word else text

    def _split_in_rust(self, text: str) -> bytes:
        if self._normalizer is not None:
            text = self._normalizer.normalize_str(text)
        if self._pre_tokenizer is None:
            return text.encode()
        return WORD_END.join(word.encode() for word, _ in self._pre_tokenizer.pre_tokenize_str(text))


def _each_text(items: Iterable[str | Iterable[str]]) -> Iterator[str]:
    """Yield the texts of `items`. As in Rust, an item is a text or a batch of texts."""
    for item in items:
        for text in [item] if isinstance(item, str) else item:
            if not isinstance(text, str):
                raise TypeError(f"training texts must be str, not {type(text).__name__}")
            yield text


def _is_byte_level(stage: Json | None) -> bool:
    """Return whether the stock method takes a pre-tokenizer as byte-level. It looks one `Sequence` deep."""
    return stage is not None and any(
        step["type"] == "ByteLevel" for step in stage.get("pretokenizers", [stage])
    )


def _untrained_arguments(stock: Any, **arguments: Any) -> dict[str, Any]:
    """Run the stock method on no text, and return the arguments that it passes to the tokenizer's class.

    Special tokens come first in any vocabulary, so the post-processor among them is already final. The
    constructor must wait for the real vocabulary, since it numbers other added tokens from its end.
    """
    backend = stock.backend_tokenizer
    if not isinstance(model := backend.model, BPE):
        raise Unsupported(f"a {type(model).__name__} model")
    if model.continuing_subword_prefix or model.end_of_word_suffix:
        raise Unsupported("a subword prefix or an end-of-word suffix")
    # The method would parse the old vocabulary only to drop it, and Qwen's takes as long as training.
    emptied = Tokenizer.from_str(backend.to_str().rpartition('"vocab":{')[0] + '"vocab":{},"merges":[]}}')
    recorder = copy.copy(stock)
    vars(recorder).update({name: emptied for name, value in vars(stock).items() if value is backend})
    # The stock method ends in `self.__class__(**arguments)`.
    recorder.__class__ = type("Recorder", (type(stock),), {"__new__": lambda _, **passed: passed})
    arguments |= {"limit_alphabet": 0, "show_progress": False}
    try:
        return recorder.train_new_from_iterator([], **arguments)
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
    """Return what `stock.train_new_from_iterator` would, for a stock `PreTrainedTokenizerFast`.

    A tokenizer or an option that this trainer does not cover goes to that method, and the reason is logged.
    """
    arguments = kwargs | {"vocab_size": vocab_size, "length": length}
    arguments |= {"new_special_tokens": new_special_tokens, "special_tokens_map": special_tokens_map}
    try:
        if unknown := kwargs.keys() - _COVERED:
            raise Unsupported(f"the options {sorted(unknown)}")
        untrained = _untrained_arguments(stock, **arguments)
        definition = json.loads(untrained["tokenizer_object"].to_str())
        byte_level = _is_byte_level(definition["pre_tokenizer"])
        cutter = ByteLevelCounter(definition) if byte_level else WordSplitter(definition)
    except Unsupported as reason:
        _logger.warning("Using the Rust trainer: hf_dnatok's does not cover this (%s).", reason)
        return stock.train_new_from_iterator(text_iterator, **arguments)

    model = definition["model"]
    special_tokens = sorted(model["vocab"], key=model["vocab"].get)
    words: Iterable[bytes]
    if isinstance(cutter, WordSplitter):
        words = map(cutter.block, _each_text(text_iterator))
        # Rust takes the first character of each entry.
        kwargs["initial_alphabet"] = [entry[0] for entry in kwargs.get("initial_alphabet", ()) if entry]
    else:
        block, counts = cutter.count(_each_text(text_iterator), kwargs.get("show_progress", True))
        words = [block]
        kwargs |= {"word_counts": counts, "initial_alphabet": BYTE_LETTERS}  # as the stock method does
    model["vocab"], model["merges"], _ = train_bpe(words, vocab_size, special_tokens=special_tokens, **kwargs)
    settings = {name: value for name, value in model.items() if name != "type" and value is not None}
    untrained["tokenizer_object"].model = BPE(**settings)
    return type(stock)(**untrained)
