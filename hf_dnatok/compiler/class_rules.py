"""The rules by which two Python classes cut text, which no stage of Rust can express.

A definition holds its rule as a comment, in a pre-tokenizer that matches nothing. So the rule is saved,
pickled and hashed with the rest.
"""

import itertools
import json
import re
from dataclasses import asdict, dataclass

from tokenizers import Regex, pre_tokenizers

from hf_dnatok.compiler.stages import Json, steps_of
from hf_dnatok.kernels.fields import Array

OPEN_TAG, CLOSE_TAG, OOV = "<dna>", "</dna>", "<oov>"
# Rust allows a token one id, so a k-mer that is also a token of text is stored with this after it.
TWIN_SUFFIX = " (DNA)"
FILLING_SHIFT = 24  # a *marked* id has, from this bit on, the number of filled bases that the id hides

_COMMENT = re.compile(r"\(\?#hf_dnatok (\w+) (.+)\)\(\?!\)")


@dataclass
class ShiftedKmers:
    """ProkBERT's rule: the `k` characters at every `shift`-th position are a token, whatever they are."""

    k: int
    shift: int


@dataclass
class DnaRegions:
    """Carbon's rule: what lies between `<dna>` and `</dna>` is k-mers, and the rest is text."""

    k: int
    first_id: int  # of the tokens for DNA, which follow those for text
    filling: str  # the letter that completes the last k-mer: "A", or "N", which gives it an id of its own
    detects: bool  # `auto_dna_tags` looks for runs of bases, and does not just wrap an untagged text
    text_tokens: list[int]  # the added tokens that text may hold; the class finds no others

    @property
    def open_id(self) -> int:
        return self.first_id

    @property
    def close_id(self) -> int:
        return self.first_id + 1

    @property
    def oov_id(self) -> int:
        return self.first_id + 2

    def words(self) -> list[str]:
        """Return every k-mer, and then every shorter run of bases, in the order of their ids."""
        sizes = (self.k, *range(1, self.k))
        return ["".join(bases) for size in sizes for bases in itertools.product("ATCG", repeat=size)]

    def tokens(self) -> list[str]:
        """Return the tokens from `first_id` on, without those that only round the vocabulary up."""
        words = self.words()[: 4**self.k if self.filling == "A" else None]
        return [OPEN_TAG, CLOSE_TAG, OOV, *(word.ljust(self.k, "N") for word in words)]

    def marked_ids(self) -> dict[str, int]:
        """Return the marked id of each of the `words`."""
        ids = {token: id for id, token in enumerate(self.tokens(), self.first_id)}
        hidden = (self.filling == "A") << FILLING_SHIFT
        return {w: ids[w.ljust(self.k, self.filling)] + hidden * (self.k - len(w)) for w in self.words()}


def unmarked(ids: Array) -> Array:
    """Return marked ids as the model takes them."""
    return ids & (1 << FILLING_SHIFT) - 1


Rule = ShiftedKmers | DnaRegions


def with_rule(rule: Rule, pre_tokenizer: pre_tokenizers.PreTokenizer) -> pre_tokenizers.PreTokenizer:
    """Return `pre_tokenizer` after a step that holds `rule`."""
    pattern = f"(?#hf_dnatok {type(rule).__name__} {json.dumps(asdict(rule))})(?!)"
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizer])


def take_rule(stage: Json | None) -> tuple[Rule | None, Json | None]:
    """Split a pre-tokenizer into the rule that it holds, if any, and its other steps."""
    steps = steps_of(stage, "pretokenizers")
    for step in steps:
        if found := _COMMENT.fullmatch(step.get("pattern", {}).get("Regex", "")):
            kind = {kind.__name__: kind for kind in (ShiftedKmers, DnaRegions)}[found[1]]
            others = [other for other in steps if other is not step]
            return kind(**json.loads(found[2])), {"type": "Sequence", "pretokenizers": others}
    return None, stage
