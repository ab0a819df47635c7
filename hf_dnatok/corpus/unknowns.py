"""How much of the input became unknown tokens, and whether that is too much."""

import numpy as np

from hf_dnatok.corpus.job import Counts, Options
from hf_dnatok.corpus.spans import Spans
from hf_dnatok.files.alphabet import UPPER_CASE
from hf_dnatok.runtime.jit import jit

_MOST_STRAY = 0.05
_ENOUGH_TO_JUDGE = 4_000_000  # Bases. The first few records need not be like the rest.
_FEW_LEFT_OVER = 100  # Bases. Any one record may end with some that do not fill a k-mer.

_N = ord("N")
_IS_BASE = np.isin(np.arange(256), list(b"ACGTUacgtu"))


@jit
def _strays(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, sizes: np.ndarray, seen: np.ndarray
) -> int:
    """Add up `sizes` over the ranges that N does not explain, and mark their odd letters in `seen`."""
    total = 0
    for i in range(len(starts)):
        gaps = others = 0
        for byte in data[starts[i] : ends[i]]:
            if byte & UPPER_CASE == _N:
                gaps += 1
            elif not _IS_BASE[byte]:
                others, seen[byte] = others + 1, True
        if others or not gaps:
            total += min(sizes[i], ends[i] - starts[i] - gaps)
    return total


def count(data: np.ndarray, tokens: Spans, reach: np.ndarray, reached: int) -> Counts:
    """Count the bases of unknown `tokens`, each base once, though windows and strands may repeat it.

    `reach` is how far each token gets along the input, and `reached` how far the earlier ones got.
    """
    before = np.maximum.accumulate(np.concatenate([[reached], reach[:-1]]))
    sizes, seen = np.clip(reach - before, 0, tokens.lengths), np.zeros(256, bool)
    stray = _strays(data, tokens.starts, tokens.ends, sizes, seen)
    letters = bytes(np.flatnonzero(seen).tolist()).decode().upper()
    return Counts(unknown_bases=int(sizes.sum()), stray_bases=int(stray), stray_letters=letters)


def count_dropped(data: np.ndarray, dropped: list[int]) -> Counts:
    """Count the bases that are among the `dropped` letters, which give no token at all."""
    found = {chr(byte): int(np.count_nonzero(data == byte)) for byte in dropped}
    strays = {letter: count for letter, count in found.items() if count and letter not in "Nn"}
    letters = "".join(strays).upper()
    return Counts(unknown_bases=sum(found.values()), stray_bases=sum(strays.values()), stray_letters=letters)


def check(totals: Counts, options: Options, *, final: bool) -> None:
    """Stop a run whose input does not suit the vocabulary."""
    if options.allow_unknown or options.keep_case or not (final or totals.bases >= _ENOUGH_TO_JUDGE):
        return
    share = totals.stray_bases / max(totals.bases, 1)
    if share > _MOST_STRAY and (totals.stray_letters or totals.stray_bases > _FEW_LEFT_OVER):
        cause = (
            f"the vocabulary lacks {' '.join(totals.stray_letters)}"
            if totals.stray_letters
            else "the vocabulary has no token for some runs of bases, such as those that do not fill a k-mer"
        )
        raise ValueError(
            f"{share:.0%} of the input so far, N aside, became unknown tokens: {cause}. "
            "Choose a model for this kind of sequence, or pass --allow-unknown to go on"
        )
