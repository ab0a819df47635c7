"""Tokenize rows with the k-mer lookup and the automaton.

Asking a GPU whether a kernel is needed takes longer than a launch that finds nothing to do. So on a GPU,
every kernel that ordinary DNA may need is launched regardless, and the host waits once, for the counts.
"""

from collections.abc import Callable

import numpy as np

from hf_dnatok.compiler.automaton import Automaton
from hf_dnatok.engines.base import Engine
from hf_dnatok.kernels import chunk
from hf_dnatok.kernels.automaton import encode_chunks
from hf_dnatok.kernels.fields import Array, TokenBuffers
from hf_dnatok.kernels.kmer_lookup import look_up_chunks
from hf_dnatok.kernels.scan import TILE, ScanScratch, scratch_cells
from hf_dnatok.kernels.walk import TOGETHER
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.tokens import SHORT_SPANS, Chunks, Tokens


class _Scan:
    """The buffers and launches that tokenize one batch. With `head`, a row is one chunk of that size."""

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
        self.engine, self.automaton, self.tables = engine, automaton, engine.resident(automaton.tables)
        hop, lookahead = automaton.hop, automaton.lookahead or 0
        together = TOGETHER if engine.lanes > 1 and not automaton.k else 1
        size = head or -(-engine.geometry.chunk // (hop * together)) * hop
        # A lookup leaves no step to check a guess against, so its neighbours must read the full look-ahead.
        self.warm = warm = -(-max(engine.geometry.warm, lookahead if automaton.k else 0) // hop) * hop
        dirty = bool(head) or not automaton.k
        chunks = Chunks(engine, rows, cuts, size, warm, automaton.growth, dirty)
        self.chunks, self.text, self.records = chunks, chunks.text, chunks.records
        self.count, self.work = chunks.count, chunks.slots
        self.most_chunks = -(-chunks.longest_row // size)  # in one row
        margin = 2 * warm + (0 if cuts is rows.stops else lookahead) + 1
        self.tile = min(max(size + margin, TILE * (engine.lanes > 1)), self.work + self.count * margin)

        sparse = not automaton.k or hop > 1
        span_dtype = np.int32 if chunks.longest_row < SHORT_SPANS else np.int64
        ids = engine.empty(self.work, dtype, sparse=sparse)
        ends = engine.empty(2 * self.work, span_dtype, sparse=sparse) if spans else engine.nothing(span_dtype)
        self.buffers = TokenBuffers(ids, ends)
        self.signal = engine.signal()
        self._look_up = self._lookup_launch() if automaton.k else None
        self._encode_dirty: Callable[[], None] | None = None
        self._scratch: ScanScratch | None = None

    def _lookup_launch(self) -> Callable[[], None]:
        lookup = self.engine.resident(self.automaton.lookup)
        arguments = (self.text, self.records, self.tables, lookup, self.buffers, self.signal)
        return self.engine.bind(look_up_chunks, self.count, self.work // 3, *arguments)

    def automaton_launch(self, maps: Array) -> Callable[[], None]:
        engine = self.engine
        team = engine.team(self.count, self.work + 32 * self.count)
        if not self._scratch:
            size = team * scratch_cells(self.tile, engine.lanes)
            staged, steps = engine.empty(size, np.uint8), engine.empty(size, np.int32)
            self._scratch = ScanScratch(staged, steps, self.tile, self.warm)
        arguments = (self.text, self.records, self.tables, self._scratch, self.buffers, maps)
        return engine.bind(encode_chunks, self.count, self.work, *arguments, team=team)

    def _check_launch(self, entries: Array) -> Callable[[], None]:
        arguments = (self.records, entries, int(not self.automaton.k), self.signal)
        return self.engine.bind(chunk.check_seams, self.count, 16 * self.count, *arguments)

    def encode(self) -> bool:
        """Encode the pending chunks. Return whether any may have needed the automaton."""
        if self._look_up:
            self._look_up()
            if not self.engine.may_be_set(self.signal):
                return False
        self._encode_dirty = self._encode_dirty or self.automaton_launch(self.engine.matrix(0, 0, np.int16))
        self._encode_dirty()
        return True

    def _compose(self, maps: Array, reach: int) -> Array:
        """Return the true entry of each map, by composing them in a tree. No row has over `reach` maps."""
        engine, (count, entries) = self.engine, maps.shape
        groups = -(-count // chunk.FAN)
        if reach > chunk.FAN:
            composed = engine.matrix(groups, entries, np.int16)
            engine.run(chunk.compose_maps, groups * entries, maps.size, maps, composed)
            group_entries = self._compose(composed, -(-reach // chunk.FAN))
        else:
            group_entries = engine.nothing(np.int16)
        found = engine.empty(count, np.int16)
        engine.run(chunk.spread_entries, groups, count, maps, group_entries, found)
        return found

    def correct_by_maps(self, extent: int) -> None:
        """Find all entries at once from the chunks' maps, and re-encode the chunks that guessed wrong."""
        engine, automaton = self.engine, self.automaton
        maps = engine.matrix(self.count, 2 * automaton.longest + 2, np.int16)
        arguments = (self.text, self.records, automaton.frame, extent, maps)
        engine.run(chunk.start_maps, self.count, maps.size, *arguments)
        if extent != chunk.NO_CHUNKS:
            self.automaton_launch(maps)()
        self._check_launch(self._compose(maps, self.most_chunks))()
        if engine.may_be_set(self.signal):
            self.encode()

    def correct_by_neighbours(self) -> None:
        """Re-encode the chunks that disagree with a neighbour, for a few rounds. End with a check."""
        check = self._check_launch(self.engine.nothing(np.int16))
        for rounds_left in range(self.engine.geometry.patience, -1, -1):
            check()
            if not self.engine.may_be_set(self.signal) or not rounds_left:
                return
            self.encode()

    def settle(self) -> Tokens:
        """Re-encode chunks until all agree at their seams, and return the tokens.

        Taking the neighbour's exit corrects a lone wrong guess. In a repeat that would advance by one chunk a
        round, so then the repeats are mapped, and if that is not enough all chunks are. Each extent is tried
        only once, because the map of a clean chunk is wrong where it holds the remainder of its row.
        """
        extents = [chunk.ALL_CHUNKS, chunk.REPEATS]
        while True:
            self.correct_by_neighbours()
            tokens, wrong = self.chunks.tokens(self.buffers)
            if not wrong & (chunk.WRONG_STEP | chunk.WRONG_ENTRY):
                return tokens
            self.encode()
            if extents and not wrong & chunk.WRONG_STEP:  # maps made from wrong steps would be wrong
                self.correct_by_maps(extents.pop())


def forgets_entry(engine: Engine, automaton: Automaton, rows: Rows, head: int, dtype: type) -> Array:
    """Return, for each row, whether its tokens after `head` bytes are independent of the text before it."""
    cuts = rows.starts + head
    heads = Rows(rows.text, rows.starts, np.minimum(cuts + automaton.lookahead, rows.stops))
    maps = engine.matrix(len(rows), 2 * automaton.overhang + 2, np.int16)
    _Scan(engine, automaton, heads, cuts, dtype, False, head).automaton_launch(maps)()
    maps = engine.download(maps)
    return (maps == maps[:, :1]).all(axis=1)


def scan(engine: Engine, automaton: Automaton, rows: Rows, cuts: Array, dtype: type, spans: bool) -> Tokens:
    """Return the tokens that start before each row's cut, which is its end or a look-ahead before that."""
    job = _Scan(engine, automaton, rows, cuts, dtype, spans)
    dirty = job.encode()
    if job.most_chunks <= 1:
        tokens, _ = job.chunks.tokens(job.buffers)
    else:
        if dirty and automaton.frame:  # a stray token usually shifts the frame of the k-mers after it
            job.correct_by_maps(chunk.NO_CHUNKS)
        tokens = job.settle()
        if spans:
            engine.run(chunk.join_spans, job.count, job.count, job.records, tokens.spans)
    tokens.gap_id = automaton.gap_id
    if automaton.k == automaton.hop == 1 and not engine.on_host:
        tokens.codes = automaton.codes
    return tokens
