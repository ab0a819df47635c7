import gzip
import os
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_dnatok.files import read_batches
from hf_dnatok.files.intervals import read_intervals
from hf_dnatok.genome.regions import BedSequences
from tests.files.helpers import saved, tiny
from tests.files.test_twobit import twobit
from tests.shared import SHARED, needs_shared

GENOME = ">a\nAACCGGTT\n>unused\nC\n>b\nGATTACA\n"
EXPECTED = [("b", 1, "ATTACA", True), ("a", 0, "AAC", False), ("b", 2, "", False)]


def extraction(folder, text, name="a.bed", inputs=None, **options):
    inputs = [saved(folder, *pair) for pair in (inputs or {"a.fa": GENOME}).items()]
    with tiny():
        return BedSequences(saved(folder, name, text), inputs, read_batches, folder, **options)


def rows(found):
    with tiny():
        runs = [(b.names.to_pylist(), starts, b.sequences.to_pylist(), minus) for b, starts, minus in found]
    return [row for run in runs for row in zip(*run, strict=True)]


def others(found):
    with tiny():
        return pa.concat_tables(batch.columns for batch, _, _ in found).to_pydict()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bed", "b\t1\t7\tx y\t0\t-\na\t0\t3\t\t0\t+\nb\t2\t2\n"),
        ("a.bed", "\ufefftrack name=x\r\n# note\r\n\r\nb 1 7 x 0 -\r\na  0  3 y 0 .\r\nb 2 2"),
        (
            "a.bed",
            'chrom\tchromStart\tchromEnd\n"b"\t1\t7\tx\t0\t"-"\t1\t7\n\t\t\na\t0\t3\t\t\t\nb\t2\t2\t\n',
        ),
        ("a.tsv", "# chrom, start, end\nchrb\t1\t7\tx\t0\t-\nchra\t0\t3\nb\t2\t2\n"),
        ("a.tsv", "My peaks\nwhere\tstart\tend\tgene\tp\tsense\nb\t1\t7\tx\t0\t-\na\t0\t3\nb\t2\t2\n"),
        ("a.bed", "#chr start end strand\nb 1.0 7.0 -\na 0.0 3.0 +\n#chr start end strand\nb 2 2 +\n"),
        ("a.txt", "#bin\tchrom\tstrand\ttxStart\ttxEnd\n9\tb\t-\t1\t7\n9\ta\t+\t0\t3\n9\tb\t+\t2\t2\n"),
        ("a.csv", "Title\n\nid;Region;Start;End;Strand\n0;b;1.0;7.0;-1\n1;a;0.0;3.0;1\n2; b;2.0;2.0;\n"),
        (
            "a.csv",
            '"","seqnames","start","end","width","strand"\n"1","b",2,7,6,"-"\n"2","a",1,3,3,"*"\n"3","b",3,2,0,"+"\n',
        ),
        ("a.bed.gz", gzip.compress(b"chrom,start,end,strand\nb,1,7,-\na,0,3,+\nb,2,2,+\n")),
    ],
)
def test_intervals_come_in_the_order_of_the_file(tmp_path, name, text):
    assert rows(extraction(tmp_path, text, name)) == EXPECTED


@pytest.mark.parametrize(
    "inputs",
    [
        {"a.fa.gz": gzip.compress(GENOME.encode())},
        {"a.2bit": twobit([("a", "AACCGGTT")]), "b.csv": "name,sequence\nc,A\nc,C\nb,GATTACA\n"},
        {"a.fq": "@a\nAACCGGTT\n+\nIIIIIIII\n", "none.fa": "", "b.fa": ">b\nGATT\nACA\n>c\nA\n>c\nC\n"},
    ],
)
def test_inputs_of_any_format_leave_nothing_behind(tmp_path, inputs):
    found = extraction(tmp_path, "b\t1\t7\t.\t0\t-\na\t0\t3\nb\t2\t2\n", inputs=inputs)
    assert (rows(found), found.bases, found.missing) == (EXPECTED, 9, {})
    assert {path.name for path in tmp_path.iterdir()} == {"a.bed", *inputs}


def test_the_score_and_later_columns_are_kept(tmp_path):
    text = "a\t0\t8\n" * 3 + "a\t0\t8\t007\t5\t+\t1\tx\nb\t0\t7\t8\t.\t-\t0.5\n"
    found = {key: values[2:] for key, values in others(extraction(tmp_path, text)).items()}
    assert found == {
        "bed_name": ["", "007", "8"],
        "bed_score": [None, 5, None],
        "bed_7": [None, 1.0, 0.5],
        "bed_8": [None, "x", None],
    }
    named = extraction(tmp_path, "#chrom\tstart\tend\tname\tlabel\tfold\na\t0\t1\t1\t0\t3\n")
    assert others(named) == {"bed_name": ["1"], "label": [0], "fold": [3]}


