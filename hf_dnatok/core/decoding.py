"""Ids to text by table, for decoders that treat each token alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hf_dnatok.compiler.stages import steps_of
from hf_dnatok.core.flat import FlatColumn
from hf_dnatok.core.reference import Reference
from hf_dnatok.kernels.fields import Array, ix
from hf_dnatok.runtime.jit import allocating

_TOKEN_WISE = {"Fuse", "BPEDecoder", "WordPiece", "ByteLevel", "ByteFallback", "Replace"}
CLEANED_UP = frozenset(".?!,'")  # `clean_up_tokenization` acts only next to these
_UNKNOWN = -1  # the size of a piece that is not known
_WORD = 8  # pieces are stored and copied in words of this many bytes
FEW_IDS = 64  # up to this many, Python or Rust is as quick as a table


@allocating
def _join(ids: Array, bounds: Array, sizes: Array, firsts: Array, words: Array) -> tuple[Array, Array, Array]:
    """Return the rows' text end to end, where each row starts, and which have a piece that is not known."""
    unknown = np.zeros(len(bounds) - 1, np.bool_)
    text_bounds = np.zeros(len(bounds), np.int64)
    for row in range(len(unknown)):
        size = 0
        for token in ids[bounds[row] : bounds[row + 1]]:
            if ix(token) >= ix(len(sizes)) or sizes[ix(token)] == _UNKNOWN:
                unknown[row] = True
                break
            size += sizes[ix(token)]
        text_bounds[row + 1] = text_bounds[row] + (0 if unknown[row] else size)
    text = np.empty(text_bounds[-1] + _WORD, np.uint8)
    for row in range(len(unknown)):
        if unknown[row]:
            continue
        at = text_bounds[row]
        for token in ids[bounds[row] : bounds[row + 1]]:
            size, word, done = sizes[ix(token)], firsts[ix(token)], 0
            while True:  # whole words, whose surplus the next piece overwrites
                bits = words[ix(word + (done >> 3))]
                for i in range(_WORD):
                    text[ix(at + done + i)] = bits >> (8 * i)
                done += _WORD
                if done >= size:
                    break
            at += size
    return text, text_bounds, unknown


class Pieces:
    """A table of the ASCII that each id stands for, with None where that is not known."""

    def __init__(self, pieces: Sequence[str | None]) -> None:
        self.sizes = np.array([_UNKNOWN if piece is None else len(piece) for piece in pieces], np.int32)
        padded = [(piece or "").ljust((len(piece or "") // _WORD + 1) * _WORD) for piece in pieces]
        self._words = np.frombuffer("".join(padded).encode(), "<i8").copy()
        self._firsts = np.cumsum([0, *map(len, padded)]) // _WORD

    def join(self, ids: FlatColumn, sizes: Array, trim: int = 0) -> tuple[list[str], list[int]]:
        """Return each row's text without its last `trim` bytes, and the rows with an id that has no piece."""
        text, starts, unknown = _join(*ids, sizes, self._firsts, self._words)
        view = text.data
        texts = [str(view[a : max(a, b - trim)], "ascii") for a, b in pairwise(starts.tolist())]
        return texts, np.flatnonzero(unknown).tolist()


@dataclass
class Decoder:
    """Holds each token's text, followed by the separator that Rust puts between tokens."""

    pieces: Pieces
    separator: str
    added: dict[int, bool]  # whether each added token is special

    def decode(self, ids: FlatColumn, skipped: Collection[int] | None) -> tuple[list[str], list[int]]:
        """Return each row's text without the `skipped` ids, and the rows that Rust must decode instead.

        None skips the special tokens. Rust also skips an added token that was once special, which the
        definition does not show, so rows with other added tokens are left to it.
        """
        sizes = self.pieces.sizes if skipped == () else self.pieces.sizes.copy()
        if skipped is None:
            sizes[list(self.added)] = [0 if special else _UNKNOWN for special in self.added.values()]
        elif skipped:
            sizes[list(skipped)] = 0
        return self.pieces.join(ids, sizes, len(self.separator))


def read_decoder(reference: Reference) -> Decoder | None:
    """Ask Rust for each token's text, alone and between others. Return None if tokens affect each other."""
    kinds = [step["type"] for step in steps_of(reference.stages["decoder"], "decoders")]
    vocab = reference.vocab
    anchor = next((id for token, id in vocab.items() if token.isascii() and token.isalpha()), None)
    if anchor is None or not set(kinds) <= _TOKEN_WISE or set(kinds[:-1]) & {"Fuse", "ByteLevel"}:
        return None
    pieces: list[str | None] = [None] * (max(vocab.values()) + 1)
    with reference.borrow() as rust:
        plain = rust.decode([anchor], False)
        separator = rust.decode([anchor, anchor], False)[len(plain) : -len(plain)]
        for id in vocab.values():
            piece = rust.decode([id], False)
            alike = rust.decode([anchor, id, anchor], False) == separator.join([plain, piece, plain])
            if alike and (piece + separator).isascii() and CLEANED_UP.isdisjoint(piece):
                pieces[id] = piece + separator
        added = {id: token.special for id, token in rust.get_added_tokens_decoder().items()}
    return Decoder(Pieces(pieces), separator, added)
