"""From the text of cells to sequences: plain, with tags, or as spaced k-mers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import alphabet, batch
from hf_dnatok.files.alphabet import Spelling

_HINTS = {" ": " (spaced k-mers are for a vocabulary that expects them)"} | dict.fromkeys(
    "|#@", " (tags, which have a bar on each side or are # or @, are for a vocabulary that has those marks)"
)


class BadCell(Exception):
    """Carries the index of a row in its run, and the reason."""


def _first(flags: pa.Array) -> int:
    return pc.index(flags, True).as_py()


def _checked(cells: pa.LargeStringArray, letters: np.ndarray) -> pa.LargeStringArray:
    data, offsets = batch.buffers(cells)
    text, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    bases = np.empty(len(text), np.uint8)
    if (copied := alphabet.copy_all(text, letters, bases)) < len(text):
        hint = _HINTS.get(chr(text[copied]), "")
        raise BadCell(np.searchsorted(offsets, copied, "right") - 1, alphabet.refusal(text[copied]) + hint)
    return batch.strings(bases, offsets)


def _joined(cells: pa.LargeStringArray, k: int) -> tuple[pa.LargeStringArray, str | None]:
    """The bases of spaced k-mers, and the way of cutting them that gives the same k-mers again."""
    cells = pc.replace_substring_regex(cells, r"\s\s+|[\t\r\n]", " ")
    if (row := _first(pc.invert(pc.match_substring_regex(cells, rf"^([!-~]{{{k}}} )*[!-~]{{0,{k}}}$")))) >= 0:
        raise BadCell(row, f"the vocabulary has {k}-mers, and this cell is not made of them as others are")
    cells = pc.replace_substring(cells, " ", "")
    data, offsets = batch.buffers(cells)
    if k == 1:
        return cells, None
    if (offsets % k).any():
        return cells, "adjacent"
    kmers, firsts = data[: offsets[-1]].reshape(-1, k), offsets // k
    opens = np.zeros(len(kmers) + 1, bool)
    opens[firsts] = True
    if not ((kmers[1:, :-1] == kmers[:-1, 1:]).all(1) | opens[1:-1]).all():
        return cells, "adjacent"
    new = opens[:-1, None] | (np.arange(k) == k - 1)
    sizes = np.diff(firsts)
    return batch.strings(kmers[new], batch.offsets_of(sizes + (k - 1) * (sizes > 0))), "overlapping"


def read_cells(
    names: pa.LargeStringArray, cells: pa.LargeStringArray, letters: np.ndarray, spelling: Spelling
) -> batch.Batch:
    """Check and copy the cells, without white space around them or line breaks in them."""
    try:
        return batch.Batch(names, _checked(cells, letters))
    except BadCell:
        cells = pc.utf8_trim_whitespace(cells)
    if spelling.k and _first(pc.match_substring(cells, " ")) >= 0:
        bases, kmers = _joined(cells, spelling.k)
        return batch.Batch(names, _checked(bases, letters), kmers=kmers)
    cells = pc.replace_substring_regex(cells, r"[\r\n]", "")
    if not spelling.marks:
        return batch.Batch(names, _checked(cells, letters))
    untagged = pc.replace_substring_regex(cells, spelling.tags, "")
    bases = _checked(untagged, letters)
    return batch.Batch(names, bases) if untagged.equals(cells) else batch.Batch(names, cells, tagged=True)
