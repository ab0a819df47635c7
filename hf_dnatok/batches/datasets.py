"""`tokenize_dataset`: `datasets.map` from Arrow to Arrow. Only this module uses its private names."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.batches.items import LABEL_COLUMNS, LabelOptions, sequence_column
from hf_dnatok.core.flat import FlatColumn, widened
from hf_dnatok.core.labels import UNPOOLED, one_for_each
from hf_dnatok.errors import Unsupported
from hf_dnatok.files.batch import numbers, offsets_of
from hf_dnatok.files.coordinates import LISTS, as_matrix
from hf_dnatok.hf.arguments import REVERSE
from hf_dnatok.hf.calls import call_request, has_own_hooks, text_encoder
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import ATTENTION, OUTPUTS, PER_BASE, PER_ROW, SAMPLES
from hf_dnatok.passes.plan import NO_PADDING
from hf_dnatok.passes.rows import from_arrow
from hf_dnatok.runtime.threads import imported

_MAP_OPTIONS = (
    "batch_size",
    "num_proc",
    "remove_columns",
    "desc",
    "keep_in_memory",
    "load_from_cache_file",
    "cache_file_name",
    "writer_batch_size",
)
_FIRST_ROWS = 100  # which show whether labels are for each base
_BATCH_SIZE = 1000  # the default of `map`
_FEW_CHUNKS = 16
_MAX_LIST_VALUES = 2**31 - 1  # Arrow's lists have 32-bit offsets

_ones: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def _arrow_type(key: str) -> pa.DataType | None:
    """Return the type that datasets gives to a stock tokenizer's lists."""
    if key not in OUTPUTS:
        return None
    output = OUTPUTS[key]
    kind = pa.float64() if np.dtype(output.dtype).kind == "f" else pa.from_numpy_dtype(output.dtype)
    for _ in range((output.per != PER_ROW) + (output.columns > 1)):
        kind = pa.list_(kind)
    return kind


def _lists(plane: Array, bounds: Array) -> list[pa.Array]:
    """Return list arrays over the plane: one, unless its values are too many for that."""
    if plane[bounds[0] : bounds[-1]].size > _MAX_LIST_VALUES and len(bounds) > 2:
        middle = len(bounds) // 2
        return _lists(plane, bounds[: middle + 1]) + _lists(plane, bounds[middle:])
    part = plane[bounds[0] : bounds[-1]]
    values = numbers(part.ravel())
    for width in part.shape[:0:-1]:
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, width, dtype=np.int32), values)
    return [pa.ListArray.from_arrays(numbers((bounds - bounds[0]).astype(np.int32)), values)]


def _all_ones(size: int) -> Array:
    """Return an attention mask with no padding. Batches share its memory, since Arrow never changes it."""
    if (ones := _ones.get(size.bit_length())) is None:
        ones = _ones[size.bit_length()] = np.ones(1 << size.bit_length(), OUTPUTS[ATTENTION].dtype)
    return ones[:size]


def _encode(
    tokenizer: DNATokenizerFast,
    texts: list[pa.ChunkedArray],
    labels: dict[str, FlatColumn],
    pooling: str | None,
    options: dict[str, Any],
) -> dict[str, Any]:
    """Return the columns of a call on one column of `texts` or a pair, and those of its tokens' `labels`."""
    rows, pair = texts[0], len(texts) > 1
    try:
        if has_own_hooks(tokenizer) and not labels:
            raise Unsupported("its hooks take lists")
        request = call_request(tokenizer, len(texts[0]) * len(texts), pair, **options)
        keys, request.tensors, request.flat, request.labels = request.keys, "np", True, labels
        request.pooling = pooling
        if request.shape.pad_to == NO_PADDING:
            request.keys = tuple(key for key in keys if key != ATTENTION)
        if pair:  # the second texts follow the first
            rows = pa.chunked_array([part.cast(pa.large_string()) for text in texts for part in text.chunks])
        result = text_encoder(tokenizer).encode(from_arrow(rows), request)
    except Unsupported as error:  # a call that only the stock method can read
        if labels:
            raise ValueError(f"labels for each base are not available for this call: {error}") from None
        batch = tokenizer(*(column.to_pylist() for column in texts), **options)
        return {key: pa.array(value, _arrow_type(key)) for key, value in batch.items()}
    plan = result.plan
    columns = {name: pa.chunked_array(_lists(*column)) for name, column in (result.labels or {}).items()}
    for key in keys:
        plane = result.data[key] if key in result.data else _all_ones(int(plan.bounds[-1]))
        bounds = plan.base_bounds if OUTPUTS[key].per == PER_BASE else plan.bounds
        chunks = [plane] if OUTPUTS[key].per == PER_ROW else _lists(plane, bounds)
        columns[key] = pa.chunked_array(chunks).cast(_arrow_type(key))
    return columns


