import gzip
import json
import warnings
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, feather

from hf_dnatok import read_variants
from hf_dnatok.files import batch
from hf_dnatok.variants.variant_tables import variant_columns
from tests.files.helpers import saved, tiny
from tests.shared import SHARED, needs_shared

HEADER = '##fileformat=VCFv4.3\n##note="a\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n'
PLAIN = ["A", "c", "GATTACA", "N"]
ODD = ["<DEL>", "<*>", "*", ".", "G]17:198982]", "A.", "R"]
records = st.tuples(
    st.sampled_from(["1", "chrX", "007"]),
    st.integers(0, 2**40),
    st.sampled_from([".", "rs1", "12"]),
    st.sampled_from(PLAIN),
    st.lists(st.sampled_from(PLAIN + ODD), min_size=1, max_size=3),
)


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@given(
    st.lists(records, max_size=12),
    st.integers(0, 3),
    st.sampled_from(["\n", "\r\n", "\n\n", "\n# x\n"]),
    st.integers(1, 5),
)
def test_a_vcf_gives_a_row_for_each_plain_allele(tmp_path_factory, records, samples, newline, size):
    calls = ["GT", *["0|1"] * samples] if samples else []
    lines = [
        "\t".join([c, str(p), i, r, ",".join(a), ".", "PASS", 'X="é', *calls]) for c, p, i, r, a in records
    ]
    header = HEADER[:-1] + "\tFORMAT" * bool(samples) + "\tS" * samples
    path = saved(
        tmp_path_factory.getbasetemp(), "a.vcf.gz", gzip.compress(newline.join([header, *lines]).encode())
    )
    expected = [
        (chrom, pos, None if id == "." else id, ref.upper(), alt.upper(), number)
        for number, (chrom, pos, id, ref, alts) in enumerate(records)
        for alt in alts
        if alt in PLAIN
    ]
    odd = sum(len(record[4]) for record in records) - len(expected)
    with warnings.catch_warnings(record=True) as caught, mock.patch.object(batch, "BASES", 100):
        warnings.simplefilter("always")
        whole, batches = read_variants(path), list(read_variants(path, batch_size=size))
    assert whole.column_names == ["chrom", "pos", "id", "ref", "alt", "record"]
    assert rows(whole) == expected
    assert list(map(rows, batches)) == [expected[i : i + size] for i in range(0, len(expected), size)]
    assert [f"left out {odd} alleles" in str(warning.message) for warning in caught] == [True] * 2 * bool(odd)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1\t5\t.\tA", "the header has 8 columns, but this line has 4"),
        ("1\t5\t.\tA\tC\t.\t.\t.1\t6\t.\tA\tC\t.\t.\t.", "this line has 15"),
        ("1\t5\t\udcff\tA\tG\t.\t.\t.", "not UTF-8"),
    ],
)
@pytest.mark.parametrize("block", [30, 1000])
def test_a_malformed_line_is_named(tmp_path, line, reason, block):
    text = HEADER + "1\t1\t.\tA\tC,G\t.\t.\t.\n\n \n" * 3 + line + "\n"
    with (
        mock.patch.object(batch, "BASES", 2 * block),
        pytest.raises(ValueError, match=f"a.vcf, line 13: .*{reason}"),
    ):
        read_variants(saved(tmp_path, "a.vcf", text.encode(errors="surrogateescape")))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("1,NA,A,C", "with no position"),
        ("1,five,A,C", "with no position"),
        ("na,-1,na,na", "with no position"),
        (",5,A,C", "with no position"),
        ("1,5,TRUE,C", "malformed"),
        ("1,5,A,-T", "malformed"),
        ("1,5,A,", "malformed"),
        ("1,5,A,A/G", "malformed"),
    ],
)
@pytest.mark.parametrize("name", ["a.vcf", "a.csv"])
def test_a_row_that_cannot_be_placed_is_left_out_unless_most_are_such(tmp_path, name, cells, kind):
    def written(*lines):
        if name == "a.csv":
            return saved(tmp_path, name, "\n".join(["", "", "chrom,pos,ref,alt", *lines]))
        records = ("{}\t{}\t.\t{}\t{}\t.\t.\t.\n".format(*line.split(",")) for line in lines)
        return saved(tmp_path, name, HEADER + "".join(records))

    with tiny(), pytest.warns(UserWarning, match=rf"left out 1 alleles .*\(1 {kind}\).*line 5: .*pos '"):
        table = read_variants(written("1,1,A,C", cells, "1,9,G,T"))
    assert rows(table) == [("1", 1, None, "A", "C", 0), ("1", 9, None, "G", "T", 2)]
    with pytest.raises(ValueError, match=rf"{name}: most of its 3 alleles .*\(2 {kind}\).*line 5"):
        read_variants(written("1,1,A,C", cells, cells))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("PASS\t.", "PASS"),
        lambda text: text.replace("PASS\t.", "PASS").replace("\tINFO", ""),
        lambda text: text.replace(".\n", ".\t\n"),
        lambda text: text.replace("\n", "\t\t\r\n"),
        lambda text: text.replace("\t", "  "),
        lambda text: text.replace("\tA", " A"),
        lambda text: text.replace("\n", "\r"),
    ],
)
def test_spellings_of_one_vcf(tmp_path, edit):
    text = edit(HEADER + "1\t5\tx\tA\tC,G\t7\tPASS\t.\n2\t9\t.\tAT\tA\t.\tPASS\t.\n")
    assert rows(read_variants(saved(tmp_path, "a.vcf", text), info=["QUAL", "AF"])) == [
        ("1", 5, "x", "A", "C", 0, 7.0, None),
        ("1", 5, "x", "A", "G", 0, 7.0, None),
        ("2", 9, None, "AT", "A", 1, None, None),
    ]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "neither a header nor a variant"),
        ("##fileformat=VCFv4.2\n1\t1\t.\tA\tC\t.\t.\t.\n", "line 2: expected the header"),
        (gzip.compress(b"BCF\2\2"), "this is BCF"),
        (gzip.compress(HEADER.encode())[:-3], "truncated"),
        ("chrom,start,ref,alt\n1,1,A,C\n", "'start'.*chrom, pos, ref and alt with .*columns="),
        (b"PK\3\4\x14\0\xff", "save the table as CSV"),
    ],
)
def test_other_faults(tmp_path, content, reason):
    with pytest.raises(ValueError, match=f"a.vcf.*{reason}"):
        read_variants(saved(tmp_path, "a.vcf", content))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'chrom,pos,ref,alt,label\n1,5,A,"C, g",0\nX,9,TA,T,0.5\n'),
        (
            "a.csv",
            "Results\r\n\r\nlabel;Chromosome;Position;Ref Allele;Alt_Allele\r\n"
            "0;1;5.0;a;C,G\r\n0.5; X;9.0;TA;T\r\n",
        ),
        ("a.txt", "##a note\n#CHROM\tPOS\tID\tREF\tALT\tlabel\n1\t5\t.\tA\tC,G\t0\nX\t9\t\tTA\tT\t0.5\n"),
        ("a.txt", "CHR BP REF ALT label\n1 5 A C,G 0\nX 9 TA T 0.5\n"),
        (
            "a.jsonl",
            json.dumps({"chr": 1, "pos": 5, "ref": "A", "alt": ["C", "G"], "label": 0})
            + '\n{"chr": "X", "pos": 9, "ref": "TA", "alt": ["T"], "label": 0.5}',
        ),
    ],
)
def test_tables(tmp_path, name, text):
    with tiny():
        table = read_variants(saved(tmp_path, name, text))
    assert table.column_names[5:] == ["record", "label"]
    assert rows(table) == [
        ("1", 5, None, "A", "C", 0, 0.0),
        ("1", 5, None, "A", "G", 0, 0.0),
        ("X", 9, None, "TA", "T", 1, 0.5),
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.arrow", "a.parquet", "a.csv"])
def test_every_run_of_rows_keeps_its_own_alleles(tmp_path, name):
    alleles = ["A", "c", "GT", "T", "g"] * 2
    ids, places = [".", "rs1", "rs22", "rs333", "rs4"] * 2, range(1, 11)
    table = pa.table({"chrom": ["X"] * 10, "pos": places, "id": ids, "ref": alleles, "alt": alleles[::-1]})
    lines = "".join(json.dumps(row) + "\n" for row in table.to_pylist())
    writers = {"a.arrow": feather.write_feather, "a.parquet": pq.write_table, "a.csv": csv.write_csv}
    writers.get(name, lambda _, path: path.write_text(lines))(table, tmp_path / name)
    with mock.patch.object(batch, "RECORDS", 4):  # so that the rows come in slices of one block
        found = read_variants(tmp_path / name)
    assert rows(found) == [
        ("X", pos, None if id == "." else id, ref.upper(), alt.upper(), pos - 1)
        for _, pos, id, ref, alt in rows(table)
    ]


def test_a_missing_allele_is_not_the_bases_n_and_a(tmp_path):
    with pytest.warns(UserWarning, match=r"left out 3 alleles .*\(3 missing\)") as caught:
        table = read_variants(
            saved(tmp_path, "a.csv", "chr,pos,ref,alt\n1,1,A,NA\n1,2,na,C\n1,3,-,-\n1,4,A,C\n")
        )
    assert rows(table) == [("1", 4, None, "A", "C", 3)]
    assert caught[0].filename == __file__


def test_our_own_table_can_be_read_again(tmp_path):
    table = read_variants(saved(tmp_path, "a.vcf", HEADER + "1\t5\tx\tA\tC,G\t.\t.\t.\n"))
    pq.write_table(table.append_column("scores", pa.array([[1.0], []])), tmp_path / "a.parquet")
    again = read_variants(tmp_path / "a.parquet").to_pydict()
    assert (again["id"], again["record"], again["source_record"], again["scores"]) == (
        ["x", "x"],
        [0, 1],
        [0, 0],
        [[1.0], []],
    )


@needs_shared
@pytest.mark.parametrize(("name", "plain", "odd"), [("simple.vcf", 6, 1), ("every_alt.vcf", 7, 24)])
def test_the_examples_of_the_specification(name, plain, odd):
    with pytest.warns(UserWarning, match=f"left out {odd} allele"):
        assert len(read_variants(SHARED / "field-files" / name)) == plain


changes = st.tuples(st.sampled_from("GTL"), st.integers(0, 12), st.sampled_from("AS*=-"))


@given(st.lists(st.lists(changes, max_size=3), max_size=5), st.sampled_from(":;,/+ "))
def test_a_mutant_spans_its_changes(mutants, separator):
    cells = [separator.join(f"{ref}{pos}{alt}" for ref, pos, alt in mutant) or "WT" for mutant in mutants]
    found = variant_columns(pa.table({"mutant": pa.array(cells, pa.string())}), {"mutant": "mutant"})
    for row, mutant in enumerate(mutants):
        by_position = {pos: (ref, alt) for ref, pos, alt in mutant}
        if not mutant or len(by_position) < len(mutant):
            assert found["pos"][row].as_py() == -1
            continue
        pairs = [by_position.get(pos, "==") for pos in range(min(by_position), max(by_position) + 1)]
        expected = [min(by_position), *map("".join, zip(*pairs, strict=True))]
        assert [found[role][row].as_py() for role in ("pos", "ref", "alt")] == expected
