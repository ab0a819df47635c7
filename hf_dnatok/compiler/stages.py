"""Read what the normalizer and the pre-tokenizer do to ASCII, and which tokens are matched before them.

Where a stage treats each character alone, Rust is run on each character to find out.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from hf_dnatok.errors import Unsupported

Json = dict[str, Any]

ASCII = [chr(code) for code in range(128)]
WHITE_SPACE = frozenset(" \t\n\v\f\r")
_CHARACTER_WISE = {
    "Lowercase",
    "NFC",
    "NFD",
    "NFKC",
    "NFKD",
    "StripAccents",
    "BertNormalizer",
    "Nmt",
    "Precompiled",
}
# Rules of MultiMolecule's classes that Rust cannot express. They are kept as comments in a Split's pattern.
WHOLE_CODONS = "(?#part of a codon is an error)"
SPACES_IN_KMERS = "(?#overlapping k-mers may hold white space)"
# One character of a regular expression, and how often it repeats.
_ONE = r"(?:\[(?:\\.|[^\\\[\]])+\]|\\[sSwWdDnrt]|\\[pP]\{\w+\}|\\\W|[^\\\[\]()|^$*+?{}])"
_REPEATED = rf"({_ONE})(?:(\+)|\{{([1-9]\d*)(,(\d*))?\}})?"


def with_stage(**stages: Json | None) -> Tokenizer:
    """Return a Rust tokenizer with no vocabulary and only the given stages."""
    definition = json.loads(Tokenizer(models.BPE()).to_str()) | stages
    return Tokenizer.from_str(json.dumps(definition))


def steps_of(stage: Json | None, key: str) -> list[Json]:
    """Flatten a stage to a list of steps. `key` is where a `Sequence` of this stage keeps its parts."""
    if stage is None:
        return []
    if stage["type"] == "Sequence":
        return [step for part in stage[key] for step in steps_of(part, key)]
    return [stage]


def has_rule(pre_tokenizer: Json | None, rule: str) -> bool:
    """Return whether a pre-tokenizer's pattern starts with the comment `rule`."""
    steps = steps_of(pre_tokenizer, "pretokenizers")
    return any(step.get("pattern", {}).get("Regex", "").startswith(rule) for step in steps)


class Run(NamedTuple):
    """`least` to `most` characters from a set, taken greedily. `most` is None for no limit."""

    chars: frozenset[str]
    least: int
    most: int | None


def _runs(pattern: Json, stage: str) -> list[Run]:
    """Parse a pattern such as `[ACGT]{6}|N|\\s+` into its alternatives, in order."""
    if "String" in pattern:
        if len(pattern["String"]) != 1:
            raise Unsupported(f"{stage}: the pattern {pattern['String']!r} is not one character")
        return [Run(frozenset(pattern["String"]), 1, 1)]
    regex = pattern["Regex"].removeprefix(WHOLE_CODONS).removeprefix(SPACES_IN_KMERS)
    if not re.fullmatch(rf"{_REPEATED}(?:\|{_REPEATED})*", regex):
        raise Unsupported(f"{stage}: the pattern {regex!r} is more than a choice of repeated characters")
    runs = []
    for one, plus, least, comma, most in re.findall(_REPEATED, regex):
        split = pre_tokenizers.Split(Regex(one), "removed", invert=True)
        chars = frozenset(char for char in ASCII if split.pre_tokenize_str(char))
        unbounded = plus or (comma and not most)
        runs.append(Run(chars, int(least or 1), None if unbounded else int(most or least or 1)))
    return runs


def _opening_marks(pattern: Json) -> set[str]:
    """Return the first characters of a choice of tags such as `\\[A.B\\]|<C>`; none for other patterns."""
    phrase = rf"(\\\W|[<>])(?:{_ONE})+"
    regex = pattern.get("Regex", "")
    if not re.fullmatch(rf"{phrase}(?:\|{phrase})*", regex):
        return set()
    return {mark[-1] for mark in re.findall(phrase, regex)}


@dataclass
class Normalization:
    """A normalizer: it maps `chars`, strips white space, collapses a `gap` to `gap_char`, and adds a prefix.

    A character that is missing from `chars` sends its row to Rust.
    """

    chars: dict[str, str] = field(default_factory=lambda: dict(zip(ASCII, ASCII, strict=True)))
    strip_left: bool = False
    strip_right: bool = False
    gap: Run | None = None
    gap_char: str = ""
    prefix: str = ""

    @property
    def character_wise(self) -> bool:
        return not (self.strip_left or self.strip_right or self.gap or self.prefix)


