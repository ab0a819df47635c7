"""Spans: the stretches of records, each on one strand, that are tokenized independently."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hf_dnatok.core.flat import FlatBatch
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.corpus.inputs import Records
from hf_dnatok.corpus.job import Options
from hf_dnatok.files import batch
from hf_dnatok.hf.calls import window_shape
from hf_dnatok.kernels.fields import CASE_BIT, KEEP, ROW, SKIP
from hf_dnatok.passes.outputs import IDS, RANGES, SAMPLES
from hf_dnatok.passes.plan import plan_windows
from hf_dnatok.runtime.jit import allocating

_LOWER_N = ord("n")
# Tokens this close to the end of a piece may depend on what follows. GENA-LM, the worst case among
# published models, looks 821 bases ahead.
MARGIN = 1 << 15
_FRAME = 60  # a piece of whole k-mers ends in no unknown remainder, and suits a tokenizer of codons
_SPELLS_NOTHING = 1 << 31  # the length given to a token with no letters, so that no sum with it can fit


class Spans(NamedTuple):
    """Half-open ranges in the bytes of a `Records`, and the record that each lies in."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    minus: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    def take(self, selection: np.ndarray | slice) -> "Spans":
        return Spans._make(field[selection] for field in self)

    def narrow(self, starts: np.ndarray, ends: np.ndarray) -> "Spans":
        """Return a range within each span, counted from the span's 5' end."""
        return self._replace(
            starts=np.where(self.minus, self.ends - ends, self.starts + starts),
            ends=np.where(self.minus, self.ends - starts, self.starts + ends),
        )


def _cut_up(spans: Spans, size: int, overlap: int) -> Spans:
    """Cut each span into windows of `size` bases that share `overlap`, of which the last may be short."""
    if spans.lengths.max() <= size:
        return spans
    windows = plan_windows(spans.lengths, False, 0, window_shape(size, overlap)).windows
    return spans.take(windows[:, ROW]).narrow(windows[:, SKIP], windows[:, SKIP] + windows[:, KEEP])


def _windows(whole: Spans, window: int, overlap: int) -> Iterator[Spans]:
    """Yield the windows of each span. Long stretches are cut first, to bound how many exist at a time."""
    step = window - overlap
    count = min(batch.RECORDS, max(batch.BASES // window, 1))
    stretches = _cut_up(whole, overlap + count * step, overlap)
    for run in batch.runs(stretches.lengths * max(batch.BASES // (count * step), 1)):
        yield _cut_up(stretches.take(run), window, overlap)


def cut_spans(records: Records, options: Options, weight: int) -> Iterator[Spans]:
    """Yield the spans of `records` in output order, in runs of a batch's bases divided by `weight`."""
    _, offsets = batch.flat_bytes(records.sequences)
    whole = Spans(np.arange(len(records.names)), offsets[:-1], offsets[1:], records.minus)
    for spans in _windows(whole, options.window, options.overlap) if options.window else [whole]:
        if options.both_strands:
            spans = Spans._make(np.repeat(field, 2) for field in spans)
            spans.minus[1::2] ^= True
        for run in batch.runs(spans.lengths * weight):
            yield spans.take(run)


@allocating
def shares_of_n(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the share of each range that is N or n."""
    shares = np.empty(len(starts))
    for row in range(len(starts)):
        bases, count = data[starts[row] : ends[row]], 0
        for i in range(len(bases)):
            count += int(np.uint8(bases[i] | CASE_BIT) == np.uint8(_LOWER_N))
        shares[row] = count / max(len(bases), 1)
    return shares


@allocating
def _sums(ids: np.ndarray, starts: np.ndarray, stops: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        tokens, total = ids[starts[row] : stops[row]], 0
        for i in range(len(tokens)):
            total += int(np.int64(values[tokens[i]]))
        sums[row] = total
    return sums


def sum_over_ids(ids: np.ndarray, starts: np.ndarray, stops: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each range of `ids`, the sum of their entries in the uint32 table `values`."""
    ids = ids.view(np.uint32)
    ids.flags.writeable = False
    return _sums(ids, starts, stops, values)


def ranges_from_ids(
    encoder: SequenceEncoder, batch: FlatBatch, lengths: np.ndarray, added: tuple[int, int], overlap: int
) -> np.ndarray | None:
    """Return where each window starts and ends in its text, or None if only offsets can tell.

    Offsets double the cost of tokenizing. But a token covers at least the bases that it spells, so if those
    add up to the `lengths` of the texts, each covers just that. `added` counts the special tokens at either
    end.
    """
    sources = batch.per_row[SAMPLES]
    if len(sources) == len(lengths):
        return np.column_stack([np.zeros_like(lengths), lengths])
    firsts, stops = batch.bounds[:-1] + added[0], batch.bounds[1:] - added[1]
    opens = np.diff(sources, prepend=-1) > 0  # the window is the first of its text
    closes, news = np.roll(opens, -1), firsts + overlap * ~opens  # its first token that is not repeated
    if k := encoder.overlap:  # each k-mer but the first adds one base
        shared, own = (overlap + k - 1) * ~opens, stops - news + (k - 1) * opens
    else:
        ids, sizes = batch.per_token[IDS], encoder.token_lengths.copy()
        sizes[sizes == 0] = _SPELLS_NOTHING
        shared, own = sum_over_ids(ids, firsts, news, sizes), sum_over_ids(ids, news, stops, sizes)
    own = np.where(opens & closes, lengths[sources], own)
    ends = own.cumsum() - (lengths.cumsum() - lengths)[sources]
    return np.column_stack([ends - own - shared, ends]) if np.array_equal(ends[closes], lengths) else None


def _last_settled(windows: FlatBatch, end: int) -> int:
    """Return the last window that text after `end` cannot change, or -1."""
    return int(np.searchsorted(windows.per_row[RANGES][:-1, 1], end - MARGIN, "right")) - 1


def _same(one: FlatBatch, other: FlatBatch) -> bool:
    ours, theirs = one.per_token | one.per_row, other.per_token | other.per_row
    return all(np.array_equal(ours[key], theirs[key]) for key in ours)


def in_pieces(encode: Callable[[int, int], FlatBatch], length: int, usual_size: int) -> Iterator[FlatBatch]:
    """Yield the windows of `encode(0, length)`, from calls on shorter ranges of the chromosome.

    Each piece starts at a window of the one before, which is a token boundary, and must reproduce that
    window. A tokenizer that fails the check, as one that marks the start of a text does, gets the whole in
    one call.
    """

    def piece(start: int, size: int) -> tuple[FlatBatch, int]:
        """Return at least two settled windows from `start` on, or all that are left, and the piece's end."""
        while True:
            end = min(start + size + -size % _FRAME, length)
            windows = encode(start, end)
            if end == length or _last_settled(windows, end) > 0:
                return windows, end
            size *= 2

    usual_size = max(usual_size, 4 * MARGIN)
    windows, end = piece(0, usual_size)
    done = 0
    while end < length:
        seam = _last_settled(windows, end)
        start, stop = windows.per_row[RANGES][seam].tolist()
        following, end = piece(start, max(usual_size, 8 * (stop - start)))
        if not _same(windows.rows(seam, seam + 1), following.rows(0, 1)):
            windows = encode(0, length).rows(done)
            break
        yield windows.rows(0, seam)
        windows, done = following, done + seam
    yield windows
