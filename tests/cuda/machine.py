"""What the emulated CuPy and torch share: devices, contexts, streams and memory.

Work is done at once, but every access is checked for the order that a real card would need. Each stream
keeps a vector clock, and none is ordered with another unless an event or a wait of the host says so.
"""

import ctypes
import itertools
import threading
import weakref
from dataclasses import dataclass, field

import numpy as np

LEGACY = 1  # CUDA's other handle for stream 0


def bytes_at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


def merge(clock, other):
    for stream, tick in list(other.items()):
        clock[stream] = max(clock.get(stream, 0), tick)


class Stream:
    """Stands in for both CuPy's and torch's streams. An event is a copy of the vector clock."""

    def __init__(self, machine, index, handle):
        self.machine, self.index, self.clock = machine, index, {}
        self.ptr = self.cuda_stream = handle

    def __repr__(self):
        return f"stream {self.ptr} of GPU {self.index}"

    def follows(self, stream, tick):
        return max(self.clock.get(stream, 0), self.machine.seen.get(stream, 0)) >= tick

    def record(self):
        return dict(self.clock)

    def wait_event(self, event):
        merge(self.clock, event)

    def synchronize(self):
        self.machine.waits += 1
        self.machine.spend("wait")
        merge(self.machine.seen, self.clock)

    def __enter__(self):
        self.machine.thread.cupy_streams.append(self)
        return self

    def __exit__(self, *error):
        self.machine.thread.cupy_streams.pop()

    @property
    def device(self):
        return f"cuda:{self.index}"

    record_event = record


@dataclass
class Block:
    home: Stream  # the stream that may reuse the memory as soon as it is freed
    written: tuple = (None, 0)
    uses: dict = field(default_factory=dict)
    recorded: set = field(default_factory=set)


class Thread(threading.local):
    def __init__(self):
        self.bound = None  # the GPU whose context is current
        self.deferred = None  # torch's current GPU, if torch has not yet selected it in CUDA
        self.torch_streams, self.cupy_streams = {}, []


class Machine:
    def __init__(self, gpus):
        self.gpus, self.thread, self.seen = gpus, Thread(), {}
        self.contexts, self.pinned, self.blocks, self.faults = set(), set(), {}, []
        self.streams = {(index, 0): Stream(self, index, 0) for index in range(gpus)}
        self.torch_started = self.compiler_broken = False
        self.interrupted = False  # a test breaks a call off, whose copies then feed nothing that is read
        self.corrupted, self.sources = {}, set()
        self.allocation_errors = iter(())  # what each of the next allocations raises, or None
        # The clock moves only by these costs, in seconds: for each launch, wait and byte on the bus.
        self.clock, self.costs = 0.0, {"launch": 10e-6, "wait": 20e-6, "byte": 40e-12}
        self._handles = itertools.count(100)
        self.reset()

    def reset(self):
        """Start counting again."""
        self.uploads = self.waits = self.operations = 0  # operations are launches of CuPy's own kernels
        self.downloads = []  # whether each went into pinned memory
        self.launched, self.allocated = [], {"torch": 0, "cupy": 0}

    def spend(self, cost, count=1):
        self.clock += self.costs[cost] * count

    def break_compiler(self):
        self.compiler_broken = True

    def corrupt(self, kernel, dtype):
        """From now on `kernel` leaves wrong values in each array of `dtype` that it changes."""
        self.corrupted[kernel] = dtype

    def device(self):
        return self.thread.bound or 0

    def select(self, index):
        """Make a GPU current. Since CUDA 12, this also opens a context on it."""
        assert 0 <= index < self.gpus, "invalid device ordinal"
        self.thread.bound = index
        self.contexts.add(index)

    def use_device(self):
        self.select(self.device())
        return self.device()

    def stream(self, index, handle=0):
        return self.streams[index, 0 if handle == LEGACY else handle]

    def new_stream(self, index):
        self.contexts.add(index)
        stream = Stream(self, index, next(self._handles))
        return self.streams.setdefault((index, stream.ptr), stream)

    def allocate(self, size, stream, library):
        self.contexts.add(stream.index)
        if error := next(self.allocation_errors, None):
            raise error
        self.allocated[library] += size
        memory = np.empty(size or 1, np.uint8)
        memory[: 1 << 26] = 0x55
        self.blocks[memory.ctypes.data] = Block(stream)
        weakref.finalize(memory, self._free, memory.ctypes.data)
        return memory

    def _free(self, address):
        block = self.blocks.pop(address)
        for stream, tick in block.uses.items():
            if stream not in block.recorded and not block.home.follows(stream, tick):
                self.faults.append(f"memory of {block.home} was freed while {stream} could be using it")

    def access(self, stream, reads=(), writes=()):
        """Record an operation on `stream`, and fail if it races. Memory is given by its block's address."""
        tick = stream.clock[stream] = stream.clock.get(stream, 0) + 1
        for address in filter(None, (*reads, *writes)):
            block = self.blocks[address]
            assert block.home.index == stream.index, f"{stream} uses memory of GPU {block.home.index}"
            for other, then in list(block.uses.items()) if address in writes else [block.written]:
                assert stream.follows(other, then), f"{stream} races with {other}"
            block.uses[stream] = tick
            if address in writes:
                block.written = (stream, tick)
