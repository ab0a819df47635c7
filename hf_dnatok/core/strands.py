"""What a request does to the text before it is encoded: the strand, then the trim to whole k-mers.

Added tokens that are typed in the text move, but stay whole.
"""

import re
from collections.abc import Sequence

import numpy as np

from hf_dnatok.core.request import Request, Texts, strings_of
from hf_dnatok.engines.base import Engine
from hf_dnatok.families.alphabet import Alphabet
from hf_dnatok.kernels.fields import BOUNDARY, Array
from hf_dnatok.kernels.text import UNMAPPED
from hf_dnatok.passes.rows import Rows, all_letters, from_ranges, gather, not_text
from hf_dnatok.passes.tokens import Omissions

_BASES, _COMPLEMENTS = "ACGTRYKMBVDHU", "TGCAYRMKVBHDA"  # N, S, W and all else are their own
_DNA = str.maketrans(_BASES + _BASES.lower(), _COMPLEMENTS + _COMPLEMENTS.lower())
_RNA = _DNA | str.maketrans("Aa", "Uu")


class Strands:
    def __init__(self, added: Sequence[str], alphabet: Alphabet, frame: int) -> None:
        """`added` is the added tokens, longest first. Those that are sequence are treated as sequence."""
        tags = [token for token in added if len(token) > 1 and not set(token.upper()) <= set(_BASES + "NSW")]
        self._tags = re.compile(f"({'|'.join(map(re.escape, tags)) or '(?!)'})")
        self._marks = {tag[0] for tag in tags}
        self._lettered = any(tag.isalpha() for tag in tags)
        self._protein, self._frame = alphabet.protein, frame
        self._either = alphabet.letters >= {"T", "U"}  # so each row says for itself whether it is RNA
        self.complements = _RNA if alphabet.swap == ("T", "U") else _DNA
        self._table = np.full(256, BOUNDARY, np.uint8)
        self._table[:128] = list(bytes(range(128)).decode().translate(self.complements).encode())
        self._table[[mark.encode()[0] for mark in self._marks] + list(b"Uu" * self._either)] = BOUNDARY

    def pieces(self, text: str) -> list[str]:
        """Sequence and added tokens in turn."""
        return self._tags.split(text) if any(mark in text for mark in self._marks) else [text]

    def _reverse(self, text: str) -> str:
        pieces = self.pieces(text)
        bases = "".join(pieces[::2])
        rna = self._either and ("U" in bases or "u" in bases) and not ("T" in bases or "t" in bases)
        pieces[::2] = [piece.translate(_RNA if rna else self.complements)[::-1] for piece in pieces[::2]]
        return "".join(reversed(pieces))

    def orient(self, texts: Texts, reverse: Array, engine: Engine | None = None) -> Texts:
        """The rows, with those that `reverse` marks on their other strand. `Rows` need their `engine`."""
        if reverse is False:
            return texts
        if self._protein:
            raise ValueError("a protein has no reverse complement, and this vocabulary is of amino acids")
        if not isinstance(texts, Rows):
            rows = zip(texts, np.full(len(texts), reverse).tolist(), strict=True)
            return tuple(
                self._reverse(text) if flip and isinstance(text, str) else text for text, flip in rows
            )
        assert engine
        text, bounds, marks = gather(engine, texts, self._table, reverse)
        for row in (engine.download(marks) == UNMAPPED).nonzero()[0].tolist():
            data = np.frombuffer(self._reverse(texts.string(row)).encode(), np.uint8)
            text[bounds[row] : bounds[row + 1]] = engine.upload(data)
        return from_ranges(text, bounds[:-1], bounds[1:])

    def _trim_text(self, text: str, side: str) -> tuple[str, list[tuple[int, int]]]:
        """`text` with each stretch of sequence in whole k-mers, and its `Omissions`."""
        kept, entries, place, total = [], [(0, 0)], 0, 0
        for number, piece in enumerate(self.pieces(text)):
            surplus = 0 if number % 2 else len(piece) % self._frame
            kept.append(piece[surplus:] if side == "left" else piece[: len(piece) - surplus])
            total += surplus
            entries.append((place + len(kept[-1]) * (side != "left"), total))
            place += len(kept[-1])
        return "".join(kept), entries

    def trim(self, texts: Texts, side: str | None) -> tuple[Texts, Omissions | None]:
        """The rows without the bases on `side` that do not fill a k-mer, and where those were."""
        if not side or not self._frame or not len(texts):
            return texts, None
        if isinstance(texts, Rows) and texts.on_host and not self._lettered and all_letters(texts):
            surplus = (texts.stops - texts.starts) % self._frame
            if side == "left":
                return Rows(texts.text, texts.starts + surplus, texts.stops), Omissions.at_start(surplus)
            return Rows(texts.text, texts.starts, texts.stops - surplus), None
        for row, text in enumerate(strings := strings_of(texts)):
            if not isinstance(text, str):
                raise not_text(row, text)
        trimmed, entries = zip(*(self._trim_text(text, side) for text in strings), strict=True)
        places, totals = np.array([entry for row in entries for entry in row]).T.copy()
        return trimmed, Omissions(np.cumsum([0, *map(len, entries)]), places, totals)

    def apply(self, texts: tuple[str, ...], request: Request) -> tuple[str, ...]:
        return strings_of(self.trim(self.orient(texts, request.reverse), request.trim)[0])
