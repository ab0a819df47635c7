"""The CUDA engine gives the results of the CPU engine: on each GPU present, and always under emulation."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok import DNATokenizerFast
from hf_dnatok.engines import devices
from hf_dnatok.engines.base import Geometry
from tests.checkpoints import OWN, dna
from tests.classes import LCATokenizer
from tests.equivalence import any_texts, long_texts, on_kernels, outcome, rows_of
from tests.kernels.text_models import STYLES, random_text, text_tokenizer

EVERYTHING = {
    "padding": True,
    "return_tensors": "pt",
    "return_token_type_ids": True,
    "return_special_tokens_mask": True,
    "return_offsets_mapping": True,
    "return_length": True,
    "return_base_to_token": True,
    "return_soft_mask": True,
}


@pytest.fixture(params=["emulated", *range(devices.gpu_count())], ids=str)
def gpu(request, monkeypatch):
    """Return an engine, its device's name, and a list that collects the kernels that it launches."""
    if request.param == "emulated":
        request.getfixturevalue("machine")
    device = "cuda:1" if request.param == "emulated" else f"cuda:{request.param}"
    engine, launched = devices.engine_on(device), []
    bind = engine.bind
    monkeypatch.setattr(
        engine,
        "bind",
        lambda kernel, *args, **kw: launched.append(kernel.__name__) or bind(kernel, *args, **kw),
    )
    return SimpleNamespace(engine=engine, device=device, launched=launched)


@pytest.mark.parametrize("name", OWN)
def test_long_rows(name, gpu, load):
    tok, batch = load(name, device=gpu.device, gpu_threshold=0, validate=True), long_texts(40_000)
    with on_kernels(tok):
        found = tok.encode_flat(batch, return_tensors="pt")
    assert rows_of(found) == rows_of(load(name).encode_flat(batch))
    assert "lay_out" in gpu.launched
    assert not tok.explain().faults


@pytest.mark.parametrize("name", [name for name in OWN if name != "bytes"])
def test_calls(name, gpu, load, monkeypatch):
    tok, host = load(name, device=gpu.device, gpu_threshold=0), load(name)
    assert "Rust" not in tok.explain().kernel
    choices = {
        "truncation": st.booleans(),
        "max_length": st.integers(4, 60),
        "reverse_complement": st.booleans(),
        "padding_side": st.sampled_from(["left", "right"]),
        "return_overflowing_tokens": st.booleans(),
    }

    @settings(max_examples=15)
    @given(
        st.lists(any_texts, min_size=1, max_size=4),
        st.fixed_dictionaries(choices),
        st.integers(1, 90),
        st.booleans(),
    )
    def check(batch, options, chunk, everything):
        monkeypatch.setattr(gpu.engine, "geometry", Geometry(chunk, 3, 2, 50))
        options |= EVERYTHING if everything else {"padding": True, "return_tensors": "pt"}
        batch = [*batch, dna(700)]
        gpu.launched.clear()
        found = outcome(tok, batch, **options)
        assert "lay_out" in gpu.launched
        assert isinstance(found, list)
        assert found == outcome(host, batch, **options)

    check()
    assert not tok.explain().faults


@pytest.mark.parametrize("name", STYLES)
def test_text_vocabularies(name, gpu, monkeypatch):
    stock = text_tokenizer(name)
    tok = DNATokenizerFast.from_tokenizer(stock, device=gpu.device, gpu_threshold=0)
    for chunk in (7, 480):
        monkeypatch.setattr(gpu.engine, "geometry", Geometry(chunk, 3, 2, 50))
        batch = [random_text(seed, 20 * seed) for seed in range(12)] + [
            f"a {dna(3000)}.",
            "e\u0301",
            "x\u0301",
        ]
        options = {"padding": True, "return_tensors": "pt", "return_offsets_mapping": True}
        assert outcome(tok, batch, **options) == outcome(stock, batch, **options)
    assert {"encode_text", "write_spans"} <= set(gpu.launched)
    assert (tok.explain().rust_rows, tok.explain().faults) == (2 * (name == "qwen"), [])


