"""The Rust tokenizer, as the reference and the last driver."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tokenizers import Encoding, Tokenizer

from hf_dnatok.compiler.definition import Definition, Template, read_template
from hf_dnatok.core.kmers import Cutter, Span
from hf_dnatok.core.probes import probes
from hf_dnatok.core.request import Request
from hf_dnatok.core.strands import Strands
from hf_dnatok.errors import Unsupported
from hf_dnatok.families.alphabet import Alphabet, read_alphabet, unknown_id
from hf_dnatok.passes.outputs import TYPES
from hf_dnatok.passes.plan import LONGEST, NO_PADDING, NO_TRUNCATION, RUST, STRATEGIES, Shape, allowances
from hf_dnatok.passes.rows import not_text

# Rust's batch calls start a thread pool, after which it warns at every fork, so little work avoids them.
_FEW_BYTES = 8192


class Reference:
    """A definition as it was at one moment. Each caller borrows a copy, so no lock is held at a fork."""

    def __init__(self, definition: Definition, overlap: int) -> None:
        self.definition, self.stages, self.overlap = definition.text, definition.stages, overlap
        self.added = sorted((token.content for token in definition.added), key=len, reverse=True)
        self.cutter = Cutter(definition, self.added, overlap)
        # Rust shows any other added token as the text that it matched.
        self.added_are_verbatim = all(token.plain and not token.normalized for token in definition.added)
        self._templates: dict[tuple[bool, bool], Template] = {}
        self.idle: list[Tokenizer] = []
        self._unknown: list[int | None] = []
        self._alphabet: Alphabet | None = None
        self._strands: Strands | None = None

    def take(self) -> Tokenizer:
        """A copy that neither truncates nor pads, to be appended to `idle` after use."""
        try:
            tokenizer = self.idle.pop()
        except IndexError:
            tokenizer = Tokenizer.from_str(self.definition)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = False
        return tokenizer

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Tokenizer]:
        """`take`, where a microsecond does not matter."""
        tokenizer = self.take()
        try:
            yield tokenizer
        finally:
            self.idle.append(tokenizer)

    def template(self, pair: bool, add_special_tokens: bool) -> Template:
        key = (pair, add_special_tokens)
        if key not in self._templates:
            stage = self.stages["post_processor"]
            self._templates[key] = read_template(stage, pair=pair, add_special_tokens=add_special_tokens)
        return self._templates[key]

    def template_for(self, request: Request) -> Template:
        """Raises `Unsupported` where Rust does more than fill it in."""
        shape, key = request.shape, (request.pair, request.add_special_tokens)
        template = self._templates.get(key) or self.template(*key)
        if shape.stride and shape.stride >= shape.max_length - self.template(False, True).added:
            raise Unsupported("the stride is not below the usable length")
        if shape.overflow and template.overflow_types_differ and TYPES in request.keys:
            raise Unsupported("post-processor: overflow windows get other type ids")
        return template

    @property
    def unknown_id(self) -> int | None:
        if not self._unknown:
            with self.borrow() as tokenizer:
                self._unknown = [unknown_id(tokenizer)]
        return self._unknown[0]

    @property
    def alphabet(self) -> Alphabet:
        if self._alphabet is None:
            with self.borrow() as tokenizer:
                self._alphabet = read_alphabet(tokenizer)
        return self._alphabet

    @property
    def strands(self) -> Strands:
        if self._strands is None:
            self._strands = Strands(self.added, self.alphabet, 0 if self.overlap else self.alphabet.frame)
        return self._strands

    def prepare(self, text: Any) -> Any:
        """What Rust must be given for a string, or for nested lists of them."""
        return map_strings(self.cutter.prepare, text) if self.cutter.needed else text

    def spans(self, text: str, encoding: Encoding) -> list[Span]:
        """Where in `text` each token of its bare encoding lies."""
        return self.cutter.spans(text, encoding.offsets)

    def probes(self, length: int, seed: int = 0) -> list[str]:
        """Awkward texts that this tokenizer takes."""
        return list(map(self.cutter.acceptable, probes(self.added, length, seed)))

    def windows(self, texts: tuple[str, ...], request: Request) -> tuple[list[Encoding], list[int]]:
        """The encoding of each output row of a request, and the sample that it comes from."""
        if request.reverse is not False or request.trim:
            texts = self.strands.apply(texts, request)
        encodings = self.encode(texts, request)
        if not request.shape.overflow:
            return encodings, list(range(len(encodings)))
        groups = [[encoding, *encoding.overflowing] for encoding in encodings]
        return [w for group in groups for w in group], [n for n, group in enumerate(groups) for _ in group]

    def encode(self, texts: Sequence[str], request: Request) -> list[Encoding]:
        """What a stock call gives for each text or pair, once it has its strand and its trim."""
        size, shape = 0, request.shape
        for row, text in enumerate(texts):
            if not isinstance(text, str):
                raise not_text(row, text)
            size += len(text)
        texts, half = self.prepare(texts), len(texts) // 2
        tokenizer = self.take()
        try:
            tokenizer.encode_special_tokens = request.split_special_tokens
            few = len(texts) == 1 or size + len(texts) < _FEW_BYTES
            if shape.dialect != RUST:
                found = _truncated_as_python(tokenizer, _encode_all(tokenizer, texts, False, few), request)
            else:
                if shape.strategy != NO_TRUNCATION:
                    strategy, side = STRATEGIES[shape.strategy], _side(shape.truncate_left)
                    tokenizer.enable_truncation(
                        shape.max_length, stride=shape.stride, strategy=strategy, direction=side
                    )
                inputs = list(zip(texts[:half], texts[half:], strict=True)) if request.pair else texts
                found = _encode_all(tokenizer, inputs, request.add_special_tokens, few)
        finally:
            self.idle.append(tokenizer)
        return _padded(found, shape)


def _encode_all(tokenizer: Tokenizer, inputs: Sequence[Any], special: bool, few: bool) -> list[Encoding]:
    if not few:
        return tokenizer.encode_batch(inputs, add_special_tokens=special)
    return [
        tokenizer.encode(*one if type(one) is tuple else (one,), add_special_tokens=special) for one in inputs
    ]


def _side(left: bool) -> str:
    return "left" if left else "right"


def _truncated_as_python(tokenizer: Tokenizer, bare: list[Encoding], request: Request) -> list[Encoding]:
    shape, pair, special = request.shape, request.pair, request.add_special_tokens
    budget, samples = (
        shape.max_length - special * tokenizer.num_special_tokens_to_add(pair),
        len(bare) // (1 + pair),
    )
    finished = []
    for sample in range(samples):
        sides = bare[sample::samples]
        keeps = allowances(len(sides[0]), pair * len(sides[-1]), pair, budget, shape.strategy, shape.dialect)
        for encoding, keep in zip(sides, keeps, strict=False):
            encoding.truncate(keep, direction=_side(shape.truncate_left))
        finished.append(tokenizer.post_process(*sides, add_special_tokens=special))
    return finished


def _padded(encodings: list[Encoding], shape: Shape) -> list[Encoding]:
    if shape.pad_to != NO_PADDING:
        width = max(map(len, encodings), default=0) if shape.pad_to == LONGEST else shape.pad_to
        for encoding in encodings:
            encoding.pad(
                -(-width // shape.pad_multiple) * shape.pad_multiple,
                direction=_side(shape.pad_left),
                pad_id=shape.pad_id,
                pad_type_id=shape.pad_type,
                pad_token=shape.pad_token,
            )
    return encodings


def map_strings(function: Any, text: Any) -> Any:
    """Apply `function` to the strings in nested lists and tuples, and leave the rest for Rust to reject."""
    if isinstance(text, str):
        return function(text)
    if isinstance(text, list | tuple):
        return (list if isinstance(text, list) else tuple)(map_strings(function, item) for item in text)
    return text
