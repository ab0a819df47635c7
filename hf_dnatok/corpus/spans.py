"""Spans: the stretches of records, each on one strand, that are tokenized independently."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.corpus.inputs import Records
from hf_dnatok.corpus.job import Options
from hf_dnatok.engines.jit import jit
from hf_dnatok.files import batch

_LOWER_N, _LOWER_CASE_BIT = ord("n"), 32


class Spans(NamedTuple):
    """Half-open ranges in the bytes of a `Records`, and the record that each lies in."""

    records: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    minus: np.ndarray

    def take(self, selection: np.ndarray | slice) -> "Spans":
        return Spans._make(field[selection] for field in self)

    def narrow(self, starts: np.ndarray, ends: np.ndarray) -> "Spans":
        """A range within each span, counted from the span's 5' end."""
        return self._replace(
            starts=np.where(self.minus, self.ends - ends, self.starts + starts),
            ends=np.where(self.minus, self.ends - starts, self.starts + ends),
        )


def _windows(whole: Spans, window: int, overlap: int) -> Iterator[Spans]:
    """The windows of each span, a bounded number at a time. A span's last window may be short."""
    lengths, step = whole.ends - whole.starts, window - overlap
    firsts = batch.offsets_of(np.maximum(-((overlap - lengths) // step), 1))
    for first in range(0, firsts[-1], batch.RECORDS):
        numbers = np.arange(first, min(first + batch.RECORDS, firsts[-1]))
        owners = np.searchsorted(firsts, numbers, "right") - 1
        starts = (numbers - firsts[owners]) * step
        yield whole.take(owners).narrow(starts, np.minimum(starts + window, lengths[owners]))


def cut(records: Records, options: Options) -> Iterator[Spans]:
    """The spans of `records` in output order, in runs of about a batch. A longer span comes alone."""
    _, offsets = batch.buffers(records.sequences)
    whole = Spans(np.arange(len(records.names)), offsets[:-1], offsets[1:], records.minus)
    for spans in _windows(whole, options.window, options.overlap) if options.window else [whole]:
        if options.both_strands:
            spans = Spans._make(np.repeat(field, 2) for field in spans)
            spans.minus[1::2] ^= True
        for run in batch.runs((spans.ends - spans.starts) * options.repeats):
            yield spans.take(run)


@jit
def _gather(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    gathered = np.empty(offsets[-1], np.uint8)
    for row in range(len(starts)):
        source, target = data[starts[row] :], gathered[offsets[row] : offsets[row + 1]]
        for i in range(len(target)):
            target[i] = source[i]
    return gathered


def texts(data: np.ndarray, spans: Spans) -> pa.LargeStringArray:
    """The plus-strand text of each span. Spans that lie end to end are not copied."""
    offsets = batch.offsets_of(spans.ends - spans.starts)
    if np.array_equal(spans.starts[1:], spans.ends[:-1]):
        return batch.strings(data[spans.starts[0] : spans.ends[-1]], offsets)
    return batch.strings(_gather(data, spans.starts, offsets), offsets)


@jit
def shares_of_n(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The share of each range that is N or n."""
    shares = np.empty(len(starts))
    for row in range(len(starts)):
        bases, count = data[starts[row] : ends[row]], 0
        for i in range(len(bases)):
            count += (bases[i] | _LOWER_CASE_BIT) == _LOWER_N
        shares[row] = count / max(len(bases), 1)
    return shares
