"""Output that each release left, finished or interrupted, opens whole or is finished by the same command.

An archive holds a model, `genome.fa` and the four folders that `COMMAND` made of them. The interrupted
runs were killed before their fourth shard got its name.
"""

import json
import os
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from hf_dnatok import load_shards, read_sequences
from hf_dnatok.corpus.recipe import Recipe
from tests.corpus.helpers import contents, reference, rows, run, shard_files, summary

ARCHIVES = sorted((Path(__file__).parents[1] / "stored").glob("*-encode.tar.gz"))
COMMAND = ["model", "genome.fa", "--max-length=32", "--shard-size=300", "--no-progress"]


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name, autouse=True)
def release(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    for manifest in tmp_path.glob("*/.manifest.json"):
        here = json.dumps(str((tmp_path / "genome.fa").resolve()))
        manifest.write_text(re.sub(r'"[^"]*/genome.fa"', lambda _: here, manifest.read_text()))  # noqa: B023
    return request.param.name.split("-")[0]


def shards(folder):
    return {name: data for name, data in contents(Path(folder)).items() if name.startswith("part-")}


@pytest.mark.parametrize("format", ["parquet", "megatron"])
def test_a_finished_folder_opens_whole_and_is_left_alone(release, format):
    folder, wanted = Path(f"{format}-finished"), []
    for _, sequence in read_sequences("genome.fa"):
        text = sequence.upper() if release == "0.1.0" else sequence.upper().replace("U", "T")
        ids = reference("model").encode(text, add_special_tokens=False).ids
        wanted += [[1, *ids[start : start + 30], 2] for start in range(0, len(ids), 30)]
    before = contents(folder)
    counts = summary(run(*COMMAND, "--format", format, "-o", folder))
    assert (counts["bases"], counts["rows"]) == ("1,500", str(len(wanted)))
    assert contents(folder) == before
    if format == "parquet":
        assert [row[4] for row in rows(folder)] == wanted
    else:
        stored = np.concatenate([np.fromfile(file, "<u2") for file in sorted(folder.glob("*.bin"))])
        assert stored.tolist() == [id for row in wanted for id in row]


@pytest.mark.parametrize("format", ["parquet", "megatron"])
def test_an_interrupted_folder_resumes_or_if_older_starts_again(release, format):
    folder, older = Path(f"{format}-interrupted"), release in ("0.1.0", "0.2.0")
    assert "not the same: --both-strands" in run(
        *COMMAND, "--format", format, "-o", folder, "--both-strands", fails=True
    )
    kept = {file: os.stat(file).st_mtime_ns for file in shard_files(folder) if not older}
    printed = run(*COMMAND, "--format", format, "-o", folder)
    assert printed.endswith(run(*COMMAND, "--format", format, "-o", "clean"))
    assert ("an earlier release left" in printed) == older == (not kept)
    assert all(os.stat(file).st_mtime_ns == stamp for file, stamp in kept.items())
    assert sorted(contents(folder)) == sorted(contents(Path("clean")))
    assert rows(folder) == rows("clean") if format == "parquet" else shards(folder) == shards("clean")


def test_a_finished_folder_is_not_taken_for_another_job(monkeypatch):
    def with_eos(self, *arguments):
        original(self, *arguments)
        self.eod_id = 2

    original, before = Recipe.__init__, contents(Path("megatron-finished"))
    command = [*COMMAND, "--format=megatron", "-o", "megatron-finished"]
    assert "not the same: --dtype" in run(*command, "--dtype=uint8", fails=True)
    monkeypatch.setattr(Recipe, "__init__", with_eos)
    assert "not the same: --no-append-eod" in run(*command, fails=True)
    os.utime("genome.fa", ns=(0, 0))
    assert "not the same: inputs" in run(*command, fails=True)
    assert contents(Path("megatron-finished")) == before


def test_a_finished_folder_gives_batches():
    found = [ids.tolist() for batch in load_shards("parquet-finished", dict, 4) for ids in batch["input_ids"]]
    assert sorted(found) == sorted(row[4] for row in rows("parquet-finished"))
    with pytest.raises(ValueError, match="is not whole"):
        load_shards("parquet-interrupted", dict, 4)
