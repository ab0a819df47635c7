"""How many uploads and waits a call makes on a GPU."""

import random

import numpy as np
import pytest

from hf_dnatok.engines import devices
from hf_dnatok.kernels.chunk import CHUNK_FIELDS, PENDING
from tests.checkpoints import dna
from tests.equivalence import on_kernels, outcome

PADDED = {"padding": True, "return_tensors": "pt"}
KINDS = ["bpe", "kmers", "hyena"]


def with_gaps(text, seed):
    pick = random.Random(seed)
    for _ in range(3):
        start, size = pick.randrange(len(text)), pick.choice([1, 2, 11, 100, 700])
        text = text[:start] + "N" * size + text[start + size :]
    return text


def rows(count, length):
    bases = dna(count * length)
    return [bases[row * length :][: length - row] for row in range(count)]


def trips(machine, tok, host, batch, **options):
    """Check the result of a call, and return its (uploads, waits)."""
    with on_kernels(tok):
        machine.reset()
        result = tok(batch, **PADDED, **options)
        counts = machine.uploads, machine.waits
        assert not machine.operations
    assert outcome(lambda: result) == outcome(host, batch, **PADDED, **options)
    return counts


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("options", [{}, {"truncation": True, "max_length": 128}, {"padding_side": "left"}])
def test_two_uploads_and_one_wait(name, options, machine, on_gpu, load):
    tok, host = on_gpu(name), load(name)
    for clean in (rows(8, 100), rows(40, 4000), rows(2, 100_000)):
        for batch in (clean, [with_gaps(row, seed) for seed, row in enumerate(clean)]):
            assert trips(machine, tok, host, batch, **options) == (2, 1)


@pytest.mark.parametrize("name", KINDS)
def test_a_small_batch_is_one_copy_and_no_wait(name, machine, load):
    tok, host = load(name, device="cuda", gpu_threshold=1 << 20), load(name)
    tok.explain()
    for batch in (rows(4, 50), rows(250, 4000)):
        trips(machine, tok, host, batch)
        assert trips(machine, tok, host, batch, return_length=True, return_offsets_mapping=True) == (1, 0)
        assert not machine.launched
    trips(machine, tok, host, rows(280, 4000))
    assert "lay_out" in machine.launched


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("tensors", [None, "np"])
def test_output_for_the_host_is_one_pinned_copy(name, tensors, machine, on_gpu, load):
    tok, batch = on_gpu(name), rows(9, 3000)
    options = {"padding": True, "return_tensors": tensors, "return_offsets_mapping": True}
    tok(batch, **options)
    with on_kernels(tok):
        machine.reset()
        result = tok(batch, **options)
        assert (machine.downloads, machine.waits) == ([False, True], 2)  # the first is the counts of tokens
    assert outcome(lambda: result) == outcome(load(name), batch, **options)
    assert not machine.pinned


@pytest.mark.parametrize("name", KINDS)
def test_a_large_batch_is_sent_while_it_is_packed(name, machine, on_gpu, load, monkeypatch):
    monkeypatch.setattr("hf_dnatok.passes.tokens.UPLOAD_SLICE", 10_000)
    batch = ["", dna(10_000), "", "", dna(25_001), "A", dna(4999), ""]
    assert trips(machine, on_gpu(name), load(name), batch) == (1 + 5, 1)


@pytest.mark.parametrize("unit", ["A", "AC", "CAT", "TTAGGG", "AAAG"])
@pytest.mark.parametrize("size", [6000, 60_000])
def test_a_repeat_runs_again_by_itself(unit, size, machine, on_gpu, load, monkeypatch):
    tok, host, engine = on_gpu("bpe"), load("bpe"), devices.engine_on("cuda:0")
    launch, scanned = machine.cupy.launch, []

    def watched(run, name, grid, block, arguments):
        if name == "encode_chunks":
            records = next(a for a in arguments if getattr(a, "shape", ())[1:] == (CHUNK_FIELDS,))
            scanned.append(set(np.flatnonzero(machine.contents(records)[:, PENDING]).tolist()))
        launch(run, name, grid, block, arguments)

    monkeypatch.setattr(machine.cupy, "launch", watched)
    engine._functions.clear()
    first, last = 100_000 // engine.geometry.chunk, (100_000 + size) // engine.geometry.chunk
    for shift in range(3):
        scanned.clear()
        text = dna(100_000 + shift) + unit * (size // len(unit)) + dna(200_000)
        uploads, waits = trips(machine, tok, host, [text, dna(5000)])
        assert uploads == 2
        assert waits <= 3
        assert set().union(*scanned[1:]) <= set(range(first - 1, last + 3))


def test_a_repeat_is_mapped(machine, on_gpu, load):
    """Shows that the test above does exercise the maps."""
    assert trips(machine, on_gpu("bpe"), load("bpe"), [dna(1001) + "A" * 6000, "C" + "A" * 6000]) == (2, 2)
    assert "start_maps" in machine.launched


def test_single_bases_skip_the_token_buffer(machine, on_gpu, load):
    tok, host = on_gpu("hyena"), load("hyena")
    machine.corrupt("look_up_chunks", np.int16)
    assert trips(machine, tok, host, [with_gaps(dna(5000), 0)]) == (2, 1)
    spoiled = tok(dna(501), return_offsets_mapping=True, **PADDED)["input_ids"]  # offsets need the buffer
    assert spoiled.tolist() != [host.encode(dna(501))]


def test_bytes_on_the_device_are_never_copied(machine, on_gpu):
    import torch

    tok = on_gpu("bpe")
    data = torch.frombuffer(bytearray(dna(300).encode()), dtype=torch.uint8).to("cuda")
    tok._gpu_threshold = 1 << 20
    assert tok.encode_flat(data).ids.is_cuda
    machine.reset()
    tok.encode_flat(data)
    assert machine.waits == 1
    assert "encode_chunks" in machine.launched
