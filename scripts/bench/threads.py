"""How each kind of kernel gains from threads."""

import functools
import os
import statistics
from typing import Any
from unittest import mock

from hf_dnatok.runtime.threads import thread_count
from scripts.bench.common import KINDS, PADDED, genome, pair_of, require_equal, rows_from, seconds, table

# The source, rows, bases in each, and options.
_CALLS: dict[str, tuple[str, int | None, int, dict[str, Any]]] = {
    "1,024 x 1 kb": ("ecoli", 1024, 1000, {}),
    "Soft-masked": ("soft-masked", 1024, 1000, {}),
    "One 1 Mbp string": ("ecoli", None, 1_000_000, {}),
    "10,000 x 100 bp": ("ecoli", 10_000, 100, {}),
    "Offsets": ("ecoli", 1024, 1000, {"return_offsets_mapping": True}),
    "`reverse_complement`": ("ecoli", 1024, 1000, {"reverse_complement": True}),
    "`return_base_to_token`": ("ecoli", 1024, 1000, {"return_base_to_token": True}),
    "`return_soft_mask`": ("soft-masked", 1024, 1000, {"return_soft_mask": True}),
}


def _gain(name: str, source: str, count: int | None, length: int, options: dict[str, Any]) -> str:
    call, draw = (
        functools.partial(pair_of(name)[0], **PADDED, **options),
        rows_from(genome(source), count, length),
    )
    one_thread = mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false")
    require_equal(call(draw(0)), one_thread(call)(draw(0)))
    return (
        f"{statistics.median(one_thread(seconds)(call, draw) / seconds(call, draw) for _ in range(5)):.2f}x"
    )


def main() -> None:
    table(
        f'Padded "pt": speed on {thread_count()} threads over that on one',
        ["Call", *KINDS],
        ([label, *(_gain(name, *call) for name in KINDS)] for label, call in _CALLS.items()),
    )
