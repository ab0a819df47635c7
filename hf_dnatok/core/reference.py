"""The Rust tokenizer, as the reference for the kernels and as their fallback."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tokenizers import Encoding, Tokenizer

from hf_dnatok.compiler.definition import Definition, Template, read_template
from hf_dnatok.compiler.stages import SPACES_IN_KMERS, WHOLE_CODONS, Json, has_rule, with_stage
from hf_dnatok.core.flat import rounded_up
from hf_dnatok.core.preparation import Preparation, upper_cases, with_steps
from hf_dnatok.core.request import Request
from hf_dnatok.core.strands import Strands
from hf_dnatok.core.vocabulary import Vocabulary, read_vocabulary, unknown_id
from hf_dnatok.errors import Unsupported
from hf_dnatok.passes.outputs import TYPES
from hf_dnatok.passes.plan import LONGEST, NO_PADDING, NO_TRUNCATION, RUST, STRATEGIES, Shape, allowances
from hf_dnatok.passes.rows import not_text
from hf_dnatok.runtime.threads import lazy

# Rust's batch calls start a thread pool, after which it warns at every fork, so little work avoids them.
_FEW_BYTES = 8192


class Reference:
    """One definition, which never changes. Each caller borrows a Rust copy, so threads share no lock."""

    def __init__(self, definition: Definition, preparation: Preparation) -> None:
        self.definition, self.stages, self.overlap = definition.text, definition.stages, preparation.overlap
        self.preparation = replace(preparation, uppercase=upper_cases(self.stages["normalizer"]))
        self.added = sorted((token.content for token in definition.added), key=len, reverse=True)
        self.cutter = KmerCutter(definition, self.overlap)
        # Rust's `tokens` shows any other added token as the text that it matched.
        self.added_are_verbatim = all(token.plain and not token.normalized for token in definition.added)
        self._templates: dict[tuple[bool, bool], Template] = {}
        self._idle: list[Tokenizer] = []

    def _take(self) -> Tokenizer:
        try:
            rust = self._idle.pop()
        except IndexError:
            rust = Tokenizer.from_str(self.definition)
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
        with self.borrow() as rust:
            return unknown_id(rust)

    @lazy
    def vocab(self) -> dict[str, int]:
        """The id of each token, added ones included."""
        with self.borrow() as rust:
            return rust.get_vocab()

    @lazy
    def _as_read(self) -> Vocabulary:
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
        uncut = with_steps(self.definition, self.preparation, replace(self.preparation, cut=0), None)
        uncut.no_padding()
        uncut.no_truncation()
        return read_vocabulary(uncut)

    @lazy
    def strands(self) -> Strands:
        return Strands(self.added, self.vocabulary, 0 if self.overlap else self.vocabulary.frame)

    def prepared_backend(self, new: Preparation) -> Tokenizer:
        """Build a Rust tokenizer that has the preparation `new` in place of this one's."""
        old = self.preparation
        respelt = (old.raw, old.molecule) != (new.raw, new.molecule)
        return with_steps(self.definition, old, new, self.model_vocabulary if respelt else None)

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
        if request.reverse is not False or request.trim:
            texts = self.strands.apply(texts, request)
        encodings = self.encode(texts, request)
        if not request.shape.overflow:
            return encodings, list(range(len(encodings)))
        groups = [[encoding, *encoding.overflowing] for encoding in encodings]
        return [w for group in groups for w in group], [n for n, group in enumerate(groups) for _ in group]

    def encode(self, texts: Sequence[str], request: Request) -> list[Encoding]:
        """Encode each text or pair as a stock call does. Strands and trims must have been applied."""
        size, shape = 0, request.shape
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise not_text(row, text)
            size += len(text) + 1
        texts, half, few = self.cut_kmers(texts), len(texts) // 2, len(texts) == 1 or size < _FEW_BYTES
        rust = self._take()
        own_model = rust.model
        try:
            if request.live_model is not None:
                rust.model = request.live_model
            rust.encode_special_tokens = request.split_special_tokens
            if shape.dialect != RUST:
                return _padded(
                    _truncated_as_python(rust, _encode_all(rust, texts, False, few), request), shape
                )
            if shape.strategy != NO_TRUNCATION:
                strategy, side = STRATEGIES[shape.strategy], _side(shape.truncate_left)
                rust.enable_truncation(
                    shape.max_length, stride=shape.stride, strategy=strategy, direction=side
                )
            inputs = list(zip(texts[:half], texts[half:], strict=True)) if request.pair else texts
            return _padded(_encode_all(rust, inputs, request.add_special_tokens, few), shape)
        finally:
            if request.live_model is not None:
                rust.model = own_model
            self._idle.append(rust)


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


