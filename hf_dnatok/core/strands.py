"""The reverse complement of text that may hold added tokens, which move but stay whole."""

import re
from collections.abc import Sequence

import numpy as np

from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels.formats import BOUNDARY
from hf_dnatok.passes.rows import Rows, gather

_BASES, _COMPLEMENTS = "ACGTRYKMBVDHU", "TGCAYRMKVBHDA"  # N, S, W and all else are their own
COMPLEMENTS = str.maketrans(_BASES + _BASES.lower(), _COMPLEMENTS + _COMPLEMENTS.lower())


class Strands:
    def __init__(self, added: Sequence[str]) -> None:
        """`added` is the added tokens, longest first. Those that are sequence are treated as sequence."""
        kept = [token for token in added if len(token) > 1 and not set(token.upper()) <= set(_BASES + "NSW")]
        self._kept = re.compile(f"({'|'.join(map(re.escape, kept)) or '(?!)'})")
        self._table = np.full(256, BOUNDARY, np.uint8)
        self._table[:128] = list(bytes(range(128)).decode().translate(COMPLEMENTS).encode())
        self._table[[token.encode()[0] for token in kept]] = BOUNDARY

    def reverse(self, text: str) -> str:
        pieces = self._kept.split(text)
        pieces[::2] = [piece.translate(COMPLEMENTS)[::-1] for piece in pieces[::2]]
        return "".join(reversed(pieces))

    def reverse_rows(self, engine: Engine, rows: Rows) -> Rows:
        """`reverse` for rows that are where `engine` can read them."""
        text = engine.empty(int((rows.stops - rows.starts).sum()), np.uint8)
        reversed_rows, awkward = gather(engine, rows, lambda size: text, self._table)
        for row in np.flatnonzero(engine.download(awkward)).tolist():
            data = np.frombuffer(self.reverse(rows.string(row)).encode(), np.uint8)
            text[reversed_rows.starts[row] : reversed_rows.stops[row]] = engine.upload(data)
        return reversed_rows
