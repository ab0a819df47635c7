"""Every other way of calling a tokenizer, and inputs of every shape."""

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from transformers import DataCollatorForLanguageModeling, DataCollatorWithPadding, set_seed

from hf_dnatok import DNATokenizerFast
from scripts.bench.common import (
    CENTROMERE,
    KINDS,
    PADDED,
    Draw,
    bases,
    folder,
    genome,
    pair_of,
    race,
    race_call,
    records,
    require_equal,
    rows_from,
    rust_form,
    seconds,
    table,
    times,
)
from scripts.bench.headline import spaced

Use = Callable[[Any, Any], Any]  # of a tokenizer and an input


def _calls(**options: Any) -> Use:
    return lambda tokenizer, batch: tokenizer(batch, **options)


def _pairs(**options: Any) -> Use:
    return lambda tokenizer, batch: tokenizer(batch, batch[::-1], **options)


def _masked(tokenizer: Any, features: Any) -> Any:
    set_seed(0)
    return DataCollatorForLanguageModeling(tokenizer)(features)


_WINDOWS = {"truncation": True, "max_length": 64, "stride": 8, "return_overflowing_tokens": True}
# Rows, bases in each, and the call.
TEXT_USES: dict[str, tuple[int | None, int, Use]] = {
    '256 x 1 kb, padded, "np"': (256, 1000, _calls(padding=True, return_tensors="np")),
    '256 x 4 kb, truncated to 128, "pt"': (256, 4000, _calls(truncation=True, max_length=128, **PADDED)),
    '256 pairs of 1 kb, "pt"': (256, 1000, _pairs(add_special_tokens=False, **PADDED)),
    '256 x 1 kb, offsets, "pt"': (256, 1000, _calls(return_offsets_mapping=True, **PADDED)),
    '256 x 1 kb, overflow windows, "pt"': (256, 1000, _calls(**_WINDOWS, **PADDED)),
    "100,000 x 20 bp, lists": (100_000, 20, _calls()),
    '100,000 x 20 bp, "pt"': (100_000, 20, _calls(**PADDED)),
    'One 300 bp string, padded to 512, "pt"': (
        None,
        300,
        _calls(padding="max_length", max_length=512, return_tensors="pt"),
    ),
    "One 20 bp string": (None, 20, _calls()),
    'One 20 bp string, "pt"': (None, 20, _calls(return_tensors="pt")),
    "One 20 bp string, offsets": (None, 20, _calls(return_offsets_mapping=True)),
    "2 x 20 bp, padded": (2, 20, _calls(padding=True)),
    "One pair of 20 bp": (None, 20, _pairs(add_special_tokens=False)),
    "`encode`, 300 bp": (None, 300, lambda tokenizer, text: tokenizer.encode(text)),
    "`tokenize`, 300 bp": (None, 300, lambda tokenizer, text: tokenizer.tokenize(text)),
    "`word_ids`, 300 bp": (None, 300, lambda tokenizer, text: tokenizer(text).word_ids()),
    "In Rust: non-ASCII, 300 bp": (None, 300, lambda tokenizer, text: tokenizer(text + "é")),
    "In Rust: non-ASCII, 256 x 1 kb": (
        256,
        1000,
        lambda tokenizer, batch: tokenizer([text + "é" for text in batch]),
    ),
    "In Rust: `is_split_into_words`, 2 x 20 bp": (2, 20, _calls(is_split_into_words=True)),
}
# The same over what a call has given: rows, how to arrange the result, and the call.
ID_USES: dict[str, tuple[int, Callable[[Any], Any], Use]] = {
    "`DataCollatorWithPadding`, 64 x 1 kb": (
        64,
        list,
        lambda tokenizer, rows: DataCollatorWithPadding(tokenizer)(rows),
    ),
    "Masked-LM collator, 64 x 1 kb": (64, list, _masked),
    "`batch_decode`, 256 x 1 kb": (
        256,
        lambda rows: [row["input_ids"] for row in rows],
        lambda t, ids: t.batch_decode(ids),
    ),
    "`decode`, 1 kb": (1, lambda rows: rows[0]["input_ids"], lambda tokenizer, ids: tokenizer.decode(ids)),
    "`decode`, one id": (
        1,
        lambda rows: rows[0]["input_ids"][:1],
        lambda tokenizer, ids: tokenizer.decode(ids),
    ),
}


def _ratio(name: str, use: Use, draw: Draw, label: str) -> str:
    ours, stock = pair_of(name)
    if not stock.is_fast and any(word in label for word in ("offsets", "overflow", "word_ids")):
        stock = rust_form(ours)  # the Python class cannot do these
    mine, theirs = race(functools.partial(use, ours), functools.partial(use, stock), draw)
    return times(theirs / mine)


def _uses() -> Iterator[list[str]]:
    for label, (count, length, use) in TEXT_USES.items():
        yield [
            label,
            *(_ratio(name, use, rows_from(genome("human")[10_000:], count, length), label) for name in KINDS),
        ]
    for label, (count, arrange, use) in ID_USES.items():
        texts = rows_from(genome("ecoli"), count, 1000)

        def encoded(name: str, seed: int, texts: Draw = texts, arrange: Any = arrange) -> Any:
            return arrange([dict(pair_of(name)[0](text[: 1000 - i])) for i, text in enumerate(texts(seed))])

        yield [label, *(_ratio(name, use, functools.partial(encoded, name), label) for name in KINDS)]


