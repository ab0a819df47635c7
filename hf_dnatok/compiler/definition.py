"""A tokenizer's definition, which is its `tokenizer.json`, and the template of its post-processor."""

import json

import numpy as np
from tokenizers import Encoding, models, pre_tokenizers

from hf_dnatok.compiler.class_rules import take_rule
from hf_dnatok.compiler.stages import Json, read_added_tokens, with_stage
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import FIRST_SEQUENCE, ID_MASK, SECOND_SEQUENCE, Array

_MODEL = ',"model":{"type"'  # Rust writes the model last


class Definition:
    """The result of `Tokenizer.to_str`. The model, which is most of it, is parsed only to build tables."""

    def __init__(self, text: str) -> None:
        self.text = text
        head, _, self._tail = text.partition(_MODEL)
        self.stages: Json = json.loads(head + "}")  # all but the model
        self.added = read_added_tokens(self.stages)
        self.rule, _ = take_rule(self.stages["pre_tokenizer"])

    def with_stages(self, **stages: Json | None) -> str:
        """Return the text of this definition with other `stages`."""
        if stages == {name: self.stages[name] for name in stages}:
            return self.text
        return json.dumps(self.stages | stages)[:-1] + _MODEL + self._tail

    @property
    def key(self) -> str:
        """The part of the definition that the tables depend on."""
        front = [self.stages[stage] for stage in ("added_tokens", "normalizer", "pre_tokenizer")]
        return json.dumps(front) + self._tail


_PLACEHOLDERS = {ID_MASK + 1: FIRST_SEQUENCE, ID_MASK + 2: SECOND_SEQUENCE}


class Template:
    """What a post-processor puts in a row: special tokens, and placeholders for the sequences."""

    def __init__(self, parts: Array, overflow_types_differ: bool = False) -> None:
        self.parts = parts  # [part, (id, type id)]
        self.overflow_types_differ = overflow_types_differ  # Rust may not apply type ids to overflow windows
        special = parts[:, 0] >= 0
        self.added = int(special.sum())  # how many special tokens there are
        self.added_before = special.cumsum()[~special]  # how many come before each sequence


BARE = Template(np.array([[FIRST_SEQUENCE, 0]]))


def _parts(encoding: Encoding) -> list[tuple[int, int]]:
    return [
        (_PLACEHOLDERS.get(id, id), kind) for id, kind in zip(encoding.ids, encoding.type_ids, strict=True)
    ]


def read_template(stage: Json | None, *, pair: bool, add_special_tokens: bool) -> Template:
    """Find a post-processor's template by running it on placeholder tokens."""
    tokenizer = with_stage(post_processor=stage)
    tokenizer.model = models.WordLevel(dict(zip("ab", _PLACEHOLDERS, strict=True)))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    parts = _parts(tokenizer.encode("a", "b" if pair else None, add_special_tokens=add_special_tokens))
    if [id for id, _ in parts if id < 0] != [FIRST_SEQUENCE, SECOND_SEQUENCE][: 1 + pair]:
        raise Unsupported("post-processor: it repeats, drops or swaps a sequence")
    tokenizer.enable_truncation(len(parts))
    cut = tokenizer.encode("a a", "b b" if pair else None, add_special_tokens=add_special_tokens)
    return Template(np.array(parts, np.int64), any(_parts(window) != parts for window in cut.overflowing))
