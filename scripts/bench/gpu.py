"""The GPU's targets, and the batch size from which it beats the CPU for output bound for the host."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

from hf_dnatok.engines.devices import gpu_count
from scripts.bench import pipelines, text
from scripts.bench.common import (
    KINDS,
    PADDED,
    Call,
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
    if tokenizer.explain().rust_rows:
        raise SystemExit(f"rows went to Rust:\n{tokenizer.explain()}")
    return [name, f"{strings / 1e9:.1f}", f"{flat / 1e9:.0f}"]


def _hand_over() -> Iterator[list[str]]:
    for count in (64, 256, 1024, 4096, 16384, 65536):
        draw, cells = rows_from(genome("ecoli"), count, 1000), [f"{count:,} x 1 kb"]
        for name in KINDS:
            gpu, cpu = (functools.partial(pair_of(name, device)[0], **PADDED) for device in ("cuda", "cpu"))
            cells.append(
                f"{seconds(cpu, draw) / seconds(lambda batch, gpu=gpu: gpu(batch).to('cpu'), draw):.2f}x"
            )
        yield cells


def _text() -> None:
    try:
        tokenizer = AutoTokenizer.from_pretrained(text.GPT2, tokenizer_type="dnatok", device="cuda")
    except OSError:
        print(f"\n{text.GPT2} is not in the Hugging Face cache, so text is not timed.")
        return
    data = "".join(text.code() + text.english()).encode() * 50
    resident = _on_device(data)
    require_equal(
        np.array_equal(tokenizer.encode_flat(resident).ids.cpu().numpy(), tokenizer.encode_flat(data).ids),
        True,
    )
    rate = len(data) / seconds(_finished(tokenizer.encode_flat), lambda _: resident)
    print(f"\nGPT-2 on text on the device: {rate / 1e9:.1f} GB/s (target 1).")


def main() -> None:
    if not gpu_count():
        raise SystemExit("no GPU is available")
    header = [
        "",
        "4,096 x 4 kb strings to tensors (3)",
        "1 Gbp on the device (50 for BPE, 200 for single bases)",
    ]
    table(f"{torch.cuda.get_device_name()}, in Gbp/s (target)", header, map(_row, KINDS))
    table("The GPU's speed over the CPU's, for output on the host", ["Batch", *KINDS], _hand_over())
    pipelines.streaming("cuda")
    _text()
