import itertools
import threading

import pytest

from hf_dnatok import read_sequences, stream
from tests.checkpoints import dna
from tests.equivalence import on_kernels, outcome

ROWS = [dna(50 + seed, seed) for seed in range(23)]


def stream_threads():
    return [thread for thread in threading.enumerate() if "prefetch" in thread.name]


def test_batches_come_in_order_and_stay_valid(load, device):
    tok = load("bpe", device=device)
    with on_kernels(tok):
        batches = list(stream(tok, iter(ROWS), batch_size=5, truncation=True, max_length=20))
    options = {"padding": True, "return_tensors": "pt", "truncation": True, "max_length": 20}
    assert [outcome(dict, batch) for batch in batches] == [
        outcome(load("bpe"), ROWS[i : i + 5], **options) for i in range(0, 23, 5)
    ]
    assert {str(batch["input_ids"].device) for batch in batches} == {device}
    assert not stream_threads()


def test_records_and_lists(load, tmp_path):
    tok = load("bpe")
    (tmp_path / "a.fa").write_text("".join(f">r\n{row}\n" for row in ROWS))
    assert list(stream(tok, read_sequences(tmp_path / "a.fa"), return_tensors=None, padding=False)) == [
        tok(ROWS)
    ]
    assert list(stream(tok, [])) == []


def test_reads_ahead_but_not_far_and_stops_cleanly(load, device):
    read, ahead = [], threading.Event()

    def endless():
        for number in itertools.count():
            read.append(number)
            if number == 11:
                ahead.set()
            yield "ACGT"

    batches = stream(load("bpe", device=device), endless(), batch_size=4, prefetch=2)
    next(batches)
    assert ahead.wait(60)
    del batches
    assert len(read) == 12
    assert not stream_threads()


def test_errors_reach_the_caller_after_the_good_batches(load):
    def failing():
        yield from ROWS[:4]
        raise OSError("the disk is gone")

    for source, error in ((failing(), OSError), ([*ROWS[:4], "A", None], TypeError)):
        batches = stream(load("bpe"), source, batch_size=2)
        assert [len(next(batches)["input_ids"]) for _ in range(2)] == [2, 2]
        with pytest.raises(error):
            next(batches)
        assert not stream_threads()
    with pytest.raises(TypeError, match="not one string"):
        stream(load("bpe"), "ACGT")
    with pytest.raises(ValueError, match="batch_size"):
        stream(load("bpe"), ROWS, batch_size=0)
