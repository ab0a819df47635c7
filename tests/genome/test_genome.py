import gzip
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import Genome, read_sequences
from hf_dnatok.genome import copies, faidx, identity
from tests.files.helpers import saved
from tests.genome.helpers import FORMS, contig_sets, fasta, genome_of, padded
from tests.shared import SHARED, needs_shared

CONTIGS = {"chr1": "GATTACAggcttNNAC", "chr2": "TTGCA"}


@pytest.mark.parametrize("form", FORMS)
@given(
    contig_sets, st.lists(st.tuples(st.integers(0, 3), st.integers(-9, 60), st.integers(0, 50)), max_size=9)
)
def test_fetch_is_slicing(folder, form, contigs, draws):
    genome = genome_of(folder, contigs, form)
    assert list(genome.lengths.items()) == [(name, len(bases)) for name, bases in contigs.items()]
    assert genome.fetch(list(contigs), 0, list(genome.lengths.values())).to_pylist() == list(contigs.values())
    names = [list(contigs)[contig % len(contigs)] for contig, _, _ in draws]
    starts, ends = [start for _, start, _ in draws], [start + size for _, start, size in draws]
    expected = [padded(contigs[name], *ends) for name, *ends in zip(names, starts, ends, strict=True)]
    assert genome.fetch(names, starts, ends, pad=True).to_pylist() == expected
    assert form in ("uneven.fa", "old-mac.fa", "packed.fa.gz") or genome.unpacked_path is None


@given(
    st.lists(st.sampled_from([">a", ">b c", "> d", "ACG", "ACG", "AC", "ACGT", "", "A C", ";x", "A>C", "1"])),
    st.data(),
)
def test_any_text_gives_the_records_or_the_error_of_read_sequences(folder, lines, data):
    ends = [data.draw(st.sampled_from(["\n", "\n", "\n", "\r\n", "\r"])) for _ in lines]
    text = ">first\n" + "".join(line + end for line, end in zip(lines, ends, strict=True))
    path = saved(folder, f"{hash(text)}.fa", text)
    try:
        records = list(read_sequences(path))
    except ValueError:
        records = []
    if not records or len(dict(records)) < len(records):
        with pytest.raises(ValueError, match=path.name):
            Genome(path, folder)
    else:
        genome = Genome(path, folder)
        assert [(name, genome.fetch(name, 0, size)) for name, size in genome.lengths.items()] == records


def test_one_region_gives_a_str_and_columns_of_any_kind_an_array(folder):
    genome = genome_of(folder, CONTIGS)
    assert genome.fetch("chr1", 5, 9) == genome.fetch(1, np.int32(5), np.uint8(9)) == "CAgg"
    for names in (["chr2", "chr1"], [2, "chr1"], np.array(["2", "1"]), pa.chunked_array([[2], [1]])):
        found = genome.fetch(names, pa.array([0, 1]), 3)
        assert isinstance(found, pa.LargeStringArray)
        assert found.to_pylist() == ["TTG", "AT"]
    assert genome.fetch(pa.array(["2", "2"]).dictionary_encode(), range(2), (2, 2)).to_pylist() == ["TT", "T"]


@pytest.mark.parametrize(
    ("region", "error", "reason"),
    [
        (("chr2", 0, 6), ValueError, "chr2:0-6 is not within the contig's 5 bases; pad=True"),
        ((["chr1", "chr2"], [0, -1], 2), ValueError, "chr2:-1-2 is not within"),
        (("chr2", 3, 2), ValueError, "ends before it starts"),
        (("chr3", 0, 1), ValueError, "no contig is called 'chr3'; the first are .'chr1', 'chr2'."),
        ((["chr1", None], 0, 1), ValueError, "no contig is called ''"),
        ((["chr1"], [0, 1], [2, 3]), ValueError, "equally many"),
        (("chr1", 0.5, 2), TypeError, "starts must be an integer"),
        (("chr1", 0, 2**63), ValueError, "ends must be smaller"),
    ],
)
def test_bad_regions(folder, region, error, reason):
    with pytest.raises(error, match=reason):
        genome_of(folder, CONTIGS).fetch(*region)


