"""Windows around intervals, and the options `exclude` and `weights`."""

import collections
import gzip
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import DNACollator, Genome, GenomeWindows
from tests.batches.rules import flipped
from tests.checkpoints import dna

BASES = dna(200, 0, "ACGTacgt")


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    (path := tmp_path_factory.mktemp("peaks") / "genome.fa").write_text(
        f">chr1\n{BASES}\n>chr2\nNNNNNNACGT\n"
    )
    return Genome(path)


def table(intervals, **columns):
    return {
        "chrom": ["chr1"] * len(intervals),
        "start": [i[0] for i in intervals],
        "end": [i[1] for i in intervals],
    } | columns


def places(windows):
    return [(window.start, window.end) for window in windows]


spans = st.tuples(st.integers(0, 180), st.integers(0, 20)).map(lambda pair: (pair[0], sum(pair)))


@given(st.lists(st.tuples(spans, st.sampled_from("+-.")), min_size=1, max_size=5), st.integers(1, 60))
def test_one_window_around_each_interval(genome, rows, length):
    intervals, strands = map(list, zip(*rows, strict=True))
    regions = table(intervals, strand=strands, signal=[start / 2 for start, _ in intervals])
    windows = GenomeWindows(genome, length, regions=regions, center=True, label="signal")
    assert list(pickle.loads(pickle.dumps(windows))) == list(windows)
    for window, (start, end), strand in zip(windows, intervals, strands, strict=True):
        before, after = (start - window.start, window.end - end)[:: -1 if strand == "-" else 1]
        assert before - after in (0, 1)
        bases = genome.fetch("chr1", window.start, window.end, pad=True)
        assert (len(bases), window.strand, window.label) == (length, strand.replace(".", "+"), start / 2)
        assert window.sequence == (flipped(bases) if strand == "-" else bases)


def test_narrow_peaks_are_centred_on_their_summits(genome, tmp_path):
    lines = ["chr1\t50\t90\t.\t0\t.\t7.5\t-1\t3.1\t5", "chr1\t50\t90\t.\t0\t-\t2\t-1\t3\t5"]
    lines += ["chr1\t50\t90\t.\t0\t.\t1\t-1\t3\t-1"]
    (path := tmp_path / "peaks.narrowPeak.gz").write_bytes(gzip.compress("\r\n".join(lines).encode()))
    windows = GenomeWindows(genome, 10, regions=path, center=True, label="bed_7")
    assert places(windows) == [(50, 60), (51, 61), (65, 75)]
    assert [windows[0].sequence[5], flipped(windows[1].sequence[5])] == [BASES[55]] * 2
    assert [window.label for window in windows] == [7.5, 2, 1]
    assert GenomeWindows(genome, 10, regions=path, center=True, label="qValue")[0].label == pytest.approx(3.1)
    assert places(GenomeWindows(genome, 10, regions=path, center="middle")) == [(65, 75)] * 3
    unnamed = path.rename(tmp_path / "peaks.bed.gz")
    assert places(GenomeWindows(genome, 10, regions=unnamed, center="summit")) == places(windows)
    assert places(GenomeWindows(genome, 10, regions=unnamed, center="middle")) == [(65, 75)] * 3
    with pytest.raises(ValueError, match=r'line 1: .*center="summit".*center="middle"'):
        GenomeWindows(genome, 10, regions=unnamed, center=True)


