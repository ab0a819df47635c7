"""A Ray cluster for tests and benchmarks, which listens on loopback and contacts no other address."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def on_loopback():
    """Keep Ray in this process, and in those that it starts, on loopback."""
    from ray._private import node, ray_constants

    # With its cluster mode off, Ray uses loopback instead of looking for a route to the internet.
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        mock.patch.dict(os.environ, quiet),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # The API server asks cloud metadata addresses who hosts the machine, even with the dashboard and
        # usage statistics off, and no option leaves it out.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextlib.contextmanager
def started():
    """Start a cluster in a process of its own. Yield its address, and that process's id."""
    command, root = [sys.executable, "-m", "tests.corpus.ray_cluster"], Path(__file__).parents[2]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with on_loopback(), subprocess.Popen(command, cwd=root, text=True, **pipes) as head:
        address = next(line.split()[1] for line in head.stdout if line.startswith("address "))
        assert address.startswith("127.0.0.1:")
        yield address, head.pid


if __name__ == "__main__":
    import ray

    with on_loopback():
        cluster = ray.init("local", include_dashboard=False, logging_level="warning", log_to_driver=False)
        print("address", cluster.address_info["gcs_address"], flush=True)
        sys.stdin.read()
        ray.shutdown()
