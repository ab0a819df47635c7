"""The Rust tokenizer, as the reference for the kernels and as their fallback."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tokenizers import Encoding, Tokenizer

from hf_dnatok.compiler.class_rules import DnaRegions, ShiftedKmers
from hf_dnatok.compiler.definition import Definition, Template, read_template
from hf_dnatok.core.class_readers import KmerReader, RegionReader, new_encoding
from hf_dnatok.core.flat import rounded_up
from hf_dnatok.core.kmer_cutter import KmerCutter
from hf_dnatok.core.preparation import Preparation, upper_cases, with_steps, with_tags
from hf_dnatok.core.request import Request, strings_of
from hf_dnatok.core.strands import RegionStrands, Strands
from hf_dnatok.core.vocabulary import TEXT, Vocabulary, read_vocabulary, rule_vocabulary, unknown_id
from hf_dnatok.errors import Unsupported
from hf_dnatok.passes.outputs import NEED_SPANS, TYPES
from hf_dnatok.passes.plan import LONGEST, NO_PADDING, NO_TRUNCATION, RUST, STRATEGIES, Shape, allowances
from hf_dnatok.passes.rows import not_text
from hf_dnatok.passes.tokens import Omissions
from hf_dnatok.runtime.threads import lazy

# Rust's batch calls start a thread pool, after which it warns at every fork, so little work avoids them.
_FEW_BYTES = 8192


class Reference:
    """One definition, which never changes. Each caller borrows a Rust copy, so threads share no lock."""

    def __init__(self, definition: Definition, preparation: Preparation) -> None:
        self._parsed, self.definition, self.stages = definition, definition.text, definition.stages
        self.preparation = replace(preparation, uppercase=upper_cases(self.stages["normalizer"]))
        self.added = sorted((token.content for token in definition.added), key=len, reverse=True)
        self.cutter, rule = KmerCutter(definition, preparation.overlap), definition.rule
        # The size of overlapping k-mers or 0, and the distance between their starts.
        self.overlap, self.shift = preparation.overlap, 1
        self.regions = rule if isinstance(rule, DnaRegions) else None
        self.tags_sequence = bool(self.regions) and preparation.raw and preparation.molecule != TEXT
        self.reader: KmerReader | RegionReader | None = None  # in Rust's place, for a class with its own rule
        if isinstance(rule, ShiftedKmers):
            self.reader, self.overlap, self.shift = KmerReader(rule), rule.k, rule.shift
        elif rule:
            self.reader = RegionReader(rule, self.tags_sequence)
            if self.tags_sequence:
                self.stages = self.stages | {"post_processor": with_tags(self.stages["post_processor"], rule)}
        # Rust's `tokens` shows any other added token as the text that it matched.
        self.added_are_verbatim = all(token.plain and not token.normalized for token in definition.added)
        self._templates: dict[tuple[bool, bool], Template] = {}
        self._idle: list[Tokenizer] = []

    def _take(self) -> Tokenizer:
        try:
            rust = self._idle.pop()
        except IndexError:
            rust = Tokenizer.from_str(self._parsed.with_stages(**self.stages))
        rust.no_truncation()
        rust.no_padding()
        rust.encode_special_tokens = False
        return rust

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Tokenizer]:
        """Lend a Rust tokenizer that neither truncates nor pads."""
        rust = self._take()
        try:
            yield rust
        finally:
            self._idle.append(rust)

    @lazy
    def unknown_id(self) -> int | None:
        if self.regions:
            return self.regions.oov_id
        with self.borrow() as rust:
            return unknown_id(rust)

    @lazy
    def vocab(self) -> dict[str, int]:
        """The id of each token, added ones included."""
        with self.borrow() as rust:
            return rust.get_vocab()

    @lazy
    def _as_read(self) -> Vocabulary:
        if self._parsed.rule:
            return rule_vocabulary(self._parsed.rule)
        with self.borrow() as rust:
            return read_vocabulary(rust)

    @lazy
    def vocabulary(self) -> Vocabulary:
        """What this definition takes, with its preparation."""
        return self._as_read.taking(self.preparation.molecule)

    @lazy
    def model_vocabulary(self) -> Vocabulary:
        """What the model's own tokenizer takes, without the cut or the molecule of the preparation."""
        if not self.preparation.cut:
            return self._as_read
        uncut = Tokenizer.from_str(self.prepared_definition(replace(self.preparation, cut=0)))
        uncut.no_padding()
        uncut.no_truncation()
        return read_vocabulary(uncut)

    @lazy
    def strands(self) -> Strands:
        return Strands(self.added, self.vocabulary, 0 if self.overlap else self.vocabulary.frame)

    def region_mode(self, request: Request) -> int:
        """Return how a request's rows are cut into regions, as flags of passes/dna_regions.py."""
        assert isinstance(self.reader, RegionReader)
        return self.reader.mode(request)

    def strands_for(self, request: Request) -> Strands:
        """Return `strands`, or for Carbon those that find the DNA as `request` does."""
        return RegionStrands(self.vocabulary, self.region_mode(request)) if self.regions else self.strands

    def prepared_definition(self, new: Preparation) -> str:
        """Return the definition that has the preparation `new` in place of this one's."""
        old = self.preparation
        respelt = (old.raw, old.molecule) != (new.raw, new.molecule)
        return with_steps(self._parsed, old, new, self.model_vocabulary if respelt else None)

    def template(self, pair: bool, add_special_tokens: bool) -> Template:
        """Return the special tokens that go around a text or a pair."""
        key = (pair, add_special_tokens)
        if key not in self._templates:
            stage = self.stages["post_processor"]
            self._templates[key] = read_template(stage, pair=pair, add_special_tokens=add_special_tokens)
        return self._templates[key]

    def template_for(self, request: Request) -> Template:
        """Return the template of a request. Raise `Unsupported` where Rust does more than fill it in."""
        shape, template = request.shape, self.template(request.pair, request.add_special_tokens)
        if shape.stride and shape.stride >= shape.max_length - self.template(False, True).added:
            raise Unsupported("the stride is not below the usable length")
        if shape.overflow and template.overflow_types_differ and TYPES in request.keys:
            raise Unsupported("post-processor: overflow windows get other type ids")
        return template

    def cut_kmers(self, text: Any) -> Any:
        """Apply the `KmerCutter` to a string, or to nested lists of them. Rust rejects anything else."""
        if self.cutter.needed and isinstance(text, list | tuple):
            return (list if isinstance(text, list) else tuple)(map(self.cut_kmers, text))
        return self.cutter.prepare(text) if self.cutter.needed and isinstance(text, str) else text

    def windows(self, texts: tuple[str, ...], request: Request) -> tuple[list[Encoding], list[int]]:
        """Return the encoding of each output row of a request, and the sample that each comes from."""
        omissions = None
        if request.reverse is not False or request.trim:
            strands = self.strands_for(request)
            trimmed, omissions = strands.trim(strands.orient(texts, request.reverse), request.trim)
            texts = strings_of(trimmed)
        encodings = self.encode(texts, request, omissions)
        if not request.shape.overflow:
            return encodings, list(range(len(encodings)))
        groups = [[encoding, *encoding.overflowing] for encoding in encodings]
        return [w for group in groups for w in group], [n for n, group in enumerate(groups) for _ in group]

    def moves_offsets(self, request: Request) -> bool:
        """Return whether Rust sees other text than the caller's. Offsets are then right only if asked for."""
        return bool(self.cutter.overlap or request.trim)

    def encode(
        self,
        texts: Sequence[str],
        request: Request,
        omissions: Omissions | None = None,
        *,
        bare: bool = False,
    ) -> list[Encoding]:
        """Encode each text or pair as a stock call does. Strands and trims must have been applied.

        `omissions` is what was trimmed. `bare` encodes each text alone, without special tokens or truncation.
        """
        size, shape, special = 0, request.shape, request.add_special_tokens
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise not_text(row, text)
            size += len(text) + 1
        few, samples = len(texts) == 1 or size < _FEW_BYTES, len(texts) // (1 + request.pair)
        moved = self.moves_offsets(request) and not NEED_SPANS.isdisjoint(request.keys)
        rust = self._take()
        own_model = rust.model
        try:
            if request.live_model is not None:
                rust.model = request.live_model
            rust.encode_special_tokens = request.split_special_tokens
            if not (self.reader or moved or bare or shape.dialect != RUST):
                texts = self.cut_kmers(texts)
                inputs = list(zip(texts[:samples], texts[samples:], strict=True)) if request.pair else texts
                return _padded(_encode_all(_truncating(rust, shape), inputs, special, few), shape)
            alone = self._encode_alone(rust, texts, request, few)
            for row, encoding in enumerate(alone) if moved else ():
                spans = self.cutter.spans(texts[row], encoding.offsets)
                spans = omissions.restored(row, spans) if omissions else spans
                alone[row] = new_encoding(
                    encoding.ids, encoding.tokens, spans, encoding.word_ids, row >= samples
                )
            if bare:
                return alone
            if shape.dialect != RUST:
                return _padded(_truncated_as_python(rust, alone, request), shape)
            finish = functools.partial(_truncating(rust, shape).post_process, add_special_tokens=special)
            return _padded([finish(*alone[sample::samples]) for sample in range(samples)], shape)
        finally:
            if request.live_model is not None:
                rust.model = own_model
            self._idle.append(rust)

    def _encode_alone(
        self, rust: Tokenizer, texts: Sequence[str], request: Request, few: bool
    ) -> list[Encoding]:
        if not self.reader:
            return _encode_all(rust, self.cut_kmers(texts), False, few)
        encodings, samples = [], len(texts) // (1 + request.pair)
        for row, text in enumerate(texts):
            try:
                text.encode()
            except UnicodeEncodeError:
                raise not_text(row, text) from None
            encodings.append(self.reader.read(rust, text, request, row >= samples))
        return encodings


