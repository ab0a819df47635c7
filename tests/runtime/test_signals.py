"""An exception from a signal handler reaches the caller as itself, and later calls work."""

import gc
import signal
import threading
import time

import numpy as np
import pytest

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.engines import devices
from hf_dnatok.runtime import cache, gate, jit, numba_internals, threads
from tests.checkpoints import dna
from tests.equivalence import on_kernels
from tests.runtime.helpers import python

_send_signal = jit.c_function("raise", "intc", "intc")


@pytest.fixture(params=[TimeoutError, ValueError, KeyboardInterrupt])
def raised(request):
    """The class of exception that SIGUSR1 raises."""

    def handler(*_):
        raise request.param("from the handler")

    before = signal.signal(signal.SIGUSR1, handler)
    yield request.param
    signal.signal(signal.SIGUSR1, before)


def interrupt(monkeypatch, owner, name, raised, call):
    """Make `call`, with a signal arriving when it reaches the function `name` of `owner`."""
    real, caught = getattr(owner, name), threading.Event()

    def signalling(*arguments, **named):
        monkeypatch.setattr(owner, name, real)
        time.sleep(0.05)  # so that a caller which only waits has begun to
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        caught.wait(5)
        return real(*arguments, **named)

    monkeypatch.setattr(owner, name, signalling)
    with pytest.raises(raised, match="from the handler"):
        try:
            call()
        finally:
            caught.set()


def plus_one(x):
    return x + 1


@pytest.mark.parametrize(
    ("owner", "name"), [(numba_internals, "njit"), (cache, "_read"), (numba_internals, "install")]
)
def test_while_a_kernel_loads(owner, name, raised, monkeypatch):
    jit.jit(plus_one)(1)
    kernel = jit.jit(plus_one)
    interrupt(monkeypatch, owner, name, raised, lambda: kernel(1))
    assert (kernel(1), jit.why_uncached, gc.isenabled()) == (2, "", True)
    assert not kernel.dispatcher.stats.cache_misses


def test_while_the_cache_is_written(raised, monkeypatch, empty_cache):
    interrupt(monkeypatch, cache, "write", raised, lambda: cache.store("key", b"value"))
    assert cache.load("key") == b"value"


def test_while_the_background_process_starts(raised, monkeypatch, empty_cache, load):
    chooser = gate.Gate(Definition(load("bpe").backend_tokenizer.to_str()))
    interrupt(monkeypatch, cache, "lock", raised, lambda: chooser.ready(10**6, 1000))
    assert chooser.failure == ""


def test_while_cupy_starts(raised, monkeypatch):
    interrupt(monkeypatch, devices, "imported", raised, lambda: devices._cuda_engine.__wrapped__("cuda:0"))


def test_while_torch_is_imported(raised, monkeypatch):
    interrupt(monkeypatch, devices, "imported", raised, devices._torch_cuda)


def three_arrays(number):
    _send_signal(number)
    return np.zeros(1), np.zeros(2), np.zeros(3)


def test_while_a_kernel_returns_arrays(raised):
    kernel = jit.allocating(three_arrays)
    for _ in range(2):  # Numba's first return takes another path
        with pytest.raises(raised, match="from the handler"):
            kernel(int(signal.SIGUSR1))
            pytest.fail("the signal was lost")
    assert list(map(len, kernel(0))) == [1, 2, 3]


def test_a_fork_waits_for_the_work_of_a_caller_that_was_interrupted():
    script = """
        import os, signal, threading, time
        from hf_dnatok.runtime.threads import shielded
        done = []

        @shielded
        def work():
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.3)
            done.append(True)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            work()
        except KeyboardInterrupt:
            if not os.fork():
                print(shielded(len)(done))
            else:
                os.wait()
    """
    assert python(script).stdout == "1\n"


def test_a_shielded_call_passes_on_its_own_exception():
    with pytest.raises(ZeroDivisionError):
        threads.shielded(divmod)(1, 0)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_at_any_moment_of_a_first_call(raised, load):
    batch, expected = [dna(3000)] * 40, load("bpe")([dna(3000)] * 40)
    for delay in np.geomspace(1e-4, 0.02, 8):
        tok = load("bpe")
        timer = threading.Timer(delay, signal.pthread_kill, (threading.main_thread().ident, signal.SIGUSR1))
        with pytest.raises(raised, match="from the handler"):
            timer.start()
            tok(batch)
            timer.join()
        with on_kernels(tok):
            assert tok(batch) == expected