Span = tuple[int, int]


def _pattern(token: Json) -> str:
    """Return a regular expression for an added token, with the white space that it strips."""
    return r"(?:(?<!\s)\s+)?" * token["lstrip"] + re.escape(token["content"]) + r"\s*" * token["rstrip"]


class KmerCutter:
    """Rewrites text for the Rust tokenizer as the kernels would read it."""

    def __init__(self, definition: Definition, overlap: int) -> None:
        """`overlap` is the size of overlapping k-mers, or 0."""
        stages, self._overlap = definition.stages, overlap
        self._codons = has_rule(stages["pre_tokenizer"], WHOLE_CODONS)
        self._spaces = bool(overlap) and has_rule(stages["pre_tokenizer"], SPACES_IN_KMERS)
        self.needed = bool(overlap) or self._codons
        whole_pieces = self._codons or self._spaces
        self._normalizer = with_stage(normalizer=stages["normalizer"]).normalizer if whole_pieces else None
        added = sorted(
            stages["added_tokens"] if self.needed else (), key=lambda token: -len(token["content"])
        )
        tokens = "|".join(map(_pattern, added)) or "(?!)"
        character = r"[\s\S]" if whole_pieces else r"\S"
        self._pieces = re.compile(rf"({tokens})|(?:(?!{tokens}){character})+")

    def _letters(self, piece: re.Match[str]) -> tuple[str, Sequence[int]]:
        """Return the characters of a piece and their positions. Upper-casing makes two of some, such as ß."""
        if not self._normalizer or piece[0].isascii():
            return piece[0], range(*piece.span())
        parts = [self._normalizer.normalize_str(char) for char in piece[0]]
        return "".join(parts), [place for place, part in enumerate(parts, piece.start()) for _ in part]

    def _words(self, text: str) -> Iterator[tuple[str, Sequence[int]]]:
        """Yield each added token and overlapping k-mer, with the positions of its characters."""
        k = self._overlap
        for piece in self._pieces.finditer(text):
            if piece[1]:
                yield piece[1], range(*piece.span())
                continue
            letters, places = self._letters(piece)
            letters = letters.replace(" ", "\ufffd")  # which is as unknown, but does not end a word
            yield from ((letters[i : i + k], places[i : i + k]) for i in range(len(letters) - k + 1))

    def prepare(self, text: str) -> str:
        """Return `text` as spaced k-mers if they overlap. Raise if it must be whole codons and is not."""
        if self._overlap:
            return " ".join(word for word, _ in self._words(text))
        for piece in self._pieces.finditer(text):
            if not piece[1] and (size := len(self._letters(piece)[0])) % 3:
                raise ValueError(
                    f"the tokenizer takes whole codons, but {piece[0][:20]!r} at position {piece.start():,} "
                    f'has a length of {size:,}. Drop the remainder with trim_to_kmers="left" or "right".'
                )
        return text

    def spans(self, text: str, offsets: list[Span]) -> list[Span]:
        """Convert offsets in the spaced k-mers to offsets in `text`."""
        if not self._overlap:
            return offsets
        places = [place for _, word in self._words(text) for place in (*word, -1)]  # and each space
        return [(places[start], places[end - 1] + 1) for start, end in offsets]

    def acceptable(self, text: str) -> str:
        """Return `text` without the partial codons that `prepare` would refuse."""

        def whole(piece: re.Match[str]) -> str:
            letters = self._letters(piece)[0]
            return piece[1] or letters[: len(letters) // 3 * 3]

        return self._pieces.sub(whole, text) if self._codons else text
