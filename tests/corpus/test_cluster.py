"""A real Ray cluster on loopback."""

import os
import signal

import pytest

from tests.corpus.helpers import contents, run
from tests.files.helpers import saved

ray = pytest.importorskip("ray")


def test_a_dying_worker_does_not_change_the_output(model, tmp_path, monkeypatch):
    from hf_dnatok.corpus import cluster

    table = saved(
        tmp_path, "a.csv", "sequence,label\n" + "".join(f"{'GATTACA' * i},{i}\n" for i in range(1, 40))
    )
    command = [model, table, "--max-length", 16, "--both-strands", "--shard-size", 900, "--no-progress", "-o"]
    victim = tmp_path / "victim"

    def die_once(pickled, device, shard):
        from hf_dnatok.corpus.cluster import _encode_shard

        result = _encode_shard(pickled, device, shard)
        if shard[0].names[0].as_py() == "0" and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    monkeypatch.setattr(cluster, "_encode_shard", die_once)
    summary = run(*command, tmp_path / "here")
    assert run(*command, tmp_path / "ray", "--ray", "local").endswith(summary)
    assert int(victim.read_text()) != os.getpid()
    assert len(contents(tmp_path / "ray")) > 5
    assert contents(tmp_path / "ray") == contents(tmp_path / "here")
    assert not ray.is_initialized()


def test_ray_assigns_the_gpus(model, tmp_path):
    arguments = (model, saved(tmp_path, "a.fa", ">a\nA"), "-o", tmp_path / "out", "--ray", "local")
    assert "cpu or cuda" in run(*arguments, "--device", "cuda:1", fails=True)
