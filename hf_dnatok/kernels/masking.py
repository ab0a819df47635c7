"""Choose and hide tokens for masked language modelling.

Each random number depends only on its row's key and its place in the row, so neither the rest of the batch,
the device nor the threads change a result.
"""

from typing import NamedTuple

import numpy as np

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.fields import WIDTH, Array, bisect, float32, int64, ix

IGNORED = -100  # the label that torch's cross-entropy leaves out
DRAW_BITS = 32
# The counters of a row's random numbers. The first two are drawn once for the row: where its first run
# starts, and what becomes of the run that `choose_one_run` picks. The others are drawn at `3 * i + counter`:
# what becomes of run `i`, the replacement for token `i`, and whether that token keeps its label in a repeat.
_PHASE, _FORCED, _FATE, _REPLACEMENT, _REPEAT = range(1, 6)
_TO_REPLACE = -1  # stands in for an id until its replacement is drawn
KEY, POOL_START, POOL_SIZE = range(3)  # the columns of `MaskRule.rows`

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)


def splitmix(key: int, counter: Array) -> Array:
    """Return SplitMix64's output number `counter` for the seed `key`, without its last xor-shift."""
    bits = ix(counter) * _GOLDEN + ix(key)
    bits = (bits ^ (bits >> ix(30))) * _FIRST_FACTOR
    return (bits ^ (bits >> ix(27))) * _SECOND_FACTOR


def random_bits(key: Array, counters: Array) -> Array:
    """Return all 64 bits of SplitMix64's outputs. Unlike NumPy's generators, it will never change."""
    bits = splitmix(key, counters)
    return bits ^ bits >> ix(31)


def draw(key: int, counter: Array) -> Array:
    """Return `DRAW_BITS` random bits for `counter`."""
    return int64(splitmix(key, counter) >> ix(64 - DRAW_BITS))


class MaskRule(NamedTuple):
    """What becomes of tokens. A row is tiled with runs from a random phase, and each run gets one draw."""

    maskable: Array  # for each id
    replacements: Array  # the ids that may stand in for a token
    rows: Array  # each row's key, and its part of `replacements`
    run: int  # tokens in a run
    masked_below: int  # a run whose draw is below this is masked
    replaced_below: int  # or else below this, replaced
    chosen_below: int  # or else below this, only labelled
    mask_id: int


def _fate(key: int, column: int, phase: int, run: int) -> int:
    """Return the draw of the run that holds `column`."""
    return draw(key, 3 * (column if run == 1 else int64(ix(column + phase) // ix(run))) + _FATE)


def _replacement(key: int, column: int, pool_start: int, pool_size: int) -> int:
    """Return the index of the replacement for `column`."""
    return ix(pool_start + ((draw(key, 3 * column + _REPLACEMENT) * pool_size) >> DRAW_BITS))


def _apply_fates(
    tokens: Array, origin: int, start: int, stop: int, key: int, run: int, rule: MaskRule, out: Array
) -> None:
    """Write ids and labels as if every token were maskable. With no table and no branch, this vectorizes."""
    phase = (draw(key, _PHASE) * run) >> DRAW_BITS
    for cell in range(start, stop, WIDTH):
        token, fate = int64(tokens[ix(cell)]), _fate(key, cell - origin, phase, run)
        out[1, ix(cell)] = token if fate < rule.chosen_below else int64(IGNORED)
        token = int64(_TO_REPLACE) if fate < rule.replaced_below else token
        out[0, ix(cell)] = rule.mask_id if fate < rule.masked_below else token


def mask_tokens(
    first: int, last: int, thread: int, block: int, tokens: Array, bounds: Array, rule: MaskRule, out: Array
) -> None:
    """Write the ids and labels of `tokens` to the two rows of `out`. An item is `block` tokens."""
    maskable, replacements, rows, run = rule.maskable, rule.replacements, rule.rows, rule.run
    low = first * block
    high = min(last * block, len(tokens))
    for r in range(bisect(bounds, 0, len(rows), low), bisect(bounds, 0, len(rows), high - 1) + 1):
        key, pool_start, pool_size, origin = rows[r, KEY], rows[r, POOL_START], rows[r, POOL_SIZE], bounds[r]
        start, stop = max(origin, low) + thread % WIDTH, min(bounds[r + 1], high)
        if run == 1:  # a copy of the loop without its division, which would halve its speed
            _apply_fates(tokens, origin, start, stop, key, 1, rule, out)
        else:
            _apply_fates(tokens, origin, start, stop, key, run, rule, out)
        for cell in range(start, stop, WIDTH):  # both branches are seldom taken
            if maskable[ix(tokens[ix(cell)])] == 0:
                out[0, ix(cell)] = tokens[ix(cell)]
                out[1, ix(cell)] = IGNORED
            elif out[0, ix(cell)] == _TO_REPLACE:
                out[0, ix(cell)] = replacements[_replacement(key, cell - origin, pool_start, pool_size)]


def choose_one_run(
    first: int, last: int, thread: int, tokens: Array, bounds: Array, rule: MaskRule, out: Array
) -> None:
    """In each row where `mask_tokens` chose nothing, choose the run that drew lowest. An item is a row."""
    for r in range(first, last):
        key, origin, stop = rule.rows[r, KEY], bounds[r], bounds[r + 1]
        labelled = origin
        while labelled < stop and out[1, ix(labelled)] == IGNORED:
            labelled += 1
        if labelled == stop:
            phase, least = (draw(key, _PHASE) * rule.run) >> DRAW_BITS, int64(1) << DRAW_BITS
            for cell in range(origin, stop):
                if rule.maskable[ix(tokens[cell])] > 0:
                    least = min(least, _fate(key, cell - origin, phase, rule.run))
            fate = ((draw(key, _FORCED) >> 2) * rule.chosen_below) >> (DRAW_BITS - 2)
            for cell in range(origin, stop):
                if (
                    rule.maskable[ix(tokens[cell])] > 0
                    and _fate(key, cell - origin, phase, rule.run) == least
                ):
                    out[1, cell] = tokens[cell]
                    if fate < rule.masked_below:
                        out[0, cell] = rule.mask_id
                    elif fate < rule.replaced_below:
                        pool_start, pool_size = rule.rows[r, POOL_START], rule.rows[r, POOL_SIZE]
                        choice = _replacement(key, cell - origin, pool_start, pool_size)
                        out[0, cell] = rule.replacements[choice]


def thin_repeats(
    first: int, last: int, thread: int, bounds: Array, keys: Array, shares: Array, drop: float, labels: Array
) -> None:
    """Drop each label with the chance `drop` times its share of lower case. An item is a row.

    A row that would lose every label keeps the one with the highest draw, unless all were certain to go.
    """
    for r in range(first, last):
        key, origin = keys[r], bounds[r]
        kept, spare, spare_label, luckiest = False, int64(-1), int64(0), int64(-1)
        for cell in range(origin, bounds[r + 1]):
            chance = shares[ix(cell)] * float32(drop)
            label, luck = labels[ix(cell)], draw(key, 3 * (cell - origin) + _REPEAT)
            dropped = luck < int64(chance * float32(2**DRAW_BITS))
            labels[ix(cell)] = int64(IGNORED) if dropped else label
            if not kept and label != IGNORED:
                kept = not dropped
                if chance < 1 and luck > luckiest:
                    spare, spare_label, luckiest = cell, label, luck
        if not kept and spare >= 0:
            labels[spare] = spare_label


cooperative(mask_tokens)
