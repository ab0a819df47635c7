"""The merge kernel on GPT-2, through `encode_flat`, beside tiktoken, tokie and gigatoken.

The peers keep caches of words, so each text is timed once, by a peer that has not seen it.
"""

import json
import pydoc_data.topics
import sysconfig
import time
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

from hf_dnatok.compiler.models import read_model
from scripts.bench.common import Call, genome, require_equal, rows_from, table

GPT2 = "openai-community/gpt2"
PATTERN = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""


def english() -> list[str]:
    """Python's reference manual, as it ships with Python."""
    return list(dict.fromkeys(pydoc_data.topics.topics.values()))


def code() -> list[str]:
    return [
        path.read_text(encoding="utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    ]


def _contestants(path: str) -> dict[str, Call]:
    import gigatoken
    import tiktoken
    import tokie

    vocab = read_model(
        json.loads(Path(path).read_bytes())["model"] | {"type": "BPE", "merges": []}, byte_level=True
    ).vocab
    ranks = {token.encode("latin-1"): id for token, id in vocab.items() if token != "<|endoftext|>"}
    tik = tiktoken.Encoding("gpt2", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})
    flat, giga = tokie.Tokenizer.from_json(path), gigatoken.Tokenizer(path)
    return {
        "tiktoken": lambda texts: tik.encode_ordinary_batch(texts, num_threads=2),
        "tokie": lambda texts: flat.encode_batch_flat(texts)[0],
        "gigatoken": giga.encode_batch,
    }


def _flattened(result: Any) -> list[int]:
    rows = result if isinstance(result, list) else result.tolist()
    return [id for row in rows for id in row] if isinstance(rows[0], list) else rows


def _rates(ours: Any, path: str, texts: list[str], expected: list[int]) -> dict[str, float]:
    runs: dict[str, list[float]] = {}
    wrong = set()
    for _ in range(5):
        for name, call in (
            {"hf_dnatok": lambda texts: ours.encode_flat(texts).ids} | _contestants(path)
        ).items():
            call(["Warm up the threads. " * 2000] * 32)
            start = time.perf_counter()
            result = call(texts)
            runs.setdefault(name, []).append(time.perf_counter() - start)
            if name == "hf_dnatok":
                require_equal(result, expected)
            elif _flattened(result) != expected:
                wrong.add(name)
    size = sum(len(text.encode()) for text in texts)
    return {
        name + "*" * (name in wrong): size / float(np.median(taken)) / 1e6 for name, taken in runs.items()
    }


def main() -> None:
    ours, path = (
        AutoTokenizer.from_pretrained(GPT2, tokenizer_type="dnatok"),
        hf_hub_download(GPT2, "tokenizer.json"),
    )
    stock = AutoTokenizer.from_pretrained(GPT2).backend_tokenizer
    inputs = {
        "English": english(),
        "Python code": code(),
        "DNA, 256 x 10 kb": rows_from(genome("ecoli"), 256, 10_000)(0),
        "Poly-A, 1 Mbp": [" " + "A" * 1_000_000],
        "Poly-A, 10 Mbp": [" " + "A" * 10_000_000],
    }
    rows = []
    for label, texts in inputs.items():
        expected = [id for encoding in stock.encode_batch_fast(texts) for id in encoding.ids]
        rates = _rates(ours, path, texts, expected)
        rows.append([label, *(f"{rate:.0f}" + "*" * name.endswith("*") for name, rate in rates.items())])
    if ours.explain().rust_rows:
        raise SystemExit(f"rows went to Rust:\n{ours.explain()}")
    table("GPT-2, in MB/s", ["Input", "hf_dnatok", "tiktoken", "tokie", "gigatoken"], rows)
