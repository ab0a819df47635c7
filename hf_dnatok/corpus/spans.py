"""Spans: the stretches of records, each on one strand, that are tokenized independently."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hf_dnatok.corpus.inputs import Records
from hf_dnatok.corpus.job import Options
from hf_dnatok.files import batch
from hf_dnatok.hf.calls import window_shape
from hf_dnatok.kernels.fields import CASE_BIT, KEEP, ROW, SKIP
from hf_dnatok.passes.plan import plan_windows
from hf_dnatok.runtime.jit import allocating

_LOWER_N = ord("n")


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
    _, offsets = records.buffers()
    whole = Spans(np.arange(len(records.names)), offsets[:-1], offsets[1:], records.minus)
    for spans in _windows(whole, options.window, options.overlap) if options.window else [whole]:
        if options.both_strands:
            spans = Spans._make(np.repeat(field, 2) for field in spans)
            spans.minus[1::2] ^= True
        for run in batch.runs(spans.lengths * weight):
            yield spans.take(run)


@allocating
def _shares_of_n(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    shares = np.empty(len(starts))
    for row in range(len(starts)):
        bases, count = data[starts[row] : ends[row]], 0
        for i in range(len(bases)):
            count += int(np.uint8(bases[i] | CASE_BIT) == np.uint8(_LOWER_N))
        shares[row] = count / max(len(bases), 1)
    return shares


def shares_of_n(data: np.ndarray, spans: Spans) -> np.ndarray:
    """Return the share of each span that is N or n."""
    return _shares_of_n(data, spans.starts, spans.ends)
