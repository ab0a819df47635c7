"""The two datasets routes, and `stream` into an embedding layer."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import datasets
import torch

from hf_dnatok import DNATokenizerFast, stream, tokenize_dataset
from scripts.bench.common import (
    KINDS,
    PADDED,
    folder,
    genome,
    pair_of,
    require_equal,
    rows_from,
    table,
    times,
)

ROWS = 100_000
SAMPLE = 5000  # rows that the stock tokenizer gets; its time is scaled up


def _timed(work: Callable[[], Any], repeat: int = 5) -> tuple[float, Any]:
    taken = []
    for _ in range(repeat):
        result = None  # so that its memory can be used again
        start = time.perf_counter()
        result = work()
        taken.append(time.perf_counter() - start)
    return sorted(taken)[repeat // 2], result


def _usual(dataset: Any, tokenizer: Any) -> Any:
    return dataset.map(lambda batch: tokenizer(batch["sequence"]), batched=True)


def _first_run(name: str, path: str, in_memory: bool, loaded: bool = False) -> float:
    """The seconds of a process's only call, checked against the stock tokenizer afterwards."""
    datasets.disable_progress_bars()
    dataset = datasets.load_from_disk(path, keep_in_memory=in_memory)
    ours = DNATokenizerFast.from_pretrained(folder(name))
    if loaded:
        ours.explain()
    taken, found = _timed(lambda: tokenize_dataset(dataset, ours), 1)
    require_equal(found[-50:]["input_ids"], pair_of(name)[1](dataset[-50:]["sequence"])["input_ids"])
    dataset.cleanup_cache_files()
    return taken


def _in_a_new_process(*arguments: Any) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_first_run, *arguments).result()


def _dataset_row(name: str, dataset: Any, sample: Any, path: str) -> list[str]:
    ours, stock = pair_of(name)
    baseline, expected = _timed(lambda: _usual(sample, stock), 1)
    lists, mapped = _timed(lambda: _usual(sample, ours), 3)
    warm, found = _timed(lambda: tokenize_dataset(dataset, ours), 3)
    for result in (mapped, found):
        require_equal(result.data.table.slice(0, SAMPLE).equals(expected.data.table), True)
    del found, result
    whole = [*(_in_a_new_process(name, path, *case) for case in ((True,), (False,), (True, True))), warm]
    ratios = [baseline / lists, *(baseline * ROWS / SAMPLE / taken for taken in whole)]
    return [name, f"{SAMPLE / baseline:,.0f}", *map(times, ratios)]


def datasets_routes() -> None:
    datasets.disable_progress_bars()
    rows = rows_from(genome("ecoli"), ROWS, 1000)(0)
    # Datasets in memory have no cache of results.
    dataset, sample = (datasets.Dataset.from_dict({"sequence": part}) for part in (rows, rows[:SAMPLE]))
    header = [
        "",
        "Stock `map`, rows/s",
        "Usual `map`",
        "`tokenize_dataset`, new process",
        "On disk",
        "In memory, once the kernels are loaded",
        "Later calls",
    ]
    with tempfile.TemporaryDirectory() as path:
        dataset.save_to_disk(path)
        found = (_dataset_row(name, dataset, sample, path) for name in KINDS)
        table(f"datasets, on {ROWS:,} rows of 1 kb", header, found)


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
