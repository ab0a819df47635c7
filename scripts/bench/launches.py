"""Count a CUDA call's launches, uploads and waits, and time its host side. Needs CuPy and g++, no GPU."""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

from hf_dnatok import DNATokenizerFast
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
from tests.cuda.emulator import emulated, forget_devices


@contextlib.contextmanager
def _stubbed(download: Any) -> Iterator[None]:
    """Stub out the launches, copies and waits of CuPy and torch. Arrays and tensors are still made."""
    import cupy

    def kernel(*source: Any) -> Any:
        def launch(grid: Any, block: Any, arguments: Any) -> None:
            pass

        launch.compile = list  # type: ignore[attr-defined]
        return launch

    stream, empty = SimpleNamespace(ptr=0, cuda_stream=0, synchronize=list), torch.empty
    stubs = {
        "hf_dnatok.engines.devices._survey": lambda: (1, ""),
        "cupy.RawKernel": kernel,
        "hf_dnatok.engines.cuda._selected": contextlib.nullcontext,
        "cupy.asarray": lambda array: cupy.ndarray(array.shape, array.dtype),
        "cupy.ndarray.get": lambda array: download,
        "cupy.ndarray.set": lambda array, source, stream: None,
        "cupy.cuda.get_current_stream": lambda: stream,
        "cupyx.empty_pinned": np.empty,
        "torch.empty": lambda size, dtype, device: empty(size, dtype=dtype),
        "torch.cuda.is_initialized": lambda: True,
        "torch.cuda.current_stream": lambda index: stream,
        "torch.cuda._exchange_device": int,
        "torch.cuda._maybe_exchange_device": int,
    }
    with contextlib.ExitStack() as stack:
        stack.callback(forget_devices)
        for name, stub in stubs.items():
            stack.enter_context(mock.patch(name, stub))
        yield


@contextlib.contextmanager
def counted(name: str, batch: list[str]) -> Iterator[tuple[Call, list[int]]]:
    """Check and count a padded call under emulation. Yield it, with CUDA stubbed out, and its counts."""
    with emulated() as machine:
        tokenizer = DNATokenizerFast.from_pretrained(folder(name), device="cuda:0", gpu_threshold=0)
        call: Call = functools.partial(tokenizer, verbose=False, **PADDED)
        require_equal(call(batch), pair_of(name)[1](batch, **PADDED))
        machine.reset()
        with mock.patch.object(machine.cupy, "get", wraps=machine.cupy.get) as get:
            call(batch)
        counts = [len(machine.launched), machine.uploads, machine.waits]
        download = machine.contents(get.call_args.args[0]).copy()
    with _stubbed(download):
        yield call, counts


def _row(name: str, count: int, length: int) -> list[Any]:
    batch = [f"{row[:300]}N{row[301:]}" for row in rows_from(genome("human"), count, length)(0)]
    with counted(name, batch) as (call, counts):
        return [
            f"{name}, {count} x {length // 1000} kb",
            *counts,
            f"{seconds(call, lambda _: batch) * 1e6:.0f}",
        ]


def main() -> None:
    table(
        "A padded call to tensors on an emulated GPU, with an N in each row",
        ["", "Launches", "Uploads", "Waits", "Host time with those stubbed, us"],
        (_row(name, *shape) for name in KINDS for shape in ((32, 1000), (256, 4000))),
    )
