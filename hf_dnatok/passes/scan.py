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
    GUESS,
    LIMIT,
    PENDING,
    REPORT_FIELDS,
    SLOT,
    STEP_IN,
    STOP,
    WRONG_ENTRY,
    WRONG_STEP,
    Array,
)
from hf_dnatok.passes.chunks import Chunks
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import Tokens

SHORT = GEOMETRY.chunk  # the longest text that `scan_short` takes


class _Scan:
    def __init__(
        self, engine: Engine, automaton: Automaton, rows: Rows, cuts: Array, dtype: type, spans: bool
    ) -> None:
        self.engine, self.automaton, self.text = engine, automaton, rows.text
        hop, lookahead = automaton.hop, automaton.lookahead or 0
        size = -(-engine.geometry.chunk // hop) * hop
        # Lookups leave no step to check a guess against, so with them the warm-up must be the look-ahead.
        self.warm = warm = -(-max(engine.geometry.warm, lookahead if automaton.k else 0) // hop) * hop
        self.chunks = chunks = Chunks(engine, rows, cuts, size, warm, automaton.growth, not automaton.k)
        self.records, self.count, self.work = chunks.records, chunks.count, chunks.slots
        self.split = chunks.longest_row > size
        margin = 2 * warm + (0 if cuts is rows.stops else lookahead) + 1
        self.tile = min(size + margin, self.work + self.count * margin)

        sparse = automaton.k != 1
        self.ids = engine.empty(self.work, dtype, sparse=sparse)
        span_dtype = np.int32 if chunks.longest_row < 2**31 - 2**11 else np.int64
        self.spans = engine.empty(2 * self.work * spans, span_dtype, sparse=sparse)
        self.report = engine.xp.zeros(REPORT_FIELDS, np.int64)
        self.tables = tuple(map(engine.resident, (automaton.table, automaton.columns, automaton.outputs)))

    def _run_automaton(self, work: int, maps: Array) -> None:
        engine = self.engine
        team = engine.team(self.count, work + 32 * self.count)
        scratch = team * (self.tile + 2 * engine.lanes + 1)
        engine.launch(
            encode_chunks,
            self.count,
            team,
            self.text,
            self.records,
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
                self.count,
                work // 3,
                self.text,
                self.records,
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

    def _correct(self, entries: Array) -> tuple[int, bool]:
        """Encode again each chunk that guessed wrong. Returns their count, and whether a step was wrong."""
        self.report.fill(0)
        check_steps = int(not self.automaton.k)
        self.engine.run(
            seams.check_seams, self.count, self.count * 16, self.records, entries, check_steps, self.report
        )
        report = self.engine.download(self.report)
        if not report[WRONG_STEP] and not report[WRONG_ENTRY]:
            return 0, False
        wrong, of_steps = int(self.records[:, PENDING].sum()), bool(report[WRONG_STEP])
        self.encode(self.work * wrong // self.count)
        return wrong, of_steps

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

    def _map_entries(self, dirty: int) -> Array:
        maps = self.engine.xp.empty((self.count, 2 * self.automaton.longest + 2), np.int16)
        self.engine.run(seams.start_maps, self.count, maps.size, self.records, self.automaton.hop, maps)
        if dirty:
            self._run_automaton(self.work * dirty // self.count, maps)
        return self._compose(maps)

    def settle(self) -> None:
        """Encode chunks again until all agree at their seams.

        Taking the neighbour's exit puts a lone wrong guess right. In a repeat or a k-mer frame that would
        advance by one chunk a round, so then all entries are worked out at once from the chunks' maps.
        """
        patience = self.engine.geometry.patience
        dirty = int(self.records[:, DIRTY].sum())
        if self.automaton.hop > 1 and 0 < 2 * dirty < self.count:  # mostly frames, whose maps cost nothing
            patience = 0
        while True:
            if patience == 0:
                self._correct(self._map_entries(dirty))
                patience = -1
            wrong, of_steps = self._correct(self.engine.xp.empty(0, np.int16))
            if not wrong:
                return
            patience -= not of_steps


def scan(engine: Engine, automaton: Automaton, rows: Rows, cuts: Array, dtype: type, spans: bool) -> Tokens:
    """The tokens that start before each row's cut. A cut lies at the row's end, or a look-ahead before it."""
    job = _Scan(engine, automaton, rows, cuts, dtype, spans)
    job.encode(job.work)
    if job.split:
        job.settle()
        if spans:
            engine.run(seams.join_spans, job.count, job.count, job.records, job.spans)
    return job.chunks.tokens(job.ids, job.spans, job.records[:, SLOT].copy())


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
