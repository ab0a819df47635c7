"""Assistant masks from the kernels' offsets.

The stock `apply_chat_template` reads a batch's encodings for them, which only Rust can make.
"""

import re
from typing import Any, NamedTuple

from transformers import BatchEncoding, PreTrainedTokenizerFast

from hf_dnatok.hf.transformers_internals import set_encodings
from hf_dnatok.passes.outputs import IDS, OFFSETS

_TURN_MARKERS = ("<|im_start|>assistant\n", "<|im_end|>\n")


class _Spans(NamedTuple):
    """What transformers 5 and 4.57 read of an `Encoding` for an assistant mask."""

    offsets: list[Any]

    def char_to_token(self, position: int, sequence_index: int = 0) -> int | None:
        return next((n for n, (start, end) in enumerate(self.offsets) if start <= position < end), None)


class _WithSpans:
    """Stands in for a tokenizer. Its call's batch has `_Spans`, and the real `encodings` are kept here."""

    def __init__(self, tokenizer: Any) -> None:
        self._real, self.encodings = tokenizer, None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __call__(self, text: Any, **options: Any) -> BatchEncoding:
        batch = self._real(text, **options | {"return_offsets_mapping": True})
        rows = batch[OFFSETS] if options.get("return_offsets_mapping") else batch.pop(OFFSETS)
        if hasattr(rows, "tolist"):
            rows = rows.tolist()
        elif isinstance(text, str) and not options.get("return_overflowing_tokens"):
            rows = [rows]
        self.encodings = batch.encodings
        set_encodings(batch, list(map(_Spans, rows)))
        return batch


def with_marked_turns(tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the result of Carbon-X's class, which finds the assistant's turns by their markers."""
    tensors, options = kwargs.pop("return_tensors", None), {"tokenize": True, "return_dict": True}
    options["return_assistant_tokens_mask"] = False
    batch = PreTrainedTokenizerFast.apply_chat_template(tokenizer, *args, **kwargs | options)
    # With a character for each id, the turns are what a regular expression finds.
    header, end = (re.escape("".join(map(chr, tokenizer.encode(marker)))) for marker in _TURN_MARKERS)

    def mask(ids: list[int]) -> list[int]:
        flags = [0] * len(ids)
        for turn in re.finditer(rf"(?s){header}(.*?(?:{end}|\Z))", "".join(map(chr, ids))):
            flags[slice(*turn.span(1))] = [1] * len(turn[1])
        return flags

    rows = batch[IDS]
    batch["assistant_masks"] = list(map(mask, rows)) if rows and type(rows[0]) is list else mask(rows)
    return batch.convert_to_tensors(tensors)


def with_assistant_masks(tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the result of the stock `apply_chat_template`."""
    stand_in = _WithSpans(tokenizer)
    result = PreTrainedTokenizerFast.apply_chat_template(stand_in, *args, **kwargs)
    if isinstance(result, BatchEncoding):
        set_encodings(result, stand_in.encodings)
    return result
