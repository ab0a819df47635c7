"""Every checkpoint gives the ids of Rust, on the kernels, however the work is cut up."""

import functools
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, EsmTokenizer

from hf_dnatok.engines.base import GPU_GEOMETRY
from hf_dnatok.engines.cpu import CPU, GEOMETRY
from hf_dnatok.hf.python_classes import FAMILY_KEY
from tests.equivalence import any_texts, long_texts, on_kernels, outcome, rows_of, rust_form, texts
from tests.shared import SHARED, needs_shared

geometries = st.tuples(st.integers(1, 70), st.integers(0, 20), st.integers(1, 3), st.integers(1, 40))


def stays_on_kernels(name):
    """A few families leave control characters and stray brackets to Rust."""
    return not name.startswith(("dnabert1", "spaced", "aido", "rna"))


def test_any_text_at_any_chunk_size(name, load, chunking):
    tok = load(name)
    stock = rust_form(tok)
    tok.explain()

    @given(st.lists(any_texts, min_size=1, max_size=5), geometries)
    def check(batch, geometry):
        chunking(*geometry)
        assert rows_of(tok.encode_flat(batch)) == stock(batch)["input_ids"]
        assert tok(batch[0]) == stock(batch[0])
        assert tok.tokenize(batch[0]) == stock.tokenize(batch[0])
        assert tok(batch, return_offsets_mapping=True) == stock(batch, return_offsets_mapping=True)

    check()
    assert tok.explain().kernel_rows > 30


def test_odd_ascii_stays_on_the_kernels(name, load, device):
    tok = load(name, device=device)
    stock = rust_form(tok)

    @given(st.lists(texts, min_size=1, max_size=5))
    def check(batch):
        if not stays_on_kernels(name):
            batch = [text.replace("\x1c", "").replace("[", "") for text in batch]
        with on_kernels(tok):
            found = tok.encode_flat(batch, return_tensors=None if device == "cpu" else "pt")
        assert rows_of(found) == stock(batch)["input_ids"]

    check()


@pytest.mark.parametrize("geometry", [GEOMETRY, GPU_GEOMETRY], ids=["cpu", "gpu"])
def test_long_rows_with_each_engines_chunks(name, load, geometry, device, monkeypatch):
    monkeypatch.setattr(CPU, "geometry", geometry)
    tok = load(name, device=device)
    batch = long_texts(48_000)
    with on_kernels(tok):
        found = tok.encode_flat(batch, return_tensors=None if device == "cpu" else "pt")
    assert rows_of(found) == rust_form(tok)(batch)["input_ids"]


def test_truncation_stops_early_with_the_same_ids(name, load, device):
    tok = load(name, device=device)
    stock = rust_form(tok)
    batch = [
        *long_texts(6000),
        " " * 3000 + "ACGT",
        "AC" + " " * 3000 + "[MASK]",
        *("ACGTA" * n + "é" * 900 for n in range(30)),
    ]
    for max_length in (3, 20, 300):
        options = {"truncation": True, "max_length": max_length}
        if tok.pad_token and device != "cpu":
            options |= {"padding": True, "return_tensors": "pt"}
        for texts_at_once in (batch, *batch):
            assert outcome(tok, texts_at_once, **options) == outcome(stock, texts_at_once, **options)
    assert tok.explain().kernel_rows >= 9


@pytest.mark.parametrize("name", ["kmers", "rna", pytest.param("nt-v2", marks=needs_shared)])
def test_rust_form_of_longest_match_equals_the_python_class(name, load, folder_of):
    tok = load(name)
    roles = {f"{role}_token": getattr(tok, f"{role}_token") for role in ("unk", "cls", "pad", "mask")}
    original = EsmTokenizer(f"{folder_of(name)}/vocab.txt", eos_token=None, **roles)
    typos = st.sampled_from(
        ["[MAxSK]", "[MA SK]", "[UANK]", "[C\nLS]", "[MA", "[PAAD]", "[UNUSED1]", "[UxNUSED1]"]
    )

    @given(st.lists(any_texts | typos, max_size=4).map("".join))
    def check(text):
        assert tok.encode(text, add_special_tokens=False) == original.encode(text, add_special_tokens=False)

    check()
    assert tok.explain().kernel_rows


@needs_shared
@pytest.mark.parametrize("name", sorted(path.stem for path in SHARED.glob("expected/*.jsonl")))
def test_recorded_outputs_of_custom_code(name, load):
    tok = load(name)
    for line in (SHARED / "expected" / f"{name}.jsonl").read_text().splitlines():
        call = json.loads(line)
        assert dict(tok(call["text"], **call["kwargs"])) == call["output"]
    assert tok.explain().kernel_rows > 5 * tok.explain().rust_rows


@functools.cache
def genome_rows(path):
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    if ".fq" in path.name:
        return lines[1::4]
    return [line.partition(",")[0] for line in lines[1:]] if ".csv" in path.name else ["".join(lines[1:])]


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("name", ["dnabert2", "gena-lm", "nt-v2", "plantcaduceus", "hyenadna"])
def test_all_genomes(name, load, device):
    tok = load(name, device=device)
    rust = rust_form(tok).backend_tokenizer
    for path in sorted(SHARED.glob("genomes/*.gz")):
        rows = genome_rows(path)
        with on_kernels(tok):
            found = tok.encode_flat(rows, return_tensors=None if device == "cpu" else "pt")
        assert rows_of(found) == [encoding.ids for encoding in rust.encode_batch_fast(rows)], path.name


def test_same_as_auto_tokenizer(name, load, folder_of):
    tok = load(name)
    if tok.init_kwargs.get(FAMILY_KEY) not in (None, "EsmTokenizer"):
        pytest.skip("its own tokenizer is custom code")
    stock = AutoTokenizer.from_pretrained(folder_of(name), trust_remote_code=False)
    batch = [*long_texts(300), "", f"ACGTAC{stock.mask_token or ''}GTACGT"]
    with on_kernels(tok):
        assert tok(batch, padding=True) == stock(batch, padding=True)
    ids = stock(batch)["input_ids"]
    for skip in (False, True):
        assert tok.batch_decode(ids, skip_special_tokens=skip) == stock.batch_decode(
            ids, skip_special_tokens=skip
        )
    assert (len(tok), tok.vocab_size, tok.get_vocab()) == (len(stock), stock.vocab_size, stock.get_vocab())
    assert (tok.special_tokens_map, tok.model_max_length) == (
        stock.special_tokens_map,
        stock.model_max_length,
    )
