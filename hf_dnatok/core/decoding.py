"""Ids to text by table, for decoders that treat each token alone."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from hf_dnatok.compiler.stages import steps_of
from hf_dnatok.core.reference import Reference
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import Array, ix
from hf_dnatok.runtime.jit import allocating

_TOKEN_WISE = {"Fuse", "BPEDecoder", "WordPiece", "ByteLevel", "ByteFallback", "Replace"}
CLEANED_UP = frozenset(".?!,'")  # `clean_up_tokenization` acts only next to these
_UNKNOWN = -1
_WORD = 8
FEW_IDS = 64  # for which Python or Rust is as quick as a table


@allocating
def _join(ids: Array, bounds: Array, sizes: Array, firsts: Array, words: Array) -> tuple[Array, Array, Array]:
    """Each row's pieces end to end, where each row starts, and which rows have a piece that is not known."""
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
    """The ASCII that each id stands for, or None where that is not known."""

    def __init__(self, pieces: Sequence[str | None]) -> None:
        self.sizes = np.array([_UNKNOWN if piece is None else len(piece) for piece in pieces], np.int32)
        padded = [(piece or "").ljust((len(piece or "") // _WORD + 1) * _WORD) for piece in pieces]
        self._words = np.frombuffer("".join(padded).encode(), "<i8").copy()
        self._firsts = np.cumsum([0, *map(len, padded)]) // _WORD

    def join(self, ids: Array, bounds: Array, sizes: Array, trim: int = 0) -> tuple[list[str], list[int]]:
        """The text of each row but for its last `trim` bytes, and the rows that have an id with no piece."""
        text, starts, unknown = _join(ids, bounds, sizes, self._firsts, self._words)
        view = text.data
        texts = [str(view[a : max(a, b - trim)], "ascii") for a, b in pairwise(starts.tolist())]
        return texts, np.flatnonzero(unknown).tolist()


class Decoder:
    """Holds each token's text followed by the separator, as Rust decodes it alone and between others."""

    def __init__(self, reference: Reference) -> None:
        kinds = [step["type"] for step in steps_of(reference.stages["decoder"], "decoders")]
        if not set(kinds) <= _TOKEN_WISE or set(kinds[:-1]) & {"Fuse", "ByteLevel"}:
            raise Unsupported("decoder: it looks across tokens")
        with reference.borrow() as rust:
            vocab = rust.get_vocab()
            anchor = next((id for token, id in vocab.items() if token.isascii() and token.isalpha()), None)
            if anchor is None:
                raise Unsupported("decoder: no plain token")
            plain = rust.decode([anchor], False)
            self._separator = rust.decode([anchor, anchor], False)[len(plain) : -len(plain)]
            pieces: list[str | None] = [None] * (max(vocab.values()) + 1)
            for id in vocab.values():
                piece = rust.decode([id], False)
                alike = rust.decode([anchor, id, anchor], False) == self._separator.join(
                    [plain, piece, plain]
                )
                if alike and (piece + self._separator).isascii() and CLEANED_UP.isdisjoint(piece):
                    pieces[id] = piece + self._separator
            self._added = {id: token.special for id, token in rust.get_added_tokens_decoder().items()}
        self._pieces = Pieces(pieces)

    def decode(
        self, ids: Array, bounds: Array, skipped: Collection[int] | None
    ) -> tuple[list[str], list[int]]:
        """The text of each row without the `skipped` ids, and the rows whose text is left for Rust to give.

        None skips those that Rust does. It goes on skipping a token that was once special, which the
        definition does not show.
        """
        sizes = self._pieces.sizes if skipped == () else self._pieces.sizes.copy()
        if skipped is None:
            sizes[list(self._added)] = [0 if special else _UNKNOWN for special in self._added.values()]
        elif skipped:
            sizes[list(skipped)] = 0
        return self._pieces.join(ids, bounds, sizes, len(self._separator))
