"""Rows to tokens through the lookup tables and the automaton.

Asking a GPU whether a pass is needed takes longer than a pass that finds nothing to do. So there, all that
ordinary DNA may need is launched unasked, and the host waits once, for the counts.
"""

from collections.abc import Callable

import numpy as np

from hf_dnatok.compiler.automaton import Automaton
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels import seams
from hf_dnatok.kernels.automaton import FULL_TILE, TOGETHER, encode_chunks
from hf_dnatok.kernels.direct import look_up_chunks
from hf_dnatok.kernels.fields import ALL_CHUNKS, NO_CHUNKS, REPEATS, WRONG_STEP, Array
from hf_dnatok.passes.chunks import Chunks
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import SHORT_SPANS, Tokens

Launch = Callable[[], None]


class _Scan:
    def __init__(
        self,
        engine: Engine,
        automaton: Automaton,
        rows: Rows,
        cuts: Array,
        dtype: type,
        spans: bool,
        head: int = 0,
    ) -> None:
        """With `head`, each row is one chunk of that size, for the automaton."""
        self.engine, self.automaton = engine, automaton
        hop, lookahead = automaton.hop, automaton.lookahead or 0
        together = TOGETHER if engine.lanes > 1 and not automaton.k else 1
        size = head or -(-engine.geometry.chunk // (hop * together)) * hop
        # Lookups leave no step to check a guess against, so with them the warm-up must be the look-ahead.
        self.warm = warm = -(-max(engine.geometry.warm, lookahead if automaton.k else 0) // hop) * hop
        self.chunks = chunks = Chunks(
            engine, rows, cuts, size, warm, automaton.growth, bool(head) or not automaton.k
        )
        self.text, self.records, self.count, self.work = (
            chunks.text,
            chunks.records,
            chunks.count,
            chunks.slots,
        )
        self.most_chunks = -(-chunks.longest_row // size)  # of one row
        margin = 2 * warm + (0 if cuts is rows.stops else lookahead) + 1
        self.tile = min(max(size + margin, FULL_TILE * (engine.lanes > 1)), self.work + self.count * margin)

        sparse = not automaton.k or hop > 1
        self.ids = engine.empty(self.work, dtype, sparse=sparse)
        span_dtype = np.int32 if chunks.longest_row < SHORT_SPANS else np.int64
        self.spans = engine.empty(2 * self.work * spans, span_dtype, sparse=sparse)
        self.signal = engine.signal()
        self.tables = tuple(map(engine.resident, (automaton.table, automaton.columns, automaton.outputs)))
        self._look_up = self._lookup_launch() if automaton.k else None
        self._encode_dirty: Launch | None = None
        self._scratch: tuple[Array, ...] = ()

    def _lookup_launch(self) -> Launch:
        engine, automaton = self.engine, self.automaton
        return engine.bind(
            look_up_chunks,
            self.count,
            self.work // 3,
            self.text,
            self.records,
            *self.tables,
            engine.resident(automaton.codes),
            engine.resident(automaton.kmers),
            automaton.k,
            automaton.hop,
            automaton.lookahead,
            self.ids,
            self.spans,
            self.signal,
        )

    def automaton_launch(self, maps: Array) -> Launch:
        engine = self.engine
        team = engine.team(self.count, self.work + 32 * self.count)
        size = team * (self.tile + 2 * engine.lanes + 1)
        self._scratch = self._scratch or (engine.empty(size, np.uint8), engine.empty(size, np.int32))
        return engine.bind(
            encode_chunks,
            self.count,
            self.work,
            self.text,
            self.records,
            *self.tables,
            self.automaton.overlap,
            self.warm,
            self.tile,
            *self._scratch,
            self.ids,
            self.spans,
            maps,
            team=team,
        )

    def _check_launch(self, entries: Array) -> Launch:
        arguments = (self.records, entries, int(not self.automaton.k), self.signal)
        return self.engine.bind(seams.check_seams, self.count, 16 * self.count, *arguments)

    def encode(self) -> bool:
        """Encode the pending chunks. Says whether any may have needed the automaton."""
        if self._look_up:
            self._look_up()
            if not self.engine.may_be_set(self.signal):
                return False
        self._encode_dirty = self._encode_dirty or self.automaton_launch(self.engine.matrix(0, 0, np.int16))
        self._encode_dirty()
        return True

    def _compose(self, maps: Array, reach: int) -> Array:
        """The entry of each map, where a row ends in any `reach` of them."""
        engine, (count, entries) = self.engine, maps.shape
        groups = -(-count // seams.FAN)
        if reach > seams.FAN:
            composed = engine.matrix(groups, entries, np.int16)
            engine.run(seams.compose_maps, groups * entries, maps.size, maps, composed)
            group_entries = self._compose(composed, -(-reach // seams.FAN))
        else:
            group_entries = engine.empty(0, np.int16)
        found = engine.empty(count, np.int16)
        engine.run(seams.spread_entries, groups, count, maps, group_entries, found)
        return found

    def correct_by_maps(self, extent: int) -> None:
        """Work out all entries at once, and encode again the chunks that had another."""
        engine, automaton = self.engine, self.automaton
        maps = engine.matrix(self.count, 2 * automaton.longest + 2, np.int16)
        arguments = (self.text, self.records, automaton.frame, extent, maps)
        engine.run(seams.start_maps, self.count, maps.size, *arguments)
        if extent != NO_CHUNKS:
            self.automaton_launch(maps)()
        self._check_launch(self._compose(maps, self.most_chunks))()
        if engine.may_be_set(self.signal):
            self.encode()

    def correct_by_neighbours(self) -> None:
        """A few rounds in which a chunk that guessed wrong is encoded again. They end with a check."""
        check = self._check_launch(self.engine.empty(0, np.int16))
        for rounds_left in range(self.engine.geometry.patience, -1, -1):
            check()
            if not self.engine.may_be_set(self.signal) or not rounds_left:
                return
            self.encode()

    def settle(self) -> Tokens:
        """Encode chunks again until all agree at their seams.

        Taking the neighbour's exit puts a lone wrong guess right. In a repeat that would advance by one
        chunk a round, so then the repeats are mapped, and if that is not enough all chunks are.
        Each is tried only once, because a clean chunk's map leaves out the row's remainder.
        """
        extents = [ALL_CHUNKS, REPEATS]
        while True:
            self.correct_by_neighbours()
            tokens, wrong = self.chunks.tokens(self.ids, self.spans)
            if not wrong:
                return tokens
            self.encode()
            if extents and not wrong & WRONG_STEP:  # maps are only as right as the steps
                self.correct_by_maps(extents.pop())


def forgets_entry(engine: Engine, automaton: Automaton, rows: Rows, head: int, dtype: type) -> Array:
    """Whether each row's tokens after its first `head` bytes are the same, whatever text came before it."""
    cuts = rows.starts + head
    heads = Rows(rows.text, rows.starts, np.minimum(cuts + automaton.lookahead, rows.stops))
    maps = engine.matrix(len(rows), 2 * automaton.overhang + 2, np.int16)
    _Scan(engine, automaton, heads, cuts, dtype, False, head).automaton_launch(maps)()
    maps = engine.download(maps)
    return (maps == maps[:, :1]).all(axis=1)


def scan(engine: Engine, automaton: Automaton, rows: Rows, cuts: Array, dtype: type, spans: bool) -> Tokens:
    """The tokens that start before each row's cut. A cut lies at the row's end, or a look-ahead before it."""
    job = _Scan(engine, automaton, rows, cuts, dtype, spans)
    dirty = job.encode()
    if job.most_chunks <= 1:
        tokens, _ = job.chunks.tokens(job.ids, job.spans)
    else:
        if dirty and automaton.frame:  # what is dirty usually restarts the frame
            job.correct_by_maps(NO_CHUNKS)
        tokens = job.settle()
        if spans:
            engine.run(seams.join_spans, job.count, job.count, job.records, job.spans)
    tokens.gap_id = automaton.gap_id
    if automaton.k == automaton.hop == 1 and not engine.on_host:
        tokens.codes = automaton.codes
    return tokens
