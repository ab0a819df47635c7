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
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    return (
        f"it was ended by signal {-status}" if status < 0 else last_line or f"it ended with status {status}"
    )


class Process:
    """Runs `warmup/__main__.py` on a job. It ends when its owner does, if not before.

    The owner is this process or, if this is a worker, the one that started it. A DataLoader's workers may
    last for less time than one kernel takes to compile.
    """

    def __init__(self, job: dict[str, Any], **environment: str) -> None:
        self.parent, self._outcome = os.getpid(), ""
        owner = (multiprocessing.parent_process() or multiprocessing.current_process()).pid
        environment |= {
            "HF_DNATOK_CACHE": str(cache.folder().absolute()),
            "HF_DNATOK_WAIT": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
        }
        command = [interpreter(), "-P", str(cache.PACKAGE / "runtime" / "warmup" / "__main__.py")]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed when the process has ended)
        with tempfile.TemporaryFile("w+") as orders:  # a pipe would make us wait for the child to read
            json.dump(job | {"parent": self.parent, "owner": owner, "path": list(map(str, sys.path))}, orders)
            orders.seek(0)
            # Its own process group keeps Ctrl-C from it. Its own session would make Linux ignore `nice`.
            self.popen = subprocess.Popen(
                command,
                stdin=orders,
                stdout=self._log,
                stderr=self._log,
                env=os.environ | environment,
                process_group=0,
            )
        if owner == self.parent:
            atexit.register(self.stop)

    def failure(self) -> str:
        """Return why the process ended without finishing its job, or ""."""
        if (status := self.popen.poll()) is not None and not self._log.closed:
            with self._log as log:
                log.seek(0)
                self._outcome = "" if status in (0, BUSY) else why_ended(status, log.read())
        return self._outcome

    def stop(self) -> None:
        """Kill the process. In a fork of its parent, only forget it."""
        if self.parent == os.getpid():
            self.popen.kill()
            self.popen.wait()
        else:
            self.popen.returncode = BUSY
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
        if self.failure() or _status(Background._latest) is None:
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
        return _status(self._process) == 0

    def give_up(self, reason: str) -> None:
        self._reason = self._reason or reason

    @shielded
    def failure(self) -> str:
        if self._process and _status(self._process) is not None:
            self.give_up(self._process.failure())
        return self._reason and f"the kernels could not be compiled in the background: {self._reason}"


def _status(process: Process | None) -> int | None:
    """Return the exit status, None while it runs, or BUSY if this process never started it."""
    if process and process.parent != os.getpid():
        process.stop()
    return process.popen.poll() if process else BUSY
