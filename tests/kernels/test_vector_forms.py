"""The kernels' scalar and vector forms both give Rust's tokens, whichever of them this machine would take."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok import DNATokenizerFast
from hf_dnatok.engines import cpu
from hf_dnatok.engines.vectors import has_vectors
from hf_dnatok.passes import small_batch
from tests.checkpoints import SPECIAL, dna, from_merges, kmers, spaced
from tests.equivalence import long_texts, on_kernels, outcome, rust_form, texts

BASES = dna(40_000)
stretches = st.builds(lambda start, size: BASES[start:][:size], st.integers(0, 30_000), st.integers(0, 1500))
rows = st.lists(stretches | stretches.map(str.lower) | texts, max_size=5).map("".join)
rebuilder_of = functools.cache(cpu.cpu_rebuilder)


@pytest.fixture(params=[False, True], ids=["scalar", "vector"], autouse=True)
def form(request, monkeypatch):
    """Launch every kernel in one form. The driver for small batches launches none, so it is turned off."""
    monkeypatch.setattr(small_batch, "MAX_ROWS", 0)
    if request.param != has_vectors():
        monkeypatch.setattr(
            cpu, "_driver", functools.partial(cpu._driver, rebuilder=rebuilder_of(request.param))
        )


def assert_like_stock(tok, stock, batch, **options):
    for more in ({}, {"return_offsets_mapping": True}):
        assert outcome(tok, batch, **options, **more) == outcome(stock, batch, **options, **more)


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "bpe-prefix", "kmers", "blocks", "codons"])
def test_any_rows_in_any_chunks(name, load, chunking):
    tok = load(name)
    stock = rust_form(tok)

    @given(
        st.lists(rows, min_size=1, max_size=5),
        st.sampled_from([15360, 15360, 1000, 97]),
        st.sampled_from([{}, {"padding": True}, {"truncation": True, "max_length": 40}]),
    )
    def check(batch, chunk, options):
        chunking(chunk, 12, 1, 200)
        assert_like_stock(tok, stock, batch, **options)

    with on_kernels(tok):
        assert_like_stock(tok, stock, long_texts(20_000))
    before = tok.explain().kernel_rows
    check()
    assert tok.explain().kernel_rows > before + settings().max_examples


@pytest.mark.parametrize("name", ["bpe", "kmers"])
def test_rows_of_every_length_around_a_vector_and_a_tile(name, load):
    tok = load(name)
    with on_kernels(tok):
        assert_like_stock(tok, rust_form(tok), [BASES[size : 2 * size] for size in range(300)])
        for size in (254, 255, 256, 511, 512, 1023, 1024, 1535, 1536, 2047, 2048):
            assert_like_stock(tok, rust_form(tok), [BASES[:size]])


def test_tokens_whose_lengths_do_not_fit_in_a_byte():
    runs = ["A" * 2**power for power in range(9)]
    merges = [*zip(runs, runs, strict=True), (runs[7], runs[6]), (runs[7] + runs[6], runs[5])]
    tok = DNATokenizerFast(tokenizer_object=from_merges(merges).backend_tokenizer)
    sizes = itertools.product(range(0, 70, 7), (63, 64, 127, 128, 192, 224, 256, 512, 700))
    with on_kernels(tok):
        assert_like_stock(
            tok, rust_form(tok), ["C" * shift + "A" * size + "CG" * 40 for shift, size in sizes]
        )
    assert "automaton" in tok.explain().kernel


@pytest.mark.parametrize("k", [2, 3, 5, 6, 7])
@pytest.mark.parametrize("kind", ["spaced", "adjacent", "overlapping"])
def test_kmers_of_each_size_with_a_stray_at_each_place(k, kind):
    options = {} if kind == "spaced" else {"raw_sequence": True, "kmers": kind}
    backend = spaced(kmers(k)).backend_tokenizer
    tok = DNATokenizerFast(tokenizer_object=backend, unk_token=SPECIAL[0], validate=True, **options)
    clean = " ".join(BASES[i : i + k] for i in range(0, 40 * k, k)) if kind == "spaced" else BASES[:160]
    batch = [clean[:at] + stray + clean[at + 1 :] for at in range(80) for stray in "NA "]
    with on_kernels(tok):
        found = tok([clean, *batch], add_special_tokens=False)["input_ids"]
    words = (
        clean.split()
        if kind == "spaced"
        else [clean[i : i + k] for i in range(0, 161 - k, k if kind == "adjacent" else 1)]
    )
    assert np.array_equal(found[0][: len(words)], tok.convert_tokens_to_ids(words))
    assert tok.explain().kernel.endswith(f"{k}-mer lookup")
