"""The reference for the classes that cut text by a rule of their own: plain Python, with Rust for the rest.

A reader gives the tokens of one text. Rust then truncates, pads and adds special tokens, as for any other.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer

from hf_dnatok.compiler.class_rules import (
    CLOSE_TAG,
    OPEN_TAG,
    DnaRegions,
    ShiftedKmers,
    unmarked,
)
from hf_dnatok.core.request import Request
from hf_dnatok.passes import dna_regions as regions
from hf_dnatok.passes.dna_regions import CLOSE, DNA, OPEN, SPACED_DNA, TEXT
from hf_dnatok.runtime.threads import lazy

Span = tuple[int, int]

_TAG = re.compile(f"{OPEN_TAG}|{CLOSE_TAG}")
_RUN = re.compile(f"[ACGT{regions.OTHER_CODES}]{{{regions.LEAST_BASES},}}", re.IGNORECASE | re.ASCII)
_GROUP = f"[ACGT]{{1,{regions.LONGEST_GROUP}}}"
_GROUPS = re.compile(rf"(?<![A-Za-z])(?:{_GROUP}[ \t]+){{{regions.LEAST_GROUPS - 1},}}{_GROUP}(?![A-Za-z])")


def new_encoding(
    ids: list[int], tokens: list[str], spans: list[Span], words: Sequence[int], second: bool
) -> Encoding:
    """Make the `Encoding` of a text, which may be a pair's `second`. Only unpickling can fill one in."""
    fields = {"ids": ids, "tokens": tokens, "offsets": spans, "words": list(words)}
    constant = {"type_ids": int(second), "special_tokens_mask": 0, "attention_mask": 1}
    state = fields | {name: [value] * len(ids) for name, value in constant.items()}
    encoding = Encoding()
    encoding.__setstate__(json.dumps(state | {"overflowing": [], "sequence_ranges": {}}).encode())
    return encoding


class KmerReader:
    """Reads text by the rule `ShiftedKmers`."""

    def __init__(self, rule: ShiftedKmers) -> None:
        self._rule = rule

    def read(self, rust: Tokenizer, text: str, request: Request, second: bool) -> Encoding:
        k, unknown = self._rule.k, rust.token_to_id(rust.model.unk_token)
        text = rust.normalizer.normalize_str(text) if rust.normalizer else text
        spans = [(start, start + k) for start in range(0, len(text) - k + 1, self._rule.shift)]
        found = (rust.token_to_id(text[start:end]) for start, end in spans)
        ids = [unknown if id is None else id for id in found]
        return new_encoding(ids, list(map(rust.id_to_token, ids)), spans, range(len(ids)), second)


class Stretch(NamedTuple):
    """A tag, some DNA or some text, in a row."""

    kind: int
    start: int
    stop: int


def _dna(text: str, start: int, stop: int) -> Stretch:
    content = text[start:stop].lstrip()
    return Stretch(DNA, stop - len(content), stop - len(content) + len(content.rstrip()))


def _detected(text: str, start: int, stop: int) -> Iterator[Stretch]:
    """Yield the DNA that `auto_dna_tags` finds in a stretch of text, in no order."""
    for groups in _GROUPS.finditer(text[start:stop]):
        if len("".join(groups[0].split())) >= regions.LEAST_IN_GROUPS:
            yield Stretch(SPACED_DNA, start + groups.start(), start + groups.end())
    for run in _RUN.finditer(text, start, stop):
        others = len(run[0]) - sum(map(run[0].upper().count, "ACGT"))
        if not others or len(run[0]) >= max(regions.LEAST_CODES, regions.BASES_PER_CODE * others):
            yield Stretch(DNA, *run.span())


def _text(text: str, start: int, stop: int, mode: int) -> Iterator[Stretch]:
    for dna in (
        sorted(_detected(text, start, stop), key=lambda dna: dna.start) if mode & regions.DETECT else ()
    ):
        yield from (Stretch(TEXT, start, dna.start), Stretch(OPEN, dna.start, dna.start), dna)
        yield Stretch(CLOSE, start := dna.stop, dna.stop)
    yield Stretch(TEXT, start, stop)