def _truncating(rust: Tokenizer, shape: Shape) -> Tokenizer:
    if shape.strategy != NO_TRUNCATION:
        strategy, side = STRATEGIES[shape.strategy], _side(shape.truncate_left)
        rust.enable_truncation(shape.max_length, stride=shape.stride, strategy=strategy, direction=side)
    return rust


def _encode_all(rust: Tokenizer, inputs: Sequence[Any], special: bool, few: bool) -> list[Encoding]:
    if not few:
        return rust.encode_batch(inputs, add_special_tokens=special)
    return [rust.encode(*one if type(one) is tuple else (one,), add_special_tokens=special) for one in inputs]


def _side(left: bool) -> str:
    return "left" if left else "right"


def _truncated_as_python(rust: Tokenizer, bare: list[Encoding], request: Request) -> list[Encoding]:
    """Truncate encodings by the rules of transformers' Python classes, and add the special tokens."""
    shape, pair, special = request.shape, request.pair, request.add_special_tokens
    budget = shape.max_length - special * rust.num_special_tokens_to_add(pair)
    samples, finished = len(bare) // (1 + pair), []
    for sample in range(samples):
        sides = bare[sample::samples]
        keeps = allowances(len(sides[0]), pair * len(sides[-1]), pair, budget, shape.strategy, shape.dialect)
        for encoding, keep in zip(sides, keeps, strict=False):
            encoding.truncate(keep, direction=_side(shape.truncate_left))
        finished.append(rust.post_process(*sides, add_special_tokens=special))
    return finished


def _padded(encodings: list[Encoding], shape: Shape) -> list[Encoding]:
    """Have Rust pad the encodings, so that the reference shares no padding code with the kernels."""
    if shape.pad_to != NO_PADDING:
        width = max(map(len, encodings), default=0) if shape.pad_to == LONGEST else shape.pad_to
        for encoding in encodings:
            encoding.pad(
                rounded_up(width, shape.pad_multiple),
                direction=_side(shape.pad_left),
                pad_id=shape.pad_id,
                pad_type_id=shape.pad_type,
                pad_token=shape.pad_token,
            )
    return encodings
