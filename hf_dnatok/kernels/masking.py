"""Choose and hide tokens for masked language modelling.

Each random number depends only on a key and a position, so the device and the threads do not change a result.
"""

from typing import NamedTuple

import numpy as np

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import WIDTH, Array, bisect, int64, ix

IGNORED = -100  # the label that torch's cross-entropy leaves out
DRAW_BITS = 32

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)


def splitmix(key: int, counter: Array) -> Array:
    """Return SplitMix64's output number `counter` for the seed `key`, without its last xor-shift."""
    bits = ix(counter) * _GOLDEN + ix(key)
    bits = (bits ^ (bits >> ix(30))) * _FIRST_FACTOR
    return (bits ^ (bits >> ix(27))) * _SECOND_FACTOR


def draw(key: int, counter: Array) -> Array:
    """Return `DRAW_BITS` random bits for `counter`."""
    return int64(splitmix(key, counter) >> ix(64 - DRAW_BITS))


class MaskRule(NamedTuple):
    """What becomes of tokens. A row is tiled with runs from a random phase, and each run gets one draw."""

    maskable: Array  # for each id
    replacements: Array  # the ids that may stand in for a token
    key: int
    run: int  # tokens in a run
    masked_below: int  # a run whose draw is below this is masked
    replaced_below: int  # or else below this, replaced
    chosen_below: int  # or else below this, only labelled
    mask_id: int


def mask_tokens(
    first: int, last: int, thread: int, block: int, tokens: Array, bounds: Array, rule: MaskRule, out: Array
) -> None:
    """Write the ids and labels of `tokens` to the two rows of `out`. An item is `block` tokens.

    The counters of the draws are 3n for a row's phase, 3n + 1 for a run and 3n + 2 for a replacement.
    """
    maskable, replacements, key, run, masked_below, replaced_below, chosen_below, mask_id = rule
    low = first * block
    high = min(last * block, len(tokens))
    rows = len(bounds) - 1
    for r in range(bisect(bounds, 0, rows, low), bisect(bounds, 0, rows, high - 1) + 1):
        origin = bounds[r] - ((draw(key, 3 * r) * run) >> DRAW_BITS)
        for cell in range(max(bounds[r], low) + thread % WIDTH, min(bounds[r + 1], high), WIDTH):
            start = int64(cell)
            if run > 1:  # a first run starts before its row, so the counters of rows are spaced out
                start += r * run - (cell - origin) % run
            fate = draw(key, 3 * start + 1)
            token = int64(tokens[ix(cell)])
            fate = fate if maskable[ix(token)] > 0 else chosen_below
            out[1, ix(cell)] = token if fate < chosen_below else int64(IGNORED)
            token = mask_id if fate < masked_below else token
            if ix(fate - masked_below) < ix(replaced_below - masked_below):  # one branch, seldom taken
                token = int64(replacements[ix((draw(key, 3 * cell + 2) * len(replacements)) >> DRAW_BITS)])
            out[0, ix(cell)] = token


cooperative(mask_tokens)
