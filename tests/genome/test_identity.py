"""A genome whose file changes, and pickles that are loaded elsewhere."""

import os
import pickle
import shutil
from unittest import mock

import pytest

from hf_dnatok import Genome, GenomeWindows
from hf_dnatok.files import read_batches
from hf_dnatok.genome import copies, faidx, identity, window_starts
from hf_dnatok.genome.regions import BedSequences
from tests.files.helpers import saved
from tests.genome.helpers import FORMS

BEFORE = {"train": "ACGT" * 50, "other": "TTGG" * 50}
REORDERED = dict(reversed(BEFORE.items()))
CHANGED = "has changed since it was opened"


@pytest.fixture(params=["plain.fa", "little.2bit", "uneven.fa", "packed.fa.gz"])
def path(request, tmp_path, monkeypatch):
    """A genome of each kind, for which every scan is cached."""
    monkeypatch.setattr(identity, "_MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(identity, "_MIN_CACHED_CHECKSUM_BYTES", 0)
    path = saved(tmp_path, request.param, FORMS[request.param](BEFORE))
    os.utime(path, (1e9, 1e9))  # so that a coarse clock still tells the next write from this one
    return path


def opened(path):
    return Genome(path, path.parent / "unpacked")


def replace(path, contigs):
    """Put another file at `path`, with the same time."""
    new = saved(path.parent, "new", FORMS[path.name](contigs))
    shutil.copystat(path, new)
    new.replace(path)


def test_n_runs_of_the_old_file_are_not_cached_for_the_new(path):
    old = opened(path)
    replace(path, BEFORE | {"train": "N" * 200})
    for max_n in (0, None):
        with pytest.raises(ValueError, match=CHANGED):
            GenomeWindows(old, 10, 100, max_n=max_n)
    assert {window.name for window in GenomeWindows(opened(path), 10, 100, max_n=0)} == {"other"}


def test_each_version_has_its_own_index_n_runs_and_copy(path):
    assert len(GenomeWindows(opened(path), 10, max_n=0)) == 40
    replace(path, {"other": "N" * 200, "train": "C" * 200})
    windows = GenomeWindows(opened(path), 10, max_n=0)
    assert {(window.name, window.sequence) for window in windows} == {("train", "C" * 10)}
    with (
        mock.patch.object(faidx, "_scan", side_effect=AssertionError),
        mock.patch.object(window_starts, "_find_n_runs", side_effect=AssertionError),
        mock.patch.object(copies, "_unpack", side_effect=AssertionError),
    ):
        assert list(GenomeWindows(opened(path), 10, max_n=0)) == list(windows)


def test_a_pickle_refuses_a_file_with_its_contigs_reordered(path):
    genome = opened(path)
    pickles = [pickle.dumps(genome), pickle.dumps(GenomeWindows(genome, 10, regions=["train"]))]
    replace(path, REORDERED)
    for pickled in pickles:
        with pytest.raises(ValueError, match=f"{path.name}: the file has changed since it was pickled"):
            pickle.loads(pickled)


def test_a_pickle_accepts_the_same_bytes_in_another_file(path):
    """As on a node that has its own copy at the same path, with another inode and time."""
    windows = GenomeWindows(opened(path), 10, regions=["train"])
    expected, pickled = list(windows), pickle.dumps(windows)
    saved(path.parent, "new", path.read_bytes()).replace(path)
    with mock.patch.object(copies, "_unpack", side_effect=AssertionError):
        assert list(pickle.loads(pickled)) == expected


def test_a_pickle_is_the_same_where_only_the_device_differs(path, monkeypatch):
    """As on two machines that mount one file system. `datasets` hashes the pickle to find its cache."""
    pickled, here = pickle.dumps(opened(path)), identity._identity
    monkeypatch.setattr(identity, "_identity", lambda status: (-1, *here(status)[1:]))
    assert pickle.dumps(opened(path)) == pickle.dumps(pickle.loads(pickled)) == pickled


def test_the_same_file_is_not_hashed_to_load_a_pickle(tmp_path):
    pickled = pickle.dumps(Genome(saved(tmp_path, "a.fa", ">a\nACGT\n")))
    with mock.patch.object(identity, "hashlib", None):
        assert pickle.loads(pickled).fetch("a", 0, 4) == "ACGT"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda path: path.write_bytes(FORMS[path.name](REORDERED)), CHANGED),
        (lambda path: path.write_bytes(b""), CHANGED),
        (lambda path: replace(path, REORDERED), CHANGED),
        (lambda path: path.unlink(), "moved or deleted"),
    ],
    ids=["rewritten at the same size", "truncated", "replaced", "deleted"],
)
def test_every_call_on_a_changed_file_is_an_error(path, change, reason):
    genome, bystander = opened(path), Genome(saved(path.parent, "a.fa", ">a\nACGT\n"))
    windows, several = GenomeWindows(genome, 10), GenomeWindows([bystander, genome], 10)
    pickle.dumps(genome)
    change(path)
    for call in (
        lambda: genome.fetch("train", 190, 200),
        lambda: genome.fetch(["train", "other"], 0, 4),
        lambda: genome.substitutions("train", 0, 4),
        lambda: windows[0],
        lambda: several[:],
        lambda: pickle.dumps(windows),
    ):
        with pytest.raises(ValueError, match=f"{path.name}: .*{reason}"):
            call()


def test_a_scan_of_a_file_that_changes_meanwhile_is_not_kept(path):
    file = opened(path).file
    with pytest.raises(ValueError, match=CHANGED):
        file.cached("topic", lambda: os.utime(path) or b"mixed")
    os.utime(path, (1e9, 1e9))
    assert file.cached("topic", lambda: b"whole") == b"whole"


def test_a_file_that_is_replaced_while_it_is_unpacked_leaves_no_copy(tmp_path):
    path = saved(tmp_path, "packed.fa.gz", FORMS["packed.fa.gz"](BEFORE))
    with (
        mock.patch.object(
            copies, "read_batches", lambda path: replace(path, REORDERED) or read_batches(path)
        ),
        pytest.raises(ValueError, match=CHANGED),
    ):
        opened(path)
    assert not list(tmp_path.glob("unpacked/*.arrow"))


def test_the_input_of_a_bed_file_is_watched_too(tmp_path):
    path = saved(tmp_path, "plain.fa", FORMS["plain.fa"](BEFORE))
    sequences = BedSequences(saved(tmp_path, "a.bed", "train\t0\t4\n"), [path], read_batches, tmp_path)
    replace(path, REORDERED)
    with pytest.raises(ValueError, match=CHANGED):
        list(sequences)
