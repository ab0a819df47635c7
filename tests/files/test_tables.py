import csv
import gzip
import io
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok.files import column_types, read_batches, read_sequences
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.reader import read_file
from tests.files.helpers import quick, read, saved, tiny

CLEAN = [("007", "ACgt"), ("b", "GGN")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "name,sequence\n007,ACgt\nb,GGN\n"),
        ("a.CSV.gz", gzip.compress(b"name,sequence\n007,ACgt\nb,GGN")),
        ("a.csv", "\ufeffName;Sequence;\r\n007;ACgt;\r\n;;\r\n\r\nb;GGN\r\n"),
        ("a.csv", 'My promoters, v2\n\n"name", "seq"\r"007", "AC\ngt"\rb , GGN \r'),
        ("a.csv", "sequence,name\nACgt,007\nsequence,name\nGGN,b,,\n"),
        ("a.tsv", 'name\tnote\ttext\n007\t5" end, cut\tACgt\nb\t\tGGN\n'),
        (
            "a.jsonl",
            '\ufeff{"name": "007", "sequence": "ACgt"}\r\n\r\n{"sequence": "GGN", "name": "b", "x": 1}',
        ),
        ("a.json", '\n [{"name": "007", "sequence": "ACgt"},\n{"name": "b", "sequence": "GGN"}]\n'),
        ("a.txt", "Promoter sequence data\nname\tsequence\n007\tACgt\nb\tGGN\n"),
        ("a.txt", '"name" "sequence"\n"007" "ACgt"\n"b"   "GGN"\n'),
        ("a.txt.gz", gzip.compress(b">007\nACgt\n>b\nGGN\n")),
    ],
)
def test_spellings_of_one_table(tmp_path, name, content):
    assert read(tmp_path, name, content) == CLEAN
    with tiny():
        assert read(tmp_path, name, content) == CLEAN


@quick
@given(
    st.lists(st.tuples(st.text("ACGT", min_size=1), st.text('a1,;"\n\t')), max_size=8),
    st.sampled_from(",;\t"),
)
def test_cells_survive_the_csv_module(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("sequence", "note"), *rows])
    with tiny():
        batches = list(
            read_batches(saved(tmp_path_factory.getbasetemp(), "a.csv", text.getvalue()), others=True)
        )
    pairs = (zip(b.sequences.to_pylist(), b.columns["note"].to_pylist(), strict=True) for b in batches)
    assert [row for pair in pairs for row in pair] == rows


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.txt", "GATTACA\nacgtn\n", None),
        ("no_suffix", "\ufeff# two reads\r\n\r\nGATTACA \r\nacgtn", None),
        ("a.txt", "r1 GATTACA 0\nr2 acgtn 1\n", None),
        ("a.csv", "GATTACA,0,+\nacgtn,1,-\n", None),
        ("a.csv", "My reads,,\n\ngene;GATTACA;NA\nother;acgtn;NA\n".replace(",", ";"), None),
        ("a.tsv", "GATTACA\tcode\nacgtn\ttext\n", None),
        ("a.csv", "GATTACA,0\nacgtn,1\n", "GATTACA"),
        ("a.csv", "GATTACA,1\nacgtn,1\n", "1"),
        ("a.csv", "TTTT,GATTACA\nCCCC,acgtn\n", 2),
        ("a.csv", "id,dna\n1,GATTACA\n2,acgtn\n", 2),
        ("a.csv", "A title\nid;tag\n1;GATTACA\n2;acgtn\n", 2),
        ("a.csv", ",0,1\n0,x,GATTACA\n1,y,acgtn\n", "1"),
        ("a.csv", "TAG,AAAA\nGATTACA,3\nacgtn,0\n", "TAG"),
        ("a.json", '["GATTACA", "acgtn"]', None),
        ("a.jsonl", '{"a": 1, "b": "GATTACA"}\n{"b": "acgtn"}', 2),
    ],
)
def test_no_row_is_lost_where_no_header_names_the_column(tmp_path, name, content, column):
    assert read(tmp_path, name, content, column=column) == [("0", "GATTACA"), ("1", "acgtn")]


