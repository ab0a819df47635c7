"""From records to the rows of the output."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.corpus import spans as spanning
from hf_dnatok.corpus.inputs import Records
from hf_dnatok.corpus.job import Counts, Options
from hf_dnatok.corpus.pieces import Windows, in_pieces
from hf_dnatok.corpus.spans import Spans
from hf_dnatok.files import batch

_STRANDS = pa.array(["+", "-"])


class Encoded(NamedTuple):
    """Some rows of the output, possibly none, and what they add to the totals."""

    table: pa.Table
    counts: Counts


class Encoder:
    """A tokenizer and the options that it is applied with."""

    def __init__(self, tokenizer: Any, options: Options) -> None:
        self.tokenizer, self.options = tokenizer, options
        self.vocab_size = max(tokenizer.get_vocab().values()) + 1
        self._unknown = tokenizer.unk_token_id
        added = tokenizer.num_special_tokens_to_add() if options.special_tokens else 0
        if options.max_length is not None and options.max_length <= added + options.overlap:
            raise ValueError(f"--max-length must be larger than --overlap plus the {added} special tokens")

    def encode(self, records: Records) -> Iterator[Encoded]:
        """The rows of `records`, in order, several megabases at a time."""
        data, offsets = batch.buffers(records.sequences)
        count, total = len(records.names), int(offsets[-1] - offsets[0])
        counted = 0
        for spans in spanning.cut(records, self.options):
            for windows in self._windows(data, spans):
                rows = spans.take(windows.sources).narrow(windows.starts, windows.ends)
                # Bases count once the rows have reached them, which keeps the progress bar moving.
                last = rows.records[-1]
                reached = (
                    offsets[last] + offsets[last + 1] - rows.starts[-1]
                    if records.minus[last]
                    else rows.ends[-1]
                )
                bases = max(int(reached - offsets[0]) - counted, 0)
                counted += bases
                table, counts = self._rows(records, rows, windows.ids)
                yield Encoded(table, counts + Counts(bases=bases))
        yield Encoded(pa.table({}), Counts(records=count, bases=total - counted))

    def _tokenize(self, data: np.ndarray, spans: Spans) -> Windows:
        """Tokenize spans that are all on one strand."""
        options, texts = self.options, spanning.texts(data, spans)
        how = {"add_special_tokens": options.special_tokens, "reverse_complement": bool(spans.minus[0])}
        lengths, limit = spans.ends - spans.starts, options.max_length
        if limit is None or lengths.max() < limit:  # Reads nearly always fit, and need no token positions.
            ids, offsets = self.tokenizer.encode_flat(texts, **how)
            if limit is None or np.diff(offsets).max() <= limit:
                rows = pa.LargeListArray.from_arrays(offsets, ids)
                return Windows(rows, np.arange(len(texts)), np.zeros_like(lengths), lengths)
        ids, offsets, *places = self.tokenizer.encode_windows(texts, limit, stride=options.overlap, **how)
        return Windows(pa.LargeListArray.from_arrays(offsets, ids), *places)

    def _windows(self, data: np.ndarray, spans: Spans) -> Iterator[Windows]:
        if self.options.max_length is not None and len(spans.records) == 1:

            def encode(start: int, end: int) -> Windows:
                windows = self._tokenize(data, spans.narrow(np.array([start]), np.array([end])))
                return windows._replace(starts=windows.starts + start, ends=windows.ends + start)

            length = int(spans.ends[0] - spans.starts[0])
            yield from in_pieces(encode, length, batch.BASES // self.options.repeats)
        elif spans.minus.all() or not spans.minus.any():
            yield self._tokenize(data, spans)
        else:
            strands = [np.flatnonzero(spans.minus == minus) for minus in (False, True)]
            plus, minus = (self._tokenize(data, spans.take(strand)) for strand in strands)
            sources = np.concatenate([strands[0][plus.sources], strands[1][minus.sources]])
            order = np.argsort(sources, kind="stable")
            yield Windows(
                pa.concat_arrays([plus.ids, minus.ids]).take(order),
                sources[order],
                np.concatenate([plus.starts, minus.starts])[order],
                np.concatenate([plus.ends, minus.ends])[order],
            )

    def _rows(self, records: Records, rows: Spans, ids: pa.LargeListArray) -> Encoded:
        data, offsets = batch.buffers(records.sequences)
        found = len(ids)
        if self.options.max_n is not None:
            kept = spanning.shares_of_n(data, rows.starts, rows.ends) <= self.options.max_n
            if not kept.all():
                rows, ids = rows.take(kept), ids.filter(kept)
        tokens = ids.flatten().to_numpy()
        if len(tokens) >= 2**31:
            name = records.names[rows.records[0]].as_py()
            raise ValueError(f"{name!r} has too many tokens for one row; give --window or --max-length")
        row_offsets = ids.offsets.to_numpy()
        shift = records.origins[rows.records] - offsets[rows.records]
        columns = {
            "name": records.names.take(rows.records).cast(pa.string()),
            "start": rows.starts + shift,
            "end": rows.ends + shift,
            "strand": _STRANDS.take(rows.minus.view(np.uint8)),
            "input_ids": pa.ListArray.from_arrays((row_offsets - row_offsets[0]).astype(np.int32), tokens),
        }
        if records.columns is not None:
            others = records.columns.take(rows.records)
            for name, values in zip(others.column_names, others.columns, strict=True):
                label = name
                while label in columns or (label != name and label in others.column_names):
                    label = f"source_{label}"
                columns[label] = values
        unknown = 0 if self._unknown is None else int(np.count_nonzero(tokens == self._unknown))
        counts = Counts(rows=len(ids), tokens=len(tokens), unknown=unknown, dropped=found - len(ids))
        return Encoded(pa.table(columns), counts)
