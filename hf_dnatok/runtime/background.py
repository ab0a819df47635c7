"""Start and watch the process that fills the cache while Rust answers."""

import atexit
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from typing import Any

import filelock

from hf_dnatok.runtime import cache
from hf_dnatok.runtime.threads import shielded

LOCK = "the background process"
BUSY = 75  # the exit status of a process that found another at work on the cache
NICENESS = 19


def interpreter() -> str:
    """Return the path of Python, for a child process. Raise `OSError` if there is none."""
    if getattr(sys, "frozen", False) or not sys.executable:  # a frozen program would run itself again
        raise OSError("there is no Python interpreter to run it")
    return sys.executable


def why_ended(status: int, errors: bytes) -> str:
    """Say why a child process failed, given its exit status and its stderr."""
    reason = errors.decode(errors="replace").strip().rpartition("\n")[2] or f"it ended with status {status}"
    return f"it was ended by signal {-status}" if status < 0 else reason


class Process:
    """Runs `warmup/__main__.py` on a job. It ends when its owner does, if not before.

    The owner is this process or, if this is a worker, the one that started it. A DataLoader's workers may
    last for less time than one kernel takes to compile.
    """

    def __init__(self, job: dict[str, Any], **environment: str) -> None:
        owner = (multiprocessing.parent_process() or multiprocessing.current_process()).pid
        command = [interpreter(), "-P", str(cache.PACKAGE / "runtime" / "warmup" / "__main__.py")]
        self._log = log = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed when the process has ended)
        parent, self._outcome = os.getpid(), ""
        with tempfile.TemporaryFile("w+") as orders:  # a pipe would make us wait for the child to read
            json.dump(job | {"parent": parent, "owner": owner, "path": list(map(str, sys.path))}, orders)
            orders.seek(0)
            # Its own process group keeps Ctrl-C from it. Its own session would make Linux ignore `nice`.
            self.popen = subprocess.Popen(
                command, stdin=orders, stdout=log, stderr=log, env=os.environ | environment, process_group=0
            )
        if owner == parent:
            atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):  # a fork must neither wait for the process nor kill it
            os.register_at_fork(after_in_child=lambda: setattr(self.popen, "returncode", BUSY))

    def failure(self) -> str:
        """Return why the process ended without finishing its job, or ""."""
        if (status := self.popen.poll()) is not None and not self._log.closed:
            with self._log as log:
                log.seek(0)
                self._outcome = "" if status in (0, BUSY) else why_ended(status, log.read())
        return self._outcome

    def stop(self) -> None:
        self.popen.kill()
        self.popen.wait()
        self._log.close()


class Background:
    """Has one definition compiled in a `Process`, once no other is at work on the cache."""

    _latest: Process | None = None  # of any definition

    def __init__(self, definition: str | None, overlap: int) -> None:
        self._definitions = [(definition, overlap)] if definition else []
        self._process: Process | None = None
        self._reason = ""

    def start(self) -> None:
        """Start the process, unless one is running or an earlier one failed."""
        if self.failure() or (Background._latest and Background._latest.popen.poll() is None):
            return
        try:
            with cache.lock(LOCK).acquire(blocking=False):
                pass
            job = {"definitions": self._definitions, "everything": False, "niceness": NICENESS}
            self._process = Background._latest = Process(job)
        except filelock.Timeout:
            pass
        except (OSError, NotImplementedError) as error:
            self.give_up(str(error))

    def ended(self) -> bool:
        return self._process is not None and self._process.popen.poll() == 0

    def give_up(self, reason: str) -> None:
        self._reason = self._reason or reason

    @shielded
    def failure(self) -> str:
        self.give_up(self._process.failure() if self._process else "")
        return self._reason and f"the kernels could not be compiled in the background: {self._reason}"
