"""What the command writes and says."""

import gzip
import hashlib
import io
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from hf_dnatok import DNATokenizerFast
from hf_dnatok.corpus.shards import _write_megatron
from hf_dnatok.files import formats
from hf_dnatok_cli import app
from tests.corpus.helpers import contents, fasta, genome, reference, rows, run, summary
from tests.files.helpers import saved
from tests.shared import SHARED, needs_shared


def test_records_become_rows_in_input_order(model, tmp_path):
    records = genome(12, 50) | {"empty": "", "masked": "acgtNN"}
    inputs = [fasta(tmp_path / "z.fa", records), saved(tmp_path, "a.fq", "@read\nGTA\n+\nIII\n")]
    printed = run(model, *inputs, "-o", out := tmp_path / "out", "--shard-size", 50)
    rust = reference(model)
    wanted = [(n, 0, len(s), "+", rust.encode(s.upper()).ids) for n, s in (records | {"read": "GTA"}).items()]
    assert rows(out) == wanted
    assert pq.read_table(out).column_names == ["file", "name", "start", "end", "strand", "input_ids"]
    tokens = sum(len(row[4]) for row in wanted)
    ending = f"records 15 bases 609 rows 15 tokens {tokens} unknown {2 / tokens:.2%} (2) "
    ending += "unknown bases 0.33% (2) windows dropped 0"
    assert " ".join(printed.split()).endswith(ending)
    assert "100%" in printed

    manifest = json.loads((out / ".manifest.json").read_text())
    definition = DNATokenizerFast.from_pretrained(model).backend_tokenizer.to_str()
    assert manifest["tokenizer"]["sha256"] == hashlib.sha256(definition.encode()).hexdigest()
    assert (manifest["format_version"], manifest["complete"], manifest["options"]["shard_size"]) == (
        3,
        True,
        50,
    )
    shards = ["part-000000.parquet", *(f"part-000000_{i:06d}.parquet" for i in range(1, 13))]
    assert sorted(contents(out)) == [".manifest.json", *shards]
    assert manifest["inputs"] == [{"file": path.name, "bytes": path.stat().st_size} for path in inputs]
    assert manifest["model"] == Path(model).name
    assert tmp_path.parent.name not in json.dumps(manifest)


@pytest.mark.parametrize("bed", [False, True])
def test_the_file_column_tells_inputs_apart_by_the_ends_of_their_paths(model, tmp_path, bed):
    names = ["human/genome.fa", "mouse/genome.fa", "mouse/x/genome.fa.gz"]
    for number, name in enumerate(names):
        (path := tmp_path / name).parent.mkdir()
        text = f">chr{number * bed}\nACGT\n".encode()
        path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    options = ["--bed", saved(tmp_path, "a.bed", "chr2\t0\t1\nchr0\t0\t1\nchr1\t0\t1\n")] * bed
    run(model, tmp_path / "**/genome*", "-o", tmp_path / "out", *options)
    labels = ["human/genome.fa", "mouse/genome.fa", "x/genome.fa.gz"]
    assert pq.read_table(tmp_path / "out")["file"].to_pylist() == labels[-bed:] + labels[:-bed]


def test_a_table_of_a_folder_is_left_out_if_it_has_no_sequence(model, tmp_path):
    (folder := tmp_path / "in").mkdir()
    notes = saved(folder, "a.csv", "species,size\nmouse,3\n")
    fasta(folder / "b.fa", {"b": "ACGT"})
    assert "not sequence files and are left out: a.csv" in run(model, folder, "-o", tmp_path / "out")
    assert [row[0] for row in rows(tmp_path / "out")] == ["b"]
    assert "a.csv" in run(model, notes, "-o", tmp_path / "named", fails=True)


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
        "file": ["a.csv", "a.csv", "b.jsonl"],
        "name": ["0", "0", "x"],
        "start": [0, 2, 0],
        "label": [1.0, 1.0, 0.5],
        "source_start": [100, 100, None],
        "id": ["007", "007", None],
        "tags": [None, None, ["a"]],
        "meta": [None, None, "{}"],
    }


def test_bed_as_a_table_with_contigs_that_are_missing(model, tmp_path):
    table = saved(tmp_path, "a.csv", "region,start,end,label\n1,0,2,7\nUn,0,9,8\ntrack,1,3,9\nUn,3,4,8\n")
    command = [model, fasta(tmp_path / "a.fa", {"chr1": "CGT", "track": "GtaG"}), "--bed", table, "-o"]
    out = tmp_path / "out"
    assert "--skip-missing" in run(*command, out, fails=True)
    printed = run(*command, out, "--skip-missing")
    assert "warning: intervals are skipped on contigs that the inputs lack: Un" in printed
    assert summary(printed)["skipped"] == summary(run(*command, out, "--skip-missing"))["skipped"] == "2"
    cg, ta = (reference(model).encode(text).ids for text in ("CG", "TA"))
    assert rows(out) == [("chr1", 0, 2, "+", cg, 7), ("track", 1, 3, "+", ta, 9)]
    table.write_text("region,start,end\nUn,0,9\n")
    assert "there is no interval" in run(*command, tmp_path / "none", "--skip-missing", fails=True)


