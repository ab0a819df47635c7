import collections
import pickle
import warnings
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok import GenomeWindows
from hf_dnatok.genome import Window, WindowBatch, window_starts
from hf_dnatok.genome.contigs import Contigs
from tests.checkpoints import dna
from tests.files.helpers import saved
from tests.genome.helpers import contig_sets, genome_of

shares = st.sampled_from(["0", "0.1", "0.25", "0.5", "1"]).map(Fraction)


@st.composite
def cases(draw):
    contigs = draw(contig_sets)
    names = draw(st.lists(st.sampled_from(list(contigs)), min_size=1, max_size=4))
    bounds = [sorted(draw(st.tuples(*[st.integers(0, len(contigs[name]))] * 2))) for name in names]
    if draw(st.booleans()):
        return contigs, [(name, 0, len(bases)) for name, bases in contigs.items()], None
    starts, ends = map(list, zip(*bounds, strict=True))
    return (
        contigs,
        list(zip(names, starts, ends, strict=True)),
        {"chrom": names, "start": starts, "end": ends},
    )


def allowed(contigs, places, max_n):
    windows = [Window(name, start, end, contigs[name][start:end]) for name, start, end in places]
    return [w for w in windows if w.sequence and w.sequence.upper().count("N") <= max_n * len(w.sequence)]


@settings(max_examples=200)
@given(cases(), st.integers(1, 12), st.integers(0, 11), shares)
def test_tiles(folder, case, length, overlap, max_n):
    contigs, intervals, regions = case
    overlap %= length
    places = [
        (name, first, min(first + length, end))
        for name, start, end in intervals
        for first in range(start, max(end - overlap, start + 1), length - overlap)
    ]
    options = {"regions": regions, "max_n": float(max_n), "overlap": overlap}
    with mock.patch.object(window_starts, "_BLOCK", 7):
        if expected := allowed(contigs, places, max_n):
            assert list(GenomeWindows(genome_of(folder, contigs), length, **options)) == expected
        else:
            with pytest.raises(ValueError, match="window of"):
                GenomeWindows(genome_of(folder, contigs), length, **options)


@settings(max_examples=150)
@given(cases(), st.integers(1, 12), shares, st.integers(0, 9))
def test_samples_are_uniform_over_the_allowed_starts(folder, case, length, max_n, seed):
    contigs, intervals, regions = case
    places = {(name, s, s + length) for name, start, end in intervals for s in range(start, end - length + 1)}
    genome = genome_of(folder, contigs, "little.2bit")
    short = sum(end - start < length for _, start, end in intervals) if isinstance(regions, dict) else 0
    if not (expected := allowed(contigs, places, max_n)) or 2 * short > len(intervals):
        with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="window"):
            GenomeWindows(genome, length, 1, regions, float(max_n))
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        windows = GenomeWindows(genome, length, 100 * len(expected), regions, float(max_n), seed)
    assert len(caught) == bool(short)
    counts = collections.Counter(windows)
    assert set(counts) == set(expected)
    assert 50 < min(counts.values()) <= max(counts.values()) < 155


def test_an_item_depends_only_on_the_seed_and_its_index(folder):
    genome = genome_of(folder, {"a": dna(5000)})
    few, many = GenomeWindows(genome, 9, 50, seed=3), GenomeWindows(genome.path, 9, 10**15, seed=3)
    assert list(few)[::-7] == list(many.__getitems__(range(49, -1, -7))) == [few[-i] for i in range(1, 51, 7)]
    assert list(pickle.loads(pickle.dumps(few))) == list(few)
    assert len(set(few) & set(GenomeWindows(genome, 9, 50, seed=4))) < 5
    assert len(pickle.dumps(many)) < 2000 and len(many[10**15 - 1].sequence) == 9


def test_samples_stay_the_same_between_releases(folder):
    windows = GenomeWindows(genome_of(folder, {"a": "A" * 1000}), 1, 4)
    assert [window.start for window in windows] == [871, 55, 654, 231]


def test_the_only_clean_window_is_found(folder):
    genome = genome_of(folder, {"a": "N" * 300_000 + "ACGT" + "n" * 300_000}, "one-line.fa")
    assert set(GenomeWindows(genome, 4, 20)) == {Window("a", 300_000, 300_004, "ACGT")}


def test_a_batch_is_bytes_and_a_sequence_of_windows(folder):
    batch = GenomeWindows(genome_of(folder, {"a": "ACGTacg"}), 3).__getitems__([2, 0])
    expected = [Window("a", 6, 7, "g"), Window("a", 0, 3, "ACG")]
    assert list(batch) == [batch[0], batch[-1]] == batch[:] == pickle.loads(pickle.dumps(batch)) == expected
    assert (batch.bases.tobytes(), batch.offsets.tolist()) == (b"gACG", [0, 1, 4])
    assert batch.sequences.to_pylist() == ["g", "ACG"]


