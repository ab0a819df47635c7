"""The disk cache under concurrent processes, damage and a folder that cannot be written."""

import subprocess
import sys

import pytest

from hf_dnatok import cache
from hf_dnatok.compiler import program
from hf_dnatok.engines.jit import jit


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DNATOK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def double(x):
    return 2 * x


def compiled_afresh():
    kernel = jit(double)
    assert kernel(2) == 4
    return bool(kernel.dispatcher().stats.cache_misses)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:50] + b"\xff" * 9 + data[59:]]
)
def test_a_damaged_kernel_is_compiled_again(folder, damage):
    assert [compiled_afresh(), compiled_afresh()] == [True, False]
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiled_afresh(), compiled_afresh()] == [True, False]


def test_a_folder_that_cannot_be_made(folder):
    folder.write_text("a file is in the way, even of root")
    assert [compiled_afresh(), compiled_afresh()] == [True, True]


def test_tables_are_built_once(folder, load, monkeypatch):
    monkeypatch.setattr(program, "_WORTH_CACHING_SECONDS", 0)
    expected = load("bpe")._encoder().program.automaton.table
    monkeypatch.setattr(program, "_compile", None)
    assert (load("bpe")._encoder().program.automaton.table == expected).all()


def test_concurrent_writers_and_readers(folder):
    script = (
        "import runpy, sys; cache = runpy.run_path(sys.argv[1])\n"
        "for _ in range(200):\n"
        "    cache['store']('key', sys.argv[2].encode() * 100_000)\n"
        "    assert len(set(cache['load']('key'))) == 1"
    )
    processes = [
        subprocess.Popen([sys.executable, "-P", "-c", script, cache.__file__, letter]) for letter in "abc"
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(list(folder.iterdir())) == 1
