"""Tables of variants as the field publishes them, from the file to the windows."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import read_variants, tokenize_variants
from tests.equivalence import on_kernels, rust_form
from tests.files.helpers import saved
from tests.genome.helpers import genome_of
from tests.variants.helpers import UBIQUITIN

CHR1 = "GATTACAGGCTTAACCGTATGCATTGACCTAGGATCCA"
MAF = "#version 2.4\nHugo_Symbol\tChromosome\tStart_Position\tEnd_Position\tReference_Allele\t"
MAF += "Tumor_Seq_Allele1\tTumor_Seq_Allele2\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("published")


@pytest.fixture(scope="module")
def genome(folder):
    return genome_of(folder, {"chr1": CHR1})


@pytest.fixture(scope="module")
def ubiquitin(folder):
    return genome_of(folder, {"ubiquitin": UBIQUITIN})


def alleles(table):
    return [tuple(row.values()) for row in table.select(["chrom", "pos", "ref", "alt"]).to_pylist()]


def spelt(tok, genome, variants, *window, **options):
    with on_kernels(tok):
        batch = tokenize_variants(tok, genome, variants, *window, return_tensors=None, **options)
    return list(zip(*(tok.decode_sequence(side.input_ids) for side in (batch.ref, batch.alt)), strict=True))


def one(pos, ref, alt):
    return {"chrom": ["1"], "pos": [pos], "ref": [ref], "alt": [alt]}


def test_maf(folder, load, genome):
    rows = ["17 17 G A G", "17 17 G G C", "18 19 TA TA -", "18 19 TA - TA", "17 18 - - CC", "17 18 - CC -"]
    cells = [["TP53", "1", *row.split()] for row in rows]
    table = read_variants(saved(folder, "a.maf", MAF + "".join("\t".join(row) + "\n" for row in cells)))
    assert table["alt"].to_pylist() == ["A", "C", "-", "-", "CC", "CC"]
    expected = [
        ("ACCGTA", "ACCATA"),
        ("ACCGTA", "ACCCTA"),
        *[("CCGTAT", "CCGT")] * 2,
        *[("CCGTAT", "CCGCCTAT")] * 2,
    ]
    frame = dict(zip(MAF.split()[2:], map(list, zip(*cells, strict=True)), strict=True))
    assert spelt(load("hyena"), genome, table, 6) == spelt(load("hyena"), genome, frame, 6) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "1-17-G-A\n\n1:18:TA:T\n"),
        ("a.csv", "\ufeffvariant_id\r\n1:17:G:A\r\n1_18_TA_T_b38\r\n"),
        ("a.csv", "id,SNP,pos\n7,1:17:g>a,0\n8,1-18-TA-T,0\n"),
        ("a.jsonl", '{"variant": "1:17_G/A"}\n{"variant": "1:18:TA:T"}'),
        ("a.txt", '"chrom" "pos" "ref" "alt"\n"4" 1 17 "G" "A"\n"9" 1 18 "TA" "T"\n'),
        ("a.tsv", "chrom\tpos\tref\talt\nrs1\t1\t17\tG\tA\nrs2\t1\t18\tTA\tT\n"),
        ("a.tsv", 'Variants\nname\tchr\tpos\tref\talt\n"Big" one\t1\t17\tG\tA\nx\t1\t18\tTA\tT\n'),
        ("a.tsv", "## a note\n" * 200 + "#Chrom\tPos\tRef\tAlt\n1\t17\tG\tA\n1\t18\tTA\tT\n"),
    ],
)
def test_spellings_of_two_variants(folder, name, text):
    assert alleles(read_variants(saved(folder, name, text))) == [("1", 17, "G", "A"), ("1", 18, "TA", "T")]


def test_an_id_that_may_count_from_zero_is_refused(folder):
    with pytest.raises(ValueError, match="may be SPDI"):
        read_variants(saved(folder, "a.txt", "NC_000001.11:16:G:A\n"))


def test_an_id_may_name_any_contig_and_needs_no_file(folder, load, genome):
    with pytest.warns(UserWarning, match=r"1 with no position.*line 2"):
        table = read_variants(saved(folder, "a.txt", "chrUn_KI27-1:5:-:C\nrs12\nNC_000001.11_5_A_C,G\n"))
    assert alleles(table) == [("chrUn_KI27-1", 5, "-", "C"), *(("NC_000001.11", 5, "A", alt) for alt in "CG")]
    assert spelt(load("hyena"), genome, {"id": ["chr1:17:G:A"]}, 3) == [("CGT", "CAT")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Table 1\n\nchr,position (hg19),A1,A2,pos\n1,17,G,A,x\n"),
        ("a.txt", "## a, b, c\n#chr\tposition (hg19)\tA1\tA2\tpos\n1\t17\tG\tA\tx\n1\t17\tG\tA\tx\n"),
        ("a.txt", 'chr "position (hg19)" A1 A2 pos\n1 17 G A x\n'),
        ("a.csv", "SNP,chr,position (hg19),A1,A2,pos\nrs1,1,17,G,A,x\n"),
    ],
)
def test_columns_of_other_names(folder, name, text):
    path = saved(folder, name, text)
    with pytest.raises(ValueError, match=r"chr', 'position \(hg19\)', 'A1', 'A2', 'pos'.*columns=\{"):
        read_variants(path)
    table = read_variants(path, columns={"pos": "position (hg19)", "ref": "A1", "alt": "a2"})
    assert (alleles(table)[0], table["source_pos"][0].as_py()) == (("1", 17, "G", "A"), "x")
    with pytest.raises(ValueError, match="the keys of columns must be among"):
        read_variants(path, columns={"A1": "ref"})


@pytest.mark.parametrize(
    ("variant", "start", "end"),
    [
        ((17, "G", "A"), 16, 17),
        ((17, "G", "A"), 17, 17),
        ((17, "GTA", "G"), 18, 19),
        ((17, "-", "CC"), 17, 18),
    ],
)
def test_a_variants_own_span_is_no_window(load, genome, variant, start, end):
    table = one(*variant) | {"start": [start], "end": [end]}
    with pytest.raises(ValueError, match=r"row 0: start and end are the variant's own.*window="):
        spelt(load("hyena"), genome, table, skip_invalid=True)
    assert len(spelt(load("hyena"), genome, table, 8)[0][0]) == 8


@pytest.mark.parametrize(
    ("bases", "alt", "forward", "reverse"),
    [
        ("AUAGA", "T", "AUAUA", ("UCUAU", "UAUAU")),
        ("ATAGA", "U", "ATATA", ("TCTAT", "TATAT")),
        ("ACAUA", "G", "ACAGA", ("UAUGU", "UCUGU")),
        ("ACAGA", "U", "ACAUA", ("UCUGU", "UAUGU")),
    ],
)
def test_an_allele_has_the_t_or_u_of_its_window(folder, load, bases, alt, forward, reverse):
    genome = genome_of(folder, {"1": bases, "2": "AAATA"})
    table = {"chrom": [1, 1, 2], "pos": [4] * 3, "ref": [bases[3], bases[3], "T"], "alt": [alt, alt, "C"]}
    found = spelt(load("rna"), genome, table, 5, 3, reverse_complement=[False, True, True])
    assert found == [(bases, forward), reverse, ("TATTT", "TGTTT")]


def test_an_allele_has_the_case_of_what_it_replaces(folder, load):
    tok, genome = load("cased-dna"), genome_of(folder, {"1": "GAttAC"})
    table = {
        "chrom": [1] * 4,
        "pos": [3, 2, 4, 4],
        "ref": ["T", "A", "TA", "-"],
        "alt": ["G", "c", "CGG", "GG"],
    }
    batch = tokenize_variants(tok, genome, table | {"start": [0] * 4, "end": [6] * 4}, return_tensors=None)
    assert (
        batch.alt.input_ids
        == rust_form(tok)(["GAgtAC", "GCttAC", "GAtcGGC", "GAttggAC"], padding=True).input_ids
    )


def test_a_frameshift_under_a_vocabulary_of_whole_codons(load, genome):
    tok, table = load("multi-codon"), {"chrom": [1] * 3, "pos": [17] * 3, "ref": ["G"] * 3}
    table["alt"] = ["A", "GT", "GTTT"]
    batch = tokenize_variants(tok, genome, table, 9, skip_invalid=True, return_tensors="np")
    assert (batch.skipped, batch.variants["alt"].to_pylist()) == ({"frameshift": 1}, ["A", "GTTT"])
    assert len(spelt(tok, genome, table, 9, keep_length=True)) == 3
    with pytest.raises(ValueError, match=r"row 1 .*shift the frame"):
        spelt(tok, genome, table, 9)
    with pytest.raises(ValueError, match="multiple of 3"):
        spelt(tok, genome, table, 8, skip_invalid=True)


@given(st.data(), st.integers(3, 200), st.booleans())
def test_a_window_stops_at_the_ends_of_a_protein(load, ubiquitin, data, window, keep_length):
    pos = data.draw(st.integers(1, len(UBIQUITIN)) | st.sampled_from([1, 75, 76]))
    ref = UBIQUITIN[pos - 1 :][: data.draw(st.integers(1, 2))]
    alt = data.draw(st.text("ELNUT", max_size=3))
    start, end = max(pos - 1 - window // 2, 0), min(pos - 1 - window // 2 + window, len(UBIQUITIN))
    changed = UBIQUITIN[start : pos - 1] + alt + UBIQUITIN[pos - 1 + len(ref) : None if keep_length else end]
    table = one(pos, ref, alt or "-") | {"chrom": ["ubiquitin"]}
    assert spelt(load("protein"), ubiquitin, table, window, keep_length=keep_length) == [
        (UBIQUITIN[start:end], changed[: end - start] if keep_length else changed)
    ]


def test_mutants_as_proteingym_writes_them(folder, load, ubiquitin):
    with pytest.warns(UserWarning, match=r"left out 3 alleles .*\(1 \*, 2 with no position\).*line 5"):
        text = "mutant,DMS_score\nG10A,1\nT12S:M1W,2\nL8=,3\nWT,4\nG10*,5\nG10A:G10C,6\n"
        table = read_variants(saved(folder, "a.csv", text))
    assert alleles(table)[:2] == [(None, 10, "G", "A"), (None, 1, "M" + "=" * 10 + "T", "W" + "=" * 10 + "S")]
    assert table.column_names[6:] == ["mutant", "DMS_score"]
    alts = ["MQIFVKTLTAKT", "WQIFVKTLTGKS", "MQIFVKTLTGKT"]
    for variants in (table, table.select(["mutant"])):
        assert spelt(load("protein"), ubiquitin, variants) == [
            (UBIQUITIN, alt + UBIQUITIN[12:]) for alt in alts
        ]
    assert alleles(read_variants(saved(folder, "a.txt", "K11R\n"))) == [(None, 11, "K", "R")]


def test_a_table_of_residues(folder):
    path = saved(folder, "a.csv", "protein,pos,ref,alt\np,11,K,R\np,10,G,A\n")
    with pytest.warns(UserWarning, match='For amino acids, give molecule="protein"'):
        assert len(read_variants(path)) == 1
    assert len(read_variants(path, molecule="protein")) == 2
    assert len(read_variants(saved(folder, "a.csv", path.read_text() + "p,8,L,P\n"))) == 3


def test_saturation_mutagenesis_of_a_protein(load, ubiquitin):
    pairs = spelt(load("protein"), ubiquitin, ubiquitin.substitutions("ubiquitin"))
    assert len(set(pairs)) == 19 * 76 and {ref for ref, _ in pairs} == {UBIQUITIN}


def test_faults_with_proteins(folder, load, ubiquitin):
    tok, table = load("protein"), pa.table({"mutant": ["U9A"]})
    with pytest.raises(ValueError, match="REF is 'U', but the genome has 'T'"):
        spelt(tok, ubiquitin, table)
    with pytest.raises(ValueError, match="no reverse complement"):
        spelt(tok, ubiquitin, {"mutant": ["G10A"]}, reverse_complement=True)
    with pytest.raises(ValueError, match="no contig is called ''"):
        spelt(tok, genome_of(folder, {"a": UBIQUITIN, "b": UBIQUITIN}), table)
    with pytest.raises(ValueError, match="holds proteins, but the tokenizer is for DNA"):
        spelt(load("bpe"), ubiquitin, table)
