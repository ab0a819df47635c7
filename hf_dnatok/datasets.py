"""`datasets.map` from Arrow to Arrow."""

import contextlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.collating.items import LABEL_COLUMNS, for_torch
from hf_dnatok.collating.labels import one_for_each, token_labels
from hf_dnatok.core.request import read_strands
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.arguments import REVERSE, read_request
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import ATTENTION, OFFSETS, OUTPUTS, PER_BASE, PER_ROW, SAMPLES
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
_FIRST_ROWS = 100
_FEW_CHUNKS = 16
_MAX_LIST_VALUES = 2**31 - 1  # Arrow's lists have 32-bit offsets

_ones: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def _arrow_type(key: str) -> pa.DataType | None:
    """What datasets makes of a stock tokenizer's lists."""
    if key not in OUTPUTS:
        return None
    output = OUTPUTS[key]
    kind = pa.float64() if np.dtype(output.dtype).kind == "f" else pa.from_numpy_dtype(output.dtype)
    for _ in range((output.per != PER_ROW) + (output.columns > 1)):
        kind = pa.list_(kind)
    return kind


def _lists(plane: Array, bounds: Array) -> list[pa.Array]:
    """List arrays over the plane: one, unless its values are too many."""
    if plane[bounds[0] : bounds[-1]].size > _MAX_LIST_VALUES and len(bounds) > 2:
        middle = len(bounds) // 2
        return _lists(plane, bounds[: middle + 1]) + _lists(plane, bounds[middle:])
    part = plane[bounds[0] : bounds[-1]]
    values = pa.array(part.ravel())
    for width in part.shape[:0:-1]:
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, width, dtype=np.int32), values)
    return [pa.ListArray.from_arrays(pa.array(bounds - bounds[0], pa.int32()), values)]


def _all_ones(size: int) -> Array:
    """An attention mask with no padding. Batches share its memory, since Arrow never changes it."""
    if (ones := _ones.get(size.bit_length())) is None:
        ones = _ones[size.bit_length()] = np.ones(1 << size.bit_length(), OUTPUTS[ATTENTION].dtype)
    return ones[:size]


def _encode(
    tokenizer: DNATokenizerFast, texts: list[pa.ChunkedArray], options: dict[str, Any]
) -> dict[str, Any]:
    try:
        if tokenizer._subclassed:
            raise Unsupported("its hooks take lists")
        pair = len(texts) > 1
        request = read_request(
            tokenizer, len(texts[0]) * len(texts), pair, **tokenizer._with_strategies(dict(options))
        )
        keys, request.tensors, request.flat = request.keys, "np", True
        if request.shape.pad_to == NO_PADDING:
            request.keys = tuple(key for key in keys if key != ATTENTION)
        both = (
            pa.chunked_array([c.cast(pa.large_string()) for t in texts for c in t.chunks])
            if pair
            else texts[0]
        )
        result = tokenizer._submit(from_arrow(both), request)[1]
    except Unsupported:  # a call that only the stock method can read
        batch = tokenizer(*(column.to_pylist() for column in texts), **options)
        return {key: pa.array(value, _arrow_type(key)) for key, value in batch.items()}
    columns = {}
    for key in keys:
        plane = result.data[key] if key in result.data else _all_ones(int(result.plan.bounds[-1]))
        per = OUTPUTS[key].per
        chunks = (
            [plane]
            if per == PER_ROW
            else _lists(plane, result.plan.base_bounds if per == PER_BASE else result.plan.bounds)
        )
        columns[key] = pa.chunked_array(chunks).cast(_arrow_type(key))
    return columns


