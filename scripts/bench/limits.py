"""Tables, early truncation, memory and very large inputs. Memory is read from Linux's /proc."""

import functools
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dnatok.compiler.program import _compile
from scripts.bench.common import (
    KINDS,
    PADDED,
    genome,
    pair_of,
    race_call,
    require_equal,
    rows_from,
    seconds,
    table,
    times,
)


def _memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _build(name: str) -> str:
    definition, start = (
        json.loads(pair_of(name)[0]._backend.encoder().reference.definition),
        time.perf_counter(),
    )
    _compile(definition, 0)
    return f"{time.perf_counter() - start:.2f}"


def _truncation(side: str, name: str) -> str:
    for tokenizer in pair_of(name):
        tokenizer.truncation_side = side
    draws = (rows_from(genome("ecoli"), None, size) for size in (1_000_000, 10_000))
    long, short = (race_call(name, draw, truncation=True, max_length=512)[0] for draw in draws)
    return times(long / short)


def _scratch(name: str) -> str:
    tokenizer, text = pair_of(name)[0], rows_from(genome("human"), None, 250_000_000)(0)
    tokenizer(text[:100_000], **PADDED)
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")
    before = _memory("VmRSS")
    result = tokenizer(text, **PADDED)
    used = _memory("VmHWM") - before - sum(tensor.nbytes for tensor in result.values())
    require_equal(result["input_ids"][0, :1000], pair_of(name)[1](text[:100_000])["input_ids"][:1000])
    return f"{used / len(text):.1f}"


def _hundred_mbp(name: str) -> str:
    draw = functools.cache(rows_from(genome("ecoli"), None, 100_000_000))
    return f"{100 / seconds(functools.partial(pair_of(name)[0], **PADDED), draw):,.0f}"


def _growth(name: str) -> str:
    tokenizer, draw = pair_of(name)[0], rows_from(genome("soft-masked"), 4, 200)
    batches = [[*draw(seed), *["é"] * (seed == 0)] for seed in range(100)]
    for call in range(-5000, 100_000):
        if call == 0:
            before = _memory("VmRSS")
        tokenizer(batches[call % 100], **PADDED) if call % 2 else tokenizer(batches[call % 100][0])
    return f"{(_memory('VmRSS') - before) / 1e6:.1f}"


def _beyond_32_bits(name: str) -> str:
    """One row of over 2^31 bases, and as many in 1 Mbp rows. Mask tokens make the ids repeat."""
    tokenizer, stock = pair_of(name)
    unit = genome("ecoli")[:999_999] + tokenizer.mask_token
    count = 2**31 // len(unit) + 2
    expected = np.array(stock(unit, add_special_tokens=False)["input_ids"], np.int32)
    for batch in (unit * count, [unit] * count):
        ids = tokenizer.encode_flat(batch, add_special_tokens=False).ids
        require_equal(len(ids), count * len(expected))
        require_equal(all(np.array_equal(part, expected) for part in ids.reshape(count, -1)), True)
        del ids
    return "exact"


def _rows() -> Iterator[list[str]]:
    for label, measure in (
        ("Seconds to build the tables", _build),
        ("Time for 1 Mbp over 10 kb, truncated to 512 on the left", functools.partial(_truncation, "left")),
        ("The same on the right", functools.partial(_truncation, "right")),
        ("Bytes a base beyond input and output, 250 Mbp", _scratch),
        ('Mbp/s on one 100 Mbp string, "pt"', _hundred_mbp),
        ("MB gained over 100,000 calls", _growth),
        ("More than 2^31 bases in a batch", _beyond_32_bits),
    ):
        yield [label, *map(measure, KINDS)]


def main() -> None:
    table("Limits", ["", *KINDS], _rows())