def test_intervals_that_count_from_one_under_other_names(model, tmp_path):
    table, aliases = (
        saved(tmp_path, "a.csv", "chrom,start,end\n1,2,4\n"),
        saved(tmp_path, "a.txt", "1\tNC_1\n"),
    )
    command = [model, fasta(tmp_path / "a.fa", {"NC_1": "CGTAC"}), "--bed", table, "-o", tmp_path / "out"]
    run(*command, "--aliases", aliases, "--one-based")
    assert rows(tmp_path / "out") == [("NC_1", 1, 4, "+", reference(model).encode("GTA").ids)]
    assert "not the same: aliases, --one-based" in run(*command, fails=True)


def test_folders_patterns_and_saved_datasets(model, tmp_path):
    datasets = pytest.importorskip("datasets")
    (folder := tmp_path / "in").mkdir()
    for name in "ba":
        fasta(folder / f"{name}.fa", {name: "ACGT"})
    table = {"name": ["c", "d"], "sequence": ["A", "C"], "label": [0, 1]}
    datasets.Dataset.from_dict(table).save_to_disk(tmp_path / "saved", num_shards=2)
    run(model, folder, tmp_path / "saved", folder / "[b-z].*", "-o", out := tmp_path / "out")
    assert [(row[0], row[5]) for row in rows(out)] == [
        ("a", None),
        ("b", None),
        ("c", 0),
        ("d", 1),
        ("b", None),
    ]
    assert "absent.fa" in run(model, folder, "absent.fa", "-o", tmp_path / "other", fails=True)


def test_large_shards_hold_the_same_ids(model, tmp_path):
    records = genome(3, 70_000) | {"gap": "N" * 70_000}
    run(model, fasta(tmp_path / "a.fa", records), "--window", 1000, "-o", out := tmp_path / "out")
    texts = [text[start : start + 1000] for text in records.values() for start in range(0, 70_000, 1000)]
    assert [row[4] for row in rows(out)] == [found.ids for found in map(reference(model).encode, texts)]
    assert pq.read_metadata(out / "part-000000.parquet").row_group(0).column(5).has_dictionary_page


@pytest.mark.parametrize("options", [[], ["--max-length", 4, "--overlap", 1], ["--window", 5]], ids=str)
def test_soft_mask(model, tmp_path, options):
    path, rust = fasta(tmp_path / "a.fa", {"a": (text := "GtaAaCGttnA")}), reference(model)
    run(model, path, "--soft-mask", "--both-strands", "-o", out := tmp_path / "out", *options)
    assert pq.read_schema(out / "part-000000.parquet").field("soft_mask").type == pa.list_(pa.float32())
    for _, start, end, strand, ids, mask in rows(out):
        bases = iter(text[start:end][:: 1 if strand == "+" else -1])
        tokens = [rust.id_to_token(id).replace("[UNK]", "N") for id in ids[1:-1]]
        shares = [sum(next(bases).islower() for _ in token) / len(token) for token in tokens]
        assert mask == pytest.approx([0, *shares, 0])


