import gzip
import pickle

import pytest

from hf_dnatok import Genome
from hf_dnatok.genome.contigs import Contigs
from tests.files.helpers import saved

FASTA = ">NC_000001.11\nGATTACA\n>NT_187361.1\nCC\n>NC_012920.1\nTT\n"
REPORT = """\
# Assembly name:  GRCh38.p14\r
# Sequence-Name\tSequence-Role\tAssigned-Molecule\tAssigned-Molecule-Location/Type\tGenBank-Accn\t...\r
1\tassembled-molecule\t1\tChromosome\tCM000663.2\t=\tNC_000001.11\tPrimary Assembly\t7\tchr1\r
HSCHR1_CTG1\tunlocalized-scaffold\t1\tChromosome\tKI270706.1\t=\tNT_187361.1\tPrimary Assembly\t2\tna\r
MT\tassembled-molecule\tMT\tMitochondrion\tJ01415.2\t<>\tNC_012920.1\tnon-nuclear\t2\tna\r
"""
FILES = {
    "assembly_report.txt": REPORT,
    "hg38.txt": "# ucsc\tassembly\tensembl\trefseq\nchr1\t1\t1\tNC_000001.11\nchrM\t\tMT\tNC_012920.1\n",
    "chromAlias.txt.gz": gzip.compress(
        b"1\tchr1\tassembly,ensembl\nNC_000001.11\tchr1\trefseq\nMT\tchrM\tensembl\nNC_012920.1\tchrM\trefseq\n"
    ),
    "mine.csv": '\ufeff"1","NC_000001.11"\n\nMT, NC_012920.1\n',
}


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path, "a.fa", FASTA)


@pytest.mark.parametrize("source", [*FILES, {1: "NC_000001.11", "NC_012920.1": "MT"}])
def test_aliases_are_found_in_any_spelling_and_survive_a_pickle(path, source):
    aliases = saved(path.parent, source, FILES[source]) if isinstance(source, str) else source
    pickled = pickle.dumps(Genome(path, aliases=aliases))
    names = ["1", "chr1", "NC_000001.11", "MT", "chrm"]
    for genome in (Genome(path, aliases=aliases), pickle.loads(pickled)):
        assert genome.fetch(names, 0, 2).to_pylist() == ["GA", "GA", "GA", "TT", "TT"]
        assert list(genome.lengths) == ["NC_000001.11", "NT_187361.1", "NC_012920.1"]


def test_the_error_names_the_option(path):
    with pytest.raises(ValueError, match=r"no contig is called '1'.*aliases= \(--aliases\)"):
        Genome(path).fetch("1", 0, 1)


def test_an_accession_of_another_sequence_is_no_alias(path):
    genome = Genome(path, aliases=saved(path.parent, "report.txt", REPORT))
    assert genome.fetch(["CM000663.2", "KI270706.1"], 0, 2).to_pylist() == ["GA", "CC"]
    for name in ("J01415.2", "na", "7"):
        with pytest.raises(ValueError, match="no contig is called"):
            genome.fetch(name, 0, 1)


def test_a_contigs_own_name_comes_first_and_each_file_has_its_aliases(tmp_path):
    one = Genome(saved(tmp_path, "a.fa", ">chr1\nA\n>chr2\nC\n"), aliases={"chr2": "chr1", "x": "y"})
    assert one.fetch(["chr1", "chr2", "2"], 0, 1).to_pylist() == ["A", "C", "C"]
    both = [Genome(tmp_path / "a.fa", aliases={name: "chr1"}) for name in ("human", "mouse")]
    contigs = Contigs([genome.contigs.files[0] for genome in both], [genome.aliases for genome in both])
    assert (contigs.find("human"), contigs.find("mouse")) == (0, 2)


@pytest.mark.parametrize(
    ("text", "reason"),
    [(FASTA, "line 1: expected the names"), ("1\tchr1\thuman\n2\tchr2\thuman\n", "line 2: 'human' is on an")],
)
def test_a_file_that_is_not_of_aliases(path, text, reason):
    with pytest.raises(ValueError, match=f"names.txt, {reason}"):
        Genome(path, aliases=saved(path.parent, "names.txt", text))
