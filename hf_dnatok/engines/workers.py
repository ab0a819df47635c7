"""The worker threads of the CPU engine. They wait in compiled code, and never need the GIL.

A worker that took its jobs in Python would start 100 us late, as each one waits its turn for the GIL.
Numba's `prange` aborts in forked processes, and when two threads call it at once.

Each worker watches a few cells of memory, its *seat*. A job lies on the stack of the calling thread, which
writes the job's address into free seats, works on the job too, and then withdraws the offers that were not
taken up. So a worker that wakes late costs nothing.
"""

import os
import threading
from typing import Any

import numpy as np

from hf_dnatok.engines.pointers import cells_at, enter, swap_if
from hf_dnatok.runtime.jit import c_function, jit
from hf_dnatok.runtime.threads import NO_FORK

# A job's cells. The last three start as 0.
_ENTRY, _ARGUMENTS, _ITEMS, _TEAM, _CLAIMED, _JOINED, _FAILED = range(7)
# A seat's cells. The state is FREE, or the address of a job plus OFFERED, TAKEN or DONE.
_STATE, _WORKER, _CALLER = 0, 1, 3  # worker and caller each have an "asleep" flag, followed by a lock
_SEAT = 16  # cells, which keep seats on separate cache lines
_FREE, _OFFERED, _TAKEN, _DONE = range(4)
_STAGE = 3  # the bits of a state that hold one of those four

_MOST_WORKERS = 1023
_SPINS = 40_000  # about 150 us, which bridges the Python between two kernels of a call
_LEAST_SHARE = 32  # a thread claims at least 1/32 of its share of the items at a time
_FEW_ITEMS = 6  # and this many if there are enough, since the automaton interleaves them

_new_lock = c_function("PyThread_allocate_lock", "intp")
_acquire = c_function("PyThread_acquire_lock", "intc", "intp", "intc")
_release = c_function("PyThread_release_lock", "void", "intp")


@jit
def _stage(seat: Any) -> int:
    return swap_if(seat, _STATE, _FREE, _FREE) & _STAGE


@jit
def _wait(seat: Any, who: int, stage: int) -> None:
    """Spin, and then sleep, until the seat is at `stage`. A worker may also be woken for nothing."""
    for _ in range(_SPINS):
        if _stage(seat) == stage:
            return
    swap_if(seat, who, 0, 1)
    if _stage(seat) != stage or not swap_if(seat, who, 1, 0):  # or a wake-up is already on its way
        _acquire(seat[who + 1], 1)


@jit
def _wake(seat: Any, who: int) -> None:
    if swap_if(seat, who, 1, 0):
        _release(seat[who + 1])


@jit
def _work(job: Any, thread: int) -> None:
    """Claim items until none is left: many at first, and then few, so that all threads end together."""
    items, team, first = job[_ITEMS], job[_TEAM], 0
    least = (
        max(items // (team * _LEAST_SHARE), min(items // (2 * team), _FEW_ITEMS), 1) if team > 1 else items
    )
    while first < items:
        last = min(first + max((items - first) // (2 * team), least), items)
        claimed = swap_if(job, _CLAIMED, first, last)
        if claimed == first and enter(job[_ENTRY], first, last, thread, job[_ARGUMENTS]):
            job[_FAILED] = 1
        first = last if claimed == first else claimed


@jit
def _serve(address: int) -> None:
    """Work on the jobs offered to the seat at `address`, forever. With 0, return at once."""
    seat = cells_at(address)
    for who in range(_WORKER, _CALLER + 1 if address else 0, 2):
        seat[who + 1] = _new_lock()
        _acquire(seat[who + 1], 1)
    while address:
        _wait(seat, _WORKER, _OFFERED)
        offer = swap_if(seat, _STATE, _FREE, _FREE) & ~_STAGE
        if swap_if(seat, _STATE, offer + _OFFERED, offer + _TAKEN) == offer + _OFFERED:
            job, joined = cells_at(offer), 0
            while swap_if(job, _JOINED, joined, joined + 1) != joined:
                joined += 1
            _work(job, joined + 1)
            swap_if(seat, _STATE, offer + _TAKEN, offer + _DONE)
            _wake(seat, _CALLER)


@jit
def run_job(address: int, seats: int, workers: int) -> bool:
    """Run the job at `address` with as many free workers as it asks for. Return False if it raised."""
    job, asked, offers = cells_at(address), 0, 0
    while asked < workers and offers < job[_TEAM] - 1:
        seat = cells_at(seats + 8 * _SEAT * asked)
        asked += 1
        if swap_if(seat, _STATE, _FREE, address + _OFFERED) == _FREE:
            offers += 1
            _wake(seat, _WORKER)
    _work(job, 0)
    for worker in range(asked):
        seat = cells_at(seats + 8 * _SEAT * worker)
        while swap_if(seat, _STATE, address + _OFFERED, _FREE) == address + _TAKEN:
            _wait(seat, _CALLER, _DONE)
        swap_if(seat, _STATE, address + _DONE, _FREE)
    return not job[_FAILED]


class _Workers:
    """The worker threads of this process. A forked child starts with none."""

    def __init__(self) -> None:
        self._seats, self._count = np.zeros((_MOST_WORKERS, _SEAT), np.int64), 0
        self._address = self._seats.ctypes.data

    def hire(self, count: int) -> tuple[int, int]:
        """Start workers until there are `count`. Return (address of the seats, number of workers)."""
        if count > self._count:
            with NO_FORK:
                _serve(0)  # compile it now, or a worker might be compiling when the interpreter exits
                for seat in self._seats[self._count : count]:
                    self._count += 1  # first: after Ctrl-C, an empty seat is harmless but a shared one is not
                    threading.Thread(target=_take_seat, args=[seat], name="hf_dnatok", daemon=True).start()
        return self._address, self._count


def _take_seat(seat: np.ndarray) -> None:
    _serve(seat.ctypes.data)  # this frame keeps the seats alive, even at exit


WORKERS = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WORKERS.__init__)  # type: ignore[misc]
