"""A `tokenizer.json`, whose model is parsed only if tables must be built."""

import json

from hf_dnatok.compiler.stages import Json, read_added_tokens

_MODEL = ',"model":{"type"'  # Rust writes the model last


class Definition:
    def __init__(self, text: str) -> None:
        """`text` is what `Tokenizer.to_str` gives."""
        self.text = text
        head, _, self._tail = text.partition(_MODEL)
        self.stages: Json = json.loads(head + "}")  # all but the model
        self.added = read_added_tokens(self.stages)

    @property
    def key(self) -> str:
        """Everything that the tables depend on."""
        return (
            json.dumps([self.stages[stage] for stage in ("added_tokens", "normalizer", "pre_tokenizer")])
            + self._tail
        )