def test_several_genomes(folder):
    genomes = [
        genome_of(folder, {"chr1": "AAAA", "chr2": "CC"}),
        genome_of(folder, {"1": "GG", "z": "TT"}, "big.2bit"),
    ]

    def tiles(regions):
        return [(w.genome, w.name, w.sequence) for w in GenomeWindows(genomes, 4, regions=regions)[::-1]][
            ::-1
        ]

    bed = saved(folder, "one.bed", "chr1\t0\t1\n")
    assert tiles(None) == [(0, "chr1", "AAAA"), (0, "chr2", "CC"), (1, "1", "GG"), (1, "z", "TT")]
    assert tiles(["chr1", "z"]) == [(0, "chr1", "AAAA"), (1, "1", "GG"), (1, "z", "TT")]
    assert tiles("2") == tiles(np.array([2])) == [(0, "chr2", "CC")]
    assert tiles([["chr2"], str(bed)]) == [(0, "chr2", "CC"), (1, "1", "G")]
    assert tiles(saved(folder, "own.bed", "z\t0\t1\nchr2\t1\t2\n")) == [(1, "z", "T"), (0, "chr2", "C")]
    with pytest.raises(ValueError, match=r"'chr1' is ambiguous.* an entry for each"):
        GenomeWindows(genomes * 2, 4, regions=bed)


def test_names_select_by_genome_and_then_in_their_own_order(folder):
    genomes = [
        genome_of(folder, {"x": "A", "1": "C"}),
        genome_of(folder, {"chr1": "G", "Chr1": "T", "X": "A"}),
    ]
    windows = GenomeWindows(genomes, 1, regions=["Chr1", "chrX", "Chr1"])
    assert [(w.genome, w.name) for w in windows] == [(0, "1"), (0, "x"), (1, "Chr1"), (1, "X")]
    with pytest.raises(ValueError, match="'1' is ambiguous"):
        GenomeWindows(genomes, 1, regions=["1"])


def test_names_are_not_looked_up_in_every_genome(folder):
    names = [f"c{number}" for number in range(40)]
    genomes = [genome_of(folder, {name: "ACGT", "other": "A"}) for name in names]
    with mock.patch.object(Contigs, "find", autospec=True, side_effect=Contigs.find) as find:
        assert [window.name for window in GenomeWindows(genomes, 4, regions=names)] == names
    assert find.call_count == len(names)


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"length": 9, "samples": 1}, ValueError, "no window of 9 bases fits: the longest region has 8"),
        ({"length": 8, "samples": 1}, ValueError, "more N than max_n=0.1 allows"),
        ({"length": 0}, ValueError, "length must be from 1"),
        ({"samples": 1e6}, TypeError, "samples must be an integer"),
        ({"overlap": 2}, ValueError, "overlap must be from 0 to 1"),
        ({"overlap": 1, "samples": 1}, ValueError, "does not go with samples"),
        ({"max_n": 10}, ValueError, "share from 0 to 1"),
        ({"regions": "train.bed"}, ValueError, "no contig is called 'train.bed'.*Nor is it a file"),
        ({"regions": ["a", "b"]}, ValueError, "no contig is called 'b'"),
        ({"regions": []}, ValueError, "no window"),
        (
            {"regions": {"chr": ["a"], "start": [0], "end": [9]}},
            ValueError,
            "row 0: .* past the 8 bases of 'a'",
        ),
    ],
)
def test_bad_options(folder, options, error, reason):
    with pytest.raises(error, match=reason):
        GenomeWindows(genome_of(folder, {"a": "ACGTNACG"}), **{"length": 2, **options})


def test_indices_outside(folder):
    windows = GenomeWindows(genome_of(folder, {"a": "ACGT"}), 2, 5)
    for index in (5, -6):
        with pytest.raises(IndexError, match=f"no window {index} among 5"):
            windows[index]


def texts(batch):
    return type(batch).__name__, [window.sequence for window in batch]


def test_data_loaders(folder):
    data = pytest.importorskip("torch.utils.data")
    from transformers.trainer_utils import RemoveColumnsCollator

    windows = GenomeWindows(genome_of(folder, {"a": dna(500)}), 9, 8)
    expected = [[window.sequence for window in windows[i : i + 4]] for i in (0, 4)]
    forked = data.DataLoader(windows, 4, collate_fn=texts, num_workers=2, multiprocessing_context="fork")
    assert list(forked) == [(WindowBatch.__name__, rows) for rows in expected]
    trainers = data.DataLoader(windows, 4, collate_fn=RemoveColumnsCollator(texts, ["input_ids"]))
    assert [rows for _, rows in trainers] == expected
    assert [list(batch.sequence) for batch in data.DataLoader(windows, 4)] == expected
