"""What the command writes and says."""

import hashlib
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_dnatok import DNATokenizerFast
from hf_dnatok.corpus.writers import _write_megatron
from tests.corpus.helpers import contents, fasta, genome, reference, rows, run
from tests.files.helpers import saved
from tests.shared import SHARED, needs_shared


def test_records_become_rows_in_input_order(model, tmp_path):
    records = genome(12, 50) | {"empty": "", "masked": "acgtNN"}
    inputs = [fasta(tmp_path / "z.fa", records), saved(tmp_path, "a.fq", "@read\nGTA\n+\nIII\n")]
    printed = run(model, *inputs, "-o", out := tmp_path / "out", "--shard-size", 50)
    rust = reference(model)
    wanted = [(n, 0, len(s), "+", rust.encode(s.upper()).ids) for n, s in (records | {"read": "GTA"}).items()]
    assert rows(out) == wanted
    assert pq.read_table(out).column_names == ["name", "start", "end", "strand", "input_ids"]
    tokens = sum(len(row[4]) for row in wanted)
    summary = f"records 15 bases 609 rows 15 tokens {tokens} unknown {2 / tokens:.2%} (2) windows dropped 0"
    assert " ".join(printed.split()).endswith(summary)
    assert "100%" in printed

    manifest = json.loads((out / ".manifest.json").read_text())
    definition = DNATokenizerFast.from_pretrained(model).backend_tokenizer.to_str()
    assert manifest["tokenizer"]["sha256"] == hashlib.sha256(definition.encode()).hexdigest()
    assert (manifest["format_version"], manifest["complete"], manifest["options"]["shard_size"]) == (
        1,
        True,
        50,
    )
    assert sorted(contents(out)) == [".manifest.json", *(f"part-{i:06d}.parquet" for i in range(13))]


@pytest.mark.parametrize("shard_size", [1, 1000])
def test_datasets_opens_the_folder(model, tmp_path, shard_size):
    datasets = pytest.importorskip("datasets")
    path = fasta(tmp_path / "a.fa", {"gap": "NNNN"} | genome(3, 50))
    run(model, path, "-o", out := tmp_path / "out", "--max-n", 0, "--shard-size", shard_size)
    for source in ({"path": str(out)}, {"path": "parquet", "data_dir": str(out)}):
        loaded = datasets.load_dataset(**source, split="train", cache_dir=tmp_path / "cache")
        assert loaded.to_list() == pq.read_table(out).to_pylist()


def test_a_tables_other_columns_follow_its_windows(model, tmp_path):
    one = saved(tmp_path, "a.csv", "dna,label,start,id\nAACG,1,100,007\n")
    two = saved(tmp_path, "b.jsonl", '{"name": "x", "dna": "T", "label": 0.5, "tags": ["a"], "meta": {}}\n')
    run(model, one, two, "-o", out := tmp_path / "out", "--column", "dna", "--window", 2, "--shard-size", 1)
    assert pq.read_table(out).drop_columns(["input_ids", "strand", "end"]).to_pydict() == {
        "name": ["0", "0", "x"],
        "start": [0, 2, 0],
        "label": [1.0, 1.0, 0.5],
        "source_start": [100, 100, None],
        "id": ["007", "007", None],
        "tags": [None, None, ["a"]],
        "meta": [None, None, "{}"],
    }


def test_bed_by_hand(model, tmp_path):
    bed = saved(tmp_path, "a.bed", "b\t1\t4\texon\t0\t-\na\t0\t2\tgene\t0\t+\n")
    path = fasta(tmp_path / "a.fa", {"a": "CGT", "b": "GtacG"})
    run(model, path, "--bed", bed, "--no-special-tokens", "-o", tmp_path / "out")
    gta, cg = map(reference(model).token_to_id, ["GTA", "CG"])
    assert rows(tmp_path / "out") == [("b", 1, 4, "-", [gta], "exon"), ("a", 0, 2, "+", [cg], "gene")]


@needs_shared
def test_iupac_letters_on_the_minus_strand(tmp_path):
    path, bed = SHARED / "formats/iupac.fa", SHARED / "formats/iupac.bed"
    run(SHARED / "tokenizers/evo1", path, "--bed", bed, "--keep-case", "-o", tmp_path)
    assert [bytes(row[4]) for row in rows(tmp_path)] == [b"NXVDBHKMSWYRAGCT", b"nxvdbhkmswyragct"]


