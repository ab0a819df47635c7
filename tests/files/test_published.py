"""Sequence files as archives, aligners and R write them."""

import pytest

from hf_dnatok.files import read_batches, read_sequences
from tests.files.helpers import read, saved, tiny
from tests.files.test_formats import GENBANK, RECORD

BANNER = """\
GBPHG1.SEQ          Genetic Sequence Data Bank
                          June 15 2024

                NCBI-GenBank Flat File Release 261.0

                       Phage Sequences (Part 1)

       2 loci,          28 bases, from        2 reported sequences


"""


@pytest.mark.parametrize("name", ["gbphg1.seq", "a.gb"])
def test_a_file_of_a_genbank_release(tmp_path, name):
    assert read(tmp_path, name, BANNER + GENBANK * 2) == [RECORD] * 2


def aligned(path, reads):
    pysam = pytest.importorskip("pysam")
    with pysam.AlignmentFile(path, "wb", header={"SQ": [{"SN": "chr1", "LN": 99}]}) as file:
        for name, flag, cigar, bases in reads:
            line = f"{name}\t{flag}\tchr1\t5\t60\t{cigar}\t*\t0\t0\t{bases}\t*"
            file.write(pysam.AlignedSegment.fromstring(line, file.header))
    return path


def test_an_aligned_bam_gives_each_read_once_as_it_was_sequenced(tmp_path):
    reads = [
        ("a", 0, "2S3M", "GATTA"),
        ("a", 256, "5M", "*"),
        ("a", 2048, "2M3H", "GA"),
        ("b", 16, "3M", "AAC"),
    ]
    assert list(read_sequences(aligned(tmp_path / "a.bam", reads))) == [("a", "GATTA"), ("b", "GTT")]


@pytest.mark.parametrize(("cigar", "bases"), [("2H3M", "TTA"), ("3M", "*")])
def test_a_read_that_has_lost_bases_is_an_error(tmp_path, cigar, bases):
    with pytest.raises(ValueError, match=r"record 1: the aligner left out bases of 'a'.*samtools fastq"):
        list(read_sequences(aligned(tmp_path / "a.bam", [("a", 0, cigar, bases)])))


@pytest.mark.parametrize(
    "text", ['"name" "sequence"\n"1" "a" "GATT"\n"2" "b" "AC"\n', "sequence\tname\nx1\tGATT\ta\nx2\tAC\tb\n"]
)
def test_row_names_that_have_no_header(tmp_path, text):
    assert read(tmp_path, "a.txt", text) == [("a", "GATT"), ("b", "AC")]


def test_a_last_column_with_no_header_is_not_taken_for_row_names(tmp_path):
    with pytest.raises(ValueError, match="line 2: 3 cells, but the header has 2"):
        read(tmp_path, "a.csv", "name,sequence\na,GATT,AC\nb,GG,CC\n")


def test_a_cell_that_starts_with_a_quoted_word_is_kept_as_typed(tmp_path):
    cells = ['"Big" gene', '"a\t""b"" c\n""d"" e"', '"x", or "y', '"z"']
    path = saved(tmp_path, "a.tsv", "note\tsequence\n" + "".join(f"{cell}\tAC\n" for cell in cells))
    whole = list(read_batches(path, others=True))
    with tiny():
        for batches in (whole, read_batches(path, others=True)):
            notes = [note for batch in batches for note in batch.columns["note"].to_pylist()]
            assert notes == ['"Big" gene', 'a\t"b" c\n"d" e', '"x", or "y', "z"]
