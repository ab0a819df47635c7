"""A `tokenizer.json`, whose model is parsed only if tables must be built."""

import json

import numpy as np
from tokenizers import Encoding, models, pre_tokenizers

from hf_dnatok.compiler.stages import Json, read_added_tokens, with_stage
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import FIRST_SEQUENCE, ID_MASK, SECOND_SEQUENCE, Array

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


_PLACEHOLDERS = {ID_MASK + 1: FIRST_SEQUENCE, ID_MASK + 2: SECOND_SEQUENCE}


class Template:
    def __init__(self, parts: Array, overflow_types_differ: bool = False) -> None:
        self.parts = parts  # [part, (id, type id)]
        self.overflow_types_differ = overflow_types_differ  # Rust leaves those of overflow windows at 0 and 1
        special = parts[:, 0] >= 0
        self.added = int(special.sum())  # how many special tokens there are
        self.added_before = special.cumsum()[~special]  # ... ahead of each sequence


BARE = Template(np.array([[FIRST_SEQUENCE, 0]]))


def _parts(encoding: Encoding) -> list[tuple[int, int]]:
    return [
        (_PLACEHOLDERS.get(id, id), kind) for id, kind in zip(encoding.ids, encoding.type_ids, strict=True)
    ]


def read_template(stage: Json | None, *, pair: bool, add_special_tokens: bool) -> Template:
    tokenizer = with_stage(post_processor=stage)
    tokenizer.model = models.WordLevel(dict(zip("ab", _PLACEHOLDERS, strict=True)))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    parts = _parts(tokenizer.encode("a", "b" if pair else None, add_special_tokens=add_special_tokens))
    if [id for id, _ in parts if id < 0] != [FIRST_SEQUENCE, SECOND_SEQUENCE][: 1 + pair]:
        raise Unsupported("post-processor: it repeats, drops or swaps a sequence")
    tokenizer.enable_truncation(len(parts))
    cut = tokenizer.encode("a a", "b b" if pair else None, add_special_tokens=add_special_tokens)
    return Template(np.array(parts, np.int64), any(_parts(window) != parts for window in cut.overflowing))