class RegionReader:
    """Reads text by the rule `DnaRegions`. With `sequence`, a row that has no tag is all DNA."""

    def __init__(self, rule: DnaRegions, sequence: bool) -> None:
        self.rule, self.sequence = rule, sequence
        self._text_tokenizer: Tokenizer | None = None

    def mode(self, request: Request) -> int:
        """Return the flags of passes/dna_regions.py for a request."""
        automatic = regions.DETECT if self.rule.detects else regions.WRAP * (not self.sequence)
        as_sequence = regions.SEQUENCE | regions.IN_TEMPLATE * request.add_special_tokens
        marks = regions.MARK_FILLING * request.mark_filling
        return automatic * request.auto_dna_tags | as_sequence * self.sequence | marks

    @staticmethod
    def stretches(text: str, mode: int) -> Iterator[Stretch]:
        """Yield the stretches of a row, in order. Some may be empty."""
        if mode & regions.SEQUENCE and not _TAG.search(text):
            yield _dna(text, 0, len(text))
            return
        wrapped, start = bool(mode & regions.WRAP) and OPEN_TAG not in text, 0
        if inside := wrapped:
            yield Stretch(OPEN, 0, 0)
        for tag in _TAG.finditer(text):
            closes = tag[0] == CLOSE_TAG
            if inside and not closes:  # so it is content
                continue
            # A closing tag makes DNA of all since the last one, with or without an opening tag.
            yield from [_dna(text, start, tag.start())] if closes else _text(text, start, tag.start(), mode)
            if not (mode & regions.IN_TEMPLATE and (tag.end() == len(text) if closes else not tag.start())):
                yield Stretch(CLOSE if closes else OPEN, *tag.span())
            start, inside = tag.end(), not closes
        yield from (
            [_dna(text, start, len(text))] if inside or wrapped else _text(text, start, len(text), mode)
        )
        if wrapped:
            yield Stretch(CLOSE, len(text), len(text))

    @lazy
    def _marked_ids(self) -> dict[str, int]:
        return self.rule.marked_ids()

    @lazy
    def _tokens(self) -> dict[int, str]:
        return dict(enumerate(self.rule.tokens(), self.rule.first_id))

    def _read_dna(self, text: str, stretch: Stretch) -> tuple[list[int], list[Span]]:
        """Return the marked ids of a stretch of DNA, and their spans."""
        (kind, start, stop), k = stretch, self.rule.k
        places: Sequence[int] = range(start, stop)
        bases = text[start:stop].upper()
        if kind == SPACED_DNA:
            bases, places = "".join(bases.split()), [p for p in places if not text[p].isspace()]
        elif len(bases) > len(places):  # as ß becomes SS
            places = [p for p in places for _ in text[p].upper()]
        bases = bases.replace("U", "T") if self.sequence else bases
        starts, id_of, oov = range(0, len(bases), k), self._marked_ids.get, self.rule.oov_id
        spans = [(places[p], places[min(p + k, len(bases)) - 1] + 1) for p in starts]
        return [id_of(bases[p : p + k], oov) for p in starts], spans

    def _for_text(self, rust: Tokenizer, live: bool) -> Tokenizer:
        """Return a tokenizer that shares the model of `rust`, and has only the added tokens for text."""
        if self._text_tokenizer and not live:
            return self._text_tokenizer
        tokenizer, added = Tokenizer(rust.model), rust.get_added_tokens_decoder()
        tokenizer.normalizer, tokenizer.pre_tokenizer = rust.normalizer, rust.pre_tokenizer
        tokenizer.add_tokens([added[id] for id in self.rule.text_tokens])
        self._text_tokenizer = self._text_tokenizer if live else tokenizer
        return tokenizer

    def read(self, rust: Tokenizer, text: str, request: Request, second: bool) -> Encoding:
        ids: list[int] = []
        spans: list[Span] = []
        words: list[int] = []
        for stretch in self.stretches(text, self.mode(request)):
            (kind, start, stop), word = stretch, words[-1] + 1 if words else 0
            if kind == TEXT and start < stop:
                found = self._for_text(rust, request.live_model is not None).encode(text[start:stop])
                ids += found.ids
                spans += [(start + first, start + last) for first, last in found.offsets]
                words += [word + number for number in found.word_ids]
            elif kind != TEXT:
                tag = [self.rule.open_id + kind], [(start, stop)]
                new_ids, new_spans = tag if kind in (OPEN, CLOSE) else self._read_dna(text, stretch)
                ids += new_ids
                spans += new_spans
                words += range(word, word + len(new_ids))
        plain = list(map(unmarked, ids))
        tokens = [self._tokens.get(id) or rust.id_to_token(id) for id in plain]
        return new_encoding(ids if request.mark_filling else plain, tokens, spans, words, second)