def _extras() -> Iterator[list[str]]:
    draw = rows_from(genome("ecoli"), 1024, 1000)
    for label, base, extra in (
        ('Offsets, "pt"', PADDED, "return_offsets_mapping"),
        ("Offsets, lists", {}, "return_offsets_mapping"),
        ("`reverse_complement`", PADDED, "reverse_complement"),
        ("`return_base_to_token`", PADDED, "return_base_to_token"),
        ("`return_soft_mask`", PADDED, "return_soft_mask"),
    ):
        cells = [label]
        for tokenizer in (pair_of(name)[0] for name in KINDS):
            plain, more = (
                functools.partial(tokenizer, **base),
                functools.partial(tokenizer, **base, **{extra: True}),
            )
            require_equal(
                more(draw(0))["input_ids"],
                pair_of(KINDS[len(cells) - 1])[1](_as_read(draw(0), extra), **base)["input_ids"],
            )
            cells.append(times(seconds(more, draw) / seconds(plain, draw)))
        yield cells


def _raw_sequence() -> Iterator[list[str]]:
    """On the input that needs it, over the plain tokenizer on that input made ready."""
    masked, clean = rows_from(genome("soft-masked"), 1024, 1000), rows_from(genome("ecoli"), 1024, 1000)
    codons = rows_from(genome("ecoli"), 1024, 999)
    cases = [(name, {}, masked, lambda seed: [row.upper() for row in masked(seed)]) for name in KINDS]
    cases += [
        ("dnabert1-6mer", {}, clean, spaced(clean, 6, 1)),
        ("mistral-codon", {"kmers": "adjacent"}, codons, spaced(codons, 3, 3)),
    ]
    for name, options, raw, ready in cases:
        tokenizer = DNATokenizerFast.from_pretrained(
            folder(name), model_max_length=10**30, raw_sequence=True, **options
        )
        plain, stock = pair_of(name)
        require_equal(tokenizer(raw(0), **PADDED), stock(ready(0), **PADDED))
        calls = [(functools.partial(t, **PADDED), draw) for t, draw in ((tokenizer, raw), (plain, ready))]
        yield [name, f"{statistics.median(seconds(*calls[0]) / seconds(*calls[1]) for _ in range(5)):.2f}x"]


def _as_read(batch: list[str], option: str) -> list[str]:
    return (
        [text[::-1].translate(str.maketrans("ACGT", "TGCA")) for text in batch]
        if option == "reverse_complement"
        else batch
    )


def main() -> None:
    table("Other calls: times the stock tokenizer", ["Call", *KINDS], _uses())
    table("Time with an option over time without, on 1,024 x 1 kb", ["Option", *KINDS], _extras())
    table(
        "Time with `raw_sequence=True`, over time on input prepared beforehand",
        ["Tokenizer", "Ratio"],
        _raw_sequence(),
    )


def _shapes(mask: str) -> dict[str, tuple[Draw, dict[str, Any]]]:
    clean, one = rows_from(genome("ecoli"), 1024, 1000), {"return_tensors": "pt"}
    reads, centromere = records("nanopore_long.fq.gz"), records(CENTROMERE)[0]
    return {
        "Clean, 1,024 x 1 kb": (clean, PADDED),
        "Soft-masked, 1,024 x 1 kb": (rows_from(genome("soft-masked"), 1024, 1000), PADDED),
        "Soft-masked, 1 Mbp": (rows_from(genome("soft-masked"), None, 1_000_000), one),
        "A mask token in each row": (
            lambda seed: [row[:500] + mask + row[500:] for row in clean(seed)],
            PADDED,
        ),
        "Nanopore reads, cut at 8,192 tokens": (
            lambda seed: [read[seed:] for read in reads],
            {"truncation": True, "max_length": 8192} | PADDED,
        ),
        "Nanopore reads, ragged": (lambda seed: [read[seed:] for read in reads], {"return_tensors": "np"}),
        "Centromere, 4.2 Mbp": (lambda seed: centromere[seed:], one),
        "Poly-A, 1 Mbp": (lambda seed: "CG" + "A" * (1_000_000 + seed), one),
        "Illumina, 10,000 x 150 bp": (
            rows_from("".join(records("illumina_150bp.fq.gz")), 10_000, 150),
            PADDED,
        ),
    }


def shapes() -> None:
    def cell(name: str, draw: Draw, options: dict[str, Any]) -> str:
        ours, stock = race_call(name, draw, **options)
        return f"{bases(draw(0)) / ours / 1e6:,.0f} ({times(stock / ours)})"

    def row(label: str) -> list[str]:
        return [label, *(cell(name, *_shapes(pair_of(name)[0].mask_token)[label]) for name in KINDS)]

    table("Shapes of input: Mbp/s, and times the stock tokenizer", ["Input", *KINDS], map(row, _shapes("")))
    rows = rows_from(genome("ecoli"), 256, 999)
    cuts = {"dnabert1-6mer": spaced(rows, 6, 1), "mistral-codon": spaced(rows, 3, 3)}
    table(
        "Spaced k-mers of 256 x 1 kb: MB/s, and times the stock tokenizer",
        ["Tokenizer", 'Padded "pt"'],
        ([name, cell(name, draw, PADDED)] for name, draw in cuts.items()),
    )
