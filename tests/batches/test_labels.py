"""Labels of bases and of whole rows, on their way into a batch."""

import itertools
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import DNACollator, stream, tokenize_dataset
from hf_dnatok.hf.calls import text_encoder
from tests.batches import rules
from tests.checkpoints import dna
from tests.equivalence import on_kernels
from tests.shared import needs_shared

KINDS = ["bpe", "kmers", "spaced-kmers", "hyena"]
runs = st.lists(st.tuples(st.sampled_from([0, 0, 1, 2, -100]), st.integers(1, 9)), min_size=2, max_size=12)
tracks = runs.map(lambda found: [kind for kind, size in found for _ in range(size)])


def published(*names):
    return [pytest.param(name, marks=needs_shared) for name in names]


def owners(tok, sequence, reverse=False):
    return np.array(tok(sequence, reverse_complement=reverse, return_base_to_token=True)["base_to_token"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", KINDS + published("dnabert2", "gena-lm", "nt-v2", "dnabert1-6mer"))
def test_no_splice_site_disappears(name, reverse, load):
    tok, gene, labels = load(name, raw_sequence=True), dna(5000), np.zeros(5000, int)
    sites = np.arange(48) * 103 + 1
    labels[sites] = np.arange(48) % 2 + 1
    with on_kernels(tok):
        found = DNACollator(tok, reverse_complement=reverse)([(gene, labels)])["labels"][0].numpy()
    assert (found > 0).sum() == 48
    assert found[owners(tok, gene, reverse)[sites]].tolist() == labels[sites].tolist()


@pytest.mark.parametrize("name", KINDS)
def test_classes_follow_the_rule(name, load):
    tok = load(name, raw_sequence=True)

    @given(tracks, st.booleans(), st.booleans())
    def check(labels, reverse, warned):
        sequence, text_encoder(tok).tally.warned_of_crowding = dna(len(labels)), warned
        with warnings.catch_warnings(action="ignore"):
            found = DNACollator(tok, reverse_complement=reverse)([(sequence, labels)])["labels"][0].tolist()
        if reverse:
            sequence, labels = rules.flipped(sequence), labels[::-1]
        offsets, tokens = tok(sequence, return_offsets_mapping=True)["offset_mapping"], owners(tok, sequence)
        expected, middles = rules.token_labels(labels, offsets), {(a + b - 1) // 2 for a, b in offsets}
        for kind, run in itertools.groupby(range(len(labels)), labels.__getitem__):
            bases = list(run)
            free = [token for token in tokens[bases].tolist() if token >= 0 and expected[token] in (0, -100)]
            if kind > 0 and middles.isdisjoint(bases) and free:
                expected[max(free, key=free.count)] = kind
        assert found == expected

    check()


def test_one_warning_counts_the_features_that_share_a_token(load):
    collator, item = DNACollator(load("kmers")), ("ACGTACGTACGT", [1, 0, 0, 2, 0, 1, 0, 1, 0, 0, 0, 3])
    with pytest.warns(UserWarning, match="^4 of the features") as caught:
        labels = [collator([item] * 2)["labels"][0].tolist() for _ in range(2)]
    assert (len(caught), labels) == (1, [[-100, 1, 1, 3]] * 2)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(("pooling", "function"), [(None, np.mean), ("mean", np.mean), ("max", max)])
def test_pooling_is_over_the_bases_that_map_to_a_token(name, pooling, function, load):
    tok = load(name, raw_sequence=True)

    @given(tracks, st.booleans())
    def check(labels, reverse):
        sequence, values = dna(len(labels)), np.array(labels, int if pooling else float)
        collator = DNACollator(tok, pooling=pooling, reverse_complement=reverse)
        found, tokens = collator([(sequence, values)])["labels"][0], owners(tok, sequence, reverse)
        groups = [values[(tokens == token) & (values != -100)] for token in range(len(found))]
        assert found.tolist() == pytest.approx([function(own) if len(own) else -100 for own in groups])
        assert found.dtype == (torch.int64 if pooling == "max" else torch.float32)

    check()


@needs_shared
def test_coverage_in_one_kmer(load):
    item = ("ACGTAC", [0, 0, 0, 0, 0, 30.0])
    found = [
        DNACollator(load("nt-v2"), pooling=rule)([item])["labels"][0, 1] for rule in (None, "max", "middle")
    ]
    assert found == [5, 30, 0]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("reverse", [False, True])
def test_unpooled_labels_come_with_base_to_token(side, reverse, load):
    tok, rows = load("bpe", padding_side=side), [dna(60), dna(9, 1), "A"]
    items = [(row, np.arange(2 * len(row)).reshape(-1, 2)) for row in rows]
    options = {"max_length": 9, "truncation": True, "reverse_complement": reverse}
    expected = tok(rows, padding=True, return_tensors="pt", return_base_to_token=True, **options)
    labels = torch.arange(120).reshape(60, 2).where(expected["base_to_token"][..., None] >= 0, -100)
    collated = DNACollator(tok, pooling="none", **options)(items)
    for batch in (collated, next(stream(tok, items, pooling="none", **options))):
        assert batch.keys() == {*expected, "labels"}
        assert all(torch.equal(batch[key], value) for key, value in (expected | {"labels": labels}).items())
    assert DNACollator(tok, pooling="none")(rows).keys() == expected.keys()


def test_pooling_in_a_dataset(load):
    rows = pytest.importorskip("datasets").Dataset.from_dict({"seq": ["ACGTA"], "labels": [[0, 0, 0, 8, 1]]})
    found = {rule: tokenize_dataset(rows, load("kmers"), pooling=rule)[0] for rule in ("mean", "max", "none")}
    assert [row["labels"] for row in found.values()] == [[-100, 2, 1], [-100, 8, 1], [0, 0, 0, 8, 1]]
    assert found["none"]["base_to_token"] == [1, 1, 1, 1, 2]


def test_bins_flip_with_their_row(load):
    tok, bins = load("hyena"), [[9.0, 1.0], [0.0, 2.0]]
    collator = DNACollator(tok, reverse_complement=0.5, vector_labels="bins")
    for item in (("AAAACCCC", bins), {"input_ids": tok.encode("AAAACCCC"), "labels": bins}):
        batch = collator([item] * 40)
        found = set(
            zip(tok.decode_sequence(batch["input_ids"]), map(str, batch["labels"].tolist()), strict=True)
        )
        assert found == {("AAAACCCC", str(bins)), ("GGGGTTTT", str(bins[::-1]))}
    [batch] = stream(tok, [("AC", [9.0, 0.0])] * 2, vector_labels="bins", reverse_complement=[True, False])
    assert batch["labels"].tolist() == [[0, 9], [9, 0]]


@pytest.mark.parametrize(
    ("labels", "kind", "dtype"),
    [
        ([1, 0, 1], None, torch.float32),
        ([True, False], None, torch.float32),
        ([1], None, torch.int64),
        ([2, 0], "classes", torch.int64),
        ([2.0, 0.0], None, torch.float32),
        ([1, 0], "classes", torch.int64),
        ([1, -100], "multi_hot", torch.float32),
    ],
)
def test_multi_hot_labels_become_floats(labels, kind, dtype, load):
    found = DNACollator(load("bpe"), vector_labels=kind)(zip(["GATTACA"], [labels], strict=True))["labels"]
    assert (found.dtype, found.tolist()) == (dtype, [labels])


@pytest.mark.parametrize("other", [2, -100])
def test_a_vector_of_integers_that_is_not_multi_hot_must_be_named(other, load):
    items = [("GATTACA", [0, 1]), ("GATTACA", [1, other])]
    for make in (DNACollator(load("bpe")), lambda items: next(stream(load("bpe"), items))):
        with pytest.raises(ValueError, match=f'row 1 has {other} .*vector_labels="classes"'):
            make(items)


@pytest.mark.parametrize("name", ["bpe", "hyena", "rna", "spaced-kmers"])
def test_a_tokenized_pair_is_cut_as_a_call_cuts_it(name, load):
    tok, text = load(name, raw_sequence=True), st.text("ACGT", min_size=3, max_size=30)

    @given(
        st.lists(st.tuples(text, text), min_size=1, max_size=3),
        st.integers(5, 20),
        st.booleans(),
        st.booleans(),
    )
    def check(pairs, limit, left, reverse):
        tok.truncation_side, reverse = "left" if left else "right", reverse and name == "hyena"
        options = {"max_length": limit, "reverse_complement": reverse}
        batch = DNACollator(tok, **options)(tok(pairs, return_token_type_ids=name != "hyena"))
        expected = tok(pairs, truncation=True, padding=True, return_token_type_ids=name != "hyena", **options)
        assert {key: batch[key].tolist() for key in expected} == expected.data

    check()


def test_a_row_of_several_sequences_is_no_pair(load):
    batch = DNACollator(load("bpe"), max_length=6)([[1, 7, 8, 9, 2, 1, 10, 11, 2]])
    assert batch["input_ids"].tolist() == [[1, 7, 8, 9, 2, 2]]