def test_parquet_and_positions_as_r_writes_them(tmp_path):
    table = pa.table({"chr": [1, 2], "start": [0, 5], "end": [1, 6], "labels": [[0, 1], []]})
    pq.write_table(table, tmp_path / "a.parquet")
    found = read_intervals(tmp_path / "a.parquet")
    assert (found.names.to_pylist(), found.columns.to_pydict()) == (["1", "2"], {"labels": [[0, 1], []]})
    assert read_intervals(saved(tmp_path, "a.bed", "a\t1e+05\t1.2e+07\n")).ends.tolist() == [12_000_000]


def test_a_record_named_track(tmp_path):
    found = extraction(
        tmp_path, "track name=x\ntrack\t0\t2\nbrowser 1 2\n", inputs={"a.fa": ">track\nGAT\n>browser\nCT"}
    )
    assert rows(found) == [("track", 0, "GA", False), ("browser", 1, "T", False)]


@pytest.mark.parametrize("inputs", [None, {"a.fa.gz": gzip.compress(GENOME.encode())}])
def test_missing_contigs_are_skipped_and_counted(tmp_path, inputs):
    found = extraction(
        tmp_path, "z 0 99 p\na 0 1 q\nz 0 1 r\ny 0 1 s\nb 0 2 t\n", inputs=inputs, skip_missing=True
    )
    assert (found.missing, found.bases, others(found)) == ({"z": 2, "y": 1}, 3, {"bed_name": ["q", "t"]})
    assert rows(extraction(tmp_path, "z 0 1\n", inputs=inputs, skip_missing=True)) == []
    with pytest.raises(
        ValueError,
        match=r"line 1: no contig is called 'z'; the first are .'a', 'unused'.*--skip-missing",
    ):
        extraction(tmp_path, "z 0 1\n", inputs=inputs)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a\t0\t3\nb\t0\t8\n", "line 2: the interval ends past the 7 bases of 'b'"),
        ("a\t3\t2\n", "line 1: expected 0 <= start <= end"),
        ("a\t-1\t2\n", "line 1: expected a name"),
        (
            "a\t0\t1\n" * 4 + "a\t0\t1,000\n",
            "line 5: the end must be a whole number in plain digits, not '1,000'",
        ),
        ("a\t0\t1.23457E+08\n", "line 1: the end must be a whole number"),
        ("a\t0\t" + "9" * 30, "line 1: the end must be a whole number"),
        ("a\t0\t2\t-\n", "line 1: the strand belongs in column 6"),
        ("a\t0\t2\tx\t0\t-1\n", "line 1: the strand"),
        ("chrom,start,end,strand\na,0,2,reverse\n", "line 2: the strand must be"),
        ("chrom,start,end\n,0,2\n", "line 2: the contig's name is missing"),
        ("chrom,start,end,x,x\na,0,2,1,2\n", "two columns are called 'x'"),
        ("a,0,2\n", "line 1: .* or a header that names the columns"),
        ("# nothing\n", "no interval"),
        ("##gff-version 3\na\tx\tgene\t1\t3\t.\t+\t.\tID=g\n", "line 1: this is GFF"),
        ('#!build x\na\thavana\texon\t1\t3\t.\t-\t0\tgene_id "g";\n', "line 2: this is GFF or GTF"),
        ("##fileformat=VCFv4.2\n", "line 1: this is VCF"),
        ("a\t1\t5\tA\tG\t.\t.\tX=1\n", "line 1: this is VCF"),
    ],
)
def test_faults(tmp_path, text, reason):
    with pytest.raises(ValueError, match=f"a.bed.*{reason}"):
        extraction(tmp_path, text)


@pytest.mark.parametrize(
    "inputs", [{"a.fa": ">a\nAC\n>a\nGT\n"}, {"a.fa": ">a\nAC\n", "b.fq": "@a\nA\n+\nI\n"}]
)
def test_a_repeated_record_name_is_ambiguous(tmp_path, inputs):
    with pytest.raises(ValueError, match="'a' is ambiguous"):
        extraction(tmp_path, "a\t0\t1\n", inputs=inputs, skip_missing=True)


def test_pipes(tmp_path):
    for name, text in (("a.bed", "b\t0\t2\n"), ("a.fa", GENOME)):
        os.mkfifo(tmp_path / name)
        threading.Thread(target=saved, args=(tmp_path, name, text), daemon=True).start()
    assert rows(BedSequences(tmp_path / "a.bed", [tmp_path / "a.fa"], read_batches, tmp_path)) == [
        ("b", 0, "GA", False)
    ]


@needs_shared
def test_the_intervals_of_genomic_benchmarks():
    found = read_intervals(SHARED / "field-files/intervals.csv")
    assert found.names.to_pylist() == ["chr7", "chr1", "chr11", "chr5", "chr3"]
    assert (found.starts[0], found.ends[0], found.columns["id"].to_pylist()) == (
        75909982,
        75910682,
        [0, 1, 2, 3, 4],
    )
