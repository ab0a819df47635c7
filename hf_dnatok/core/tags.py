"""Tags, as in Evo 2's corpus: `|d__Bacteria|ACGT#ACGT` has a lineage, and a mark where contigs were joined.

A tag is not sequence. It keeps its case, has no reverse complement, and is no target for a loss.
"""

import re

import numpy as np

from hf_dnatok.core.request import Texts, strings_of
from hf_dnatok.core.vocabulary import TAG_MARKS
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.dna_regions import dna_ranges
from hf_dnatok.passes.rows import Rows, all_letters, from_ranges, not_text

NO_FLIP = "holds a tag, which has no reverse complement"

_BAR = ord("|")
_NUCLEOTIDES = re.compile(r"[ACGTUNRYKMSWBDHV#@|.*?-]*", re.IGNORECASE)


def _holds_mark(text: str) -> bool:
    return isinstance(text, str) and any(map(text.__contains__, TAG_MARKS))


def tagged_rows(texts: Texts) -> list[int]:
    """Return the numbers of the rows that hold a tag."""
    if isinstance(texts, Rows):
        if texts.on_host and all_letters(texts):
            return []
        if not texts.on_host and not any(bool((texts.text == ord(mark)).any()) for mark in TAG_MARKS):
            return []
    return [row for row, text in enumerate(strings_of(texts)) if _holds_mark(text)]


def separate(data: Array, uppercase: bool) -> tuple[Array, Array]:
    """Split bytes whose bars pair up into the text to tokenize, and the bases alone.

    The first is upper-cased outside the tags if asked. The second keeps its case, with bars over each tag.
    """
    text, bases = np.frombuffer(data.tobytes().upper() if uppercase else data, np.uint8).copy(), data.copy()
    for start, stop in np.flatnonzero(data == _BAR).reshape(-1, 2).tolist():
        text[start:stop], bases[start:stop] = data[start:stop], _BAR
    bases.flags.writeable = False  # as all text is, or Numba would compile again for it
    return text, bases


def only_regions(data: Array, bounds: Array) -> Array:
    """Return Carbon's rows, which lie in `data` between `bounds`, with bars over all but the DNA."""
    rows, bases = from_ranges(data, bounds[:-1], bounds[1:]), np.full(len(data), _BAR, np.uint8)
    for start, stop in dna_ranges(rows).T.tolist():
        bases[start:stop] = data[start:stop]
    bases.flags.writeable = False
    return bases


def separate_rows(texts: Texts, uppercase: bool) -> tuple[Rows, Rows]:
    """Apply `separate` to each row."""
    encoded = []
    for row, text in enumerate(strings_of(texts)):
        if not isinstance(text, str):
            raise not_text(row, text)
        if text.count("|") % 2:
            raise ValueError(f"row {row} has a '|' that no other closes, so it is unclear where its tag is")
        encoded.append(text.encode())
    bounds = np.cumsum([0, *map(len, encoded)])
    text, bases = separate(np.frombuffer(b"".join(encoded), np.uint8), uppercase)
    return from_ranges(text, bounds[:-1], bounds[1:]), from_ranges(bases, bounds[:-1], bounds[1:])


class TagTokens:
    """Finds the tags among ids."""

    def __init__(self, tokens: list[str]) -> None:
        """`tokens` has the text of each id, and "" for a special one."""
        self._bars = np.array([token.count("|") for token in tokens], np.uint8)
        self._marked = np.array(list(map(_holds_mark, tokens)))
        self._foreign = np.array([not _NUCLEOTIDES.fullmatch(token) for token in tokens])
        self._ordinary = np.array(list(map(bool, tokens)))

    def find(self, ids: Array, bounds: Array) -> Array:
        """Return which of the flat `ids` are part of a tag, or None if none is."""
        found = np.isin(ids, np.flatnonzero(self._marked), kind="sort")
        if not found.any():
            return None
        for row in np.unique(bounds.searchsorted(np.flatnonzero(found), "right") - 1).tolist():
            own = ids[bounds[row] : bounds[row + 1]]
            found[bounds[row] : bounds[row + 1]] |= self._between_bars(own) & self._ordinary[own]
        return found

    def _between_bars(self, ids: Array) -> Array:
        """Return which tokens of one row lie within bars.

        A window of a longer row may start inside a tag. It does if more characters that are not nucleotides
        lie outside the bars than between them or, where a bar is unpaired, if fewer tokens lie outside.
        """
        bars = self._bars[ids].cumsum()
        inside, foreign = bars % 2 == 1, self._foreign[ids]
        surplus = foreign[~inside].sum() - foreign[inside].sum()
        shorter_outside = bars[-1] % 2 and 2 * inside.sum() > len(ids)
        return ~inside if bars[-1] and (surplus > 0 or (not surplus and shorter_outside)) else inside
