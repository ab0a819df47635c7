"""Carbon, ProkBERT and the protein vocabularies, beside Nucleotide Transformer and their references."""

import functools
import random
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from typing import Any

from hf_dnatok import DNATokenizerFast
from hf_dnatok.core import drivers
from hf_dnatok.core.vocabulary import AMINO_ACIDS
from hf_dnatok.hf.calls import call_request, text_encoder
from scripts.bench.common import (
    PADDED,
    SHARED,
    Draw,
    genome,
    pair_of,
    race,
    require_equal,
    rows_from,
    rust_form,
    seconds,
    table,
    times,
)

MORE = SHARED / "more-models"
SPECIES = ("fungi", "plant", "protozoa", "invertebrate", "vertebrate_mammalian", "vertebrate_other")


@functools.cache
def load(name: str) -> DNATokenizerFast:
    if not name.startswith("carbon"):
        return DNATokenizerFast.from_pretrained(MORE / name, pad_token="[PAD]" if "prok" in name else "<pad>")
    with tempfile.TemporaryDirectory() as folder:
        for file in [*(MORE / name).glob("*.json"), MORE / "qwen3/tokenizer.json"]:
            shutil.copy(file, folder)
        return DNATokenizerFast.from_pretrained(folder)


def written(form: str, draw: Draw) -> Draw:
    """Put each row in `form`, with one of several species."""

    def rows(seed: int) -> list[str]:
        species = random.Random(seed)
        return [form.format(row, species=species.choice(SPECIES)) for row in draw(seed)]

    return rows


def in_reference(tok: DNATokenizerFast, rows: list[str], **options: Any) -> Any:
    """Call the stock tokenizer or, for a class with a rule of its own, that rule in plain Python."""
    if not (reference := text_encoder(tok).reference).reader:
        return stock_of(tok)(rows, **options)
    return drivers.in_rust(reference, tuple(rows), call_request(tok, len(rows), **options), "cpu").data


stock_of = functools.cache(rust_form)


def beside_nt() -> Iterator[list[str]]:
    nt, bare = pair_of("nt-v2")[0], rows_from(genome("ecoli"), 1024, 1000)
    for name, form in [
        ("carbon", "<dna>{}</dna>"),
        ("carbon", "<{species}_species><dna>{}</dna>"),
        ("carbon-x", "<{species}_species><dna>{}</dna>"),
        ("carbon-x", "{}"),
    ]:
        tok, draw = load(name), written(form, bare)
        expected = in_reference(tok, draw(0))["input_ids"]
        require_equal(tok.encode_flat(draw(0)).ids, [id for row in expected for id in row])
        rounds = [(seconds(tok.encode_flat, draw), seconds(nt.encode_flat, bare)) for _ in range(5)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        yield [
            f"{name}, `{form.format('...', species='fungi')}`",
            f"{1.024 / ours:,.0f}",
            f"{ours / theirs:.2f}",
        ]


def beside_references() -> Iterator[list[str]]:
    protein = "".join(random.Random(0).choices(AMINO_ACIDS, k=200_000))
    for name, source, form in [
        ("carbon", genome("soft-masked"), "<{species}_species><dna>{}</dna>"),
        ("prokbert-k6s1", genome("ecoli"), "{}"),
        ("prokbert-k6s2", genome("ecoli"), "{}"),
        ("glm2", genome("ecoli").lower(), "<+>{}"),
        ("ankh-shape", protein, "{}"),
        ("prott5-shape", " ".join(protein), "{}"),
    ]:
        tok, ratios = load(name), []
        for count, length, more in ((256, 1000, PADDED), (1, 300, {})):
            calls = (functools.partial(call, **more) for call in (tok, functools.partial(in_reference, tok)))
            ours, theirs = race(*calls, written(form, rows_from(source, count, length)))
            ratios.append(times(theirs / ours))
        if tok.explain().rust_rows:
            raise SystemExit(f"rows went to Rust:\n{tok.explain()}")
        yield [name, *ratios]


def main() -> None:
    table("`encode_flat` on 1,024 x 1 kb", ["Rows", "Mbp/s", "Time, in that of nt-v2"], beside_nt())
    table(
        "Times the reference", ["Model", '256 x 1,000, padded, "pt"', "One row of 300"], beside_references()
    )
