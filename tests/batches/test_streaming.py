import itertools
import threading

import numpy as np
import pytest
import torch

from hf_dnatok import GenomeWindows, read_sequences, stream
from tests.batches.rules import token_labels
from tests.checkpoints import dna
from tests.equivalence import comparable, on_kernels, outcome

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


def test_records_are_sequence_and_strings_are_text(load, tmp_path):
    tok, rows = load("spaced-kmers"), [row.lower() for row in ROWS[:3]]
    (tmp_path / "a.fa").write_text("".join(f">r{number}\n{row}\n" for number, row in enumerate(rows)))
    expected = outcome(load("spaced-kmers", raw_sequence=True), rows, padding=True, return_tensors="pt")
    dicts = [{"seq": row, "name": f"r{number}"} for number, row in enumerate(rows)]
    for items in (read_sequences(tmp_path / "a.fa"), GenomeWindows(tmp_path / "a.fa", 100), dicts):
        [batch] = stream(tok, items)
        assert (outcome(dict, batch), batch.names) == (expected, ["r0", "r1", "r2"])
    assert next(stream(tok, rows))["input_ids"].tolist() == [[1, 0, 2]] * 3
    assert outcome(dict, next(stream(tok, zip(rows, range(3), strict=True)))) == [
        *expected,
        ("labels", comparable(torch.arange(3))),
    ]
    pairs = [("ACG CGT", "TTT")]
    assert next(stream(tok, pairs))["input_ids"].tolist() == tok(pairs)["input_ids"]


def test_a_strand_for_each_item(load):
    tok, strands = load("bpe"), [number % 3 == 0 for number in range(23)]
    expected = tok(ROWS, reverse_complement=strands)["input_ids"]

    def ids(items, flags):
        batches = stream(tok, items, 5, reverse_complement=flags, return_tensors=None, padding=False)
        return [row for batch in batches for row in batch["input_ids"]]

    for flags in (strands, np.array(strands), torch.tensor(strands), itertools.cycle([True, False, False])):
        assert ids(iter(ROWS), flags) == expected
    assert ids(ROWS, np.True_) == tok(ROWS, reverse_complement=True)["input_ids"]
    for items, flags, message in (
        (ROWS, strands[1:], "22 entries, but there are 23"),
        (iter(ROWS), strands * 2, "46 entries, but there were 23"),
        (ROWS, iter(strands[:7]), "no entry for item 7"),
    ):
        with pytest.raises(ValueError, match=message):
            ids(items, flags)


@pytest.mark.parametrize("form", [{}, {"return_tensors": "np", "padding": False}, {"return_tensors": None}])
@pytest.mark.parametrize("overflow", [False, True])
def test_labels_follow_strands_and_windows(form, overflow, load, device):
    tok, rows, strands = load("bpe", device=device), ROWS[:4], [True, False, False, True]
    options = {"truncation": True, "max_length": 9 if overflow else 99, "reverse_complement": strands}
    options |= {"return_overflowing_tokens": overflow, "padding": form.get("padding", True)}
    expected = tok(rows, return_offsets_mapping=True, **options)
    samples = expected.get("overflow_to_sample_mapping", range(4))
    items = [{"sequence": row, "labels": list(range(len(row))), "name": row} for row in rows]
    [batch] = stream(tok, items, pooling="middle", **options | form)
    assert "offset_mapping" not in batch
    assert type(batch["labels"]) is type(batch["input_ids"])
    assert [list(map(int, row)) for row in batch["labels"]] == [
        token_labels(items[sample]["labels"], offsets, strands[sample])
        for sample, offsets in zip(samples, expected["offset_mapping"], strict=True)
    ]
    [batch] = stream(tok, [item | {"labels": n} for n, item in enumerate(items)], **options | form)
    assert (list(map(int, batch["labels"])), batch.names) == ([*samples], [rows[n] for n in samples])
