"""Text that the k-mer lookup handles besides clean DNA: stray tokens, soft-masked runs and spaced k-mers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken

from hf_dnatok.engines.cpu import CpuEngine
from hf_dnatok.passes import small_batch
from tests.checkpoints import dna
from tests.equivalence import on_kernels, rust_form, texts

BASES = dna(6000)
stretches = st.builds(lambda start, size: BASES[start:][:size], st.integers(0, 5000), st.integers(0, 700))


def spaced(text, k):
    return " ".join(text[i : i + k] for i in range(0, len(text), k))


@pytest.fixture
def launched(monkeypatch):
    """Collect the names of launched kernels. The small-batch path has no lookup, so it is turned off."""
    names, launch = [], CpuEngine.launch
    monkeypatch.setattr(small_batch, "MAX_ROWS", 0)
    monkeypatch.setattr(
        CpuEngine,
        "launch",
        lambda self, kernel, *rest: names.append(kernel.__name__) or launch(self, kernel, *rest),
    )
    return names


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("kmers", BASES[:501] + "<mask>" + BASES[:400] + "N" + BASES[:99]),
        ("kmers", BASES[:302] + BASES[:400].lower() + BASES[:200] + "acgtn" * 50),
        ("blocks", BASES[:500] + "<mask>" + BASES[:402]),
        ("blocks", BASES[:301] + BASES[:400].lower() + "N" + BASES[:202] + "n" * 90 + BASES[:7]),
        ("blocks", (BASES[:1001] + BASES[:702].lower()) * 30),
        ("hyena", BASES[:500] + "[MASK]" + BASES[:400]),
        ("caduceus-like", BASES[:500].lower() + "N[MASK]" + BASES[:400]),
        ("spaced-kmers", spaced(BASES[:300], 3) + " [MASK] " + spaced(BASES[:300], 3)),
        ("codons", spaced(dna(60_000), 3)),
        ("spaced-letters", spaced(BASES[:300], 1)),
    ],
    ids=lambda value: value[:14],
)
def test_these_need_no_automaton(name, text, load, launched):
    tok = load(name)
    tok(["ACGT"]), tok.explain(), launched.clear()
    with on_kernels(tok):
        found = tok([text] * 3, return_offsets_mapping=True)
    assert found == rust_form(tok)([text] * 3, return_offsets_mapping=True)
    assert "look_up_chunks" in launched
    assert "encode_chunks" not in launched


@pytest.mark.parametrize(
    ("name", "k"),
    [
        ("kmers", 0),
        ("blocks", 0),
        ("hyena", 0),
        ("bases", 0),
        ("rna", 0),
        ("kmers-with-n", 0),
        ("codons", 3),
        ("spaced-kmers", 3),
        ("spaced-letters", 1),
    ],
)
def test_clean_stretches_between_anything(name, k, load, launched, chunking):
    tok = load(name)
    stock, clean = rust_form(tok), stretches.map(lambda text: spaced(text, k) if k else text)

    @settings(max_examples=2 * settings().max_examples)
    @given(
        st.lists(
            st.lists(clean | clean.map(str.lower) | texts, max_size=6).map("".join), min_size=1, max_size=4
        ),
        st.sampled_from([15360, 15360, 97, 8]),
        st.sampled_from([{}, {"truncation": True, "max_length": 40}]),
    )
    def check(batch, chunk, options):
        chunking(chunk, 6, 1, 64)
        options = options | {"return_offsets_mapping": True}
        assert tok(batch, **options) == stock(batch, **options)

    check()
    assert tok.explain().kernel.endswith("lookup")
    assert tok.explain().kernel_rows > 60


@pytest.mark.parametrize("name", ["hyena", "bytes"])
def test_spaces_that_a_token_strips_from_just_past_the_cut(name, load, launched):
    tok = load(name)
    tok.add_tokens([AddedToken("<x>", lstrip=True)])
    batch = ["A" + " " * spaces + "<x>" + "A" * 99 for spaces in range(60)] + [BASES]
    assert tok(batch, truncation=True, max_length=8) == rust_form(tok)(batch, truncation=True, max_length=8)
    assert tok.explain().kernel_rows


def test_offsets_of_overlapping_kmers_that_have_no_lookup(load):
    tok = load("spaced-kmers", raw_sequence=True)
    tok.add_tokens(["AAAAAAAA"])
    for rows in (1, 100):
        with on_kernels(tok):
            found = tok(["ACGTA"] * rows, add_special_tokens=False, return_offsets_mapping=True)
        assert found["offset_mapping"] == [[(0, 3), (1, 4), (2, 5)]] * rows
    assert "automaton" in tok.explain().kernel