@pytest.mark.parametrize("name", ["bpe", "hyena", "byte-level"])
def test_bytes_on_the_device_stay_there(name, gpu, load):
    tok, rows = load(name), [dna(9000), "", "ACé", "AC[MASK]"]
    bounds = np.cumsum([0, *(len(row.encode()) for row in rows)])
    with gpu.engine.session():
        data, offsets = map(gpu.engine.upload, (np.frombuffer("".join(rows).encode(), np.uint8), bounds))
    for reverse in (False, True):
        found = tok.encode_flat(data, offsets=offsets, reverse_complement=reverse)
        assert type(found.ids) is type(found.row_offsets) is type(data)
        assert rows_of(found) == tok(rows, reverse_complement=reverse)["input_ids"]
    on_device, on_host = (
        tok.encode_windows(data, 100, stride=7),
        tok.encode_windows("".join(rows), 100, stride=7),
    )
    assert all(map(np.array_equal, on_device, on_host))


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena"])
def test_text_at_any_address_and_stride(name, gpu, load):
    """Wide loads must not depend on alignment, nor reach beyond either end."""
    tok, data = load(name), np.frombuffer(dna(1100).encode(), np.uint8)
    with gpu.engine.session():
        resident = gpu.engine.upload(data)
    for part in [*(slice(i, -1 - 3 * i) for i in range(9)), slice(3, 9), slice(0, 0), slice(None, None, 2)]:
        assert rows_of(tok.encode_flat(resident[part])) == [tok.encode(data[part].tobytes().decode())]
    assert "lay_out" in gpu.launched


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena"])
def test_positions_beyond_32_bits(name, gpu, load):
    tok, text, start = load(name), dna(1500) + "N" + dna(900), 2**32 - 700
    with gpu.engine.session():
        resident = gpu.engine.empty(start + len(text), np.uint8)
        resident[start:] = gpu.engine.upload(np.frombuffer(text.encode(), np.uint8))
    assert rows_of(tok.encode_flat(resident, offsets=[start, start + len(text)])) == [tok.encode(text)]
    assert "lay_out" in gpu.launched


@pytest.mark.parametrize("name", ["bpe", "hyena"])
@pytest.mark.parametrize("rows", [[], [""], ["", ""], ["é"], ["é", "ACGT"], ["ACGT"] * 700])
def test_little_or_nothing(name, rows, gpu, load):
    tok, host = load(name, device=gpu.device, gpu_threshold=0), load(name)
    found = tok.encode_flat(rows, False, return_tensors="pt")
    assert str(found.ids.device) == str(found.row_offsets.device) == gpu.device
    assert rows_of(found) == rows_of(host.encode_flat(rows, False))
    assert outcome(tok, rows, **EVERYTHING) == outcome(host, rows, **EVERYTHING)
    assert not tok.explain().faults


@pytest.mark.parametrize("threshold", [0, 1 << 20])
def test_on_a_busy_side_stream(threshold, gpu, load):
    """Each batch is still being written when the next call takes its scratch."""
    torch = pytest.importorskip("torch")
    tok, host = load("bpe", device=gpu.device, gpu_threshold=threshold), load("bpe")
    batches = [[dna(20_000 + size), dna(size)] for size in range(100, 900, 100)]
    with torch.cuda.device(gpu.device), torch.cuda.stream(torch.cuda.Stream()):
        found = [tok(batch, padding=True, return_tensors="pt")["input_ids"] + 1 for batch in batches]
        assert [(ids - 1).tolist() for ids in found] == [host(b, padding=True)["input_ids"] for b in batches]
    assert not tok.explain().faults


@pytest.mark.parametrize("name", ["carbon", "carbon-x"])
def test_text_with_regions_of_dna(name, gpu, load):
    rows = ["<sp><dna>GATTACAggc</dna> é", f"<dna>{dna(3001)}N</dna>" + "The gene's " * 200, "a<dna>ßA", ""]
    tok, host = load(name, device=gpu.device), load(name)
    for options in ({"padding": True, "return_tensors": "pt"}, EVERYTHING | {"return_token_mask": True}):
        assert outcome(tok, rows, **options) == outcome(host, rows, **options)
    assert {"look_up_chunks", "encode_text", "place_tokens"} <= set(gpu.launched)
    assert not tok.explain().faults


@pytest.mark.parametrize("shift", [1, 2, 7])
def test_kmers_at_a_shift(shift, gpu):
    host, rows = DNATokenizerFast.from_tokenizer(LCATokenizer(6, shift)), long_texts(2001)
    tok = DNATokenizerFast.from_tokenizer(host, device=gpu.device, gpu_threshold=0)
    assert outcome(tok, rows, **EVERYTHING) == outcome(host, rows, **EVERYTHING)
    assert "lay_out" in gpu.launched and not tok.explain().faults
