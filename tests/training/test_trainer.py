"""The trainer against Rust's `BpeTrainer` on the same words."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok.files import read_sequences
from hf_dnatok.training import cells, counts, merger, trainer
from hf_dnatok.training.cells import BREAK, FIRST, Words, pair_key
from hf_dnatok.training.counts import LEFT, add_neighbour, empty_neighbours
from hf_dnatok.training.merger import Partition
from tests.shared import SHARED, needs_shared
from tests.training.reference import ours, repetitive_rows, rust

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def words_of(letters):
    repeat = st.builds(str.__mul__, st.text(letters, min_size=1, max_size=4), st.integers(1, 9))
    return st.lists(st.lists(repeat | st.text(letters, max_size=30), max_size=5).map("".join), max_size=10)


words = st.sampled_from(["A", "AC", "ACGT", "ACGTN\0 é€🧬"]).flatmap(words_of)
options = st.fixed_dictionaries(
    {},
    optional={
        "min_frequency": st.integers(0, 4),
        "max_token_length": st.integers(0, 9),
        "initial_alphabet": st.lists(st.sampled_from("ANzé"), max_size=3),
        "special_tokens": st.lists(
            st.sampled_from(["[UNK]", "AA", "AC", "CA", "AAAA", "ACA", "C"]), max_size=4
        ),
    },
)


def shrink_limits(patch):
    """Make a small corpus meet what a genome does: threads, collisions, forgotten pairs and recounts."""
    patch.setattr(trainer, "thread_count", lambda: 3)
    patch.setattr(cells, "_PIECE", 20)
    patch.setattr(trainer, "_PAIRS_PER_TOKEN", 0)
    patch.setattr(counts, "_MIN_ROWS", 1)
    patch.setattr(merger, "_THREADED_COUNT", 8)
    patch.setattr(merger, "_MIN_SLOTS", 1)
    patch.setattr(merger, "_SLOTS_PER_PAIR", 1)


def calls_of(patch, owner, name):
    calls, original = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: calls.append(None) or original(*args, **kwargs))
    return calls


def test_an_example_to_check_by_hand():
    # AC and CG tie at 2 and the lower ids win. Then AC+G occurs twice, before T+T at 1.
    vocab, merges = ours(["ACGTT", "ACG"], 7)
    assert merges == [("A", "C"), ("AC", "G"), ("T", "T")]
    assert list(vocab) == ["A", "C", "G", "T", "AC", "ACG", "TT"]


def test_a_new_pair_overtakes_the_rest_of_its_batch():
    assert ours(["ACG"] * 5 + ["TT"] * 4 + list("ACGT") * 20, 7)[1] == [("A", "C"), ("AC", "G"), ("T", "T")]


@seeded
@given(words, st.integers(0, 120), options)
def test_equals_rust(words, vocab_size, options):
    assert ours(words, vocab_size, **options) == rust(words, vocab_size, **options)


@seeded
@given(words, st.integers(0, 120), options)
def test_equals_rust_at_small_limits(words, vocab_size, options):
    with pytest.MonkeyPatch.context() as patch:
        shrink_limits(patch)
        assert ours(words, vocab_size, **options) == rust(words, vocab_size, **options)


@seeded
@given(words, st.integers(0, 120), options, st.booleans(), st.randoms())
def test_a_word_with_a_count_is_as_that_many_copies(words, vocab_size, options, small, rng):
    times = [rng.choice([1, 1, 2, 3, 40]) for _ in words]
    copies = [word for word, count in zip(words, times, strict=True) for _ in range(count)]
    with pytest.MonkeyPatch.context() as patch:
        if small:
            shrink_limits(patch)
        found = ours(words, vocab_size, word_counts=np.array(times, np.int64), **options)
    assert found == rust(copies, vocab_size, **options)


def test_forgotten_pairs_are_counted_again(monkeypatch):
    shrink_limits(monkeypatch)
    recounts = calls_of(monkeypatch, counts.PairCounts, "recount")
    rows = repetitive_rows(40, 300)
    assert ours(rows, 400) == rust(rows, 400)
    assert len(recounts) > 1


def test_a_pass_serves_many_merges(monkeypatch):
    passes = calls_of(monkeypatch, Partition, "compact")
    rows = repetitive_rows(300, 500)
    assert ours(rows, 3000) == rust(rows, 3000)
    assert len(passes) < 40


@pytest.mark.parametrize("limit", range(7))
def test_limit_alphabet_joins_the_neighbours_of_a_dropped_character(limit):
    rows = ["ANCANCAG", "AAC-CAAC", "GG"]  # no two counts tie, where Rust would choose by chance
    options = {"limit_alphabet": limit, "initial_alphabet": ["z"], "special_tokens": ["-"]}
    assert ours(rows, 30, **options) == rust(rows, 30, **options)


def test_ids_beyond_16_bits():
    rows, special = repetitive_rows(10, 200), [f"<{index}>" for index in range(65_500)]
    for size in (65_534, 65_535, 65_700):
        assert ours(rows, size, special_tokens=special) == rust(rows, size, special_tokens=special)


def test_a_size_that_the_text_cannot_reach():
    assert ours(["ACGTACGA"], 10**12) == rust(["ACGTACGA"], 100)


def test_a_long_homopolymer():
    _, merges = ours(["A" * 2**22], 100)
    assert merges == [("A" * 2**power,) * 2 for power in range(22)]


def test_counts_pass_32_bits():
    a, c, g, made = range(FIRST, FIRST + 4)
    table = counts.PairCounts(np.ones(made + 1, np.int64), keep=8, min_count=1, length_limit=None)
    table.recount([Words(np.array([BREAK, g, a, c, BREAK], np.uint16), np.full(5, 2**33))], table_bytes=0)
    assert table[pair_key(g, a)] == 2**33
    neighbours = empty_neighbours(made + 1)
    neighbours[1, 0] = add_neighbour(neighbours, 0, 2 * g + LEFT, 2**33)
    table.update(neighbours, a, c, made, least=1)
    assert [column.tolist() for column in table.best(1)] == [[pair_key(g, made)], [2**33]]


@needs_shared
@pytest.mark.parametrize(
    ("genome", "bases"), [("ecoli_k12_mg1655", None), ("human_grch37_chrX_centromere", 600_000)]
)
def test_real_sequence_in_1_kb_rows(genome, bases):
    sequence = next(read_sequences(SHARED / "genomes" / f"{genome}.fa.gz")).sequence[:bases]
    rows = [sequence[start : start + 1000] for start in range(0, len(sequence), 1000)]
    assert ours(rows, 4096) == rust(rows, 4096)
