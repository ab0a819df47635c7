"""Interrupted runs, and the care taken of what is already in the folder."""

import errno
import gzip
import itertools
import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import pyarrow as pa
import pytest

from hf_dnatok.corpus import Job, Options, encode_corpus
from hf_dnatok.corpus.folder import Folder
from tests.corpus.helpers import contents, fasta, genome, opens, run, shard_files
from tests.files.helpers import saved, tiny

# Dies without any clean-up, with a shard written but not yet renamed.
KILLED = """
import os, sys
from hf_dnatok_cli import app
replace = os.replace
os.replace = lambda old, new: os._exit(9) if "part-000001.parquet" in str(new) else replace(old, new)
app(["encode", *sys.argv[1:]])
"""


@pytest.fixture
def command(model, tmp_path):
    """Arguments for a task of three shards and a task of one, up to the folder."""
    return [model, fasta(tmp_path / "a.fa", genome(4, 300)), "--max-length", 32, "--shard-size", 200, "-o"]


def stamps(folder):
    return {(file.stat().st_ino, file.stat().st_mtime_ns) for file in shard_files(folder)}


def test_resume_after_a_kill(command, tmp_path):
    summary = run(*command, tmp_path / "clean", "--no-progress")
    out = tmp_path / "out"
    assert subprocess.run([sys.executable, "-c", KILLED, *map(str, command), out]).returncode == 9
    before = stamps(out)
    assert len(before) == 3
    assert not opens(out)
    assert not json.loads((out / ".manifest.json").read_text())["complete"]
    (mark,) = out.glob(".tasks/*.done")
    mark.write_bytes(mark.read_bytes()[:20])
    assert run(*command, out, "--no-progress") == summary
    assert contents(out) == contents(tmp_path / "clean")
    assert len(before & stamps(out)) == 2  # Only the last shard of the task with the damaged mark is lost.


@pytest.mark.parametrize("format", ["parquet", "megatron"])
def test_resume_after_a_full_disk_at_every_write(command, tmp_path, format):
    command = ["--format", format, *command]
    with mock.patch("os.fsync") as flushes:
        run(*command, tmp_path / "clean")
    clean = contents(tmp_path / "clean")
    assert flushes.call_count >= 10
    for written in range(flushes.call_count):
        out, full = tmp_path / str(written), OSError(errno.ENOSPC, "No space left on device")
        with mock.patch("os.fsync", side_effect=itertools.chain([None] * written, itertools.repeat(full))):
            assert "No space left" in run(*command, out, fails=True)
        assert not opens(out)
        run(*command, out)
        assert contents(out) == clean


@pytest.mark.parametrize("format", ["parquet", "megatron"])
@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_at_no_moment_does_a_part_open_as_the_whole(command, tmp_path, format, options):
    command = ["--format", format, *command]
    run(*command, out := tmp_path / "out")
    clean, moments = contents(out), []
    shards = {name for name in clean if name.startswith("part-")}
    for file in out.glob("part-000001.*"):
        file.unlink()

    def watched(change):
        def call(*arguments, **named):
            change(*arguments, **named)
            moments.append(shutil.copytree(out, tmp_path / str(len(moments))))

        return call

    with mock.patch.multiple(os, replace=watched(os.replace), unlink=watched(os.unlink)):
        run(*command, out, *options)
    first = next(
        i for i, moment in enumerate(moments) if not opens(moment)
    )  # It was not whole to start with.
    assert len(moments) - first > 10
    assert all(shards <= set(os.listdir(moment)) for moment in moments[first:] if opens(moment))
    for moment in moments[first::2]:
        run(*command, moment)
        assert contents(moment) == clean


@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_refuses_an_unfinished_folder(command, tmp_path, streaming):
    datasets = pytest.importorskip("datasets")
    with mock.patch.object(Folder, "finish", side_effect=OSError):
        run(*command, out := tmp_path / "out", fails=True)
    assert len(stamps(out)) == 4
    with pytest.raises((pa.ArrowInvalid, datasets.exceptions.DatasetGenerationError)):
        loaded = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache", streaming=streaming)
        next(iter(loaded["train"].shuffle(1)))


