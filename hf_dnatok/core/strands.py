"""The reverse complement of text and of ids, and trimming text to whole k-mers.

Special tokens that are typed in the text move with it, but stay whole.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hf_dnatok.compiler.class_rules import CLOSE_TAG, OPEN_TAG
from hf_dnatok.core.class_readers import RegionReader
from hf_dnatok.core.request import Request, Texts, strings_of
from hf_dnatok.core.vocabulary import Vocabulary
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.fields import BOUNDARY, UNMAPPED, Array
from hf_dnatok.passes.dna_regions import DNA, SEQUENCE, SPACED_DNA
from hf_dnatok.passes.rows import Rows, all_letters, from_ranges, gather, not_text
from hf_dnatok.passes.tokens import Omissions

NO_PROTEIN_FLIP = "a protein has no reverse complement, and this vocabulary is of amino acids"

_BASES, _COMPLEMENTS = "ACGTRYKMBVDHU", "TGCAYRMKVBHDA"  # N, S, W and all else are their own
_DNA = str.maketrans(_BASES + _BASES.lower(), _COMPLEMENTS + _COMPLEMENTS.lower())
_RNA = _DNA | str.maketrans("Aa", "Uu")
DNA_COMPLEMENTS = np.frombuffer(
    bytearray(bytes(range(256)).decode("latin-1").translate(_DNA), "latin-1"), np.uint8
)


class Strands:
    """Applies `reverse_complement` and `trim_to_kmers` for one vocabulary."""

    def __init__(self, added: Sequence[str], vocabulary: Vocabulary, frame: int) -> None:
        """`added` is the added tokens, longest first. Those that spell bases are treated as bases."""
        typed = [token for token in added if len(token) > 1 and not set(token.upper()) <= set(_BASES + "NSW")]
        self._typed = re.compile(f"({'|'.join(map(re.escape, typed)) or '(?!)'})")
        self._openers = {token[0] for token in typed}
        self._typed_in_letters = any(token.isalpha() for token in typed)
        self._protein, self._frame = vocabulary.protein, frame
        self._only_rna = vocabulary.swap == ("T", "U")
        self._dna_and_rna = vocabulary.letters >= {"T", "U"}
        # The kernel's table. It leaves a row to `_reverse` at any byte that maps to BOUNDARY.
        self._table = np.full(256, BOUNDARY, np.uint8)
        self._table[:128] = list(bytes(range(128)).decode().translate(self._complements(False)).encode())
        self._table[[mark.encode()[0] for mark in self._openers] + list(b"Uu" * self._dna_and_rna)] = BOUNDARY

    def _complements(self, u_and_no_t: bool) -> dict[int, int]:
        """Return the table for a row. If the vocabulary has both, the row shows whether A pairs with U."""
        return _RNA if self._only_rna or (self._dna_and_rna and u_and_no_t) else _DNA

    def complement_ids(self, vocab: dict[str, int], u_and_no_t: bool = False) -> dict[int, int] | None:
        """Map each id to that of its complement, or return None unless the tokens are single bases."""
        if self._protein or any(len(token) > 1 and set(token.upper()) <= set("ACGTU") for token in vocab):
            return None
        table = self._complements(u_and_no_t)
        pairs = ((id, vocab.get(t.translate(table), id) if len(t) == 1 else id) for t, id in vocab.items())
        return dict(sorted(pairs))

    def pieces(self, text: str) -> list[str]:
        """Split `text` into stretches of sequence, at even indices, and typed tokens, at odd ones."""
        return self._typed.split(text) if any(mark in text for mark in self._openers) else [text]

    def _reverse(self, text: str) -> str:
        pieces = self.pieces(text)
        bases = "".join(pieces[::2])
        table = self._complements(("U" in bases or "u" in bases) and not ("T" in bases or "t" in bases))
        pieces[::2] = [piece.translate(table)[::-1] for piece in pieces[::2]]
        return "".join(reversed(pieces))

    def orient(self, texts: Texts, reverse: Array, engine: Engine | None = None) -> Texts:
        """Return the rows, with those that `reverse` marks on their other strand. `Rows` need an `engine`."""
        if reverse is False:
            return texts
        if self._protein:
            raise ValueError(NO_PROTEIN_FLIP)
        if not isinstance(texts, Rows):
            rows = zip(texts, np.full(len(texts), reverse).tolist(), strict=True)
            return tuple(self._reverse(t) if flip and isinstance(t, str) else t for t, flip in rows)
        assert engine
        text, bounds, marks = gather(engine, texts, self._table, reverse)
        for row in (engine.download(marks) == UNMAPPED).nonzero()[0].tolist():
            data = np.frombuffer(self._reverse(texts.string(row)).encode(), np.uint8)
            text[bounds[row] : bounds[row + 1]] = engine.upload(data)
        return from_ranges(text, bounds[:-1], bounds[1:])

    def _trim_text(self, text: str, side: str) -> tuple[str, list[tuple[int, int]]]:
        """Trim each stretch of sequence to whole k-mers. Also return the row's entries of `Omissions`."""
        kept, entries, place, total = [], [(0, 0)], 0, 0
        for number, piece in enumerate(self.pieces(text)):
            surplus = 0 if number % 2 else len(piece) % self._frame
            kept.append(piece[surplus:] if side == "left" else piece[: len(piece) - surplus])
            total += surplus
            entries.append((place + len(kept[-1]) * (side != "left"), total))
            place += len(kept[-1])
        return "".join(kept), entries

    def trim(self, texts: Texts, side: str | None) -> tuple[Texts, Omissions | None]:
        """Drop the bases on `side` that do not fill a k-mer. Return the rows, and where those bases were."""
        if not side or not self._frame or not len(texts):
            return texts, None
        if isinstance(texts, Rows) and texts.on_host and not self._typed_in_letters and all_letters(texts):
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
        """Return the strings on the strands of `request`, and trimmed as it says."""
        return strings_of(self.trim(self.orient(texts, request.reverse), request.trim)[0])


