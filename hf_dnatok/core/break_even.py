"""Measuring from which size of batch a GPU is faster than the CPU engine and a copy."""

import math
from collections.abc import Callable
from random import Random
from time import perf_counter

from hf_dnatok.core.checks import random_bases
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.vocabulary import TEXT

SIZES = 64 << 10, 256 << 10, 1 << 20, 4 << 20  # in bytes. A batch below the first never goes to a GPU.
_ROW = 1024
_SECONDS = 0.09  # for one form of output
_RUNS = 3  # the first also allocates
_MARGIN = 1.1  # by which the GPU must win, since the timings are few

Run = Callable[[tuple[str, ...]], object]


def sample_rows(reference: Reference) -> tuple[str, ...]:
    """Generate the smallest batch to time: random bases, or for a vocabulary of text, short words."""
    text = random_bases(Random(0), SIZES[0])
    if reference.vocabulary.molecule == TEXT:
        text = " ".join(text[start : start + 4] for start in range(0, len(text), 5)).lower()
    return tuple(text[start : start + _ROW] for start in range(0, SIZES[0], _ROW))


def _seconds(run: Run, rows: tuple[str, ...], deadline: float) -> float:
    """Return the shortest time of a few runs. Another is made only if it should end by `deadline`."""
    shortest = math.inf
    for _ in range(_RUNS):
        start = perf_counter()
        run(rows)
        shortest = min(shortest, perf_counter() - start)
        if perf_counter() + shortest > deadline:
            break
    return shortest


def break_even(on_gpu: Run, on_cpu: Run, rows: tuple[str, ...]) -> float:
    """Return the bytes of text from which `on_gpu` is the faster, or infinity if it never is.

    Both are timed on ever more copies of `rows`, while there is time. The answer is where the line through
    two neighbouring sizes crosses over, which may be beyond the largest.
    """
    deadline, gains = perf_counter() + _SECONDS, []
    for size in SIZES:
        start, batch = perf_counter(), rows * (size // SIZES[0])
        gains.append(_seconds(on_cpu, batch, deadline) - _MARGIN * _seconds(on_gpu, batch, deadline))
        if perf_counter() + 4 * (perf_counter() - start) > deadline:  # the next size is four times this one
            break
    if len(gains) < 2:
        return math.inf
    losses = [step for step, gain in enumerate(gains) if gain <= 0]
    if not losses:
        return SIZES[0]
    step = min(losses[-1], len(gains) - 2)
    slope = (gains[step + 1] - gains[step]) / (SIZES[step + 1] - SIZES[step])
    return round(SIZES[step] - gains[step] / slope) if slope > 0 else math.inf
