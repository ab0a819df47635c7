"""`__call__` and `encode_flat` against the stock tokenizer, tokenizers 1.0, tokie and the memory floor."""

import functools
import statistics
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from hf_dnatok.hf.conversion import stock_copy
from scripts.bench.common import (
    KINDS,
    PADDED,
    SHARED,
    Draw,
    bases,
    folder,
    genome,
    pair_of,
    race_call,
    require_equal,
    rows_from,
    seconds,
    table,
    times,
)
from scripts.bench.peers import TOKENIZERS_1, digest, time_peer

# Rows, bases in each, and options.
CALLS: dict[str, tuple[int | None, int, dict[str, Any]]] = {
    '1,024 x 1 kb, padded, "pt"': (1024, 1000, PADDED),
    'One 1 Mbp string, "pt"': (None, 1_000_000, {"return_tensors": "pt"}),
    "1,024 x 1 kb, lists": (1024, 1000, {}),
    '8 x 300 bp, padded, "pt"': (8, 300, PADDED),
    "One 300 bp string, lists": (None, 300, {}),
}


def floor(draw: Draw, shape: tuple[int, int], planes: int = 2) -> float:
    """One thread that only joins the strings and fills int64 planes of the output's shape, in one block."""

    def fill(batch: Any) -> None:
        "".join([batch] if isinstance(batch, str) else batch).encode()
        np.empty((planes, *shape), np.int64).fill(1)

    return seconds(fill, draw)


def tokie_seconds(name: str, draw: Draw) -> tuple[float | None, bool]:
    """tokie's best batch call, if it is installed and takes the vocabulary, and whether its ids are right."""
    if name not in KINDS[:2] or not _tokie(name):
        return None, False
    peer, sample = _tokie(name), draw(0)
    listed = (lambda seed: [draw(seed)]) if isinstance(sample, str) else draw
    # Its template for GENA-LM is empty, so special tokens are left out of the comparison.
    found = peer.encode_batch_flat(listed(0), add_special_tokens=False)[0]
    right = np.array_equal(found, pair_of(name)[0].encode_flat(sample, add_special_tokens=False).ids)
    return min(seconds(call, listed) for call in (peer.encode_batch_flat, peer.encode_batch)), right


@functools.cache
def _tokie(name: str) -> Any:
    try:
        import tokie
    except ImportError:
        return None
    return tokie.Tokenizer.from_json(f"{folder(name)}/tokenizer.json")


def tokenizers_1_seconds(name: str, draw: Draw) -> float:
    """`encode_batch` of tokenizers 1.0, on the tokenizer's Rust form, with its results left in Rust."""
    ours, batches = pair_of(name)[0], [draw(seed) for seed in range(8)]
    with tempfile.TemporaryDirectory() as root:
        stock_copy(ours).backend_tokenizer.save(f"{root}/tokenizer.json")
        ((taken, ids),) = time_peer(TOKENIZERS_1, f"{root}/tokenizer.json", [batches])
    require_equal(
        ids, "".join(digest([ours.encode_flat(rows, add_special_tokens=False).ids]) for rows in batches)
    )
    return statistics.median(taken)


def _ratios(source: str) -> Iterator[list[str]]:
    for label, (count, length, options) in CALLS.items():
        results = (race_call(name, rows_from(genome(source), count, length), **options) for name in KINDS)
        yield [label, *(times(stock / ours) for ours, stock in results)]


def rates() -> dict[str, dict[str, float | None]]:
    """For each kind, Mbp/s on 1,024 rows of 1 kb of E. coli."""
    draw, found = rows_from(genome("ecoli"), 1024, 1000), {}
    for name in KINDS:
        tokenizer, stock = pair_of(name)
        require_equal(
            tokenizer.encode_flat(draw(0)).ids, [id for row in stock(draw(0))["input_ids"] for id in row]
        )
        measured = dict(zip(("hf_dnatok", "stock"), race_call(name, draw, **PADDED), strict=True))
        measured["floor"] = floor(draw, tokenizer(draw(0), **PADDED)["input_ids"].shape)
        peers = {"encode_flat": seconds(tokenizer.encode_flat, draw), "tokie": tokie_seconds(name, draw)[0]}
        peers[TOKENIZERS_1] = tokenizers_1_seconds(name, draw)
        found[name] = {
            key: value and bases(draw(0)) / value / 1e6 for key, value in (measured | peers).items()
        }
    return found


def main() -> dict[str, dict[str, float | None]]:
    for source in ("ecoli", "soft-masked"):
        table(f"Times the stock tokenizer: {source}", ["Call", *KINDS], _ratios(source))
    found = rates()
    rows = [
        [key, *(f"{row[key]:,.1f}" if row[key] else "" for row in found.values())] for key in found[KINDS[0]]
    ]
    for peer in (TOKENIZERS_1, "tokie"):
        ratios = (times(row["encode_flat"] / row[peer]) if row[peer] else "" for row in found.values())
        rows.append([f"encode_flat over {peer}", *ratios])
    rows.append(
        ["Time over the floor's", *(f"{row['floor'] / row['hf_dnatok']:.2f}x" for row in found.values())]
    )
    table("Mbp/s on 1,024 x 1 kb of E. coli", ["", *KINDS], rows)
    return found


def spaced(draw: Draw, k: int, hop: int) -> Draw:
    def cut(text: str) -> str:
        return " ".join(text[i : i + k] for i in range(0, len(text) - k + 1, hop))

    return lambda seed: cut(rows) if isinstance(rows := draw(seed), str) else list(map(cut, rows))


def families() -> None:
    """Every published tokenizer. Those that expect spaced k-mers get them."""

    def row(name: str) -> list[str]:
        cells = [name, pair_of(name)[0].explain().kernel.partition(",")[0]]
        for count, length, options in CALLS.values():
            draw = rows_from(genome("ecoli"), count, length)
            if name.startswith("dnabert1") or name == "mistral-codon":
                draw = spaced(draw, *((3, 3) if name == "mistral-codon" else (int(name[-4]), 1)))
            ours, stock = race_call(name, draw, **options)
            cells.append(times(stock / ours))
        return cells

    names = sorted(path.name for path in SHARED.glob("tokenizers/*/") if path.is_dir())
    table("Every family: times its baseline, on E. coli", ["Folder", "Kernel", *CALLS], map(row, names))
