"""Choose between Rust and the kernels until compilation ends.

A *mark* is an empty cache entry which says that some kernels are cached or checked, so that a process can
find out without importing Numba. The mark of a tokenizer's kernels is the `structure` of its tables.
"""

import os
import time

import numpy as np

from hf_dnatok.compiler.byte_level import splits_text
from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import Program
from hf_dnatok.errors import Unsupported
from hf_dnatok.runtime import cache, jit
from hf_dnatok.runtime.background import Background
from hf_dnatok.runtime.table_cache import build_tables, stored_tables, structure
from hf_dnatok.runtime.threads import shielded, thread_count

ANY_MARK, LISTS_MARK = "any tokenizer", "pad and decode"
_CALLERS_DIGEST = cache.source_digest(*(cache.PACKAGE / layer for layer in ("compiler", "passes", "core")))

# Seconds, measured on one machine. Only their ratios matter, and those hold on others.
_RUST_BYTE, _RUST_ROW = 0.25e-6, 10e-6
_RUST_SERIAL_SHARE = 0.3  # the part of Rust's time that more threads do not shorten
_LONG_ROW, _LONG_ROW_PENALTY = 100_000, 3
_TABLES_PER_CHARACTER = 3e-6  # of tokenizer.json
_TEXT_TABLES, _TEXT_TABLES_PER_CHARACTER = 1.0, 0.5e-6  # the first is for a pattern's classes of characters
_COMPILE, _COMPILE_LISTS = 5.0, 1.5
_UNNOTICED = 0.05  # less work than this is left to Rust, and a shorter wait is always taken
_PATIENCE = 12  # a wait is also taken once Rust has worked this many times as long
_POLL_EVERY = 0.05


def _mark_key(mark: str, target: tuple[str, ...]) -> str:
    return repr((mark, _CALLERS_DIGEST, np.__version__, target))


@shielded
def has_mark(mark: str) -> bool:
    """Return whether the cache has `mark` for code that this processor can run."""
    return any(cache.load(_mark_key(mark, target)) is not None for target in jit.targets())


@shielded
def put_marks(*marks: str) -> None:
    """Store the marks of kernels that this process has just run."""
    for key in (_mark_key(mark, jit.targets()[0]) for mark in marks):
        if not jit.why_uncached and cache.load(key) is None:
            cache.store(key, b"")


def _seconds_in_rust(size: int, rows: int) -> float:
    seconds = size * _RUST_BYTE + rows * _RUST_ROW
    if rows > 1 and seconds > 1e-3:
        seconds *= _RUST_SERIAL_SHARE + (1 - _RUST_SERIAL_SHARE) / min(rows, thread_count())
    return seconds * _LONG_ROW_PENALTY if size > rows * _LONG_ROW else seconds


class Gate:
    """Says when to use the kernels of one definition. With None, it is for those of `pad` and `decode`."""

    def __init__(self, definition: Definition | None, overlap: int = 0) -> None:
        self.open = False  # once True, it stays so
        self._definition, self._overlap = definition, overlap
        self._tables: Program | str | None = None  # a str says why there can be none
        self._background = Background(definition.text if definition else None, overlap)
        self._spent = self._next_poll = 0.0

    @property
    def failure(self) -> str:
        """Why the kernels were not compiled in the background, or ""."""
        return self._background.failure()

    def ready(self, size: int = 0, rows: int = 1, *, needed: bool = False) -> bool:
        """Return True if the kernels should take a call, even if it must wait, and False if Rust should.

        `size` counts the bytes or ids in all `rows`. `needed` says that Rust cannot answer the call.
        """
        if needed or jit.always_wait():
            self.open = True
            return True
        seconds = _seconds_in_rust(size, rows)
        self._spent += seconds
        if self._spent > _UNNOTICED and (seconds > _UNNOTICED or time.monotonic() > self._next_poll):
            self._poll(max(seconds, self._spent / _PATIENCE, _UNNOTICED))
            self._next_poll = time.monotonic() + _POLL_EVERY
        return self.open

    @shielded
    def _poll(self, worth_waiting: float) -> None:
        """Open if what the cache lacks takes at most `worth_waiting` seconds. Have the rest compiled."""
        if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
            return
        ended = self._background.ended()  # asked first, so that all that it stored is seen below
        if self._definition and self._tables is None:
            self._tables = stored_tables(self._definition, self._overlap)
            # Only the tables tell which kernels are needed, and so whether those are cached.
            if self._tables is None and self._cost_of_tables() <= worth_waiting and has_mark(ANY_MARK):
                self._build_tables(self._definition)
        kernels = self._cost_of_kernels()
        self.open |= self._cost_of_tables() + kernels <= worth_waiting
        if self.open and not kernels:
            return
        if ended:
            self._background.give_up("its results are not in the cache")
        else:  # also if this call waits, since it then compiles only the kernels that it needs itself
            self._background.start()

    def _cost_of_tables(self) -> float:
        if not self._definition or self._tables is not None:
            return 0
        if splits_text(self._definition.stages["pre_tokenizer"]):
            return _TEXT_TABLES + len(self._definition.text) * _TEXT_TABLES_PER_CHARACTER
        return len(self._definition.text) * _TABLES_PER_CHARACTER

    def _cost_of_kernels(self) -> float:
        if not self._definition:
            return 0 if has_mark(LISTS_MARK) else _COMPILE_LISTS
        if isinstance(self._tables, str) or (self._tables and has_mark(structure(self._tables))):
            return 0
        return _COMPILE

    def _build_tables(self, definition: Definition) -> Program | str:
        if self._cost_of_tables() > 1:
            jit.announce_wait()
        self._tables = build_tables(definition, self._overlap)
        return self._tables

    @shielded
    def program(self) -> Program:
        """Load or build the tables. Raise `Unsupported` if the definition can have none."""
        assert self._definition
        self._tables = self._tables or stored_tables(self._definition, self._overlap)
        tables = self._tables or self._build_tables(self._definition)
        if isinstance(tables, str):
            raise Unsupported(tables)
        return tables

    def probed(self) -> None:
        """Mark the kernels as cached, now that they have run on the CPU."""
        if not jit.filling_cache:  # the background process marks them itself, after compiling more
            put_marks(ANY_MARK, structure(self.program()))


LISTS = Gate(None)