def _sizes(column: pa.ChunkedArray) -> Array:
    """Return the length of each list of numbers, or -1 for anything else."""
    kind, depth = column.type, 0
    while isinstance(kind, LISTS):
        kind, depth = kind.value_type, depth + 1
    if depth and (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return pc.list_value_length(column).fill_null(-1).to_numpy()
    return np.full(len(column), -1)


def _has_base_labels(table: pa.Table, name: str, column: str, said: bool | None, indices: Any = None) -> bool:
    lengths = pc.utf8_length(table[column].cast(pa.large_string())).fill_null(0).to_numpy()
    return one_for_each(_sizes(table[name]), lengths, said, "base", indices)


def _unnested(column: pa.ChunkedArray, name: str) -> FlatColumn:
    """Lay a column of lists end to end. Lists within those become a dimension."""
    try:
        values = as_matrix(pc.list_flatten(column))
    except ValueError as error:
        raise ValueError(
            f"column {name!r} has {error} among its labels: use -100 for a missing one"
        ) from None
    if values.dtype.kind in "bu" or values.dtype == np.float16:
        values = widened(values)  # to hold -100
    return FlatColumn(values, offsets_of(pc.list_value_length(column).to_numpy()))


@dataclass
class _Mapper:
    """The function that `map` gets, and hashes for its cache."""

    tokenizer: DNATokenizerFast
    column: str | None
    pair_column: str | None
    removed: list[str]
    options: dict[str, Any]
    pooling: str | None
    transform: Callable[[pa.Table], dict[str, Any]] | None = None  # what `with_transform` shows of a batch
    labelled: list[str] = field(default_factory=list)  # the columns that have a label for each base
    rows: int = 0  # in the dataset, if it says

    def __call__(self, table: pa.Table, indices: Sequence[int]) -> pa.Table:
        if table.num_columns and table.column(0).num_chunks > _FEW_CHUNKS:  # a shuffle gives one for each row
            table = table.combine_chunks()
        seen, names = self.inputs(table, indices)
        options, labels = dict(self.options), {}
        if np.ndim(options.get(REVERSE, False)):
            options[REVERSE] = options[REVERSE][indices]
        for name in self.labelled:
            _has_base_labels(seen, name, names[0], True, indices)
            labels[name] = _unnested(seen[name], name)
        texts = [seen[name] for name in names]
        if len(table) and self.rows:
            self._announce(sum(text.nbytes for text in texts) * self.rows // len(table))
        encoded = _encode(self.tokenizer, texts, labels, self.pooling, options)
        kept = {name: table[name] for name in table.column_names if name not in self.removed}
        if SAMPLES in encoded:
            kept = {name: None if name in encoded else kept[name].take(encoded[SAMPLES]) for name in kept}
        return pa.table(kept | encoded)

    def inputs(self, table: pa.Table, indices: Sequence[int]) -> tuple[pa.Table, list[str]]:
        """Return a batch as `map` would show it to a function, and the names of its columns of text."""
        shown = self.transform(table) if self.transform else None
        present = table.column_names if shown is None else list(shown)
        names = [sequence_column(present, self.column)]
        names += [sequence_column(present, self.pair_column)] if self.pair_column else []
        if shown is not None:
            used = {*names, *self.labelled, *LABEL_COLUMNS} & set(shown)
            table = pa.table(
                {name: imported("datasets").arrow_writer.TypedSequence(shown[name]) for name in used}
            )
        for name in (*names, *self.labelled):
            if name not in present:
                raise ValueError(f"there is no column {name!r}: pass base_labels= one of {present}")
            if table[name].null_count:
                raise ValueError(
                    f"row {indices[table[name].is_null().index(True).as_py()]} of column {name!r} is null"
                )
        return table, names

    def _announce(self, size: int) -> None:
        """Tell the gate of the whole job's `size`, since no single batch is worth waiting for a compile."""
        with contextlib.suppress(Unsupported):
            if not (gate := text_encoder(self.tokenizer).gate).open:
                gate.ready(size, self.rows)


def _transformed(form: dict[str, Any], features: Any, table: pa.Table) -> dict[str, Any]:
    """Apply the transform in a dataset's `format` to a batch."""
    return form["format_kwargs"]["transform"](
        features.decode_batch(table.select(form["columns"]).to_pydict())
    )


def _labelled(dataset: Any, job: _Mapper, base_labels: Any) -> list[str]:
    """Return the columns that have a label for each base. Unless the user has said, the first rows decide."""
    if base_labels is None and (job.pair_column or not job.options.get("return_overflowing_tokens")):
        return []
    if base_labels and job.pair_column:
        raise ValueError("base_labels is for one sequence in each row, so it does not go with pair_column")
    if base_labels not in (None, True):
        return np.atleast_1d(base_labels or []).tolist()
    if base_labels is None and set(dataset.column_names or LABEL_COLUMNS).isdisjoint(LABEL_COLUMNS):
        return []
    for first in dataset.with_format("arrow").iter(_FIRST_ROWS):
        table, (column,) = job.inputs(first, range(len(first)))
        names = [name for name in LABEL_COLUMNS if name in table.column_names and name not in job.removed]
        names = [name for name in names if _has_base_labels(table, name, column, base_labels)]
        return names or [LABEL_COLUMNS[0]] * bool(base_labels)
    return []


def _features(before: Any, job: _Mapper, after: pa.Schema) -> Any:
    """Return the features of the output. A column that keeps its type keeps its feature, such as classes."""
    features, schema = type(before).from_arrow_schema(after), before.arrow_schema
    for name in set(features) & set(before) - set(job.removed):
        if schema.field(name).type == after.field(name).type:
            features[name] = before[name]
    return features


def _map_in_memory(dataset: Any, job: _Mapper, map_options: dict[str, Any]) -> Any:
    """Give what `map` would for a dataset with no files. Its writer's copies would add half to the time."""
    datasets, size, tables, done = imported("datasets"), map_options.get("batch_size", _BATCH_SIZE), [], 0
    with datasets.utils.tqdm(total=job.rows, unit=" examples", desc=map_options.get("desc") or "Map") as bar:
        for table in dataset.with_format("arrow").iter(size if size and size > 0 else job.rows):
            tables.append(job(table, range(done, done := done + len(table))))
            bar.update(len(table))
    info = dataset.info.copy()
    info.features = _features(dataset.features, job, tables[0].schema)
    fingerprint = datasets.fingerprint.update_fingerprint(dataset._fingerprint, job, {"batch_size": size})
    return datasets.Dataset(pa.concat_tables(tables), info, dataset.split, fingerprint=fingerprint)


def _map(dataset: Any, job: _Mapper, map_options: dict[str, Any]) -> Any:
    """Run `map`. If the other columns can stay as they are, only the new ones are written."""
    has_files = dataset.cache_files or map_options.get("cache_file_name")
    sound = job.rows and set(job.removed) <= set(dataset.column_names)  # or else `map` has the answer
    if sound and not has_files and not map_options.get("num_proc"):
        return _map_in_memory(dataset, job, map_options)
    kept = [name for name in dataset.column_names if name not in job.removed]
    as_they_are = not (job.labelled or job.options.get("return_overflowing_tokens") or OUTPUTS.keys() & kept)
    one_file = map_options.get("cache_file_name") or map_options.get("keep_in_memory")
    beside = job.rows and kept and as_they_are and not one_file and dataset._indices is None
    if beside:
        job = replace(job, removed=dataset.column_names)
        map_options = map_options | {"remove_columns": [*map_options["remove_columns"], *kept]}
    result = dataset.with_format("arrow").map(job, batched=True, with_indices=True, **map_options)
    if not beside:
        return result
    parts = [dataset.with_format(None).select_columns(kept), result.with_format(None)]
    info = dataset.info.copy()
    info.features = type(info.features)(parts[0].features | parts[1].features)
    return imported("datasets").concatenate_datasets(parts, info, dataset.split, axis=1)


def _map_streamed(dataset: Any, job: _Mapper, map_options: dict[str, Any]) -> Any:
    """Run `map` on an `IterableDataset`, and keep the features that it would forget."""
    tables, before = dataset.with_format("arrow"), dataset.features
    if before is not None:
        schema = before.arrow_schema
        texts = [sequence_column(schema.names, name) for name in (job.column, job.pair_column or job.column)]
        blank = {
            f.name: pa.array([""]).cast(f.type) if f.name in texts else pa.nulls(1, f.type) for f in schema
        }
        # Encoding one row shows the new types. It can be made up, unless it needs labels for its bases.
        if row := next(tables.iter(1), None) if job.labelled else pa.table(blank):
            map_options["features"] = _features(before, job, job(row, [0]).schema)
    result = tables.map(job, batched=True, with_indices=True, **map_options)
    return result.with_format(dataset._formatting and dataset._formatting.format_type)


def tokenize_dataset(
    dataset: Any,
    tokenizer: DNATokenizerFast,
    column: str | None = None,
    *,
    pair_column: str | None = None,
    base_labels: bool | str | list[str] | None = None,
    pooling: str | None = None,
    **kwargs: Any,
) -> Any:
    """Give what `dataset.map(lambda b: tokenizer(b[column], **kwargs), batched=True)` does, but faster.

    The strings are text, as in that call, unless the tokenizer was loaded with `raw_sequence=True`.

    Args:
        dataset: A `Dataset`, an `IterableDataset`, or a dict of either.
        tokenizer: The model's tokenizer.
        column: The column to tokenize. By default `sequence`, `seq`, `sequences` or `text`, in any case.
        pair_column: The column of second texts.
        base_labels: True, or the names of columns, turns labels for each base into labels for each token. By
            default that is done only for overflow windows, to `label` or `labels`. False never does it.
        pooling: How that is done, as for `DNACollator`. Giving it implies `base_labels=True`.
        kwargs: The arguments of a call, and `batch_size`, `num_proc`, `remove_columns`, `desc` and the
            cache's options for `map`.

    Returns:
        A dataset of the same kind with the new columns. The others are kept, and repeated for overflow
        windows.

    Example:
        >>> from datasets import Dataset
        >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL)
        >>> rows = hf_dnatok.tokenize_dataset(Dataset.from_dict({"seq": ["GATTACA"], "label": [1]}), tok)
        >>> rows[0]["input_ids"] == tok.encode("GATTACA")
        True
    """
    if isinstance(dataset, dict):
        options = {"pair_column": pair_column, "base_labels": base_labels, "pooling": pooling, **kwargs}
        return type(dataset)(
            {name: tokenize_dataset(split, tokenizer, column, **options) for name, split in dataset.items()}
        )
    streamed = isinstance(dataset, imported("datasets").IterableDataset)
    map_options = {name: kwargs.pop(name) for name in _MAP_OPTIONS if name in kwargs}
    removed = map_options["remove_columns"] = np.atleast_1d(map_options.get("remove_columns") or []).tolist()
    kwargs.pop("return_tensors", None)  # a dataset's format decides that
    if np.ndim(strands := kwargs.get(REVERSE, False)):
        kwargs[REVERSE] = np.asarray(strands)
        if not streamed and len(strands) != len(dataset):
            raise ValueError(f"{REVERSE} has {len(strands)} entries, but there are {len(dataset)} rows")
    if LabelOptions(None if base_labels is None else bool(base_labels), pooling).for_bases:
        base_labels = base_labels or True
    if pooling == UNPOOLED:
        kwargs["return_base_to_token"] = True
    job = _Mapper(
        tokenizer, column, pair_column, removed, kwargs, pooling, rows=0 if streamed else len(dataset)
    )
    if not streamed and (form := dataset.format)["type"] == "custom":
        job.transform = functools.partial(_transformed, form, dataset.features)
    job.labelled = _labelled(dataset, job, base_labels)
    if streamed:
        return _map_streamed(dataset, job, map_options)
    result = _map(dataset, job, map_options)
    hidden = set(dataset.column_names) - set(form["columns"])
    columns = [name for name in result.column_names if name not in hidden] if hidden else None
    return result.with_format(form["type"], columns, form["output_all_columns"], **form["format_kwargs"])
