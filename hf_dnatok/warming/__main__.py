"""The process that `startup.background` starts. It reads its job from standard input.

It is run by its path, so that it can do without the package's own import, which loads transformers.
"""

import contextlib
import gc
import json
import os
import sys
import threading
import time
import types
from pathlib import Path


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)


def main() -> None:
    job = json.load(sys.stdin)
    if os.name == "posix":
        with contextlib.suppress(OSError):
            os.nice(job["niceness"])
        threading.Thread(target=_end_with, args=[job["parent"]], daemon=True).start()
    gc.disable()  # a seventh of the time
    sys.path[:] = job["path"]
    package = sys.modules["hf_dnatok"] = types.ModuleType("hf_dnatok")
    package.__path__ = [str(Path(__file__).parents[1])]

    from hf_dnatok.warming.jobs import run

    os._exit(run(job["definitions"], everything=job["everything"]))


if __name__ == "__main__":
    main()
