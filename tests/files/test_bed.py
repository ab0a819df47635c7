import pytest

from hf_dnatok.files import bed, read_batches
from tests.files.helpers import saved, tiny


def extract(folder, text, genome=">a\nAACCGGTT\n>unused\nC\n>b\nGATTACA\n"):
    intervals = bed.read_bed(saved(folder, "a.bed", text))
    with tiny():
        runs = list(bed.extract(intervals, read_batches(saved(folder, "a.fa", genome)), folder))
    fields = ((b.names.to_pylist(), b.sequences.to_pylist(), rows["minus"]) for b, rows in runs)
    return [row for run in fields for row in zip(*run, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "b\t1\t7\tx y\t0\t-\na\t0\t3\t\t0\t+\nb\t2\t2\n",
        "\ufefftrack name=x\r\n# note\r\n\r\nb 1 7 x 0 -\r\na  0  3 y 0 .\r\nb 2 2",
        'chrom\tchromStart\tchromEnd\n"b"\t1\t7\tx\t0\t"-"\t1\t7\n\t\t\na\t0\t3\t\t\t\nb\t2\t2\t\n',
    ],
)
def test_intervals_come_in_the_order_of_the_file(tmp_path, text):
    assert extract(tmp_path, text) == [("b", "ATTACA", True), ("a", "AAC", False), ("b", "", False)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a\t0\t3\nb\t0\t8\n", "line 2: the interval ends past the 7 bases of 'b'"),
        ("chra\t0\t0\n", "line 1: no input record is called 'chra'; the first are .'a'"),
        ("a\t3\t2\n", "line 1: expected a name, a start and an end"),
        ("a\t-1\t2\n", "line 1: expected a name"),
        ("a\t0\t2\t-\n", "line 1: the strand belongs in column 6"),
        ("a\t0\t2\tx\t0\t-1\n", "line 1: the strand"),
        ("# nothing\n", "no interval"),
    ],
)
def test_faults(tmp_path, text, reason):
    with pytest.raises(ValueError, match=f"a.bed.*{reason}"):
        extract(tmp_path, text)


def test_a_repeated_record_name_is_ambiguous(tmp_path):
    with pytest.raises(ValueError, match="'a' is ambiguous"):
        extract(tmp_path, "a\t0\t1\n", ">a\nAC\n>a\nGT\n")