def test_long_lines_with_no_header(tmp_path):
    sequences = ["ACGT" * 100_000, "T" * 1001]
    assert read(tmp_path, "a.csv", "".join(f"1,{text},x\n" for text in sequences)) == [
        *zip("01", sequences, strict=True)
    ]


def sequences_of(folder, content, column=None, name="a.csv"):
    return [record.sequence for record in read(folder, name, content, column=column)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("TAG,count", "GATTACA,3"),
        ("TAG,count", "TGA,3"),
        ("GATA,n", "ACGT,0.5"),
        ("GATTAC,count", "GATTACA,3"),
        ("PEPTIDE,IC50", "SIINFEKL,1e-3"),
        ("DNA", "GATTACA"),
        ("tag", "TGA"),
    ],
)
def test_a_header_that_spells_sequence_is_no_record(tmp_path, header, row):
    content, name, sequence = (
        f"{header}\n{row}\n{row.replace('A', 'C')}\n",
        *(s.split(",")[0] for s in (header, row)),
    )
    with pytest.raises(ValueError, match=f"line 1: no column .* '{name}'.*--column"):
        sequences_of(tmp_path, content)
    assert sequences_of(tmp_path, content, 1) == [sequence, sequence.replace("A", "C")]
    assert sequences_of(tmp_path, content, name) == [sequence, sequence.replace("A", "C")]


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    ("first", "second", "rest"),
    [
        ("PEPTIDE", "SIINFEKL", ""),
        ("MKVLH", "SIINFEKL", ""),
        ("TAG", "GATTACA", ""),
        ("TAG", "TGA", ",GENE"),
        ("TAG", "TGA", ",2020"),
        ("GATA", "AGATAAGG", ""),
        ("ACRYGTWS", "ACGTACGT", ""),
    ],
)
def test_a_first_row_that_could_be_either_needs_the_column(tmp_path, name, first, second, rest):
    content = f"{first}{rest}\n{second}{rest}\n"
    with pytest.raises(
        ValueError, match=f"line 1: '{first}' could be a header.* {first}; if not, give --column 1"
    ):
        sequences_of(tmp_path, content, None, name)
    assert sequences_of(tmp_path, content, first, name) == [second]
    with pytest.warns(UserWarning, match="it is read as a sequence"):
        assert sequences_of(tmp_path, content, 1, name) == [first, second]


def test_a_long_first_sequence_is_a_record_whatever_stands_beside_it(tmp_path):
    assert sequences_of(tmp_path, "ACGTACGT,X\nGGCC,1\n") == ["ACGTACGT", "GGCC"]


