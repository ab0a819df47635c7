"""A real Ray cluster on loopback."""

import os
import signal
from unittest import mock

import pytest

from hf_dnatok.corpus import inputs
from tests.corpus import ray_cluster
from tests.corpus.helpers import contents, run
from tests.files.helpers import saved

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def address():
    with ray_cluster.started() as (address, _):
        yield address


def test_workers_read_and_write_and_may_die(address, model, corpus, clean, tmp_path, monkeypatch):
    from hf_dnatok.corpus import cluster

    victim = tmp_path / "victim"

    def die_once(pickled, device, task):
        from hf_dnatok.corpus.cluster import _run_task

        counts = _run_task(pickled, device, task)
        if task.number == 3 and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return counts

    monkeypatch.setattr(cluster, "_run_task", die_once)
    monkeypatch.chdir(tmp_path)
    with mock.patch.object(inputs, "read_file", side_effect=AssertionError("the driver reads")):
        run(
            model,
            os.path.relpath(corpus),
            "--max-length=32",
            "--shard-size=1024",
            "-o",
            "out",
            "--ray",
            address,
        )
    assert int(victim.read_text()) != os.getpid()
    assert contents(tmp_path / "out") == clean
    assert not ray.is_initialized()


def test_bad_input_is_reported_as_it_is_without_ray(address, model, tmp_path):
    command = [model, saved(tmp_path, "a.fa", ">a\nA!"), "--no-progress", "-o", tmp_path / "out"]
    assert run(*command, "--ray", address, fails=True).endswith(run(*command, fails=True))
