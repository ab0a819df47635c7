"""From laid-out offsets back to bases: each base's token, and each token's share of lower case."""

from hf_dnatok.kernels import cooperative
from hf_dnatok.kernels.formats import FIRST_SEQUENCE, KEEP, ROW, WIDTH, WINDOW_FIELDS, Array, int64, ix
from hf_dnatok.kernels.seams import find

LOWER_A = 97
LOWER_Z = 122


def describe_bases(
    first: int,
    last: int,
    thread: int,
    block: int,
    text: Array,
    starts: Array,
    stops: Array,
    windows: Array,
    parts: Array,
    bounds: Array,
    firsts: Array,
    offsets: Array,
    mirrored: int,
    base_bounds: Array,
    base_to_token: Array,
    soft_mask: Array,
) -> None:
    """Fill in `base_to_token` and `soft_mask`, which start as -1 and 0, for `block` cells to an item.

    `firsts[r]` is the first cell of output row `r` that is not padding. Where spans overlap, a base
    belongs to the last token that starts at or before it. `text` has one byte for each character.
    """
    low = first * block
    high = min(last * block, len(offsets) // 2)
    rows = windows.shape[0]
    for r in range(find(bounds, 0, rows, low), find(bounds, 0, rows, high - 1) + 1):
        start = firsts[r]
        for part in range(parts.shape[0]):
            if parts[part, 0] >= 0:
                start += 1
                continue
            window = (FIRST_SEQUENCE - parts[part, 0]) * WINDOW_FIELDS
            row = windows[r, window + ROW]
            source = starts[row]
            size = stops[row] - source
            target = base_bounds[r]
            if window > 0:  # the bases of the second sequence follow those of the first
                target += stops[windows[r, ROW]] - starts[windows[r, ROW]]
            stop = start + windows[r, window + KEEP]
            for cell in range(max(start, low) + thread % WIDTH, min(stop, high), WIDTH):
                a = offsets[ix(2 * cell)]
                b = offsets[ix(2 * cell + 1)]
                if len(soft_mask) > 0 and a < b:
                    lower = 0
                    for i in range(source + a, source + b):
                        lower += int64(text[ix(i)] >= LOWER_A) & int64(text[ix(i)] <= LOWER_Z)
                    soft_mask[ix(cell)] = lower / (b - a)
                if len(base_to_token) > 0:
                    if cell + 1 < stop:
                        b = min(b, offsets[ix(2 * cell + 2)])
                    for i in range(a, b):
                        base_to_token[ix(target + (size - 1 - i if mirrored else i))] = cell - bounds[r]
            start = stop


cooperative(describe_bases)
