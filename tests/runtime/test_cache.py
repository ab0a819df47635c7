"""The disk cache under concurrent processes, damage, other users and a folder that cannot be written."""

import importlib
import os
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.runtime import cache, numba_internals
from hf_dnatok.runtime import jit as jit_module
from hf_dnatok.runtime.jit import announce_wait, jit
from hf_dnatok.runtime.table_cache import build_tables, stored_tables, structure
from tests.runtime.helpers import ROOT

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
FACTOR = 2


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DNATOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.glob("compiled-*/*") if path.suffix != ".lock"]


@jit
def times(x, factor):
    return x * factor


def double(x):
    return times(x, FACTOR)


def compiled_afresh():
    kernel = jit(double)
    assert kernel(2) == 2 * FACTOR
    return bool(kernel.dispatcher.stats.cache_misses)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:50] + b"\xff" * 9 + data[59:]]
)
def test_a_damaged_kernel_is_compiled_again(folder, damage):
    assert [compiled_afresh(), compiled_afresh()] == [True, False]
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiled_afresh(), compiled_afresh()] == [True, False]


def test_an_entry_under_another_name_is_a_miss(folder):
    cache.store("a", b"1")
    (first,) = entries(folder)
    cache.store("b", b"2")
    (second,) = set(entries(folder)) - {first}
    first.replace(second)
    assert cache.load("b") is None


def test_a_constant_from_elsewhere_is_part_of_the_key(folder, monkeypatch):
    assert compiled_afresh()
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert compiled_afresh()


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in the way, even of root")
    assert [compiled_afresh(), compiled_afresh()] == [True, True]


def test_a_wait_is_announced_once(folder, monkeypatch, capsys):
    monkeypatch.delenv("HF_DNATOK_WAIT")
    announce_wait.cache_clear()
    assert jit(double)(1) == jit(double)(1.0) == 2
    assert capsys.readouterr().err.count("hf_dnatok: compiling") == 1
    announce_wait.cache_clear()
    assert not compiled_afresh()
    assert not capsys.readouterr().err


@pytest.mark.parametrize("mode", [0o020, 0o002])
@pytest.mark.parametrize("which", [lambda entry: entry, lambda entry: entry.parent])
def test_what_others_can_write_is_not_loaded(folder, which, mode):
    assert compiled_afresh()
    path = which(*entries(folder))
    path.chmod(path.stat().st_mode | mode)
    assert compiled_afresh()


@as_root
@pytest.mark.parametrize("which", [lambda entry: entry, lambda entry: entry.parent])
def test_what_others_own_is_not_loaded(folder, which):
    assert compiled_afresh()
    os.chown(which(*entries(folder)), 1234, -1)
    assert compiled_afresh()


def test_a_loose_umask_changes_nothing(folder):
    before = os.umask(0)
    try:
        assert [compiled_afresh(), compiled_afresh()] == [True, False]
    finally:
        os.umask(before)


@as_root
def test_other_users_read_what_root_published(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("image"))
    os.chmod(".", 0o755)
    monkeypatch.setenv("HF_DNATOK_CACHE", "opt/cache")
    cache.publish()
    cache.store("key", b"code")
    os.seteuid(1234)
    try:
        cache.store("other", b"the folder is read-only")
        assert (cache.load("key"), cache.load("other")) == (b"code", None)
    finally:
        os.seteuid(0)


def test_portable_code_is_loaded_on_any_processor(folder, monkeypatch):
    with monkeypatch.context() as build_step:
        build_step.setattr(numba_internals, "target", lambda dispatcher: jit_module.targets()[1])
        assert compiled_afresh()
    assert not compiled_afresh()


def test_code_for_another_processor_is_not(folder, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(numba_internals, "target", lambda dispatcher: ("", "another", "+avx1024"))
        assert compiled_afresh()
    assert compiled_afresh()


def test_old_entries_of_other_versions_are_dropped(folder):
    names = {
        "old": f"compiled-{'0' * 16}-{os.geteuid()}",
        "recent": f"compiled-{'1' * 16}-0",
        "unrelated": "genomes",
    }
    for kind, name in names.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "entry").touch()
        os.utime(folder / name, (time.time() - (29 if kind == "recent" else 31) * 86400,) * 2)
    cache.store("key", b"")
    current = cache._path("key", os.geteuid()).parent.name
    assert {path.name for path in folder.iterdir()} == {names["recent"], names["unrelated"], current}


def test_reading_keeps_a_version_young(folder):
    cache.store("key", b"")
    (version,) = folder.iterdir()
    os.utime(version, (0, 0))
    cache.load("key")
    assert time.time() - version.stat().st_mtime < 60


@pytest.mark.parametrize("moved", ["_reduce", "_rebuild"])
@pytest.mark.parametrize("gone", [True, False])
def test_it_runs_uncached_if_private_names_are_gone_or_behave_otherwise(folder, monkeypatch, moved, gone):
    monkeypatch.setattr(jit_module, "why_uncached", "")
    name = f"numba.core.compiler.CompileResult.{moved}"
    monkeypatch.delattr(name) if gone else monkeypatch.setattr(name, lambda: None)
    assert [compiled_afresh(), compiled_afresh(), compiled_afresh()] == [True] * 3
    assert "private names" in jit_module.why_uncached


def test_callees_compile_without_private_names(folder, monkeypatch):
    monkeypatch.setattr(jit_module, "why_uncached", "")
    monkeypatch.setattr(jit_module, "njit_callee", lambda *_, **__: importlib.import_module("numba.moved"))
    monkeypatch.setitem(globals(), "times", jit(times.function))
    assert compiled_afresh()
    assert "private names" in jit_module.why_uncached


def same(found, expected):
    if isinstance(expected, np.ndarray):
        alike = (found.dtype, found.flags.writeable, found.flags.c_contiguous, found.flags.aligned)
        assert alike == (expected.dtype, expected.flags.writeable, expected.flags.c_contiguous, True)
        assert np.array_equal(found, expected)
    elif hasattr(type(expected), "__match_args__"):  # a dataclass or a named tuple
        assert type(found) is type(expected)
        for name in expected.__match_args__:
            same(getattr(found, name), getattr(expected, name))
    else:
        assert found == expected


@pytest.mark.parametrize("name", ["bpe", "byte-level", "bpe-irregular", "kmers"])
def test_tables_are_stored_whole_and_without_pickle(folder, load, name, monkeypatch):
    definition = Definition(load(name).backend_tokenizer.to_str())
    assert stored_tables(definition, 0) is None
    built = build_tables(definition, 0, keep=True)
    for function in ("load", "loads"):
        monkeypatch.delattr(pickle, function)
    same(stored_tables(definition, 0), built)
    assert structure(stored_tables(definition, 0)) == structure(built)


def test_concurrent_writers_and_readers(folder):
    script = (
        "import sys; from hf_dnatok.runtime import cache\n"
        "for _ in range(200):\n"
        "    cache.store('key', sys.argv[1].encode() * 100_000)\n"
        "    assert len(set(cache.load('key'))) == 1"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script, letter], cwd=ROOT) for letter in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(entries(folder)) == 1
