"""Overlapping k-mers and whole codons: what is done to text before Rust sees it."""

import re
from collections.abc import Iterator, Sequence

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.stages import SPACES_IN_KMERS, WHOLE_CODONS, Json, has_rule, with_stage

Span = tuple[int, int]


def _pattern(token: Json) -> str:
    """Return a regular expression for an added token, with the white space that it strips."""
    return r"(?:(?<!\s)\s+)?" * token["lstrip"] + re.escape(token["content"]) + r"\s*" * token["rstrip"]


class KmerCutter:
    """Rewrites text for the Rust tokenizer as the kernels would read it."""

    def __init__(self, definition: Definition, overlap: int) -> None:
        """`overlap` is the size of overlapping k-mers, or 0."""
        stages, self.overlap = definition.stages, overlap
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
        k = self.overlap
        for piece in self._pieces.finditer(text):
            if piece[1]:
                yield piece[1], range(*piece.span())
                continue
            letters, places = self._letters(piece)
            letters = letters.replace(" ", "\ufffd")  # which is as unknown, but does not end a word
            yield from ((letters[i : i + k], places[i : i + k]) for i in range(len(letters) - k + 1))

    def prepare(self, text: str) -> str:
        """Return `text` as spaced k-mers if they overlap. Raise if it must be whole codons and is not."""
        if self.overlap:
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
        if not self.overlap:
            return offsets
        places = [place for _, word in self._words(text) for place in (*word, -1)]  # and each space
        return [(places[start], places[end - 1] + 1) for start, end in offsets]

    def acceptable(self, text: str) -> str:
        """Return `text` without the partial codons that `prepare` would refuse."""

        def whole(piece: re.Match[str]) -> str:
            letters = self._letters(piece)[0]
            return piece[1] or letters[: len(letters) // 3 * 3]

        return self._pieces.sub(whole, text) if self._codons else text
