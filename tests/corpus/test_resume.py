"""Interrupted runs, and the care taken of what is already in the folder."""

import contextlib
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
import pyarrow.parquet as pq
import pytest

from hf_dnatok.corpus.folder import Folder, locked
from tests.corpus.helpers import contents, fasta, genome, run
from tests.files.helpers import saved, tiny

# Dies without any clean-up, with the third shard written but not yet renamed.
KILLED = """
import os, sys
from hf_dnatok_cli import app
replace = os.replace
os.replace = lambda old, new: os._exit(9) if "part-000002.parquet" in str(new) else replace(old, new)
app(["encode", *sys.argv[1:]])
"""


@pytest.fixture
def command(model, tmp_path):
    """Arguments for four shards, up to the folder."""
    return [model, fasta(tmp_path / "a.fa", genome(4, 300)), "--max-length", 32, "--shard-size", 300, "-o"]


def stamps(folder, pattern="part-*"):
    return {(file.stat().st_ino, file.stat().st_mtime_ns) for file in folder.glob(pattern)}


def opens(folder):
    """Whether pyarrow, or a glob of shards, takes the folder for a dataset."""
    with contextlib.suppress(pa.ArrowInvalid):
        if not list(folder.glob("*.idx")) and len(pq.read_table(folder)):
            return True
    magics = [file.read_bytes()[:4] for suffix in ("parquet", "idx") for file in folder.rglob(f"*.{suffix}")]
    return bool(magics) and set(magics) <= {b"PAR1", b"MMID"}


def test_resume_after_a_kill(command, tmp_path):
    summary = run(*command, tmp_path / "clean", "--no-progress")
    out = tmp_path / "out"
    assert (
        subprocess.run([sys.executable, "-c", KILLED, *map(str, command), out], check=False).returncode == 9
    )
    before = stamps(out, "*.done")
    assert len(before) == 2
    assert not opens(out)
    assert not json.loads((out / ".manifest.json").read_text())["complete"]
    with (out / ".journal").open("a") as journal:
        journal.write('{"index": 2, "fi')
    assert run(*command, out, "--no-progress") == summary
    assert contents(out) == contents(tmp_path / "clean")
    assert before < stamps(out)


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
        assert not opens(out) or written == flushes.call_count - 1
        run(*command, out)
        assert contents(out) == clean


@pytest.mark.parametrize("format", ["parquet", "megatron"])
@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_at_no_moment_does_a_part_open_as_the_whole(command, tmp_path, format, options):
    command = ["--format", format, *command]
    run(*command, out := tmp_path / "out")
    clean, moments = contents(out), []
    shards = {name for name in clean if name.startswith("part-")}
    for file in out.glob("part-000002.*"):
        file.rename(out / f".{file.name}.draft")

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
    assert len(moments) - first > 15
    assert all(shards <= set(os.listdir(moment)) for moment in moments[first:] if opens(moment))
    for moment in moments[first::4]:
        run(*command, moment)
        assert contents(moment) == clean


def test_datasets_finds_nothing_in_an_unfinished_folder(command, tmp_path):
    datasets = pytest.importorskip("datasets")
    with mock.patch.object(Folder, "finish", side_effect=OSError):
        run(*command, out := tmp_path / "out", fails=True)
    assert len(stamps(out, "*.done")) == 4
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")
    run(*command, out)
    (out / "part-000000-unfinished.parquet").touch()
    with pytest.raises((pa.ArrowInvalid, datasets.exceptions.DatasetGenerationError)):
        datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")


def test_a_shard_made_from_other_records_is_never_kept(command, tmp_path):
    run(*command, out := tmp_path / "out")
    (out / "part-000003.parquet").unlink()
    status = command[1].stat()
    command[1].write_text(command[1].read_text().replace("note\n", "not\nA", 1))
    os.utime(command[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "shard 0 in" in run(*command, out, fails=True)


def test_a_finished_run_is_left_alone_and_repaired(command, tmp_path):
    summary = run(*command, out := tmp_path / "out", "--no-progress")
    clean, before = contents(out), stamps(out)
    assert run(*command, out) == summary
    assert stamps(out) == before
    (out / "part-000001.parquet").unlink()
    (out / "part-000003.parquet").write_bytes(b"PAR1")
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


def test_two_runs_cannot_share_a_folder(command, tmp_path):
    with locked(tmp_path / "out"):
        assert "another run is writing" in run(*command, tmp_path / "out", fails=True)


def test_a_truncated_input_leaves_nothing_that_opens(model, tmp_path):
    text = fasta(tmp_path / "a.fa", genome(20, 20_000)).read_bytes()
    path, out = saved(tmp_path, "a.fa.gz", gzip.compress(text)[:-999]), tmp_path / "out"
    with tiny(1000, bases=1000):
        assert "a.fa.gz: the file is truncated" in run(
            model, path, "-o", out, "--shard-size", 100_000, fails=True
        )
    assert len(stamps(out, "*.done")) in (1, 2, 3)
    assert not opens(out)
    assert not json.loads((out / ".manifest.json").read_text())["complete"]
