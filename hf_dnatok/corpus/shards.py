"""From records to the rows of a shard, and from those to its files."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.core import tags
from hf_dnatok.core.flat import FlatBatch
from hf_dnatok.corpus import unknowns
from hf_dnatok.corpus.inputs import Records
from hf_dnatok.corpus.job import Counts
from hf_dnatok.corpus.parquet import write_parquet
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.spans import Spans, cut_spans, in_pieces, ranges_from_ids, shares_of_n, sum_over_ids
from hf_dnatok.files import batch as arrow
from hf_dnatok.passes.outputs import IDS, OFFSETS, RANGES, SAMPLES, SOFT_MASK, TOKEN_MASK

SUFFIXES = {"parquet": (".parquet",), "megatron": (".bin", ".idx")}
_MEGATRON_CODES = {"uint8": 1, "uint16": 8, "int32": 4}  # for the type of the ids, in the index's header
_PLUS, _MINUS = np.frombuffer(b"+-", np.uint8)


class Encoded(NamedTuple):
    """Some rows of the output, possibly none, and what they add to the totals."""

    table: pa.Table
    counts: Counts


class ShardRows:
    """Iterating gives the rows of `records`, in order, several megabases at a time."""

    def __init__(self, recipe: Recipe, records: Records) -> None:
        self._recipe, self._options, self._records = recipe, recipe.options, records
        self._encoder = encoder = recipe.encoder(records.kmers)
        data, self._offsets = arrow.flat_bytes(records.sequences)
        self._text = self._bases = data
        self._own_regions = records.tagged and encoder.vocabulary.regions
        if self._own_regions:
            self._bases = tags.only_regions(data, self._offsets)
        elif records.tagged:
            # Tags are found before the records are cut, since a window may start inside one.
            self._text, self._bases = tags.separate(data, encoder.preparation.uppercase)
        # With a token for each base, batches are halved, or the ids in flight would take 100 MB more.
        dense = encoder.overlap > 0 or encoder.token_lengths.max() <= 1
        self._weight = recipe.options.repeats * (1 + int(dense))
        self._unknown_reach = 0  # how far along the input the unknown tokens so far have got

    def __iter__(self) -> Iterator[Encoded]:
        counted = 0
        for spans in cut_spans(self._records, self._options, self._weight):
            for batch in self._batches(spans):
                rows = spans.take(batch.per_row[SAMPLES]).narrow(*batch.per_row[RANGES].T)
                # Bases count once the rows have reached them, which keeps the progress bar moving.
                bases = max(int(self._reach(rows.take(slice(-1, None)))[0]) - counted, 0)
                counted += bases
                table, counts = self._table(rows, batch)
                yield Encoded(table, counts + Counts(bases=bases))
        rest = Counts(records=len(self._records.names), bases=len(self._bases) - counted)
        yield Encoded(pa.table({}), rest + unknowns.count_dropped(self._bases, self._encoder.dropped_letters))

    def _reach(self, spans: Spans) -> np.ndarray:
        """Return how many bases lie up to the end of each span, with every record read on its own strand."""
        mirrored = self._offsets[spans.records] + self._offsets[spans.records + 1] - spans.starts
        return np.where(self._records.minus[spans.records], mirrored, spans.ends)

    def _batches(self, spans: Spans) -> Iterator[FlatBatch]:
        """Yield the rows of `spans`: all at once or, for one long span with `--max-length`, in pieces."""
        if self._options.max_length is None or len(spans.records) > 1 or self._own_regions:
            return iter([self._encode(spans)])

        def piece(start: int, end: int) -> FlatBatch:
            batch = self._encode(spans.narrow(np.array([start]), np.array([end])))
            batch.per_row[RANGES] += start
            return batch

        return in_pieces(piece, int(spans.lengths[0]), arrow.BASES // self._weight)

    def _encode(self, spans: Spans) -> FlatBatch:
        """Return the rows of `spans`, each with the span that it is from and its range there."""
        recipe, options, encoder = self._recipe, self._options, self._encoder
        keys, ranges = [SOFT_MASK] * options.soft_mask, None
        keys += [TOKEN_MASK] * (encoder.reference.tags_sequence and options.format == "parquet")
        # With the soft mask, exact ranges cost nothing more. By a class's own rule, ids do not show them.
        needs_offsets = options.max_length and (options.soft_mask or encoder.reference.reader)
        try:
            if not needs_offsets:
                batch = recipe.tokenize(encoder, self._text, self._bases, spans, *keys)
                ranges = ranges_from_ids(encoder, batch, spans.lengths, recipe.added, options.overlap)
                batch.per_row[RANGES] = ranges
            if ranges is None:
                batch = recipe.tokenize(encoder, self._text, self._bases, spans, *keys, RANGES)
        except ValueError as error:  # a tokenizer of codons may refuse a remainder
            frame = encoder.encoder.reference.vocabulary.frame
            if not frame or not len(partial := spans.records[spans.lengths % frame > 0]):
                raise
            name = self._records.names[partial[0]].as_py()
            raise ValueError(
                f"the model takes whole {frame}-mers, and {name!r} or a --window of it ends in part of one"
            ) from error
        if batch.bounds[-1] >= 2**31:
            name = self._records.names[spans.records[0]].as_py()
            raise ValueError(f"{name!r} has too many tokens for one row; give --window or --max-length")
        return batch

    def _table(self, rows: Spans, batch: FlatBatch) -> Encoded:
        """Return the columns of the output for the rows that `--max-n` keeps."""
        records, bounds = self._records, arrow.numbers(batch.bounds.astype(np.int32))
        lists = {
            key: pa.ListArray.from_arrays(bounds, arrow.numbers(v)) for key, v in batch.per_token.items()
        }
        if self._options.max_n is not None:
            kept = np.flatnonzero(shares_of_n(self._bases, rows.starts, rows.ends) <= self._options.max_n)
            if len(kept) < len(batch):
                rows, lists = rows.take(kept), {key: v.take(arrow.numbers(kept)) for key, v in lists.items()}
        count, owners = len(rows.records), arrow.numbers(rows.records)
        shift = records.origins[rows.records] - self._offsets[rows.records]
        strands = arrow.strings(np.where(rows.minus, _MINUS, _PLUS), np.arange(count + 1))
        columns = {
            "file": records.files.take(owners).cast(pa.string()),
            "name": records.names.take(owners).cast(pa.string()),
            "start": arrow.numbers(rows.starts + shift),
            "end": arrow.numbers(rows.ends + shift),
            "strand": strands.cast(pa.string()),
            **lists,
        }
        if records.columns is not None:
            others = records.columns.take(owners)
            for name, values in zip(others.column_names, others.columns, strict=True):
                label = name
                while label in columns or (label != name and label in others.column_names):
                    label = f"source_{label}"
                columns[label] = values
        ids, id_bounds = arrow.flattened(lists[IDS])
        tokens = len(ids) + count * (self._recipe.eod_id is not None)
        counts = Counts(rows=count, tokens=tokens, dropped=len(batch) - count)
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        return Encoded(table, counts + self._count_unknown(rows, ids, id_bounds))

    def _count_unknown(self, rows: Spans, ids: np.ndarray, bounds: np.ndarray) -> Counts:
        """Count unknown tokens and their bases. Rows that are partly unknown are encoded again."""
        unknown_id = self._recipe.unknown_id
        if unknown_id is None or not (total := int(np.count_nonzero(ids == unknown_id))):
            return Counts()
        is_unknown = (np.arange(ids.max() + 1) == unknown_id).astype(np.uint32)
        found = sum_over_ids(ids, bounds[:-1], bounds[1:], is_unknown)
        found *= rows.minus == self._records.minus[rows.records]  # the other strand has the same bases
        wholly = found >= np.diff(bounds) - sum(self._recipe.added)
        spans = rows.take((found > 0) & wholly)
        if len((partly := rows.take((found > 0) & ~wholly)).records):
            batch = self._recipe.tokenize(self._encoder, self._text, self._bases, partly, OFFSETS, bare=True)
            cells = np.flatnonzero(batch.per_token[IDS] == unknown_id)
            tokens = partly.take(batch.bounds.searchsorted(cells, "right") - 1)
            tokens = tokens.narrow(*batch.per_token[OFFSETS][cells].T)
            spans = Spans._make(map(np.concatenate, zip(spans, tokens, strict=True)))
        reach = self._reach(spans)
        order = np.argsort(reach - spans.lengths, kind="stable")
        counts = unknowns.count(self._bases, spans.take(order), reach[order], self._unknown_reach)
        self._unknown_reach = reach.max(initial=self._unknown_reach)
        return counts + Counts(unknown=total)


def _write_megatron(
    tables: Iterator[pa.Table], data: IO[bytes], index: IO[bytes], dtype: str, eod_id: int | None = None
) -> None:
    """Write Megatron's indexed dataset, version 1, with each row a document of one sequence."""
    kind, parts = np.dtype(dtype).newbyteorder("<"), []
    for ids, bounds in (arrow.flattened(chunk) for table in tables for chunk in table[IDS].chunks):
        if (largest := max(ids.max(initial=0), eod_id or 0)) > np.iinfo(kind).max:
            raise ValueError(
                f"the id {largest} does not fit {dtype}; choose a wider --dtype, or leave it out"
            )
        ids = ids.astype(kind)
        data.write((ids if eod_id is None else np.insert(ids, bounds[1:], eod_id)).data)
        parts.append(np.diff(bounds) + (eod_id is not None))
    if not data.tell():
        return
    lengths = np.concatenate(parts)
    index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, _MEGATRON_CODES[dtype], len(lengths), len(lengths) + 1))
    index.write(lengths.astype("<i4").data)
    index.write((arrow.offsets_of(lengths)[:-1] * kind.itemsize).astype("<i8").data)
    index.write(np.arange(len(lengths) + 1, dtype="<i8").data)


def write_shard(recipe: Recipe, parts: Iterable[Encoded], files: Sequence[IO[bytes]]) -> dict[str, Any]:
    """Write `parts` to a file for each of the format's suffixes, and return what the manifest says of them.

    With no rows, nothing is written.
    """
    total, groups = Counts(), []

    def tables() -> Iterator[pa.Table]:
        nonlocal total
        for table, counts in parts:
            total += counts
            if len(table):
                groups.append(len(table))
                yield table

    if recipe.options.format == "parquet":
        write_parquet(tables(), files[0])
        return {"counts": total.stored(), "row_groups": groups}
    # The default is the type that Megatron's own preprocessing picks.
    dtype = recipe.options.dtype or ("uint16" if recipe.vocab_size < 65500 else "int32")
    _write_megatron(tables(), files[0], files[1], dtype, recipe.eod_id)
    return {"counts": total.stored()}