def test_bed_by_hand(model, tmp_path):
    bed = saved(tmp_path, "a.bed", "b\t1\t4\texon\t0\t-\na\t0\t2\tgene\t0\t+\n")
    path = fasta(tmp_path / "a.fa", {"a": "CGT", "b": "GtacG"})
    run(model, path, "--bed", bed, "--no-special-tokens", "-o", tmp_path / "out")
    gta, cg = map(reference(model).token_to_id, ["GTA", "CG"])
    assert rows(tmp_path / "out") == [("b", 1, 4, "-", [gta], "exon", 0), ("a", 0, 2, "+", [cg], "gene", 0)]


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
    assert "--kmers adjacent is for a vocabulary of spaced k-mers" in run(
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


def documents(folder):
    index = (folder / "part-000000.idx").read_bytes()
    lengths = np.frombuffer(index, "<i4", struct.unpack_from("<Q", index, 18)[0], 34)
    return [
        row.tolist()
        for row in np.split(np.fromfile(folder / "part-000000.bin", "<u2"), lengths.cumsum())[:-1]
    ]


def test_megatron_documents_end_in_a_boundary_token(folder_of, load, tmp_path):
    path, names = fasta(tmp_path / "a.fa", {"a": "AAAACCCCGGGG", "b": ""}), iter("abcdefg")

    def encoded(name, *options):
        printed = run(
            folder_of(name), path, "--format", "megatron", "-o", out := tmp_path / next(names), *options
        )
        assert summary(printed)["tokens"] == str(sum(map(len, documents(out))))
        return documents(out), "nothing marks where a document ends" in printed

    bos, a, c, g, eos = load("blocks").encode("AAAACCCCGGGG</s>")
    assert encoded("blocks") == ([[bos, a, c, g, eos], [bos, eos]], False)
    assert encoded("blocks", "--max-length", 4) == ([[bos, a, c, eos], [bos, g, eos], [bos, eos]], False)
    assert encoded("blocks", "--max-length", 4, "--no-append-eod") == ([[bos, a, c, g], [bos]], False)
    assert encoded("hyena") == ([load("hyena").encode("AAAACCCCGGGG"), [1]], False)
    assert encoded("kmers") == ([load("kmers").encode(text) for text in ("AAAACCCCGGGG", "")], True)
    command = [folder_of("blocks"), path, "--format", "megatron", "-o", tmp_path / "a"]
    assert "plus the 2 special" in run(*command, "--max-length", 2, fails=True)
    assert "not the same: --no-append-eod" in run(*command, "--no-append-eod", fails=True)


def test_megatron_files_are_uint8_where_every_id_fits(folder_of, tmp_path):
    command = [fasta(tmp_path / "a.fa", {"a": "GATTacaTTTTTT"}), "--format=megatron", "--no-append-eod", "-o"]
    run(folder_of("bytes"), *command, tmp_path / "a", "--dtype=uint8")
    assert (tmp_path / "a/part-000000.bin").read_bytes() == b"GATTACATTTTTT"
    table = pa.table({"input_ids": pa.array([[5, 256]], pa.list_(pa.int32()))})
    with pytest.raises(ValueError, match="the id 256 does not fit uint8"):
        _write_megatron(iter([table]), io.BytesIO(), io.BytesIO(), "uint8")


def test_megatrons_own_reader(both_formats):
    reader = pytest.importorskip("megatron.core.datasets.indexed_dataset").IndexedDataset
    prefixes, ids = both_formats
    shards = [reader(prefix) for prefix in prefixes]
    assert [shard[i].tolist() for shard in shards for i in range(len(shard))] == ids
    assert all(shard.document_indices.tolist() == list(range(len(shard) + 1)) for shard in shards)


@pytest.mark.parametrize(
    ("dtype", "code", "letter"), [("uint8", 1, "B"), ("uint16", 8, "H"), ("int32", 4, "i")]
)
def test_megatron_layout(dtype, code, letter):
    vocab_size = np.iinfo(dtype).max + 1
    data, index = io.BytesIO(), io.BytesIO()
    _write_megatron(
        iter([pa.table({"input_ids": pa.array([[5, 6, vocab_size - 1], [7]], pa.list_(pa.int32()))})]),
        data,
        index,
        dtype,
    )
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
        ("--soft-mask --format megatron", "needs --format parquet"),
        ("--skip-missing", "goes with --bed"),
        ("--no-one-based", "goes with --bed"),
        ("--aliases a.txt", "goes with --bed"),
        ("--dtype uint8", "goes with --format megatron"),
        ("--rank 1", "go together"),
        ("--rank 2 --world-size 2", "must be below --world-size"),
        ("--rank 0 --world-size 2 --overwrite", "delete the folder first"),
        ("--ray local", "without it, all of this machine's cores"),
        ("--ray auto --device cuda:1", "cpu or cuda"),
        ("--device tpu", "device must be"),
    ],
)
def test_bad_options_are_refused_before_any_output(model, tmp_path, options, reason):
    path = fasta(tmp_path / "a.fa", genome(1, 9))
    assert reason in run(model, path, "-o", tmp_path / "out", *options.split(), fails=True)
    assert not (tmp_path / "out").exists()


def test_a_small_file_is_encoded_alike_by_rust_and_loads_no_large_library(model, tmp_path):
    path = fasta(tmp_path / "a.fa", genome(2, 300) | {"odd": "ACGTnnRacgt"})
    table = saved(tmp_path, "a.csv", "name,sequence,label\né,GATTACA,NA\nb,ACGT,2\n")
    commands = [
        [
            model,
            str(path),
            str(table),
            *options.split(),
            "--both-strands",
            "--max-n",
            "0.5",
            "-o",
            str(tmp_path / name),
        ]
        for name, options in (("a", "--window 40 --overlap 7"), ("b", "--max-length 9 --overlap 2"))
    ]
    script = (
        "import sys; from hf_dnatok_cli import app\n"
        f"for command in {commands}: app(['encode', *command], standalone_mode=False)\n"
        "assert sys.modules.keys().isdisjoint(['torch', 'pandas'])"
    )
    environment = os.environ | {"HF_DNATOK_WAIT": ""}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    for *command, out in commands:
        run(*command, out + "-compiled")
        assert contents(Path(out)) == contents(Path(out + "-compiled"))


def test_the_help_lists_every_format_within_80_columns():
    for command in ("encode", "train"):
        text = CliRunner().invoke(app, [command, "--help"], terminal_width=80).output
        assert max(map(len, text.splitlines())) <= 80
        assert formats.NAMES in " ".join(text.split())


def test_an_empty_result_is_never_silent(model, tmp_path):
    empty, gap = saved(tmp_path, "empty.fa", ""), fasta(tmp_path / "gap.fa", {"a": "NN"})
    assert "no record in" in run(model, empty, "-o", tmp_path / "out", fails=True)
    printed = run(model, empty, gap, "-o", tmp_path / "out", "--max-n", 0.5)
    assert f"warning: there is no record in {empty}" in printed
    assert "dropped every row" in printed