def test_padding_that_no_memory_could_hold(folder):
    with pytest.raises(MemoryError):
        genome_of(folder, CONTIGS).fetch("chr1", np.zeros(4096, int), 2**52, pad=True)


def test_other_spellings_of_a_name(folder):
    genome = genome_of(folder, {"1": "A", "chr1": "C", "Chr2": "G", "X": "T", "chrM": "N"})
    assert genome.fetch(["1", "chr1", "2", "chr2", "chrX", "MT"], 0, 1).to_pylist() == list("ACGGTN")
    with pytest.raises(ValueError, match="'Chr1' is ambiguous"):
        genome.fetch("Chr1", 0, 1)
    with pytest.raises(ValueError, match="no contig is called 'MT'"):
        genome_of(folder, {"chrM": "A" * 16_571}).fetch("MT", 0, 1)


def test_a_name_is_found_in_any_case(folder):
    genome = genome_of(folder, {"X": "A", "Mt": "C", "chr2a": "G", "chr2A": "T", "chrUn_1": "N"})
    assert genome.fetch(["chrx", "x", "chrM", "m", "MT", "UN_1"], 0, 1).to_pylist() == list("AACCCN")
    assert genome.fetch(["chr2a", "chr2A"], 0, 1).to_pylist() == list("GT")
    with pytest.raises(ValueError, match="'2a' is ambiguous"):
        genome.fetch("2a", 0, 1)
    with pytest.raises(ValueError, match="no contig is called 'Mt'"):
        genome_of(folder, {"chrM": "A" * 16_571}).fetch("Mt", 0, 1)


def test_an_index_that_fits_spares_the_scan(folder):
    with mock.patch.object(faidx, "_scan", side_effect=AssertionError):
        assert genome_of(folder, CONTIGS, "indexed.fa").fetch("chr2", 1, 4) == "TGC"


@pytest.mark.parametrize(
    ("contigs", "width"),
    [
        ({**CONTIGS, "chr3": "AC"}, 5),
        ({"chr1": CONTIGS["chr1"]}, 5),
        ({**CONTIGS, "chr2": "TTGC"}, 5),
        ({"chr1": "GATTACAggcttNNACA", "chr2": "TTGC"}, 5),
        ({"chr2": CONTIGS["chr1"], "chr1": CONTIGS["chr2"]}, 5),
        (CONTIGS, 4),
    ],
)
def test_a_stale_index_is_noticed_even_if_it_is_newer(tmp_path, contigs, width):
    path = saved(tmp_path, "a.fa", fasta(contigs, width)[0])
    for index in (fasta(CONTIGS, 5)[1], b"", b"\xff\x00", b"chr1\t16\t13\t0\t0\n"):
        saved(tmp_path, "a.fa.fai", index)
        genome = Genome(path)
        assert {name: genome.fetch(name, 0, size) for name, size in genome.lengths.items()} == contigs


def test_an_edit_between_the_places_that_are_checked(tmp_path):
    path = saved(tmp_path, "a.fa", ">a\nAAA\nCC\nGGGG\nTTT\n")
    index = saved(tmp_path, "a.fa.fai", "a\t12\t3\t3\t4\n")
    with pytest.raises(ValueError, match=r"a:0-12 is not sequence .* Delete the \.fai"):
        Genome(path).fetch("a", 0, 12)
    os.utime(index, (0, 0))
    assert Genome(path, tmp_path).fetch("a", 0, 12) == "AAACCGGGGTTT"


def test_a_large_file_is_scanned_once_and_nothing_is_written_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_MIN_CACHED_BYTES", 0)
    path = saved(tmp_path, "a.fa", fasta(CONTIGS)[0])
    with mock.patch.object(faidx, "_scan", wraps=faidx._scan) as scan:
        assert Genome(path).lengths == Genome(path).lengths == {"chr1": 16, "chr2": 5}
        assert scan.call_count == 1
    assert Genome(saved(tmp_path, "a.fa", ">z\nAC\n")).lengths == {"z": 2}
    assert list(tmp_path.iterdir()) == [path]


