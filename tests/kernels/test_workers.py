"""The threads of the CPU engine, in teams larger than this machine would make."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hf_dnatok.engines.cpu import CPU
from tests.runtime.helpers import python


def _visit(first, last, thread, visits, threads, effort):
    for item in range(first, last):
        for step in range(effort):
            threads[item] = (threads[item] * 31 + step) % 1009
        visits[item] += 1
        threads[item] = thread
        if visits[item] > 1:
            raise ValueError


def launch(items, team, effort=0):
    visits, threads = np.zeros((2, items), np.int64)
    CPU.launch(_visit, items, team, visits, threads, effort)
    assert visits.tolist() == [1] * items
    assert set(threads.tolist()) <= set(range(team))
    return set(threads.tolist())


@pytest.mark.parametrize("team", [1, 2, 7])
def test_each_item_is_done_once_by_a_thread_of_the_team(team):
    for items in (0, 1, 5, 1000):
        launch(items, team)
    assert any(launch(2000, team, 3000) == set(range(team)) for _ in range(50))


def test_callers_share_the_workers_whether_those_spin_or_sleep():
    def call(seed):
        random = np.random.default_rng(seed)
        for _ in range(150):
            launch(*random.integers((1, 1, 0), (200, 6, 300)).tolist())
            time.sleep(random.choice([0, 0, 1e-4, 1e-3]))

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(call, range(4)))) == 4


@pytest.mark.parametrize("team", [1, 3])
def test_the_caller_hears_of_an_error_and_the_workers_go_on(team):
    with pytest.raises(RuntimeError, match="_visit raised"):
        CPU.launch(_visit, 2000, team, *np.ones((2, 2000), np.int64), 3000)
    assert any(launch(2000, team, 3000) == set(range(team)) for _ in range(50))


def test_idle_workers_sleep():
    launch(100, 4)
    time.sleep(0.05)
    began = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - began < 0.15


def test_a_forked_child_has_workers_of_its_own_and_both_exit():
    script = """
        import os
        from tests.kernels.test_workers import launch
        launch(100, 3)
        if not (child := os.fork()):
            print(any(len(launch(2000, 2, 3000)) == 2 for _ in range(50)))
        else:
            print(os.waitpid(child, 0)[1])
            launch(100, 3)
    """
    assert python(script, wait=True).stdout.split() == ["True", "0"]