def read_normalizer(stage: Json | None) -> Normalization:
    """Parse the `normalizer` stage, or raise `Unsupported`."""
    result = Normalization()
    for step in steps_of(stage, "normalizers"):
        kind, content = step["type"], step.get("content", "")
        if kind == "Replace" and result.character_wise and (opening := _opening_marks(step["pattern"])):
            result.chars = {raw: char for raw, char in result.chars.items() if char not in opening}
            continue
        is_prefix = kind == "Replace" and step["pattern"] == {"Regex": "^"}
        runs = _runs(step["pattern"], "normalizer") if kind == "Replace" and not is_prefix else []
        one_letter = content in ASCII and content not in WHITE_SPACE
        if result.character_wise and (kind in _CHARACTER_WISE or (runs and all(r.most == 1 for r in runs))):
            normalize = with_stage(normalizer=step).normalizer.normalize_str
            mapped = {raw: normalize(char) for raw, char in result.chars.items()}
            if kind == "Precompiled":  # SentencePiece's, which takes a CR and an LF after it as one
                mapped = {raw: char for raw, char in mapped.items() if result.chars[raw] != "\r"}
            result.chars = {raw: char for raw, char in mapped.items() if len(char) == 1 and char.isascii()}
        elif result.prefix:
            raise Unsupported(f"normalizer: {kind} after a prefix")
        elif kind == "Strip":
            result.strip_left |= step["strip_left"]
            result.strip_right |= step["strip_right"]
        elif is_prefix and one_letter and result.character_wise:
            result.prefix = content
        elif len(runs) == 1 and runs[0].most is None and one_letter and not result.gap:
            if runs[0].chars & WHITE_SPACE:
                raise Unsupported("normalizer: Replace on runs of white space")
            result.gap, result.gap_char = runs[0], content
        else:
            raise Unsupported(f"normalizer: {kind}")
    return result


@dataclass
class Splitting:
    """A pre-tokenizer. Words match `runs`, tried in order. Other characters are dropped unless `refused`."""

    runs: list[Run]
    refused: frozenset[str] = frozenset()
    byte_level: bool = False
    whole_codons: bool = False
    spaces_in_kmers: bool = False
    shift: int = 1  # from the start of one overlapping k-mer to that of the next

    def run_of(self, char: str) -> Run | None:
        return next((run for run in self.runs if char in run.chars), None)


_KNOWN_PATTERNS = {
    "Whitespace": r"\w+|[^\w\s]+",
    "WhitespaceSplit": r"\S+",
    "BertPreTokenizer": r"[!-/:-@\[-`{-~]|[^!-/:-@\[-`{-~\s]+",
}


def read_pre_tokenizer(stage: Json | None) -> Splitting:
    """Parse the `pre_tokenizer` stage, or raise `Unsupported`."""
    everything = frozenset(ASCII)
    steps = steps_of(stage, "pretokenizers")
    if not steps:
        return Splitting([Run(everything, 1, None)])
    step, kind = steps[0], steps[0]["type"]
    spaced = kind in _KNOWN_PATTERNS or has_rule(step, SPACES_IN_KMERS)
    if len(steps) == 2 and spaced and steps[1]["type"] == "FixedLength":
        words = read_pre_tokenizer(step).runs
        return Splitting([run._replace(most=run.most or steps[1]["length"]) for run in words])
    if len(steps) > 1:
        raise Unsupported("pre-tokenizer: a sequence of several")
    if kind in _KNOWN_PATTERNS:
        return Splitting(_runs({"Regex": _KNOWN_PATTERNS[kind]}, "pre-tokenizer"))
    if kind == "FixedLength":
        return Splitting([Run(everything, 1, step["length"])])
    if kind == "ByteLevel" and not step["use_regex"] and not step["add_prefix_space"]:
        return Splitting([Run(everything, 1, None)], byte_level=True)
    if kind != "Split":
        raise Unsupported(f"pre-tokenizer: {kind}")

    behavior = step["behavior"]
    if step["pattern"] == {"String": ""} and behavior == "Isolated":
        return Splitting([Run(everything, 1, 1)])
    runs = _runs(step["pattern"], "pre-tokenizer")
    rest = everything.difference(*(run.chars for run in runs))
    always_matched = frozenset().union(*(run.chars for run in runs if run.least == 1))
    if behavior == "Removed" and step["invert"]:
        return Splitting(
            runs, whole_codons=has_rule(step, WHOLE_CODONS), spaces_in_kmers=has_rule(step, SPACES_IN_KMERS)
        )
    if always_matched | rest == everything and behavior in ("Isolated", "Removed"):
        return Splitting([*(runs if behavior == "Isolated" else []), Run(rest, 1, None)])
    if behavior == "Isolated":
        return Splitting(runs, refused=everything - always_matched)
    raise Unsupported(f"pre-tokenizer: Split with the behaviour {behavior}")


class AddedToken(NamedTuple):
    content: str
    id: int
    normalized: bool
    plain: bool  # it has none of `lstrip`, `rstrip` and `single_word`


def read_added_tokens(definition: Json) -> list[AddedToken]:
    return [
        AddedToken(
            t["content"], t["id"], t["normalized"], not (t["lstrip"] or t["rstrip"] or t["single_word"])
        )
        for t in definition["added_tokens"]
    ]