def test_unpacking_happens_once_for_each_version_and_says_where(tmp_path, capsys):
    path, folder = saved(tmp_path, "a.fa.gz", gzip.compress(b">a\nACGT\n")), tmp_path / "here"
    with (
        mock.patch.object(copies, "_unpack", wraps=copies._unpack) as unpack,
        ThreadPoolExecutor() as pool,
    ):
        first, *_ = pool.map(lambda _: Genome(path, cache_dir=folder), range(4))
        assert unpack.call_count == 1
    said = capsys.readouterr().err
    assert str(first.unpacked_path) in said and "100%" in said and first.unpacked_path.parent == folder
    path.write_bytes(gzip.compress(b">a\nGATTACA\n"))
    second = Genome(path, cache_dir=folder)
    assert second.fetch("a", 0, 4) == "GATT"
    with pytest.raises(ValueError, match="has changed since it was opened"):
        first.fetch("a", 0, 4)
    assert list(folder.glob("*.arrow")) == [second.unpacked_path]
    os.truncate(second.unpacked_path, 100)
    assert Genome(path, cache_dir=folder).fetch("a", 0, 7) == "GATTACA"


def test_unpacking_that_fails_leaves_no_copy(tmp_path):
    path = saved(tmp_path, "a.fa.gz", gzip.compress(b">a\n" + b"ACGT" * 99)[:-9])
    with pytest.raises(ValueError, match="truncated"):
        Genome(path, cache_dir=tmp_path / "here")
    assert [file for file in (tmp_path / "here").iterdir() if file.suffix != ".lock"] == []
    with pytest.raises(OSError, match="choose another with cache_dir="):
        Genome(path, cache_dir=path / "here")


@pytest.mark.parametrize("form", ["plain.fa", "little.2bit", "packed.fa.gz"])
def test_it_pickles_as_its_path(folder, form):
    pickled = pickle.dumps(genome_of(folder, {"a": "ACGT" * 5000}, form))
    assert len(pickled) < 1000
    assert pickle.loads(pickled).fetch("a", 19_997, 20_000) == "CGT"


@pytest.mark.parametrize(
    ("text", "reason"), [("", "no contig in it"), (">a\nA\n>a\nC\n", "several contigs are called 'a'")]
)
def test_bad_genomes(tmp_path, text, reason):
    with pytest.raises(ValueError, match=reason):
        Genome(saved(tmp_path, "a.fa", text), tmp_path)


def test_substitutions(folder):
    table = genome_of(folder, CONTIGS).substitutions("1", 11, 15)
    assert [f"{row['ref']}{row['pos']}{row['alt']}" for row in table.to_pylist()] == [
        *("T12A", "T12C", "T12G", "A15C", "A15G", "A15T")
    ]
    assert {(row["chrom"], row["start"], row["end"]) for row in table.to_pylist()} == {("1", 11, 15)}
    assert genome_of(folder, {"a": "uG"}).substitutions("a", 0, 2)["alt"].to_pylist() == list("ACGACU")


def test_substitutions_in_a_protein(folder):
    genome = genome_of(folder, {"ubiquitin": "MQIFVKTLTGKXU", "peptide": "GA"})
    table = genome.substitutions("ubiquitin")
    assert (genome.protein, len(table), set(table["end"].to_pylist())) == (True, 19 * 11, {13})
    assert "".join(genome.substitutions("peptide", 0, 1)["alt"].to_pylist()) == "ACDEFHIKLMNPQRSTVWY"
    doubtful = genome_of(folder, {"a": "GARYN"})
    assert [len(doubtful.substitutions("a", molecule=kind)) for kind in (None, "protein")] == [6, 95]


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "crlf_blank_line.fa",
        "no_final_newline.fa",
        "alignment_gaps.fa",
        "empty_record_middle.fa",
        "semicolon_comments.fa",
        "gt_in_description_protein.fa",
        "numbered_lines.fa",
        "twobit_little_endian.2bit",
    ],
)
def test_samples(tmp_path, name):
    genome = Genome(SHARED / "formats" / name, tmp_path)
    expected = list(read_sequences(SHARED / "formats" / name.replace("little_endian.2bit", "twin.fa")))
    assert [(name, genome.fetch(name, 0, size)) for name, size in genome.lengths.items()] == expected
