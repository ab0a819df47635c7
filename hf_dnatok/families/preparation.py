"""How a tokenizer is made to take sequence as files hold it.

All but overlapping k-mers are steps of its Rust backend, which the compiler folds into the tables.
"""

import json
import string
from dataclasses import dataclass, replace
from typing import Any

from tokenizers import Tokenizer, normalizers, pre_tokenizers

from hf_dnatok.compiler.stages import Json, steps_of
from hf_dnatok.families.alphabet import Alphabet

ADJACENT, OVERLAPPING = "adjacent", "overlapping"


@dataclass(frozen=True)
class Preparation:
    uppercase: bool = False
    respell: bool = False  # T and U become the one that the vocabulary has
    cut: int = 0  # the size of the letters or adjacent k-mers into which words are cut
    overlap: int = 0  # the size of overlapping k-mers

    def cutting(self, alphabet: Alphabet, kmers: str | None, name: str) -> "Preparation":
        """This, with the cut that the vocabulary needs. `kmers` settles what that leaves open."""
        k = alphabet.word_size
        if kmers not in (None, ADJACENT, OVERLAPPING):
            raise ValueError(f'kmers must be "adjacent" or "overlapping", not {kmers!r}')
        if (not kmers and (self.cut or self.overlap)) or (kmers == ADJACENT and alphabet.frame and not k):
            return self
        if kmers and k < 2:
            raise ValueError(f"{kmers} k-mers need a vocabulary of spaced k-mers, and {name} has none")
        if not kmers and k > 1 and not alphabet.overlapping:
            raise ValueError(
                f"{name} expects {k}-mers that are already cut, and its vocabulary does not show how: "
                'give kmers="adjacent" (as codons are) or kmers="overlapping"'
            )
        overlap = k if k > 1 and kmers != ADJACENT else 0
        return replace(self, cut=k if alphabet.needs_spaces and not overlap else 0, overlap=overlap)


def capitals(letters: str = string.ascii_uppercase) -> list[normalizers.Normalizer]:
    """Upper-case these letters, for which the Rust library has no normalizer of its own."""
    return [normalizers.Replace(letter.lower(), letter) for letter in letters]


def _as_json(steps: list[Any]) -> list[Json]:
    return [json.loads(step.__getstate__()) for step in steps]


def upper_cases(backend: Tokenizer) -> bool:
    """Whether the normalizer starts with the steps of `Preparation.uppercase`."""
    ours, stage = _as_json(capitals()), backend.normalizer and _as_json([backend.normalizer])[0]
    return steps_of(stage, "normalizers")[: len(ours)] == ours


def _steps(preparation: Preparation, alphabet: Alphabet | None) -> tuple[list[Json], list[Json]]:
    """The first steps of the normalizer, and the last of the pre-tokenizer."""
    first = capitals() * preparation.uppercase
    if preparation.respell and alphabet:
        swaps = [alphabet.swap, tuple(map(str.lower, alphabet.swap))] if alphabet.swap else []
        first += [normalizers.Replace(*swap) for swap in swaps] + [
            normalizers.Lowercase()
        ] * alphabet.lower_case
    return _as_json(first), _as_json([pre_tokenizers.FixedLength(preparation.cut)] if preparation.cut else [])


def reprepared(
    backend: Tokenizer, old: Preparation, new: Preparation, alphabet: Alphabet | None = None
) -> Tokenizer:
    """A copy with the steps of `new` in place of those of `old`. Only respelling needs the `alphabet`."""
    definition = json.loads(backend.to_str())
    (old_first, old_last), (first, last) = _steps(old, alphabet), _steps(new, alphabet)
    theirs = steps_of(definition["normalizer"], "normalizers")
    if first != old_first:
        steps = first + theirs[len(old_first) * (theirs[: len(old_first)] == old_first) :]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps} if steps else None
    theirs = steps_of(definition["pre_tokenizer"], "pretokenizers")
    if last != old_last:
        steps = (theirs[:-1] if theirs[-1:] == old_last else theirs) + last
        definition["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0]
    return Tokenizer.from_str(json.dumps(definition))
