"""The masking kernel against its rules, and the statistics of masked batches."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import DNACollator
from hf_dnatok.batches.objectives import Masking, Targets, mask
from hf_dnatok.engines import devices
from hf_dnatok.engines.base import Geometry
from hf_dnatok.engines.cpu import CPU, CpuEngine
from hf_dnatok.hf.calls import sequence_encoder
from tests.batches import rules
from tests.checkpoints import OWN, dna
from tests.cuda.emulator import emulated
from tests.equivalence import on_kernels

ROWS = [dna(3000 + 10 * seed, seed) for seed in range(40)]


def flat(rows):
    return np.array([*itertools.chain(*rows)], np.int32), np.cumsum([0, *map(len, rows)])


def near(hits, chance):
    """Whether independent `hits` are within five standard deviations of `chance`."""
    return abs(hits.double().mean() - chance) <= 5 * (chance * (1 - chance) / hits.numel()) ** 0.5


@pytest.fixture(scope="module")
def gaps(load):
    tok = load("bpe-gaps")
    return Targets.of(sequence_encoder(tok)), [id for id in range(len(tok)) if rules.is_bases(tok, id)]


@given(
    rows=st.lists(st.lists(st.integers(0, 40), max_size=40), min_size=1, max_size=6),
    masking=st.builds(
        Masking,
        *map(st.sampled_from, ([0, 0.15, 0.6, 1], [0, 0.5, 0.8], [0, 0.1, 0.2], [1, 1, 2, 7, 2**31], [4])),
    ),
    key=st.integers(-(2**63), 2**63 - 9),
    block=st.integers(1, 50),
)
def test_the_kernel_follows_the_rules(gaps, rows, masking, key, block):
    targets, bases = gaps
    keys = [key + row for row in range(len(rows))]
    found = mask(CpuEngine(Geometry(24, 6, 1, block)), *flat(rows), targets, masking, np.array(keys))
    assert [plane.tolist() for plane in found] == [*rules.masked(rows, set(bases), bases, masking, keys)]


@pytest.mark.parametrize("run", [1, 5])
def test_both_engines_and_any_threads_agree(run, gaps, monkeypatch):
    rows = [np.random.default_rng(size).integers(0, 200, size) for size in (0, 70_000, 1, 2, 0, 5000)]
    arguments = (*flat(rows), gaps[0], Masking(0.3, 0.6, 0.2, run, 4), 2**63 - 9 - np.arange(6))
    expected = mask(CPU, *arguments)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    np.testing.assert_array_equal(mask(CPU, *arguments), expected)
    with emulated() as machine, devices.engine_on("cuda:0").session() as engine:
        np.testing.assert_array_equal(list(map(engine.download, mask(engine, *arguments))), expected)
    assert "launch_mask_tokens" in {name for _, name, _ in machine.sources}


@pytest.mark.parametrize(("chosen", "hidden", "replaced"), [(0.15, 0.8, 0.1), (0.4, 0.5, 0.3), (1, 1, 0)])
def test_shares(chosen, hidden, replaced, load):
    tok = load("kmers")
    options = {"mlm_probability": chosen, "mask_replace_prob": hidden, "random_replace_prob": replaced}
    with on_kernels(tok):
        batch = DNACollator(tok, "mlm", max_length=700, **options)(ROWS * 4)
    ids, labels = batch["input_ids"][:, 1:], batch["labels"][:, 1:]
    picked = labels != -100
    assert near(picked, chosen)
    assert near(picked[:, ::2][:, :349] & picked[:, 1::2], chosen**2)
    assert near(picked[::2] & picked[1::2], chosen**2)
    assert all(near(part, chosen) for part in (picked[0], picked[-1], picked[:, :3], picked[:, -3:]))
    is_mask, changed = ids[picked] == tok.mask_token_id, ids[picked] != labels[picked]
    assert near(is_mask, hidden)
    assert near(changed & ~is_mask, replaced * (1 - 1 / 260))
    others = ids[picked][changed & ~is_mask]
    assert not replaced or all(near(others % 4 == rest, 0.25) for rest in range(4))


@pytest.mark.parametrize("name", [name for name in OWN if name != "byte-level-digits"])
def test_only_bases_are_chosen_or_put_in(name, load):
    tok = load(name, molecule="dna" if name == "byte-level" else None)
    if tok.mask_token is None:
        tok.add_special_tokens({"mask_token": "[MASK]"})
    kmers = "adjacent" if "codon" in name else None
    rows = [dna(90, 1) + "N" * 12 + "acgtRYN" + dna(62, 2), dna(33).lower(), "NNN", ""]
    expected = rules.prepared(tok, kmers)
    expected.pad_token = tok.pad_token = tok.pad_token or tok.mask_token
    plain = expected(rows, padding=True, return_tensors="pt")
    options = {"mlm_probability": 1, "mask_replace_prob": 0, "random_replace_prob": 1}
    batch = DNACollator(tok, "mlm", kmers=kmers, **options)(rows)
    assert list(batch.keys() - {"labels"} - plain.keys()) == []
    assert all(torch.equal(batch[key], plain[key]) for key in plain if key != "input_ids")
    bases = plain["input_ids"].clone().apply_(lambda id: rules.is_bases(tok, id)).bool()
    assert torch.equal(batch["labels"], plain["input_ids"].where(bases, -100))
    assert torch.equal(batch["input_ids"][~bases], plain["input_ids"][~bases])
    letters = set("".join(tok.convert_ids_to_tokens(batch["input_ids"][bases].tolist())))
    assert letters in (set("ACGT"), set("acgt"))


@pytest.mark.parametrize(
    ("name", "row", "letters"),
    [
        ("rna", dna(500, 0, "ACGU"), "ACGU"),
        ("rna-only", dna(500), "ACGU"),
        ("protein", dna(2000, 0, "MKVLNXB"), "ACDEFGHIKLMNPQRSTVWY"),
    ],
)
def test_other_alphabets(name, row, letters, load):
    tok = load(name)
    batch = DNACollator(tok, "mlm", mlm_probability=1, mask_replace_prob=0, random_replace_prob=1)([row])
    chosen = batch["labels"] != -100
    assert set(tok.convert_ids_to_tokens(batch["input_ids"][chosen].tolist())) == set(letters)
    assert chosen[0, 1:-1].tolist() == [letter not in "XB" for letter in row]


@pytest.mark.parametrize("span", [2, 5])
def test_spans(span, load):
    tok = load("bases")
    batch = DNACollator(tok, "mlm", span=span, max_length=2002, random_replace_prob=0)(ROWS * 5)
    picked, hidden = (batch["labels"] != -100)[:, 1:-1], (batch["input_ids"] == tok.mask_token_id)[:, 1:-1]
    assert all(near(picked[:, phase::span], 0.15) for phase in range(span))
    for plane in (picked, hidden):
        runs = [[len(list(run)) for _, run in itertools.groupby(row)] for row in plane.tolist()]
        assert all(length % span == 0 for row in runs for length in row[1:-1])
        assert {row[0] % span for row in runs} == set(range(span))


@pytest.mark.parametrize("tokenized", [False, True])
@pytest.mark.parametrize("span", [1, 4])
def test_overlapping_kmers_do_not_show_what_is_masked(span, tokenized, load):
    tok = load("spaced-kmers")
    rows = rules.prepared(tok)(ROWS[:8])["input_ids"] if tokenized else ROWS[:8]
    batch = DNACollator(tok, "mlm", span=span, max_length=2000)(rows)
    assert abs((batch["labels"] != -100).float().mean() - 0.15) < 0.03
    for ids in batch["input_ids"][:, 1:-1].tolist():
        seen = {
            base
            for place, id in enumerate(ids)
            if id != tok.mask_token_id
            for base in range(place, place + 3)
        }
        masks = [place for place, id in enumerate(ids) if id == tok.mask_token_id]
        assert masks
        assert all(not seen >= {place, place + 1, place + 2} for place in masks)
        gaps = [
            len(list(run)) for shown, run in itertools.groupby(range(2000), seen.__contains__) if not shown
        ]
        assert min(gaps[1:-1]) == span


@pytest.mark.parametrize("name", ["bpe", "kmers", "spaced-kmers"])
def test_every_row_with_a_token_to_choose_has_a_target(name, load):
    rows = [dna(8, seed).lower() for seed in range(500)]
    for options in ({}, {"repeat_probability": 0.1}):
        batch = DNACollator(load(name), "mlm", **options)([*rows, "NNNN"])
        assert (batch["labels"] != -100).any(1).tolist() == [True] * 500 + [False]
    assert (DNACollator(load(name), "mlm", mlm_probability=0)(rows)["labels"] == -100).all()


def test_a_tag_is_never_the_one_target(load):
    tok = load("bytes")
    tok.add_special_tokens({"mask_token": "[MASK]"})
    labels = DNACollator(tok, "mlm")(["|d__ACGTACGTACGT|A"] * 50)["labels"]
    assert labels.tolist() == [[-100] * 17 + [65]] * 50


@pytest.mark.parametrize("task", ["mlm", "causal"])
def test_repeats_keep_their_labels_by_chance(task, load):
    tok, rows = load("bases"), [row[:1500] + row[1500:3000].lower() for row in ROWS]
    whole = DNACollator(tok, task, seed=0)(rows)
    for chance in (0, 0.25):
        batch = DNACollator(tok, task, seed=0, repeat_probability=chance)(rows)
        assert list(batch) == list(whole)
        assert torch.equal(batch["input_ids"], whole["input_ids"])
        assert torch.equal(batch["labels"][:, :1501], whole["labels"][:, :1501])
        before, after = whole["labels"][:, 1501:-1], batch["labels"][:, 1501:-1]
        assert near((after == before)[before != -100], chance)
        assert ((after == before) | (after == -100)).all()


@pytest.mark.parametrize(("name", "tokenized"), [("bpe", False), ("rna", False), ("rna", True)])
def test_with_a_seed_an_item_is_masked_alike_in_any_batch(name, tokenized, load):
    tok = load(name, raw_sequence=True, padding_side="right")
    rows = [dna(300 + seed, seed, "ACGTacgt" if seed % 2 else "ACGUacgu") for seed in range(30)]
    options = {"reverse_complement": 0.5, "repeat_probability": 0.5, "span": 2, "random_replace_prob": 0.2}

    def collated(texts, seed=7, form=list, **more):
        items = tok(texts, return_soft_mask=True, padding=True) if tokenized else form(texts)
        batch = DNACollator(tok, "mlm", seed=seed, **options, **more)(items)
        real = batch["attention_mask"].bool()
        return [
            [batch[key][row][real[row]].tolist() for key in ("input_ids", "labels")]
            for row in range(len(texts))
        ]

    state, together = torch.get_rng_state(), collated(rows)
    assert together == [collated([row], rank=number)[0] for number, row in enumerate(rows)]
    assert together == collated(rows[::-1], form=pa.array)[::-1]
    assert torch.equal(torch.get_rng_state(), state)
    assert all(a != b for a, b in zip(together, collated(rows, 8), strict=True))
    places = {tuple(np.flatnonzero(np.array(labels) != -100)) for _, labels in together}
    assert len(places) == len(rows)


def test_edits_of_the_tokenizer_are_followed(load):
    tok = load("bpe")
    collator = DNACollator(tok, "mlm", mlm_probability=1, mask_replace_prob=1, random_replace_prob=0)
    collator(["ACGT"])
    tok.add_tokens(["GATTACAGATTACA"])
    tok.add_special_tokens({"mask_token": "<hidden>", "pad_token": "<blank>"})
    tok.padding_side = "left"
    batch = collator(["gattacagattaca" * 2, "GATTACAGATTACA"])
    assert tok.convert_ids_to_tokens(batch["input_ids"][1].tolist()) == [
        "<blank>",
        "[CLS]",
        "<hidden>",
        "[SEP]",
    ]
    assert batch["labels"][1].tolist() == [-100, -100, tok.convert_tokens_to_ids("GATTACAGATTACA"), -100]
