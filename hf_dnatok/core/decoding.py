"""Ids to text by table, for decoders that treat each token alone."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from hf_dnatok.compiler.stages import steps_of
from hf_dnatok.core.reference import Reference
from hf_dnatok.engines.jit import jit
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.formats import Array, ix

_TOKEN_WISE = {"Fuse", "BPEDecoder", "WordPiece", "ByteLevel", "ByteFallback", "Replace"}
CLEANED_UP = frozenset(".?!,'")  # `clean_up_tokenization` acts only next to these
_ASK_RUST = -1
_WORD = 8


@jit
def _join(ids: Array, bounds: Array, sizes: Array, firsts: Array, words: Array) -> tuple[Array, Array, Array]:
    """Each row's pieces end to end, where each row starts, and which rows have a piece that is not known."""
    unknown = np.zeros(len(bounds) - 1, np.bool_)
    text_bounds = np.zeros(len(bounds), np.int64)
    for row in range(len(unknown)):
        size = 0
        for token in ids[bounds[row] : bounds[row + 1]]:
            if ix(token) >= ix(len(sizes)) or sizes[ix(token)] == _ASK_RUST:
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
            pieces = [b""] * (max(vocab.values()) + 1)
            sizes = np.full(len(pieces), _ASK_RUST, np.int32)
            for id in vocab.values():
                piece = rust.decode([id], False)
                alike = rust.decode([anchor, id, anchor], False) == self._separator.join(
                    [plain, piece, plain]
                )
                if alike and piece.isascii() and CLEANED_UP.isdisjoint(piece):
                    pieces[id] = (piece + self._separator).encode()
                    sizes[id] = len(pieces[id])
            self._added = {id: token.special for id, token in rust.get_added_tokens_decoder().items()}
        pieces = [piece.ljust((len(piece) // _WORD + 1) * _WORD) for piece in pieces]
        self._words = np.frombuffer(b"".join(pieces), "<i8").copy()
        self._firsts = np.cumsum([0, *map(len, pieces)]) // _WORD
        self._sizes = sizes

    def decode(
        self, ids: Array, bounds: Array, skipped: Collection[int] | None
    ) -> tuple[list[str], list[int]]:
        """The text of each row without the `skipped` ids, and the rows whose text is left for Rust to give.

        None skips those that Rust does. It goes on skipping a token that was once special, which the
        definition does not show.
        """
        sizes = self._sizes if skipped == () else self._sizes.copy()
        if skipped is None:
            sizes[list(self._added)] = [0 if special else _ASK_RUST for special in self._added.values()]
        elif skipped:
            sizes[list(skipped)] = 0
        text, starts, unknown = _join(ids, bounds, sizes, self._firsts, self._words)
        view, trim = text.data, len(self._separator)
        texts = [str(view[a : max(a, b - trim)], "ascii") for a, b in pairwise(starts.tolist())]
        return texts, np.flatnonzero(unknown).tolist()