class RegionStrands(Strands):
    """The same for Carbon. Each region of DNA is flipped or trimmed where it stands, and the rest stays."""

    def __init__(self, vocabulary: Vocabulary, mode: int) -> None:
        """`mode` is how rows are read, as in passes/dna_regions.py."""
        super().__init__([OPEN_TAG], vocabulary, vocabulary.frame)
        self._mode = mode
        if not mode & SEQUENCE:  # so even a row of letters may be text
            self._table[:], self._typed_in_letters = BOUNDARY, True

    def pieces(self, text: str) -> list[str]:
        stretches = RegionReader.stretches(text, self._mode)
        edges = [edge for kind, *span in stretches if kind in (DNA, SPACED_DNA) for edge in span]
        return [text[start:stop] for start, stop in pairwise([0, 0, *edges, len(text)])]

    def _reverse(self, text: str) -> str:
        if self._mode & SEQUENCE and "<" not in text:  # as the kernel does, with any white space at its ends
            return text.translate(_DNA)[::-1]
        pieces = self.pieces(text)
        if text and len(pieces) == 2:
            raise ValueError(f"{text[:40]!r} has no DNA to flip: put that between {OPEN_TAG} and {CLOSE_TAG}")
        pieces[::2] = [piece.translate(_DNA)[::-1] for piece in pieces[::2]]
        return "".join(pieces)

    def origins(self, text: str) -> tuple[Array, Array]:
        """Return where each character of the flipped `text` came from, and whether it is in a region."""
        sizes = np.array(list(map(len, self.pieces(text))))
        in_dna, places = np.repeat(np.arange(len(sizes)) % 2 == 0, sizes), np.arange(len(text))
        return np.where(in_dna, np.repeat(2 * sizes.cumsum() - sizes - 1, sizes) - places, places), in_dna
