"""The two datasets routes, and `stream` into an embedding layer."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

from hf_dnatok import stream, tokenize_dataset
from scripts.bench.common import (
    KINDS,
    PADDED,
    against,
    genome,
    pair_of,
    require_equal,
    rows_from,
    table,
    times,
)

ROWS = 100_000
SAMPLE = 10_000  # rows that the stock tokenizer gets; its time is scaled up


def _timed(work: Callable[[], Any], repeat: int = 5) -> tuple[float, Any]:
    taken = []
    for _ in range(repeat):
        result = None  # so that its memory can be used again
        start = time.perf_counter()
        result = work()
        taken.append(time.perf_counter() - start)
    return sorted(taken)[repeat // 2], result


def _dataset_row(name: str, dataset: Any, sample: Any) -> list[str]:
    ours, stock = pair_of(name)

    def usual(tokenizer: Any) -> Any:
        return sample.map(lambda batch: tokenizer(batch["sequence"]), batched=True)

    baseline, expected = _timed(lambda: usual(stock), 1)
    lists, mapped = _timed(lambda: usual(ours))
    first, _ = _timed(lambda: len(tokenize_dataset(dataset, ours)), 1)
    arrow, found = _timed(lambda: tokenize_dataset(dataset, ours))
    for result in (mapped, found):
        require_equal(result.data.table.slice(0, SAMPLE).equals(expected.data.table), True)
    ratios = (baseline / lists, baseline * ROWS / SAMPLE / arrow)
    cells = map(against, ratios, (4, 75)) if name == "dnabert2" else map(times, ratios)
    return [name, f"{SAMPLE / baseline:,.0f}", *cells, times(baseline * ROWS / SAMPLE / first)]


def datasets_routes() -> None:
    import datasets

    datasets.disable_progress_bars()
    rows = rows_from(genome("ecoli"), ROWS, 1000)(0)
    # Datasets in memory have no cache of results.
    dataset, sample = (datasets.Dataset.from_dict({"sequence": part}) for part in (rows, rows[:SAMPLE]))
    header = [
        "",
        "Stock `map`, rows/s",
        "Usual `map` (target)",
        "`tokenize_dataset` (target)",
        "Its first run",
    ]
    table("datasets, on rows of 1 kb", header, (_dataset_row(name, dataset, sample) for name in KINDS))


def streaming(device: str = "cpu") -> None:
    size, count, width = (256, 100, 8) if device == "cpu" else (4096, 40, 16)
    rows = rows_from(genome("ecoli"), size * count, 1000 if device == "cpu" else 4000)(0)

    def row(name: str) -> list[str]:
        tokenizer = pair_of(name, device)[0]
        embedding = torch.nn.Embedding(len(tokenizer), width, device=tokenizer.device).requires_grad_(False)

        def consume(batches: Iterable[Any]) -> tuple[int, float]:
            tokens, total = 0, torch.zeros((), device=tokenizer.device)
            for batch in batches:
                tokens += batch["input_ids"].numel()
                total += embedding(batch["input_ids"])[:, :100].sum()
            return tokens, total.item()

        require_equal(next(stream(tokenizer, rows, 16)), pair_of(name)[1](rows[:16], **PADDED))
        serial, expected = _timed(
            lambda: consume(tokenizer(rows[i : i + size], **PADDED) for i in range(0, len(rows), size))
        )
        overlapped, found = _timed(lambda: consume(stream(tokenizer, rows, size)))
        require_equal(found, expected)
        return [name, *(f"{found[0] / taken / 1e6:,.0f}" for taken in (overlapped, serial))]

    table(
        f"Into an embedding layer of width {width} on {device}, in million tokens/s",
        ["", "`stream`", "Plain loop"],
        map(row, KINDS),
    )


def main() -> None:
    datasets_routes()
    streaming()
