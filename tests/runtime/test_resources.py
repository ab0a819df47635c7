"""How much memory and how many threads the package takes."""

import functools
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hf_dnatok.engines import cpu
from hf_dnatok.runtime import threads
from tests.checkpoints import dna
from tests.runtime.helpers import python

MB = 1 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_users_arrays_are_still_returned_to_the_system(folder_of):
    script = """
        import mmap, sys, numpy as np, hf_dnatok
        hf_dnatok.DNATokenizerFast.from_pretrained(sys.argv[1])(["GATTACA" * 200] * 400, return_tensors="np")
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE
        before = resident()
        last = [np.ones(20 << 20, np.uint8) for _ in range(10)][-1]
        print((resident() - before) >> 20)
    """
    assert int(python(script, folder_of("bpe"), wait=True).stdout) < 40


@pytest.mark.parametrize("keep", [lambda a: a, lambda a: a[5:].reshape(-1, 1), memoryview, lambda a: a.base])
def test_a_block_is_lent_again_only_once_nothing_refers_to_it(keep):
    pool = cpu.BlockPool()
    array = pool.empty(MB, np.int64)
    address, kept = array.ctypes.data, keep(array)
    del array
    other = pool.empty(MB, np.int64)
    assert other.ctypes.data != address
    del kept
    assert pool.empty(MB + 1000, np.int32).ctypes.data == address


def test_results_that_are_held_do_not_change(load):
    pytest.importorskip("torch")
    tok, batches = load("bpe"), [[dna(2000 + i)] * 200 for i in range(50)]
    held = [tok(batch, return_tensors="pt")["input_ids"][-1] for batch in batches]
    assert [row.tolist() for row in held] == [tok.encode(batch[0]) for batch in batches]


@pytest.mark.parametrize("nbytes", [MB // 8, 20 * MB])
def test_the_pool_is_bounded(nbytes):
    pool = cpu.BlockPool()
    arrays = [pool.empty(nbytes, np.uint8) for _ in range(100)]
    blocks = [weakref.ref(array.base.obj.base) for array in arrays]
    del arrays
    kept = [block().nbytes for block in blocks if block() is not None]
    assert 0 < len(kept) <= 32 and sum(kept) <= 96 * MB


def test_threads_never_share_a_block():
    pool = cpu.BlockPool()

    def work(number):
        for _ in range(300):
            array = pool.empty(MB // 8, np.int64)
            array[:] = number
            assert (array == number).all()

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(work, range(4)))


def test_a_fork_does_not_write_to_its_parents_blocks():
    pool = cpu.BlockPool()
    array = pool.empty(MB, np.uint8)
    array[:] = 1
    if not (child := os.fork()):
        del array
        pool.empty(MB, np.uint8)[:] = 2
        os._exit(0)
    assert (os.waitpid(child, 0)[1], array.max()) == (0, 1)


V1 = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, sys.maxsize),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000\n", "pod/app/cpu.max": "800000 100000\n"}, 3),
        ("4:cpu,cpuacct:/docker/a:b\n0::/", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, 4),
        ("4:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, sys.maxsize),
        ("3:cpuset:/", V1 | {"cpu/cpu.cfs_quota_us": "400000\n"}, sys.maxsize),
    ],
)
def test_the_quota_of_a_container_is_read(groups, files, cpus, tmp_path):
    assert threads.cpu_quota(tmp_path) == sys.maxsize
    for name, text in {"../../../proc/self/cgroup": f"{groups}\n", **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert threads.cpu_quota(tmp_path) == cpus


@pytest.mark.parametrize(
    ("quota", "rayon", "ranks", "workers", "count"),
    [
        (sys.maxsize, "", "", 0, 64),
        (2, "", "", 0, 2),
        (0, "", "", 0, 1),
        (sys.maxsize, "1", "", 0, 1),
        (sys.maxsize, "0", "many", 0, 64),
        (2, "16", "", 0, 2),
        (sys.maxsize, "", "8", 0, 8),
        (32, "", "8", 2, 2),
        (sys.maxsize, "16", "8", 0, 16),
    ],
)
def test_threads_on_a_host_with_64_cpus(quota, rayon, ranks, workers, count, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    monkeypatch.setattr(threads, "loader_workers", lambda: workers)
    monkeypatch.setattr(threads, "_thread_limits", functools.cache(threads._thread_limits.__wrapped__))
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    monkeypatch.setenv("RAYON_NUM_THREADS", rayon)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert threads.thread_count() == count
