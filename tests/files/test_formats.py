"""GenBank, BAM, Arrow, folders and patterns."""

import gzip

import pyarrow as pa
import pytest

from hf_dnatok.files import formats, read_sequences
from tests.files.helpers import read, saved, tiny

GENBANK = """\
LOCUS       AB000001                  14 bp    DNA     linear   BCT 01-JAN-2000
DEFINITION  A short record.
ACCESSION   AB000001
VERSION     AB000001.2  GI:12
FEATURES             Location/Qualifiers
     source          1..14
                     /note="ORIGIN acgt"
ORIGIN
        1 gattacagat taca
//
"""
RECORD = ("AB000001.2", "gattacagattaca")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.gb", "\ufeff" + (GENBANK * 2).replace("\n", " \r \r")),
        ("a.gb", GENBANK.replace("short", "br\xe8ve").encode("latin-1") * 2),
        ("a.gbff.gz", gzip.compress((GENBANK * 2).encode())),
        ("a.txt", "\ufeff\n" + (GENBANK + "\n").replace("\n", "\r\n") * 2),
    ],
)
def test_genbank(tmp_path, name, content):
    assert read(tmp_path, name, content) == [RECORD] * 2


def test_genbank_with_no_accession_is_named_by_its_locus(tmp_path):
    text = GENBANK.replace("ACCESSION   AB000001", "ACCESSION   ").replace("AB000001.2  GI:12", "")
    assert read(tmp_path, "a.gbk", text) == [("AB000001", RECORD[1])]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.gb", GENBANK + GENBANK[:-9], "record 2: .*damaged"),
        ("a.gb", GENBANK + GENBANK[:-8] + GENBANK, "record 2"),
        ("a.gb", GENBANK + GENBANK[:120], "record 2"),
        ("a.gb", GENBANK.replace(" taca", ""), "record 1: .*damaged"),
        ("a.gb", GENBANK.split("ORIGIN\n")[0] + "CONTIG      join(A.1:1..14)\n//\n", "no ORIGIN"),
        ("a.gb", "x" + GENBANK * 2, "record 1: .*damaged"),
        ("a.gb", ">a\nACGT\n", "not GenBank"),
        ("a.gb.gz", gzip.compress(GENBANK.encode() * 2000)[:-40], "damaged"),
    ],
)
def test_bad_genbank(tmp_path, name, content, reason):
    with pytest.raises(ValueError, match=f"{name}.*{reason}"):
        read(tmp_path, name, content)


def bam(path, reads):
    pysam = pytest.importorskip("pysam")
    with pysam.AlignmentFile(path, "wb", header={"SQ": [{"SN": "chr1", "LN": 99}]}) as file:
        for name, sequence, flag in reads:
            segment = pysam.AlignedSegment()
            segment.query_name, segment.query_sequence, segment.flag = name, sequence, flag
            file.write(segment)
    return path


def test_bam(tmp_path):
    path = bam(tmp_path / "a.bam", [("a", "GATN", 77), ("a", "AAC", 141), ("b", "", 4), ("c", "AAC", 20)])
    with tiny():
        assert list(read_sequences(path)) == [("a", "GATN"), ("a", "AAC"), ("b", ""), ("c", "GTT")]
    for damaged in (path.read_bytes()[:-28], path.read_bytes()[:50], b">a\nACGT\n"):
        with pytest.raises(ValueError, match=r"cut\.bam: .* damaged"):
            read(tmp_path, "cut.bam", damaged)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow(tmp_path, new):
    table = pa.table({"label": range(5), "seq": ["AC", "", "GGT", "t", "N"]})
    with new(path := tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table, 4)
    with tiny():
        assert list(read_sequences(path)) == [(str(i), s) for i, s in enumerate(table["seq"].to_pylist())]
    with pytest.raises(ValueError, match=r"cut\.arrow: .* damaged"):
        read(tmp_path, "cut.arrow", path.read_bytes()[:-20])


def test_a_saved_dataset(tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"sequence": ["A" * size for size in range(1, 6)]})
    rows.save_to_disk(tmp_path / "one", num_shards=3)
    wanted = [(str(i), "A" * (i + 1)) for i in range(5)]
    assert list(read_sequences(tmp_path / "one")) == wanted
    datasets.DatasetDict(train=rows).save_to_disk(tmp_path / "train")
    assert list(read_sequences(tmp_path / "train")) == wanted
    datasets.DatasetDict(train=rows, test=rows).save_to_disk(tmp_path / "two")
    with pytest.raises(ValueError, match=r"splits \['train', 'test'\]; name those"):
        list(read_sequences(tmp_path / "two"))


def test_a_folder_or_a_pattern_means_its_sequence_files(tmp_path):
    (tmp_path / "more").mkdir()
    files = {
        "b.fa": ">b\nC",
        "a.csv": "name,seq\na,A",
        "more/c.fq": "@c\nG\n+\nI",
        ".d.fa": "?",
        "b.fa.fai": "b",
    }
    for name, content in (files | {"README.txt": "Two records.", "config.json": '{\n"a": 1\n}'}).items():
        saved(tmp_path, name, content)
    with pytest.warns(UserWarning, match=r"left out: README.txt, config.json, more$"):
        assert list(read_sequences(tmp_path)) == [("a", "A"), ("b", "C")]
    assert list(read_sequences(tmp_path / "**" / "*.f[aq]*")) == [("b", "C"), ("c", "G")]
    assert read(tmp_path, "[x].fa", ">x\nT") == [("x", "T")]
    with pytest.raises(FileNotFoundError, match="no sequence file"):
        list(read_sequences(tmp_path / "*.2bit"))


def test_the_error_for_an_unknown_format_lists_the_suffixes(tmp_path):
    with pytest.raises(ValueError, match="line 1") as raised:
        read(tmp_path, "a.xlsx", b"PK\3\4\xff\xfe")
    assert all(format.suffixes.split()[0] in str(raised.value) for format in formats.FORMATS)