def test_reading_a_table_does_not_import_pandas(tmp_path):
    """pyarrow imports it in many calls, which takes longer than reading a small file."""
    saved(tmp_path, "a.csv", 'name,seq\n"a", "AC\nGT"\n\nb,GG,,\n')
    saved(tmp_path, "b.jsonl", '{"seq": "AC"}\n')
    saved(tmp_path, "c.txt", "GATTACA\n")
    script = (
        "import sys, hf_dnatok; print(len([*hf_dnatok.read_sequences(sys.argv[1])]), 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "4 False\n"


def test_a_json_row_of_megabytes(tmp_path):
    sequence = "ACGT" * 500_000
    assert sequences_of(tmp_path, f'{{"seq": "{sequence}"}}\n' * 2, name="a.jsonl") == [sequence] * 2


def test_protein_with_no_header(tmp_path):
    wanted = [("0", "MKVLH"), ("1", "SIINFEKL*")]
    assert read(tmp_path, "a.txt", "MKVLH" * 7 + "\nSIINFEKL*\n") == [("0", "MKVLH" * 7), wanted[1]]
    with pytest.warns(UserWarning, match="'MKVLH' could be a header"):
        assert read(tmp_path, "a.csv", "MKVLH,1\nSIINFEKL*,0\n", column=1) == wanted
    assert read(tmp_path, "a.csv", "peptide,y\nMKVLH,1\nSIINFEKL*,0\n", column=1) == wanted


@quick
@given(st.lists(st.text("ACGTN", min_size=3, max_size=12), min_size=1, max_size=5), st.sampled_from([1, 3]))
def test_spaced_kmers_can_be_cut_again(tmp_path_factory, sequences, step):
    def cut(sequence, step):
        return " ".join(sequence[i : i + 3] for i in range(0, len(sequence) - 2 * (step == 1), step))

    cells = [cut(sequence, step) for sequence in ["GATTAC", *sequences]]
    path = saved(tmp_path_factory.getbasetemp(), "a.tsv", "\n".join(["sequence", *cells]))
    (batch,) = read_file(path, Wanted(), spelling=Spelling(k=3))
    assert batch.kmers == ("overlapping" if step == 1 else "adjacent")
    assert batch.sequences.to_pylist() == ["GATTAC", *sequences]


@pytest.mark.parametrize(
    ("spelling", "cell", "reason"),
    [
        (Spelling(k=3), "GATT ATTA", "the vocabulary has 3-mers"),
        (Spelling(k=3), "GAT A7T", "'7' is not sequence"),
        (Spelling(marks="|#"), "|d__Bacteria ACGT", "'\\|' is not sequence"),
        (Spelling(marks="|#"), "AC#G@T", "'@' is not sequence"),
    ],
)
def test_a_cell_that_the_vocabulary_does_not_expect(tmp_path, spelling, cell, reason):
    with pytest.raises(ValueError, match=f"line 3: {reason}"):
        list(read_file(saved(tmp_path, "a.csv", f"text\nACG\n{cell}\n"), Wanted(), spelling=spelling))


def test_a_long_quoted_cell_leaves_the_csv_modules_limit(tmp_path):
    limit = csv.field_size_limit()
    assert limit < 200_000
    assert read(tmp_path, "a.csv", f'sequence\n"{"A" * 200_000}"\n') == [("0", "A" * 200_000)]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("kind", [pa.string(), pa.large_binary(), pa.dictionary(pa.int32(), pa.string())])
def test_parquet_rows_are_named_by_index(tmp_path, kind):
    sequences = ["AC", "", "GGT", "t", "N"]
    pq.write_table(pa.table({"dna": pa.array(sequences).cast(kind)}), path := tmp_path / "a.parquet", 2)
    assert list(read_sequences(path, column="dna")) == [(str(i), s) for i, s in enumerate(sequences)]


def test_parquet_faults(tmp_path):
    pq.write_table(
        pa.table({"sequence": ["A", "C", None], "ids": [[1]] * 3}), path := tmp_path / "a.parquet", 2
    )
    with pytest.raises(ValueError, match=r"a\.parquet, row 3: 'sequence' has no value"):
        list(read_sequences(path))
    with pytest.raises(ValueError, match=r"'ids' holds list.*not text"):
        list(read_sequences(path, column="ids"))
    with pytest.raises(ValueError, match=r"cut\.parquet: .* damaged"):
        read(tmp_path, "cut.parquet", path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.csv", "id,dna\n1,ACGT\n", "line 1: no column .* 'id', 'dna'. Name one with --column"),
        ("a.csv", "sequence,label\nAC,1\n\nGT\n", "line 4: 1 cells, but the header has 2"),
        ("a.csv", "sequence,label\nAC,1,2\n", "line 2: 3 cells"),
        ("a.csv", 'sequence,label\nAC,"1\nGT,2\n', "line 2: the quotes"),
        ("a.csv", 'sequence,label\nAC,"1\nGT,2\nCC,"3\nTT,4\n', "line 2: the quotes"),
        ("a.csv", b"sequence,label\nAC,1\nGT,\xe9\n", "line 3: .*not UTF-8"),
        ("a.csv", 'sequence,label\nAC,"1\n2"\nG3,2\n', "line 4: '3' is not sequence"),
        ("a.csv", "name,sequence\na,AC\nTotal,\n", "line 3: 'sequence' has no value"),
        ("a.csv", "sequence,sequence\nAC,GT\n", "two columns"),
        ("a.csv", "sequence\nAC\n".encode("utf-16"), "not UTF-8"),
        ("a.tsv", "sequence\nACG CGT GTA\n", "line 2: ' ' is not sequence"),
        ("a.jsonl", '{"sequence": "A"}\n\n{"other": 1}\n', "line 3: 'sequence' has no value"),
        ("a.jsonl", '{"sequence": "A"}\n{"sequence": "A', "line 2: expected one JSON object"),
        ("a.json", '[{"sequence": "A"},\n{"sequence"}]', "line 2: expected one JSON object"),
        ("a.json", '[{"sequence": "A"}, 5]', "item 2: expected one JSON object"),
        ("a.json", '["A", null]', "item 2: 'sequence' has no value"),
        ("a.csv", 'name,sequence\n"a","NA"\n"NA",NA\n', "line 3: 'sequence' has no value"),
        ("a.csv", "name, sequence\na, AC\nb,  NA\n", "line 3: 'sequence' has no value"),
        ("a.csv", 'sequence,label\nAC,1\nGT,"2', "line 3: the quotes"),
        ("a.csv", 'sequence,label\nAC,1\n"GT,2', "line 3: the quotes"),
        ("a.tsv", "sequence\nAC\nNaN\n", "line 3: 'sequence' has no value"),
        ("a.csv", "ACGT,0\nNA,1\n", "line 2: 'column_1' has no value"),
        ("a.csv", "ACGT,2\nGG,1\nTotal,3\n", "line 3: 'column_1' has no value, but Total"),
        ("a.txt", ("ACGT" * 15 + "\n") * 3 + "ACG\n", "every line but the last has 60 .* --column 1"),
        ("a.csv", "ACGT,GGCC\nTTAA,CCGG\n", "no header, and columns 1 and 2 both"),
        ("a.csv", "nt,label\nACGT,1\n", "no column .* 'nt', 'label'"),
        ("a.txt", "DNA\nACGT\n", "no column .* 'DNA'"),
        ("a.txt", "ACGT\nAC3T\nGGGG\n", "line 2: '3' is not sequence"),
        ("a.csv", "text\n|d__Bacteria|ACGT\n", "line 2: '\\|' is not sequence"),
        ("a.jsonl", '{"dna": "A"}', "line 1: no column .* 'dna'"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, reason):
    with pytest.raises(ValueError, match=f"{name}.*{reason}"):
        read(tmp_path, name, content)


def test_other_columns_get_types_that_fit_every_row(tmp_path):
    paths = [
        saved(tmp_path, "a.csv", "sequence,label,score,chrom,code\nA,1,2,1,7\nC, NA, 0.5, X, 007\n"),
        saved(tmp_path, "b.jsonl", '{"seq": "G", "chrom": 2, "day": "2024-01-02", "label": 3}\n'),
    ]
    with tiny(records=1):
        batches = [(path, batch) for path in paths for batch in read_batches(path, others=True)]
    schema = column_types.schema_of((path, batch.columns) for path, batch in batches)
    table = pa.concat_tables(column_types.conform(path, batch.columns, 1, schema) for path, batch in batches)
    assert table.schema.types[:2] == [pa.int64(), pa.float64()]
    assert table.to_pydict() == {
        "label": [1, None, 3],
        "score": [2.0, 0.5, None],
        "chrom": ["1", "X", "2"],
        "code": ["7", "007", None],
        "day": [None, None, "2024-01-02"],
    }
