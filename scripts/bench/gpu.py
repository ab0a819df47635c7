"""The CUDA engine: what it asks of the host, and where there is a GPU, its speed."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

from hf_dnatok import DNATokenizerFast
from hf_dnatok.engines.devices import card_name, gpu_count
from scripts.bench import launches, pipelines, text
from scripts.bench.common import (
    KINDS,
    PADDED,
    Call,
    folder,
    genome,
    pair_of,
    require_equal,
    rows_from,
    seconds,
    table,
)


def _finished(call: Call) -> Call:
    return lambda batch: (call(batch), torch.cuda.synchronize())


def _on_device(data: bytes) -> Any:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy()).cuda()


def _require_gpu(tokenizer: DNATokenizerFast) -> None:
    if (report := tokenizer.explain()).rust_rows or report.faults:
        raise SystemExit(f"the GPU did not do the work:\n{report}")


def _row(name: str) -> list[str]:
    tokenizer, (host, stock) = pair_of(name, "cuda")[0], pair_of(name)
    draw = rows_from(genome("human"), 4096, 4000)
    require_equal(tokenizer(draw(0), **PADDED), stock(draw(0), **PADDED))
    strings = 4096 * 4000 / seconds(_finished(functools.partial(tokenizer, **PADDED)), draw)

    data = rows_from(genome("human"), None, 10**9)(0).encode()
    resident = _on_device(data)
    require_equal(
        np.array_equal(tokenizer.encode_flat(resident).ids.cpu().numpy(), host.encode_flat(data).ids), True
    )
    flat = 10**9 / seconds(_finished(tokenizer.encode_flat), lambda seed: resident[seed:])
    _require_gpu(tokenizer)
    return [name, f"{strings / 1e9:.1f}", f"{flat / 1e9:.0f}"]


def _crossover(tensors: str) -> Iterator[list[str]]:
    """With every batch on the GPU, and with none. The first size at which the GPU wins is its threshold."""
    engines = {
        name: [
            DNATokenizerFast.from_pretrained(folder(name), device="cuda", gpu_threshold=threshold)
            for threshold in (0, math.inf)
        ]
        for name in KINDS
    }
    for count in (16, 64, 256, 1024, 4096, 16384, 65536):
        draw, cells = rows_from(genome("human"), count, 1000), [f"{count:,} x 1 kb"]
        for pair in engines.values():
            gpu, cpu = (
                functools.partial(t, padding=True, return_tensors=tensors, verbose=False) for t in pair
            )
            require_equal(gpu(draw(0)[:1024]), cpu(draw(0)[:1024]))
            cells.append(f"{seconds(_finished(cpu), draw) / seconds(_finished(gpu), draw):.2f}x")
            _require_gpu(pair[0])
        yield cells
    reports = (DNATokenizerFast.from_pretrained(folder(name), device="cuda").explain() for name in KINDS)
    yield ["Measured threshold, kB", *(f"{report.gpu_thresholds[tensors] / 1000:,.0f}" for report in reports)]


def _text() -> None:
    try:
        tokenizer = AutoTokenizer.from_pretrained(text.GPT2, tokenizer_type="dnatok", device="cuda")
    except OSError:
        print(f"\n{text.GPT2} is not in the Hugging Face cache, so text is not timed.")
        return
    data = "".join(text.code() + text.english()).encode() * 10
    resident = _on_device(data)
    require_equal(
        np.array_equal(tokenizer.encode_flat(resident).ids.cpu().numpy(), tokenizer.encode_flat(data).ids),
        True,
    )
    rate = len(data) / seconds(_finished(tokenizer.encode_flat), lambda _: resident)
    _require_gpu(tokenizer)
    print(f"\nGPT-2 on text on the device: {rate / 1e9:.1f} GB/s.")


def main() -> None:
    launches.main()
    if not gpu_count():
        print("\nThere is no GPU, so nothing else is timed.")
        return
    header = ["", "4,096 x 4 kb strings to tensors", "1 Gbp on the device"]
    table(f"{card_name('cuda:0')}, in Gbp/s", header, map(_row, KINDS))
    table("The GPU's speed over that of the CPU engine plus a copy", ["Batch", *KINDS], _crossover("pt"))
    table("The GPU's speed over the CPU engine's, for NumPy output", ["Batch", *KINDS], _crossover("np"))
    pipelines.streaming("cuda")
    _text()