def _sizes(column: pa.ChunkedArray) -> Array:
    """The length of each list of numbers, or -1 for anything else."""
    kind, depth = column.type, 0
    while isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        kind, depth = kind.value_type, depth + 1
    if depth and (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return pc.list_value_length(column).fill_null(-1).to_numpy()
    return np.full(len(column), -1)


def _has_base_labels(table: pa.Table, name: str, column: str, said: bool | None, indices: Any = None) -> bool:
    lengths = pc.utf8_length(table[column].cast(pa.large_string())).fill_null(0).to_numpy()
    return one_for_each(_sizes(table[name]), lengths, said, "base", indices)


def _unnested(column: pa.ChunkedArray, name: str) -> tuple[Array, Array]:
    """The values of lists, end to end, and where each list starts. Lists within them are a dimension."""
    values = pc.list_flatten(column)
    shape: list[int] = []
    while pa.types.is_nested(values.type) and not values.null_count:
        widths = pc.list_value_length(values).unique().to_pylist()
        if len(widths) > 1:
            raise ValueError(f"the bases have from {min(widths)} to {max(widths)} labels in column {name!r}")
        values, shape = pc.list_flatten(values), [*shape, max(widths, default=1)]
    if values.null_count:
        raise ValueError(f"column {name!r} has a null among its labels: use -100 for a base that has none")
    flat = values.to_numpy()
    signed = for_torch(flat) if flat.dtype.kind in "bu" or flat.dtype == np.float16 else flat  # to hold -100
    return signed.reshape(-1, *shape), np.cumsum([0, *pc.list_value_length(column).to_numpy()])


@dataclass
class _Mapper:
    """The function that `map` gets, and hashes for its cache."""

    tokenizer: DNATokenizerFast
    columns: list[str]
    removed: list[str]
    options: dict[str, Any]
    labelled: list[str] = field(default_factory=list)  # the columns that have a label for each base
    rows: int = 0  # in the dataset, if it says

    def __call__(self, table: pa.Table, indices: Sequence[int]) -> pa.Table:
        if table.num_columns and table.column(0).num_chunks > _FEW_CHUNKS:  # a shuffle gives one for each row
            table = table.combine_chunks()
        self.check(table, indices)
        options: dict[str, Any] = self.options | ({"return_offsets_mapping": True} if self.labelled else {})
        if np.ndim(options.get(REVERSE, False)):
            options[REVERSE] = options[REVERSE][indices]
        texts = [table[name] for name in self.columns]
        if len(table) and self.rows:
            self._announce(sum(text.nbytes for text in texts) * self.rows // len(table))
        encoded = _encode(self.tokenizer, texts, options)
        kept = {name: table[name] for name in table.column_names if name not in self.removed}
        labels = self._token_labels(table, indices, encoded, options.get(REVERSE)) if self.labelled else {}
        if SAMPLES in encoded:
            kept = {
                name: labels[name] if name in labels else kept[name].take(encoded[SAMPLES]) for name in kept
            }
        if not self.options.get("return_offsets_mapping"):
            encoded.pop(OFFSETS, None)
        return pa.table(kept | labels | encoded)

    def check(self, table: pa.Table, indices: Sequence[int]) -> None:
        for name in (*self.columns, *self.labelled):
            if name not in table.column_names:
                option = "column" if name in self.columns else "base_labels"
                raise ValueError(f"there is no column {name!r}: pass {option}= one of {table.column_names}")
            if table[name].null_count:
                row = indices[table[name].is_null().index(True).as_py()]
                raise ValueError(f"row {row} of column {name!r} is null")

    def _announce(self, size: int) -> None:
        """Tell of the whole job. No single batch is worth waiting for the kernels to compile."""
        with contextlib.suppress(Unsupported):
            if not (gate := self.tokenizer._encoder().gate).open:
                gate.ready(size, self.rows)

    def _token_labels(
        self, table: pa.Table, indices: Sequence[int], encoded: dict[str, Any], strands: Any
    ) -> dict[str, pa.ChunkedArray]:
        offsets, bounds = _unnested(encoded[OFFSETS], OFFSETS)
        samples = np.asarray(encoded[SAMPLES]) if SAMPLES in encoded else None
        reverse = strands is not None and read_strands(strands, len(table), False)
        columns = {}
        for name in self.labelled:
            _has_base_labels(table, name, self.columns[0], True, indices)
            labels = token_labels(*_unnested(table[name], name), offsets, bounds, reverse, samples)
            columns[name] = pa.chunked_array(_lists(labels, bounds))
        return columns


def _labelled(dataset: Any, job: _Mapper, base_labels: Any) -> list[str]:
    """The columns that have a label for each base. Where nothing says, the first rows settle it for all."""
    if base_labels is None and (len(job.columns) > 1 or not job.options.get("return_overflowing_tokens")):
        return []
    if base_labels and len(job.columns) > 1:
        raise ValueError("base_labels is for one sequence in each row, so it does not go with pair_column")
    if base_labels not in (None, True):
        return np.atleast_1d(base_labels or []).tolist()
    if base_labels is None and set(dataset.column_names or LABEL_COLUMNS).isdisjoint(LABEL_COLUMNS):
        return []
    for table in dataset.with_format("arrow").iter(_FIRST_ROWS):
        job.check(table, range(len(table)))
        names = [name for name in LABEL_COLUMNS if name in table.column_names and name not in job.removed]
        names = [name for name in names if _has_base_labels(table, name, job.columns[0], base_labels)]
        return names or [LABEL_COLUMNS[0]] * bool(base_labels)
    return []


def _features(dataset: Any, job: _Mapper, schema: pa.Schema) -> Any:
    """Those of the result. A column that keeps its type keeps its feature, such as the names of classes."""
    features, before = type(dataset.features).from_arrow_schema(schema), dataset.features.arrow_schema
    for name in features:
        if (
            name in before.names
            and name not in job.removed
            and before.field(name).type == schema.field(name).type
        ):
            features[name] = dataset.features[name]
    return features


def _in_memory(dataset: Any, job: _Mapper, map_options: dict[str, Any]) -> Any:
    """What `map` gives for a dataset that has no files. Its writer's copies would double the time."""
    datasets, size, tables, done = imported("datasets"), map_options.get("batch_size", 1000), [], 0
    with datasets.utils.tqdm(
        total=len(dataset), unit=" examples", desc=map_options.get("desc") or "Map"
    ) as bar:
        for table in dataset.with_format("arrow").iter(size if size and size > 0 else len(dataset)):
            tables.append(job(table, range(done, done := done + len(table))))
            bar.update(len(table))
    info = dataset.info.copy()
    info.features = _features(dataset, job, tables[0].schema)
    fingerprint = datasets.fingerprint.Hasher.hash((dataset._fingerprint, job, size))
    return datasets.Dataset(pa.concat_tables(tables), info, dataset.split, fingerprint=fingerprint)


def _on_disk(dataset: Any, job: _Mapper, map_options: dict[str, Any]) -> Any:
    """`map`, whose cache file holds only the new columns where the others can stay in their own files."""
    kept = [name for name in dataset.column_names if name not in job.removed]
    as_they_are = not (job.labelled or job.options.get("return_overflowing_tokens") or OUTPUTS.keys() & kept)
    elsewhere = map_options.get("cache_file_name") or map_options.get("keep_in_memory")
    beside = job.rows and kept and as_they_are and not elsewhere and dataset._indices is None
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


def tokenize_dataset(
    dataset: Any,
    tokenizer: DNATokenizerFast,
    column: str = "sequence",
    *,
    pair_column: str | None = None,
    base_labels: bool | str | list[str] | None = None,
    **kwargs: Any,
) -> Any:
    """What `dataset.map(lambda b: tokenizer(b[column], **kwargs), batched=True)` gives, with no Python lists.

    It takes a `Dataset`, an `IterableDataset` or a dict of either. The other columns are kept, and repeated
    for overflow windows; but there, a `label` or `labels` column that has a value for each base gets one for
    each token. `base_labels` asks for that in any call, as True or as the names of columns, and False turns
    it off. `batch_size`, `num_proc`, `remove_columns` and the cache's options go to `map`.
    """
    if isinstance(dataset, dict):
        options = {"pair_column": pair_column, "base_labels": base_labels, **kwargs}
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
    job = _Mapper(tokenizer, [column, pair_column] if pair_column else [column], removed, kwargs)
    job.labelled, job.rows = _labelled(dataset, job, base_labels), 0 if streamed else len(dataset)
    if streamed:
        return _streamed(dataset, job, map_options)

    stored = dataset.cache_files or map_options.get("cache_file_name") or map_options.get("num_proc")
    if job.rows and not stored and set(removed) <= set(dataset.column_names):
        result = _in_memory(dataset, job, map_options)
    else:
        result = _on_disk(dataset, job, map_options)
    form = dataset.format
    hidden = set(dataset.column_names) - set(form["columns"])
    columns = [name for name in result.column_names if name not in hidden] if hidden else None
    return result.with_format(form["type"], columns, form["output_all_columns"], **form["format_kwargs"])


def _streamed(dataset: Any, job: _Mapper, map_options: dict[str, Any]) -> Any:
    tables = dataset.with_format("arrow")
    if dataset.features is not None:  # which `map` would forget
        nulls = {column.name: pa.nulls(1, column.type) for column in dataset.features.arrow_schema}
        blank = pa.table(
            nulls | {name: pa.array([""]).cast(nulls[name].type) for name in job.columns if name in nulls}
        )
        row = next(tables.iter(1), None) if job.labelled else blank  # labels must fit their sequence
        map_options["features"] = row and _features(dataset, job, job(row, [0]).schema)
    result = tables.map(job, batched=True, with_indices=True, **map_options)
    return result.with_format(dataset._formatting and dataset._formatting.format_type)
