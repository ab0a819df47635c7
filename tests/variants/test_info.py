"""A VCF's INFO fields, QUAL and FILTER."""

from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import read_variants
from hf_dnatok.files import batch
from tests.files.helpers import saved

FIELDS = {"AF": ".,Float", "AD": "R,Integer", "CSQ": "A,String", "DB": "0,Flag", "CI": "2,Integer"}
FIELDS |= {"CLNSIG": ".,String", "DP": "1,Integer"}
HEADER = "".join(
    '##INFO=<ID={},Number={},Type={},Description="so,Number=7">\n'.format(key, *form.split(","))
    for key, form in FIELDS.items()
)
HEADER += "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"


def vcf(folder, *records):
    return saved(folder, "a.vcf", HEADER + "".join(f"1\t5\t.\tA\t{record}\n" for record in records))


def test_each_allele_gets_its_own_value(tmp_path):
    path = vcf(
        tmp_path,
        "C,<DEL>,G\t9.5\tq10;s50\tAF_X=9;AF=0.1,0.2,1e-3;AD=7,1,2,.;CSQ=a,b,c;DB;CI=-1,2;CLNSIG=Benign,_low",
        "T\t.\t.\tXDP=1;AF=.;DP=3;OWN=x=y",
    )
    with pytest.warns(UserWarning, match=r"left out 1 alleles that cannot be used \(1 symbolic\)$"):
        table = read_variants(path, info=[*FIELDS, "QUAL", "FILTER", "OWN"])
    assert table.select(range(6, table.num_columns)).to_pydict() == {
        "AF": [0.1, 0.001, None],
        "AD": [1, None, None],
        "CSQ": ["a", "c", None],
        "DB": [True, True, False],
        "CI": [[-1, 2], [-1, 2], None],
        "CLNSIG": ["Benign,_low", "Benign,_low", None],
        "DP": [None, None, 3],
        "QUAL": [9.5, 9.5, None],
        "FILTER": ["q10;s50", "q10;s50", None],
        "OWN": [None, None, "x=y"],
    }
    assert table.schema.types[6:8] == [pa.float64(), pa.int64()]
    assert read_variants(vcf(tmp_path), info=list(FIELDS)).schema == table.select(range(13)).schema


@given(st.lists(st.tuples(st.lists(st.integers(0, 99), min_size=2, max_size=4), st.booleans()), max_size=9))
def test_values_keep_to_their_alleles_in_blocks_of_any_size(tmp_path_factory, records):
    lines = [
        ",".join("C" * (count + 1) for count in counts[1:])
        + "\t.\t.\tDB"
        + f";AD={','.join(map(str, counts))}" * has
        for counts, has in records
    ]
    with mock.patch.object(batch, "BASES", 200):
        table = read_variants(vcf(tmp_path_factory.getbasetemp(), *lines), info="AD")
    assert table["AD"].to_pylist() == [n if has else None for counts, has in records for n in counts[1:]]


def test_a_value_that_does_not_fit_is_null_and_is_counted(tmp_path):
    path = vcf(tmp_path, "C,G\t.\t.\tAF=0.5;DP=many", "C\t.\t.\tAF=0.25;DP=2")
    with pytest.warns(UserWarning, match="1 values of AF do not fit.*; 2 values of DP") as caught:
        table = read_variants(path, info=["AF", "DP"])
    assert (table["AF"].to_pylist(), table["DP"].to_pylist()) == ([None, None, 0.25], [None, None, 2])
    assert len(caught) == 1


def test_options_that_do_not_suit_the_file(tmp_path):
    with pytest.raises(ValueError, match=r"no INFO field 'clnsig'; .*'CLNSIG'"):
        read_variants(vcf(tmp_path, "C\t.\t.\tCLNSIG=Benign"), info=["clnsig"])
    with pytest.raises(ValueError, match="columns= is for tables"):
        read_variants(vcf(tmp_path), columns={"pos": "POS"})
    with pytest.raises(ValueError, match="info= is for a VCF"):
        read_variants(saved(tmp_path, "a.csv", "chrom,pos,ref,alt\n"), info=["AF"])
