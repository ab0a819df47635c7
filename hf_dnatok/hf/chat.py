"""Assistant masks from the kernels' offsets.

The stock `apply_chat_template` reads a batch's encodings for them, which only Rust can make.
"""

from typing import Any, NamedTuple

from transformers import BatchEncoding, PreTrainedTokenizerFast

from hf_dnatok.hf.transformers_internals import set_encodings
from hf_dnatok.passes.outputs import OFFSETS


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


def with_assistant_masks(tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
    """Return the result of the stock `apply_chat_template`."""
    stand_in = _WithSpans(tokenizer)
    result = PreTrainedTokenizerFast.apply_chat_template(stand_in, *args, **kwargs)
    if isinstance(result, BatchEncoding):
        set_encodings(result, stand_in.encodings)
    return result
