"""What goes with compiling while a caller waits."""

import contextlib
import functools
import gc
import os
import sys
from collections.abc import Iterator

from hf_dnatok.engines.threads import NO_FORK


def always_wait() -> bool:
    """Whether the user wants every call on the kernels, however long they take to compile."""
    return os.environ.get("HF_DNATOK_WAIT") == "1"


@functools.cache
def announce_wait() -> None:
    if not always_wait() and sys.stderr:
        print(
            "hf_dnatok: compiling, which takes a few seconds. `hf-dnatok compile` does it ahead of time.",
            file=sys.stderr,
        )


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Hold off forks, and the garbage collector, which would take 15 to 50% of the time with Numba."""
    with NO_FORK:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()
