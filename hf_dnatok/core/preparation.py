"""The steps that make a tokenizer take sequence as files hold it.

All but overlapping k-mers and tags are steps of its Rust backend, which the compiler folds into the tables.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

from tokenizers import normalizers, pre_tokenizers, processors

from hf_dnatok.compiler.class_rules import CLOSE_TAG, OPEN_TAG, DnaRegions
from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.stages import Json, steps_of
from hf_dnatok.core.vocabulary import TEXT, Vocabulary
from hf_dnatok.families.lookup import capitals

ADJACENT, OVERLAPPING = "adjacent", "overlapping"


@dataclass(frozen=True)
class Preparation:
    """What is done to text before the model's own steps. The default is nothing."""

    uppercase: bool = False
    raw: bool = False  # T and U become the one that the vocabulary has, and tags keep their case
    cut: int = 0  # the size of the letters or adjacent k-mers into which words are cut
    overlap: int = 0  # the size of overlapping k-mers
    molecule: str | None = None  # if the user has named it

    def for_sequence(self, vocabulary: Vocabulary, kmers: str | None, molecule: str | None) -> "Preparation":
        """Return this with every step that raw sequence needs. `vocabulary` is as read with no cut."""
        molecule = molecule or self.molecule
        vocabulary = require_molecule(vocabulary.taking(molecule))
        uppercase = self.uppercase or not (vocabulary.case_matters or vocabulary.regions)
        raw = replace(self, uppercase=uppercase, raw=True, molecule=molecule)
        return raw if vocabulary.molecule == TEXT and not kmers else raw.cutting(vocabulary, kmers)

    def cutting(self, vocabulary: Vocabulary, kmers: str | None) -> "Preparation":
        """Return this with the cut into letters or k-mers that the vocabulary needs, or that `kmers` says."""
        k = vocabulary.word_size
        if kmers not in (None, ADJACENT, OVERLAPPING):
            raise ValueError(f'kmers must be "adjacent" or "overlapping", not {kmers!r}')
        if (not kmers and (self.cut or self.overlap)) or (kmers == ADJACENT and vocabulary.frame and not k):
            return self
        if kmers and k < 2:
            raise ValueError(f'kmers="{kmers}" is for a vocabulary of spaced k-mers, and this is not one')
        if not kmers and k > 1 and not vocabulary.overlapping:
            raise ValueError(
                f"this vocabulary expects {k}-mers that are already cut, and does not show how: "
                'give kmers="adjacent" (as codons are) or kmers="overlapping"'
            )
        overlap = k if k > 1 and kmers != ADJACENT else 0
        return replace(self, cut=k if vocabulary.needs_spaces and not overlap else 0, overlap=overlap)


def require_molecule(vocabulary: Vocabulary) -> Vocabulary:
    """Return `vocabulary`, unless it takes two molecules and the user has not said which is meant."""
    if vocabulary.molecule is None:
        raise ValueError(
            "this vocabulary writes amino acids in upper case and bases in lower case, so say which the "
            'input is: molecule="dna", molecule="protein", or molecule="text" if it is already written so'
        )
    return vocabulary


def _as_json(steps: list[Any]) -> list[Json]:
    return [json.loads(step.__getstate__()) for step in steps]


_UPPERCASE_STEPS = _as_json(capitals())


def upper_cases(normalizer: Json | None) -> bool:
    """Return whether a normalizer starts with the steps of `Preparation.uppercase`."""
    return steps_of(normalizer, "normalizers")[: len(_UPPERCASE_STEPS)] == _UPPERCASE_STEPS


def _normalizer_steps(preparation: Preparation, vocabulary: Vocabulary | None) -> list[Json]:
    steps: list[Any] = []
    taken = vocabulary.taking(preparation.molecule) if preparation.raw and vocabulary else None
    if taken and taken.molecule != TEXT and not taken.regions:
        if swap := taken.swap:
            steps += [normalizers.Replace(*swap), normalizers.Replace(*map(str.lower, swap))]
        if taken.lower_case:
            steps.append(normalizers.Lowercase())
    return _UPPERCASE_STEPS * preparation.uppercase + _as_json(steps)


def _with_cut(steps: list[Json], old: int, new: int) -> list[Json]:
    """Return the pre-tokenizer's steps with a cut of the `new` size in place of one of the `old`."""
    marks_words = bool(steps) and steps[-1]["type"] == "Metaspace"  # which must see the words as cut
    ahead, behind = (steps[:-1], steps[-1:]) if marks_words else (steps, [])
    if old and ahead[-1:] == _as_json([pre_tokenizers.FixedLength(old)]):
        ahead = ahead[:-1]
    return ahead + _as_json([pre_tokenizers.FixedLength(new)] if new else []) + behind


def with_steps(
    definition: Definition, old: Preparation, new: Preparation, vocabulary: Vocabulary | None
) -> str:
    """Return the text of `definition`, with the steps of `new` in place of those of `old`.

    `vocabulary` may be None if the two agree on `raw` and `molecule`.
    """
    stages: dict[str, Json | None] = {}
    removed, added = _normalizer_steps(old, vocabulary), _normalizer_steps(new, vocabulary)
    if added != removed:
        steps = steps_of(definition.stages["normalizer"], "normalizers")
        steps = added + (steps[len(removed) :] if steps[: len(removed)] == removed else steps)
        stages["normalizer"] = {"type": "Sequence", "normalizers": steps} if steps else None
    if new.cut != old.cut:
        steps = _with_cut(steps_of(definition.stages["pre_tokenizer"], "pretokenizers"), old.cut, new.cut)
        sequence = {"type": "Sequence", "pretokenizers": steps}
        stages["pre_tokenizer"] = sequence if len(steps) > 1 else next(iter(steps), None)
    return definition.with_stages(**stages)


def with_tags(post_processor: Json | None, rule: DnaRegions) -> Json:
    """Return a template that is `post_processor`, with Carbon's two tags around each sequence."""
    is_template = post_processor and post_processor["type"] == "TemplateProcessing"
    plain = post_processor if is_template else _as_json([processors.TemplateProcessing("$A", "$A $B:1")])[0]
    assert plain

    def tagged(piece: Json) -> list[Json]:
        if "Sequence" not in piece:
            return [piece]
        kind = piece["Sequence"]["type_id"]
        return [
            {"SpecialToken": {"id": OPEN_TAG, "type_id": kind}},
            piece,
            {"SpecialToken": {"id": CLOSE_TAG, "type_id": kind}},
        ]

    tags = {OPEN_TAG: rule.open_id, CLOSE_TAG: rule.close_id}
    tokens = plain["special_tokens"] | {
        tag: {"id": tag, "ids": [id], "tokens": [tag]} for tag, id in tags.items()
    }
    forms = {form: [new for piece in plain[form] for new in tagged(piece)] for form in ("single", "pair")}
    return plain | forms | {"special_tokens": tokens}