def test_a_spaced_vocabulary_gets_overlapping_kmers(models, tmp_path):
    run(models["spaced"], fasta(tmp_path / "a.fa", {"a": "GATta"}), "-o", tmp_path / "out")
    assert rows(tmp_path / "out") == [("a", 0, 5, "+", reference(models["spaced"]).encode("GAT ATT TTA").ids)]


def test_any_other_spaced_vocabulary_must_be_told_how_to_cut(folder_of, load, tmp_path):
    command = [folder_of("codons"), fasta(tmp_path / "a.fa", {"a": "ATGgccTA"}), "-o"]
    assert "--kmers adjacent" in run(*command, tmp_path / "unsaid", fails=True)
    for how, spaced in (("adjacent", "ATG GCC TA"), ("overlapping", "ATG TGG GGC GCC CCT CTA")):
        run(*command, tmp_path / how, "--kmers", how)
        assert rows(tmp_path / how) == [("a", 0, 8, "+", load("codons").encode(spaced))]
    assert "cuts sequence itself" in run(
        folder_of("bpe"), *command[1:], tmp_path / "b", "--kmers", "adjacent", fails=True
    )


@pytest.fixture
def both_formats(model, tmp_path):
    """The prefixes of Megatron shards, and the ids of the same job as Parquet."""
    arguments = (model, fasta(tmp_path / "a.fa", genome(5, 99)), "--max-length", 20, "--shard-size", 200)
    run(*arguments, "-o", tmp_path / "parquet")
    run(*arguments, "-o", tmp_path / "megatron", "--format", "megatron")
    prefixes = [str(file.with_suffix("")) for file in sorted((tmp_path / "megatron").glob("*.idx"))]
    assert len(prefixes) == 2
    return prefixes, [row[4] for row in rows(tmp_path / "parquet")]


def test_megatron_data_holds_the_same_ids(both_formats):
    prefixes, ids = both_formats
    stored = np.concatenate([np.fromfile(f"{prefix}.bin", "<u2") for prefix in prefixes])
    assert stored.tolist() == [token for row in ids for token in row]


def test_megatrons_own_reader(both_formats):
    reader = pytest.importorskip("megatron.core.datasets.indexed_dataset").IndexedDataset
    prefixes, ids = both_formats
    shards = [reader(prefix) for prefix in prefixes]
    assert [shard[i].tolist() for shard in shards for i in range(len(shard))] == ids
    assert all(shard.document_indices.tolist() == list(range(len(shard) + 1)) for shard in shards)


@pytest.mark.parametrize(("vocab_size", "code", "letter"), [(4096, 8, "H"), (70_000, 4, "i")])
def test_megatron_layout(vocab_size, code, letter):
    data, index = io.BytesIO(), io.BytesIO()
    _write_megatron(iter([pa.table({"input_ids": [[5, 6, vocab_size - 1], [7]]})]), data, index, vocab_size)
    assert struct.unpack(f"<4{letter}", data.getvalue()) == (5, 6, vocab_size - 1, 7)
    fields = (b"MMIDIDX\0\0", 1, code, 2, 3, 3, 1, 0, 3 * struct.calcsize(letter), 0, 1, 2)
    assert struct.unpack("<9sQB2Q2i2q3q", index.getvalue()) == fields


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--window 5 --max-length 5", "not both"),
        ("--window 0", "--window must be a positive size"),
        ("--overlap 2", "--overlap needs"),
        ("--window 4 --overlap 4", "--overlap needs"),
        ("--max-length 4 --overlap 2", "plus the 2 special tokens"),
        ("--max-n 10", "a share from 0 to 1"),
        ("--device tpu", "device must be"),
    ],
)
def test_bad_options_are_refused_before_any_output(model, tmp_path, options, reason):
    path = fasta(tmp_path / "a.fa", genome(1, 9))
    assert reason in run(model, path, "-o", tmp_path / "out", *options.split(), fails=True)
    assert not (tmp_path / "out").exists()


def test_an_empty_result_is_never_silent(model, tmp_path):
    empty, gap = saved(tmp_path, "empty.fa", ""), fasta(tmp_path / "gap.fa", {"a": "NN"})
    assert "no record in" in run(model, empty, "-o", tmp_path / "out", fails=True)
    printed = run(model, empty, gap, "-o", tmp_path / "out", "--max-n", 0.5)
    assert f"warning: there is no record in {empty}" in printed
    assert "dropped every row" in printed