def test_labels_reach_the_collator(genome, load, tmp_path):
    (path := tmp_path / "sites.bed").write_text("chr1 10 20 enhancer 1 -\nchr2 0 1 promoter 0 +\n")
    for options, expected in (
        ({"label": "score"}, [1, 0]),
        ({"label": "name", "classes": ["promoter", "other", "enhancer"]}, [2, 0]),
        ({"label": ["score", "score"]}, [[1, 1], [0, 0]]),
    ):
        windows, tok = GenomeWindows(genome, 12, regions=path, center=True, **options), load("hyena")
        for items in (windows[:], list(windows)):
            batch = DNACollator(tok)(items)
            assert batch["labels"].tolist() == expected
            assert tok.decode_sequence(batch["input_ids"]) == [flipped(BASES[9:21].upper()), "N" * 12]
    assert len(GenomeWindows(genome, 12, regions=path, center=True, max_n=0.5)) == 1
    vectors = table([(0, 9)], bins=[[0.5, 2.0]])
    assert GenomeWindows(genome, 4, regions=vectors, center=True, label="bins")[0].label == [0.5, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"center": True, "regions": ["chr1"]}, "table of intervals"),
        ({"center": True, "samples": 9}, "no samples"),
        ({"center": "peak"}, "center must be"),
        ({"center": "summit"}, "needs a narrowPeak"),
        ({"center": True, "regions": table([(50, 60)], summit=[55])}, 'row 0.*center="middle"'),
        ({"label": "kind"}, "needs center"),
        ({"center": True, "label": "kinds"}, "no column 'kinds'.*'kind'"),
        ({"center": True, "label": "kind"}, "classes="),
        ({"center": True, "label": "kind", "classes": ["a"]}, "row 1: 'b' is not among"),
        ({"center": True, "label": "value"}, "row 1: there is no 'value'"),
        ({"center": True, "exclude": "chr1"}, "no interval is left"),
        ({"exclude": {"chrom": ["NC_1"], "start": [0], "end": [9]}}, "no contig is called 'NC_1'"),
        ({"exclude": ["chrY"]}, "exclude: no contig is called 'chrY'"),
        ({"weights": [1]}, "need samples"),
        ({"weights": [1, 1], "samples": 9}, "for each genome"),
        ({"samples": 9, "length": 21}, "2 of the 2 intervals are shorter.*center=True"),
    ],
)
def test_bad_options(genome, options, message):
    regions = table([(0, 20), (30, 50)], kind=["a", "b"], value=[1, None])
    with pytest.raises(ValueError, match=message):
        GenomeWindows(genome, **{"length": 8, "regions": regions} | options)


def test_some_short_intervals_get_one_warning(genome):
    with pytest.warns(UserWarning, match="1 of the 3 intervals are shorter") as caught:
        GenomeWindows(genome, 10, 9, table([(0, 9), (0, 20), (30, 50)]))
    assert len(caught) == 1


@given(st.lists(spans, min_size=1, max_size=4), st.integers(1, 12))
def test_no_window_touches_what_is_excluded(genome, blacklist, length):
    free = set(range(200)).difference(*(range(*span) for span in blacklist))
    exclude = {
        key: [*column, other]
        for (key, column), other in zip(table(blacklist).items(), ("chrM", 0, 9), strict=True)
    }
    starts = [start for start in range(200) if free >= set(range(start, start + length))]
    tiled = GenomeWindows(genome, length, regions="chr1", exclude=exclude)
    assert [base for window in tiled for base in range(window.start, window.end)] == sorted(free)
    assert {window.start for window in GenomeWindows(genome, length, 4000, "chr1", exclude=exclude)} == set(
        starts
    )
    every = table([(start, start + length) for start in range(201 - length)])
    assert [
        w.start for w in GenomeWindows(genome, length, regions=every, center=True, exclude=exclude)
    ] == starts


@pytest.mark.parametrize("length", [1, 4])
def test_weights_are_each_genomes_share(genome, length, tmp_path):
    (small := tmp_path / "small.fa").write_text(">a\nACGTAC\n")
    windows = GenomeWindows([small, genome, small], length, 8000, weights=[3, 1, 0])
    counts = collections.Counter(window.genome for window in windows)
    assert (set(counts), abs(counts[0] - 6000) < 200) == ({0, 1}, True)
    assert {window.start for window in windows if window.genome == 0} == set(range(7 - length))
    with pytest.raises(ValueError, match=r"small\.fa has a weight, but no window"):
        GenomeWindows([genome, small], 7, 9, weights=[1, 1])


def test_in_proteins_x_is_unknown_and_n_is_not(tmp_path):
    (path := tmp_path / "proteins.fa").write_text(">p\nMNNNLEPQFXXK\n")
    assert [window.sequence for window in GenomeWindows(path, 4)] == ["MNNN", "LEPQ"]
    site = {"chrom": ["p"], "start": [0], "end": [1]}
    assert GenomeWindows(path, 5, regions=site, center=True)[0].sequence == "MNN"


def test_aliases_and_positions_from_one(genome):
    regions = {"chrom": ["NC_1"], "start": [1], "end": [4]}
    windows = GenomeWindows(genome.path, 4, regions=regions, one_based=True, aliases={"NC_1": "chr1"})
    assert [window.sequence for window in pickle.loads(pickle.dumps(windows))] == [BASES[:4]]
    assert len(GenomeWindows(genome.path, 100, regions=["NC_1"], aliases={"NC_1": "chr1"})) == 2
