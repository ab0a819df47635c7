"""Whether a call goes to the kernels or, while they are not ready, to Rust.

The costs below are seconds on one machine. Only their ratios matter, and those hold on others.
"""

import os
import time

from hf_dnatok.compiler.byte_level import splits_like_gpt2
from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import Program
from hf_dnatok.errors import Unsupported
from hf_dnatok.runtime import marks
from hf_dnatok.runtime.background import Background
from hf_dnatok.runtime.tables import build_tables, stored_tables
from hf_dnatok.runtime.threads import NO_FORK, always_wait, announce_wait, imported, thread_count

_RUST_BYTE, _RUST_ROW = 0.25e-6, 10e-6
_RUST_SERIAL_SHARE = 0.3  # which more threads do not shorten
_LONG_ROW, _LONG_ROW_PENALTY = 100_000, 3
_TABLES_PER_CHARACTER = 3e-6  # of the definition
_TABLES_OF_UNICODE = 2.7  # the classes of characters that a byte-level vocabulary needs
_COMPILE, _COMPILE_LISTS = 5.0, 1.5
_UNNOTICED = 0.05  # less work than this is left to Rust, and a shorter wait is always taken
_PATIENCE = 12  # a wait is also taken once Rust has worked this many times as long
_LOOK_EVERY = 0.05


def _seconds_in_rust(size: int, rows: int) -> float:
    seconds = size * _RUST_BYTE + rows * _RUST_ROW
    if rows > 1 and seconds > 1e-3:
        seconds *= _RUST_SERIAL_SHARE + (1 - _RUST_SERIAL_SHARE) / min(rows, thread_count())
    return seconds * _LONG_ROW_PENALTY if size > rows * _LONG_ROW else seconds


class Gate:
    """The way to the kernels of one definition or, with None, to those of `pad` and `decode`."""

    def __init__(self, definition: Definition | None, overlap: int = 0) -> None:
        self.open = False  # once True, it stays so
        self._definition, self._overlap = definition, overlap
        self._tables: Program | str | None = None
        self._background = Background(definition.text if definition else None, overlap)
        self._spent = self._next_look = 0.0

    @property
    def failure(self) -> str:
        """Why the kernels were not compiled in the background, or ""."""
        return self._background.failure()

    def ready(self, size: int = 0, rows: int = 1, *, needed: bool = False) -> bool:
        """Whether the kernels should take `rows` of `size` bytes or ids in all. If not, Rust must."""
        if needed or always_wait():
            self.open = True
            return True
        seconds = _seconds_in_rust(size, rows)
        self._spent += seconds
        if self._spent > _UNNOTICED and (seconds > _UNNOTICED or time.monotonic() > self._next_look):
            with NO_FORK:
                self._look(max(seconds, self._spent / _PATIENCE, _UNNOTICED))
            self._next_look = time.monotonic() + _LOOK_EVERY
        return self.open

    def _look(self, worth_waiting: float) -> None:
        if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
            return
        ended = self._background.ended()  # asked first, so that all that it stored is seen below
        if self._definition and self._tables is None:
            self._tables = stored_tables(self._definition, self._overlap)
            # Only the tables tell which kernels are needed, and so whether those are cached.
            if self._tables is None and self._cost_of_tables() <= worth_waiting and marks.has(marks.ANY):
                self._build_tables()
        kernels = self._cost_of_kernels()
        self.open |= self._cost_of_tables() + kernels <= worth_waiting
        if self.open and not kernels:
            return
        if ended:
            self._background.give_up("its results are not in the cache")
        else:  # even if this call waits, it compiles only what it needs itself
            self._background.start()

    def _cost_of_tables(self) -> float:
        if not self._definition or self._tables is not None:
            return 0
        all_unicode = splits_like_gpt2(self._definition.stages["pre_tokenizer"])
        return len(self._definition.text) * _TABLES_PER_CHARACTER + _TABLES_OF_UNICODE * all_unicode

    def _cost_of_kernels(self) -> float:
        if not self._definition:
            return 0 if marks.has(marks.LISTS) else _COMPILE_LISTS
        if isinstance(self._tables, str) or (self._tables and marks.has(marks.of(self._tables))):
            return 0
        return _COMPILE

    def _build_tables(self) -> None:
        assert self._definition
        if self._cost_of_tables() > 1:
            announce_wait()
        self._tables = build_tables(self._definition, self._overlap)

    def program(self) -> Program:
        """The tables. Raises `Unsupported` if there can be none."""
        assert self._definition
        with NO_FORK:
            self._tables = self._tables or stored_tables(self._definition, self._overlap)
            if self._tables is None:
                self._build_tables()
        if isinstance(self._tables, str):
            raise Unsupported(self._tables)
        assert self._tables
        return self._tables

    def probed(self) -> None:
        """Note that the kernels have run on the CPU, so that later processes know them to be cached."""
        if not imported("hf_dnatok.runtime.dispatchers").filling:  # which has more to compile first
            marks.put(marks.ANY, marks.of(self.program()))


LISTS = Gate(None)