def test_a_shard_made_from_other_records_is_never_kept(command, tmp_path):
    with mock.patch.object(Folder, "finish", side_effect=OSError):
        run(*command, out := tmp_path / "out", fails=True)
    (out / "part-000000_000001.parquet").unlink()
    status = command[1].stat()
    command[1].write_text(command[1].read_text().replace("note\n", "not\nA", 1))
    os.utime(command[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "was made from other records" in run(*command, out, fails=True)


def test_an_input_that_changes_during_the_run_stops_it(command, tmp_path):
    with mock.patch.object(Folder, "claim", side_effect=lambda _: os.utime(command[1], ns=(0, 0))):
        assert "a.fa has changed since the run began" in run(*command, tmp_path / "out", fails=True)


def test_a_finished_folder_and_its_inputs_can_be_moved(command, tmp_path):
    run(*command, tmp_path / "out")
    before = contents(tmp_path / "out")
    (moved := tmp_path / "moved").mkdir()
    command[1] = command[1].rename(moved / "a.fa")
    run(*command, out := (tmp_path / "out").rename(moved / "out"))
    assert contents(out) == before


def test_a_finished_run_is_left_alone_and_repaired(command, tmp_path):
    summary = run(*command, out := tmp_path / "out", "--no-progress")
    clean, before = contents(out), stamps(out)
    assert run(*command, out) == summary
    assert stamps(out) == before
    (out / "part-000001.parquet").unlink()
    (out / "part-000000_000001.parquet").write_bytes(b"PAR1")
    run(*command, out)
    assert contents(out) == clean


def test_another_run_needs_overwrite(command, models, tmp_path):
    run(*command, out := tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    assert "not the same: --both-strands" in run(*command, out, "--both-strands", fails=True)
    assert "not the same: tokenizer" in run(models["kmer"], *command[1:], out, fails=True)
    os.utime(fasta(command[1], genome(4, 300, seed=1)), ns=(0, 0))
    assert "not the same: inputs" in run(*command, out, fails=True)
    assert "line 1" in run(
        command[0], saved(tmp_path, "bad.fa", "ACGT"), "-o", out, "--overwrite", fails=True
    )
    assert "holds an input" in run(
        command[0], out / "part-000000.parquet", "-o", out, "--overwrite", fails=True
    )
    assert contents(out) == before
    run(*command[:2], "-o", out, "--overwrite")
    assert sorted(contents(out)) == [".manifest.json", "notes.txt", "part-000000.parquet"]


def test_shards_without_a_manifest_are_never_touched(command, tmp_path):
    (out := tmp_path / "out").mkdir()
    shutil.copy(command[1], out / "part-000000.parquet")
    assert "choose a new or empty folder" in run(*command, out, "--overwrite", fails=True)
    assert contents(out) == {"part-000000.parquet": command[1].read_bytes()}


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_two_jobs_never_mix_their_shards(command, tmp_path, options):
    """A second job takes the folder while the first is about to keep a shard."""
    out, check = tmp_path / "out", Folder._check_claim

    def interrupted(folder):
        with mock.patch.object(Folder, "_check_claim", check):
            run(*command, out, "--both-strands", *options)
        check(folder)

    with mock.patch.object(Folder, "_check_claim", interrupted), pytest.raises(OSError, match="taken over"):
        encode_corpus(Job(command[0], [command[1]], Options(max_length=32, shard_size=200)), out)
    run(*command, tmp_path / "clean", "--both-strands")
    assert contents(out) == contents(tmp_path / "clean")


def test_a_truncated_input_leaves_nothing_that_opens(model, tmp_path):
    text = fasta(tmp_path / "a.fa", genome(20, 20_000)).read_bytes()
    path, out = saved(tmp_path, "a.fa.gz", gzip.compress(text)[:-999]), tmp_path / "out"
    with tiny(1000, bases=1000):
        assert "a.fa.gz: the file is truncated" in run(
            model, path, "-o", out, "--shard-size", 100_000, fails=True
        )
    assert len(stamps(out)) in (1, 2, 3)
    assert not opens(out)
    assert not json.loads((out / ".manifest.json").read_text())["complete"]
