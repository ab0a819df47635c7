"""From records to the rows of the output."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.corpus import places, tags, unknowns
from hf_dnatok.corpus import spans as spanning
from hf_dnatok.corpus.inputs import Records
from hf_dnatok.corpus.job import Counts
from hf_dnatok.corpus.pieces import Cut, in_pieces
from hf_dnatok.corpus.recipe import Recipe, dropped_letters, tokenize
from hf_dnatok.corpus.spans import Spans
from hf_dnatok.files import batch
from hf_dnatok.passes.outputs import BOUNDS, IDS, OFFSETS, RANGES, SAMPLES, SOFT_MASK

_PLUS, _MINUS = np.frombuffer(b"+-", np.uint8)


class Encoded(NamedTuple):
    """Some rows of the output, possibly none, and what they add to the totals."""

    table: pa.Table
    counts: Counts


def encode_records(recipe: Recipe, records: Records) -> Iterator[Encoded]:
    """The rows of `records`, in order, several megabases at a time."""
    return iter(_Encoding(recipe, records))


def _tokens(spans: Spans, bounds: np.ndarray, offsets: np.ndarray, chosen: np.ndarray) -> Spans:
    """Where the `chosen` ones of the flat tokens of `spans` lie."""
    return spans.take(np.searchsorted(bounds, chosen, "right") - 1).narrow(*offsets[chosen].T)


class _Encoding:
    def __init__(self, recipe: Recipe, records: Records) -> None:
        self._recipe, self._options, self._records = recipe, recipe.options, records
        self._prepared = recipe.prepared(records.kmers, keep_case=records.tagged)
        self._text, self._offsets = records.buffers()  # What is tokenized,
        self._bases = self._text  # and the same without the letters of tags, in the file's case.
        if records.tagged:
            self._bases = tags.blanked(self._text)
            self._text = self._text if recipe.options.keep_case else tags.upper_cased(self._text)
        # With a token for each base, the ids in flight would take 100 MB more.
        self._weight = recipe.options.repeats * (1 + places.is_dense(self._prepared))
        self._unknown_reach = 0

    def __iter__(self) -> Iterator[Encoded]:
        counted = 0
        for spans in spanning.cut(self._records, self._options, self._weight):
            for cut in self._cuts(spans):
                rows = spans.take(cut.sources).narrow(cut.starts, cut.ends)
                # Bases count once the rows have reached them, which keeps the progress bar moving.
                bases = max(int(self._reach(rows.take(slice(-1, None)))[0]) - counted, 0)
                counted += bases
                table, counts = self._rows(rows, cut.planes)
                yield Encoded(table, counts + Counts(bases=bases))
        rest = Counts(records=len(self._records.names), bases=len(self._text) - counted)
        yield Encoded(
            pa.table({}), rest + unknowns.count_dropped(self._bases, dropped_letters(self._prepared))
        )

    def _reach(self, spans: Spans) -> np.ndarray:
        """How many bases lie up to the end of each span, when every record is read on its own strand."""
        mirrored = self._offsets[spans.records] + self._offsets[spans.records + 1] - spans.starts
        return np.where(self._records.minus[spans.records], mirrored, spans.ends)

    def _cuts(self, spans: Spans) -> Iterator[Cut]:
        if self._options.max_length is None or len(spans.records) > 1:
            return iter([self._cut(spans)])

        def piece(start: int, end: int) -> Cut:
            cut = self._cut(spans.narrow(np.array([start]), np.array([end])))
            return cut._replace(starts=cut.starts + start, ends=cut.ends + start)

        return in_pieces(piece, int(spans.lengths[0]), batch.BASES // self._weight)

    def _tokenized(self, spans: Spans) -> tuple[dict[str, np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """The flat planes of the rows of `spans`, and where each row starts and ends in its span."""
        options, lengths, shape = self._options, spans.lengths, self._recipe.shape
        encode = functools.partial(
            tokenize, self._prepared, self._text, spans, SAMPLES, special=options.special_tokens, shape=shape
        )
        keys = [OFFSETS if self._records.tagged else SOFT_MASK] * options.soft_mask
        if not (keys and shape):
            planes = encode(*keys)
            if found := places.ranges(self._prepared, planes, lengths, self._recipe.added, options.overlap):
                return planes, found
        planes = encode(*keys, RANGES)
        return planes, (planes[RANGES][:, 0], planes[RANGES][:, 1])

    def _cut(self, spans: Spans) -> Cut:
        try:
            planes, ranges = self._tokenized(spans)
        except ValueError as error:  # A tokenizer of codons may refuse a remainder.
            frame = self._prepared._alphabet().frame
            if not frame or not len(partial := spans.records[spans.lengths % frame > 0]):
                raise
            name = self._records.names[partial[0]].as_py()
            raise ValueError(
                f"the model takes whole {frame}-mers, and {name!r} or a --window of it ends in part of one"
            ) from error
        if (count := len(planes[IDS])) >= 2**31:
            name = self._records.names[spans.records[0]].as_py()
            raise ValueError(f"{name!r} has too many tokens for one row; give --window or --max-length")
        if OFFSETS in planes:  # The core would read the case of the text, which is in capitals by now.
            tokens = _tokens(spans.take(planes[SAMPLES]), planes[BOUNDS], planes[OFFSETS], np.arange(count))
            planes[SOFT_MASK] = spanning.shares_of_lower_case(self._bases, tokens).astype(np.float32)
        bounds = batch.numbers(planes[BOUNDS].astype(np.int32))
        kept = [key for key in (IDS, SOFT_MASK) if key in planes]
        lists = [pa.ListArray.from_arrays(bounds, batch.numbers(planes[key])) for key in kept]
        return Cut(pa.RecordBatch.from_arrays(lists, kept), planes[SAMPLES], *ranges)

    def _rows(self, rows: Spans, planes: pa.RecordBatch) -> Encoded:
        records, found = self._records, len(planes)
        if self._options.max_n is not None:
            kept = np.flatnonzero(spanning.shares_of_n(self._bases, rows) <= self._options.max_n)
            if len(kept) < found:
                rows, planes = rows.take(kept), planes.take(batch.numbers(kept))
        shift, owners = (
            records.origins[rows.records] - self._offsets[rows.records],
            batch.numbers(rows.records),
        )
        strands = batch.strings(np.where(rows.minus, _MINUS, _PLUS), np.arange(len(planes) + 1))
        columns = {
            "name": records.names.take(owners).cast(pa.string()),
            "start": batch.numbers(rows.starts + shift),
            "end": batch.numbers(rows.ends + shift),
            "strand": strands.cast(pa.string()),
            **dict(zip(planes.column_names, planes.columns, strict=True)),
        }
        if records.columns is not None:
            others = records.columns.take(owners)
            for name, values in zip(others.column_names, others.columns, strict=True):
                label = name
                while label in columns or (label != name and label in others.column_names):
                    label = f"source_{label}"
                columns[label] = values
        ids, bounds = batch.flattened(planes[IDS])
        tokens = len(ids) + len(planes) * (self._recipe.eod_id is not None)
        counts = Counts(rows=len(planes), tokens=tokens, dropped=found - len(planes))
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        return Encoded(table, counts + self._unknown(rows, ids, bounds))

    def _unknown(self, rows: Spans, ids: np.ndarray, bounds: np.ndarray) -> Counts:
        """Only the rows that have both known and unknown tokens are tokenized again, to find the latter."""
        unknown_id = self._recipe.unknown_id
        if unknown_id is None or not (total := int(np.count_nonzero(ids == unknown_id))):
            return Counts()
        found = places.sums(
            ids, bounds[:-1], bounds[1:], (np.arange(ids.max() + 1) == unknown_id).astype(np.uint32)
        )
        found *= rows.minus == self._records.minus[rows.records]  # The other strand has the same bases.
        wholly = found >= np.diff(bounds) - sum(self._recipe.added)
        spans = rows.take((found > 0) & wholly)
        if len((partly := rows.take((found > 0) & ~wholly)).records):
            planes = tokenize(self._prepared, self._text, partly, OFFSETS, special=False)
            tokens = _tokens(
                partly, planes[BOUNDS], planes[OFFSETS], np.flatnonzero(planes[IDS] == unknown_id)
            )
            spans = Spans._make(map(np.concatenate, zip(spans, tokens, strict=True)))
        reach = self._reach(spans)
        order = np.argsort(reach - spans.lengths, kind="stable")
        counts = unknowns.count(self._bases, spans.take(order), reach[order], self._unknown_reach)
        self._unknown_reach = reach.max(initial=self._unknown_reach)
        return counts + Counts(unknown=total)
