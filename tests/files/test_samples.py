"""The public sample files give the results recorded beside them."""

import pytest

from hf_dnatok.files import read_sequences
from tests.files.helpers import tiny
from tests.shared import SHARED, needs_shared

pytestmark = needs_shared
FORMATS = SHARED / "formats"
COUNTS = {
    "crlf_blank_line.fa": (1, 1002),
    "no_final_newline.fa": (3, 1517),
    "duplicate_names.fa": (5, 24),
    "odd_headers_mixed_eol.fa": (6, 130),
    "leading_blank_lines.fa": (6, 45),
    "spaces_in_lines.fa": (5, 4484),
    "alignment_gaps.fa": (2, 392),
    "empty_record_middle.fa": (3, 7),
    "semicolon_comments.fa": (1, 921),
    "gt_in_description_protein.fa": (2, 716),
    "numbered_lines.fa": (1, 655),
    "rna_hairpins.fa": (20, 1921),
    "twobit_twin.fa": (6, 1723),
    "twobit_little_endian.2bit": (6, 1723),
    "reads_bgzip.fq.bgz": (3, 75),
    "iupac.fa": (2, 40),
    "wrapped.fq": (3, 410),
    "crlf.fq": (3, 75),
    "zero_length_reads.fq": (5, 280),
    "rna.fq": (4, 153),
}


@pytest.mark.parametrize("name", COUNTS)
def test_records_and_bases(name):
    records = list(read_sequences(FORMATS / name))
    assert (len(records), sum(len(record.sequence) for record in records)) == COUNTS[name]
    with tiny():
        assert list(read_sequences(FORMATS / name)) == records


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("hash_comments.fa", "line 4: '1' is not sequence"),
        ("bad_no_header.fa", "line 1: expected a FASTA header"),
        ("bad_short_quality.fq", "differ in length"),
        ("bad_truncated_in_sequence.fq", "line 17: the file ends inside"),
        ("bad_plus_name_differs.fq", "line 9: .* another read"),
    ],
)
def test_refused(name, reason):
    with pytest.raises(ValueError, match=f"{name}.*{reason}"):
        list(read_sequences(FORMATS / name))


@pytest.mark.parametrize(
    ("name", "lengths", "start"),
    [
        ("one_per_line.txt", [2000] * 3, ("0", "ACGTGCAGGC")),
        ("no_header.csv", [8000] * 3, ("0", "GAGTTTGTTT")),
        ("plasmid.gb", [9609], ("NC_005816.1", "tgtaacgaac")),
        ("unaligned.bam", [7, 7, 8], ("Myheader", "GATTACA")),
    ],
)
def test_files_from_the_field(name, lengths, start):
    if name.endswith("bam"):
        pytest.importorskip("pysam")
    records = list(read_sequences(SHARED / "field-files" / name))
    assert [len(record.sequence) for record in records] == lengths
    assert (records[0].name, records[0].sequence[:10]) == start


def test_twobit_equals_its_fasta_twin():
    twin = list(read_sequences(FORMATS / "twobit_twin.fa"))
    assert list(read_sequences(FORMATS / "twobit_little_endian.2bit")) == twin
