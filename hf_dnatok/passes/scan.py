"""Rows to tokens through the lookup tables and the automaton."""

import numpy as np

from hf_dnatok.compiler.automaton import Automaton
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import GEOMETRY, LANES, for_cpu
from hf_dnatok.engines.jit import jit
from hf_dnatok.kernels import seams
from hf_dnatok.kernels.automaton import encode_chunks
from hf_dnatok.kernels.direct import look_up_chunks
from hf_dnatok.kernels.formats import (
    ANY_DIRTY,
    CHUNK_FIELDS,
    COUNT,
    DIRTY,
    ENTRY,
    FLAGS,
    LIMIT,
    LOWER,
    PENDING,
    REFUSE,
    REPORT_FIELDS,
    SLOT,
    STEP_IN,
    STOP,
    GUESS,
    WRONG_ENTRY,
    WRONG_STEP,
    Array,
)
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import Tokens, collect

SHORT = GEOMETRY.chunk  # the longest text that `scan_short` takes


@jit
def measure(starts: Array, cuts: Array, size: int, growth: int) -> tuple[Array, Array, int]:
    """The first chunk and the first slot of each row, each with one more, and the longest row's bytes."""
    row_chunks, row_slots = np.zeros(len(starts) + 1, np.int64), np.zeros(len(starts) + 1, np.int64)
    longest = 0
    for row in range(len(starts)):
        length = cuts[row] - starts[row]
        longest = max(longest, length)
        row_chunks[row + 1] = row_chunks[row] + (1 if length <= size else (length + size - 1) // size)
        row_slots[row + 1] = row_slots[row] + length * growth
    return row_chunks, row_slots, longest


class _Scan:
    def __init__(
        self, engine: Engine, automaton: Automaton, rows: Rows, cuts: Array, dtype: type, spans: bool
    ) -> None:
        self.engine, self.automaton, self.text = engine, automaton, rows.text
        xp, upload, hop = engine.xp, engine.upload, automaton.hop
        # The maps of a chunk should be small beside it.
        size = -(-max(engine.geometry.chunk, automaton.longest if engine.width > 1 else 0) // hop) * hop
        # Lookups leave no step to check a guess against, so with them the look-ahead must be enough.
        warm = max(engine.geometry.warm, (automaton.lookahead or 0) if automaton.k else 0)
        self.warm = warm = -(-warm // hop) * hop
        row_chunks, row_slots, longest = measure(rows.starts, cuts, size, automaton.growth)
        self.size, self.work = int(row_chunks[-1]), int(row_slots[-1])
        self.row_chunks = upload(row_chunks)
        self.split = longest > size
        beyond = 0 if cuts is rows.stops else automaton.lookahead or 0
        self.tile = min(size + 2 * warm + beyond, self.work + self.size * (2 * warm + beyond + 1)) + 1

        sparse = automaton.k != 1
        self.ids = engine.empty(self.work, dtype, sparse=sparse)
        self.spans = engine.empty(
            2 * self.work * spans, np.int32 if longest < 2**31 - 2**11 else np.int64, sparse=sparse
        )
        self.chunks = xp.empty((self.size, CHUNK_FIELDS), np.int64)
        self.report = xp.zeros(REPORT_FIELDS, np.int64)
        self.tables = tuple(map(engine.resident, (automaton.table, automaton.columns, automaton.outputs)))
        engine.run(
            seams.plan_chunks,
            self.size,
            self.size * 16,
            upload(rows.starts),
            upload(cuts),
            upload(rows.stops),
            self.row_chunks,
            upload(row_slots),
            size,
            warm,
            automaton.growth,
            int(not automaton.k),
            self.chunks,
        )

    def _run_automaton(self, work: int, maps: Array) -> None:
        engine = self.engine
        team = engine.team(self.size, work + 32 * self.size)
        scratch = team * (self.tile + 2 * engine.lanes + 1)
        engine.launch(
            encode_chunks,
            self.size,
            team,
            self.text,
            self.chunks,
            *self.tables,
            self.automaton.k,
            self.warm,
            self.tile,
            engine.empty(scratch, np.uint8),
            engine.empty(scratch, np.int32),
            self.ids,
            self.spans,
            maps,
        )

    def encode(self, work: int) -> None:
        """Encode the pending chunks, which hold about `work` bytes."""
        engine, automaton = self.engine, self.automaton
        if automaton.k:
            engine.run(
                look_up_chunks,
                self.size,
                work // 3,
                self.text,
                self.chunks,
                *self.tables,
                engine.resident(automaton.codes),
                engine.resident(automaton.kmers),
                automaton.k,
                automaton.hop,
                self.ids,
                self.spans,
                self.report,
            )
        if not automaton.k or self.report[ANY_DIRTY]:
            self._run_automaton(work, engine.xp.empty((0, 0), np.int16))

    def _check(self, entries: Array) -> tuple[int, int]:
        """Mark the chunks that guessed wrong. Returns whether any did so about its step, and its entry."""
        self.report.fill(0)
        check_steps = int(not self.automaton.k)
        self.engine.run(
            seams.check_seams, self.size, self.size * 16, self.chunks, entries, check_steps, self.report
        )
        report = self.engine.download(self.report)
        return report[WRONG_STEP], report[WRONG_ENTRY]

    def _compose(self, maps: Array) -> Array:
        """The entry of each map, where the first is entered at the start of a row."""
        xp, (count, entries) = self.engine.xp, maps.shape
        groups = -(-count // seams.FAN)
        group_entries = xp.ones(1, np.int16)
        if groups > 1:
            composed = xp.empty((groups, entries), np.int16)
            self.engine.run(seams.compose_maps, groups * entries, maps.size, maps, composed)
            group_entries = self._compose(composed)
        found = xp.empty(count, np.int16)
        self.engine.run(seams.spread_entries, groups, count, maps, group_entries, found)
        return found

    def _map_entries(self, any_dirty: bool) -> Array:
        maps = self.engine.xp.empty((self.size, 2 * self.automaton.longest + 2), np.int16)
        self.engine.run(seams.start_maps, self.size, maps.size, self.chunks, self.automaton.hop, maps)
        if any_dirty:
            self._run_automaton(self.work, maps)
        return self._compose(maps)

    def settle(self) -> None:
        """Encode chunks again until all agree at their seams.

        Taking the neighbour's exit puts a lone wrong guess right. In a repeat or a k-mer frame that would
        advance by one chunk a round, so then all entries are worked out at once from the chunks' maps.
        """
        engine, chunks = self.engine, self.chunks
        no_entries = engine.xp.empty(0, np.int16)
        dirty = int(chunks[:, DIRTY].sum())
        patience = 0 if self.automaton.hop > 1 and 2 * dirty < self.size else engine.geometry.patience
        while True:
            if patience == 0:
                patience = -1
                wrong = self._check(self._map_entries(dirty > 0))
            else:
                wrong = self._check(no_entries)
            if not any(wrong) and patience != -1:
                return
            pending = int(chunks[:, PENDING].sum())
            self.encode(self.work * pending // self.size)
            if patience == -1:
                patience = engine.geometry.patience
            elif not wrong[0]:
                patience = 0 if 8 * pending > 7 * self.size else patience - 1


def scan(engine: Engine, automaton: Automaton, rows: Rows, cuts: Array, dtype: type, spans: bool) -> Tokens:
    """The tokens that start before each row's cut. A cut lies at the row's end, or a look-ahead before it."""
    job = _Scan(engine, automaton, rows, cuts, dtype, spans)
    job.encode(job.work)
    chunks = job.chunks
    if job.split:
        job.settle()
        if spans:
            engine.run(seams.join_spans, job.size, job.size, chunks, job.spans)
    flags, refused = chunks[:, FLAGS] & (REFUSE | LOWER), []
    seen = 0
    if flags.any():
        seen = LOWER * bool((flags & LOWER).any())
        at = engine.download(engine.xp.flatnonzero(flags & REFUSE))
        refused = np.unique(engine.download(job.row_chunks).searchsorted(at, "right") - 1).tolist()
    return collect(
        engine, job.ids, job.spans, chunks[:, SLOT].copy(), chunks[:, COUNT], job.row_chunks, seen, refused
    )


_encode_chunks = for_cpu(encode_chunks)


@jit
def scan_short(text: bytes, table: Array, columns: Array, outputs: Array) -> tuple[Array, int]:
    """The ids of one text of up to SHORT bytes, and their flags: one chunk in one call, as calls are its cost."""
    size = len(text)
    chunks = np.zeros((1, CHUNK_FIELDS), np.int64)
    chunks[0, STOP] = chunks[0, LIMIT] = size
    chunks[0, PENDING] = chunks[0, DIRTY] = chunks[0, ENTRY] = 1
    chunks[0, STEP_IN] = GUESS
    scratch = size + 2 * LANES + 2
    ids = np.empty(2 * size, np.int32)
    _encode_chunks(
        0,
        1,
        0,
        text,
        chunks,
        table,
        columns,
        outputs,
        0,
        0,
        size + 1,
        np.empty(scratch, np.uint8),
        np.empty(scratch, np.int32),
        ids,
        ids[:0],
        np.empty((0, 0), np.int16),
    )
    return ids[: chunks[0, COUNT]], chunks[0, FLAGS]
