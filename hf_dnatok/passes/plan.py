"""Plan which tokens go in each output row and how wide it is, by the rules of the stock tokenizer."""

from dataclasses import dataclass

import numpy as np

from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import KEEP, ROW, SKIP, WINDOW_FIELDS, Array
from hf_dnatok.runtime.jit import allocating, jit

STRATEGIES = ("do_not_truncate", "longest_first", "only_first", "only_second")
NO_TRUNCATION, LONGEST_FIRST, ONLY_FIRST, ONLY_SECOND = range(4)
NO_PADDING, LONGEST = -2, -1
# Dialects of truncation: Rust's, or that of the Python classes in transformers 4 or 5. They differ in which
# sequence of a pair keeps an odd token, and in what happens when a sequence is too short to cut.
RUST, PYTHON_4, PYTHON_5 = range(3)


@dataclass(slots=True)
class Shape:
    """How rows are truncated and padded."""

    strategy: int = NO_TRUNCATION
    max_length: int = 0
    stride: int = 0
    truncate_left: bool = False
    overflow: bool = False
    pad_to: int = NO_PADDING  # or LONGEST, or a width
    pad_multiple: int = 1
    pad_left: bool = False
    pad_token: str = ""
    pad_id: int = 0
    pad_type: int = 0
    dialect: int = RUST

    def enough(self, pair: bool, left: bool = False) -> int:
        """Return how many tokens from a row's start (its end, if `left`) decide the result, or 0 if all do.

        For a pair all do, because the result depends on which sequence is longer.
        """
        cut = self.strategy in (LONGEST_FIRST, ONLY_FIRST) and self.truncate_left == left
        return self.max_length if cut and not (self.overflow or pair) else 0

    def rules(self) -> tuple[int, int, int, int, bool, bool, int, int]:
        """Return the settings that `plan_rows` takes, in its order."""
        truncation = self.strategy, self.dialect, self.max_length, self.stride, self.truncate_left
        return *truncation, self.overflow, self.pad_to, self.pad_multiple


def allowances(
    first: int, second: int, pair: bool, budget: int, strategy: int, dialect: int
) -> tuple[int, int]:
    """Return how many of their `first` and `second` tokens two sequences keep; -1 where Rust raises."""
    excess = first + second - budget
    if strategy == NO_TRUNCATION or excess <= 0:
        return first, second
    if strategy == LONGEST_FIRST and pair:
        shorter = max(0, min(first, second, budget // 2))
        longer = max(0, budget - shorter)
        to_first = first > second or (dialect != RUST and first > budget // 2)
        return (longer, shorter) if to_first else (shorter, longer)
    size = second if strategy == ONLY_SECOND else first
    keep = size - excess
    if keep <= 0:
        keep = -1 if dialect == RUST else size if dialect == PYTHON_4 else 0
    return (first, keep) if strategy == ONLY_SECOND else (keep, second)


_allowances = jit(allowances)


@jit
def _window_count(count: int, keep: int, stride: int, overflow: bool) -> int:
    """Return the number of windows of a sequence, or 0 for a case that is left to Rust."""
    if keep >= count:
        return 1
    if keep < 0 or 0 < keep <= stride or (keep == 0 and overflow):
        return 0
    return 1 + (count - stride - 1) // (keep - stride) if overflow else 1


@allocating
def plan_rows(counts: Array, pair: bool, added: int, rules: tuple) -> tuple[Array, Array, int, int]:
    """Return (windows, bounds, min width, max width). The widths are -1 if the call is left to Rust."""
    strategy, dialect, max_length, stride, left, overflow, pad_to, multiple = rules
    samples, budget = len(counts) // (1 + pair), max_length - added
    total = 0
    for sample in range(samples):
        first, second = counts[sample], counts[samples + sample] if pair else 0
        keep_first, keep_second = _allowances(first, second, pair, budget, strategy, dialect)
        made = _window_count(first, keep_first, stride, overflow)
        made *= _window_count(second, keep_second, stride, overflow)
        if made == 0 or (strategy != NO_TRUNCATION and budget <= stride):
            return np.empty((0, 0), np.int64), counts, -1, -1
        total += made

    windows, bounds = np.empty((total, WINDOW_FIELDS * (1 + pair)), np.int64), np.zeros(total + 1, np.int64)
    out = longest = 0
    for sample in range(samples):
        sizes = (counts[sample], counts[samples + sample] if pair else 0)
        keeps = _allowances(sizes[0], sizes[1], pair, budget, strategy, dialect)
        across = _window_count(sizes[1], keeps[1], stride, overflow)
        made = _window_count(sizes[0], keeps[0], stride, overflow) * across
        for n in range(made):
            # Rust gives window (0, 0) first, then (i, j) for each i > 0 and every j, then the other (0, j).
            cell = 0 if n == 0 else n - 1 + across if n <= made - across else n - made + across
            length = added
            for side in range(1 + pair):
                skip = 0 if n == 0 else (cell % across if side else cell // across) * (keeps[side] - stride)
                keep = min(keeps[side], sizes[side] - skip)
                windows[out, side * WINDOW_FIELDS + ROW] = side * samples + sample
                windows[out, side * WINDOW_FIELDS + SKIP] = sizes[side] - skip - keep if left else skip
                windows[out, side * WINDOW_FIELDS + KEEP] = keep
                length += keep
            bounds[out + 1] = length
            if n == 0:
                longest = max(longest, length)
            out += 1

    target = longest if pad_to == LONGEST else pad_to
    least = 0 if pad_to == NO_PADDING else -(-target // multiple) * multiple
    narrowest, widest = 1 << 62, 0
    for out in range(total):
        width = max(bounds[out + 1], least)
        narrowest, widest = min(narrowest, width), max(widest, width)
        bounds[out + 1] = bounds[out] + width
    return windows, bounds, narrowest, widest


@dataclass(slots=True)
class Plan:
    """The output rows of a call."""

    windows: Array  # [output row, (ROW, SKIP, KEEP) for each sequence]
    bounds: Array  # the first cell of each output row, and then the number of cells
    rectangular: bool  # whether all rows have the same width
    widest: int
    base_bounds: Array = None  # like `bounds`, for the planes that have a value for each base


def checked_plan(windows: Array, bounds: Array, narrowest: int, widest: int) -> Plan:
    """Turn the result of `plan_rows` into a `Plan`, or raise `Unsupported`."""
    if widest < 0:
        raise Unsupported("truncation would leave a sequence empty, or no longer than the stride")
    return Plan(windows, bounds, narrowest >= widest, widest)


def plan_windows(counts: Array, pair: bool, added: int, shape: Shape) -> Plan:
    """Plan the output for rows of `counts` tokens, to which the template adds `added` special tokens.

    With `pair`, the second half of the rows are the second sequences of the first half.
    """
    return checked_plan(*plan_rows(counts, pair, added, shape.rules()))
