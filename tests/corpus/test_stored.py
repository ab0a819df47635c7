"""Output that each release left, finished or interrupted, opens whole and resumes.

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

from hf_dnatok import read_sequences
from hf_dnatok.corpus.recipe import Recipe
from tests.corpus.helpers import contents, reference, rows, run, summary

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
def test_an_interrupted_folder_resumes(release, format):
    folder = Path(f"{format}-interrupted")
    kept = {os.stat(file).st_mtime_ns for file in folder.glob("*part-00000[02].*")}
    printed = run(*COMMAND, "--format", format, "-o", folder)
    assert printed.endswith(run(*COMMAND, "--format", format, "-o", "clean"))
    assert ("1 of the shards" in printed) == (release == "0.1.0")  # The one with U in it.
    assert {os.stat(file).st_mtime_ns for file in folder.glob("part-00000[02].*")} == kept
    assert sorted(contents(folder)) == sorted(contents(Path("clean")))
    assert rows(folder) == rows("clean") if format == "parquet" else shards(folder) == shards("clean")


def test_documents_with_and_without_an_eos_are_never_mixed(release, monkeypatch):
    def with_eos(self, *arguments):
        original(self, *arguments)
        self.eod_id = 2

    original = Recipe.__init__
    monkeypatch.setattr(Recipe, "__init__", with_eos)
    command = [*COMMAND, "--format=megatron", "-o"]
    assert "not the same: --no-append-eod" in run(*command, "megatron-finished", fails=True)
    if "3 of the shards" in run(*command, "megatron-interrupted", fails=release != "0.1.0"):
        run(*command, "clean")
        assert shards("megatron-interrupted") == shards("clean")
    else:
        assert release != "0.1.0"


def test_a_run_of_the_first_release_whose_tokenizer_had_another_hash_starts_again(release):
    manifest = Path("parquet-interrupted/.manifest.json")
    manifest.write_text(manifest.read_text().replace('"sha256": "', '"sha256": "0'))
    printed = run(*COMMAND, "-o", manifest.parent, fails=release != "0.1.0")
    if release == "0.1.0":
        assert printed.endswith(run(*COMMAND, "-o", "clean"))
        assert contents(manifest.parent) == contents(Path("clean"))
    else:
        assert "not the same: tokenizer" in printed
