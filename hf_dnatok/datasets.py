"""`datasets.map` from Arrow to Arrow."""

from typing import Any

import numpy as np
import pyarrow as pa

from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.requests import REVERSE, read_request
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.kernels.formats import Array
from hf_dnatok.passes.outputs import BASE, OUTPUTS, ROW, SAMPLES
from hf_dnatok.passes.rows import from_arrow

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
_MAX_LIST_VALUES = 2**30  # Arrow's lists have 32-bit offsets, and an offset pair takes two values


def _arrow_type(key: str) -> pa.DataType | None:
    """What datasets makes of a stock tokenizer's lists."""
    if key not in OUTPUTS:
        return None
    output = OUTPUTS[key]
    kind = pa.float64() if np.dtype(output.dtype).kind == "f" else pa.from_numpy_dtype(output.dtype)
    for _ in range((output.per != ROW) + (output.columns > 1)):
        kind = pa.list_(kind)
    return kind


def _lists(plane: Array, bounds: Array) -> list[pa.Array]:
    """List arrays over the plane: one, unless its values are too many."""
    if bounds[-1] - bounds[0] >= _MAX_LIST_VALUES and len(bounds) > 2:
        middle = len(bounds) // 2
        return _lists(plane, bounds[: middle + 1]) + _lists(plane, bounds[middle:])
    part = plane[bounds[0] : bounds[-1]]
    values = pa.array(part.ravel())
    if part.ndim == 2:
        values = pa.ListArray.from_arrays(np.arange(0, part.size + 1, 2, dtype=np.int32), values)
    return [pa.ListArray.from_arrays(pa.array(bounds - bounds[0], pa.int32()), values)]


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
        request.tensors, request.flat = "np", True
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
    for key, plane in result.data.items():
        per = OUTPUTS[key].per
        chunks = (
            [plane]
            if per == ROW
            else _lists(plane, result.plan.base_bounds if per == BASE else result.plan.bounds)
        )
        columns[key] = pa.chunked_array(chunks).cast(_arrow_type(key))
    return columns


def _tokenize_table(
    table: pa.Table,
    indices: list[int],
    tokenizer: DNATokenizerFast,
    columns: list[str],
    removed: list[str],
    options: dict[str, Any],
) -> pa.Table:
    for name in columns:
        if name not in table.column_names:
            raise ValueError(f"there is no column {name!r}: pass column= one of {table.column_names}")
        if table[name].null_count:
            raise ValueError(
                f"row {indices[table[name].is_null().index(True).as_py()]} of column {name!r} is null"
            )
    if np.ndim(options.get(REVERSE)):
        options = options | {REVERSE: options[REVERSE][indices]}
    encoded = _encode(tokenizer, [table[name] for name in columns], options)
    kept = {name: table[name] for name in table.column_names if name not in removed}
    if SAMPLES in encoded:
        kept = {name: column.take(encoded[SAMPLES]) for name, column in kept.items()}
    return pa.table(kept | encoded)


def tokenize_dataset(
    dataset: Any,
    tokenizer: DNATokenizerFast,
    column: str = "sequence",
    *,
    pair_column: str | None = None,
    **kwargs: Any,
) -> Any:
    """What `dataset.map(lambda b: tokenizer(b[column], **kwargs), batched=True)` gives, with no Python lists.

    It takes a `Dataset`, an `IterableDataset` or a dict of either. The other columns are kept, and repeated
    for overflow windows. `batch_size`, `num_proc`, `remove_columns` and the cache's options go to `map`.
    """
    import datasets

    if isinstance(dataset, dict):
        splits = {
            name: tokenize_dataset(split, tokenizer, column, pair_column=pair_column, **kwargs)
            for name, split in dataset.items()
        }
        return type(dataset)(splits)
    map_options = {name: kwargs.pop(name) for name in _MAP_OPTIONS if name in kwargs}
    removed = map_options["remove_columns"] = np.atleast_1d(map_options.get("remove_columns") or []).tolist()
    kwargs.pop("return_tensors", None)  # a dataset's format decides that
    if np.ndim(strands := kwargs.get(REVERSE)):
        kwargs[REVERSE] = np.asarray(strands)
        if isinstance(dataset, datasets.Dataset) and len(strands) != len(dataset):
            raise ValueError(f"{REVERSE} has {len(strands)} entries, but there are {len(dataset)} rows")
    columns = [column, pair_column] if pair_column else [column]
    arguments = {"tokenizer": tokenizer, "columns": columns, "removed": removed, "options": kwargs}

    if isinstance(dataset, datasets.IterableDataset):
        if dataset.features is not None:  # which `map` would forget
            keys = _encode(tokenizer, [pa.chunked_array([[""]])] * len(columns), kwargs | {REVERSE: False})
            added = datasets.Features.from_arrow_schema(pa.table(keys).schema)
            map_options["features"] = datasets.Features(
                {k: v for k, v in dataset.features.items() if k not in removed} | added
            )
        form = {"type": dataset._formatting and dataset._formatting.format_type}
    else:
        form = dataset.format
        form |= form.pop("format_kwargs")
    result = dataset.with_format("arrow").map(
        _tokenize_table, batched=True, with_indices=True, fn_kwargs=arguments, **map_options
    )
    if "columns" in form:
        hidden = set(dataset.column_names) - set(form["columns"])
        form["columns"] = [name for name in result.column_names if name not in hidden] if hidden else None
    return result.with_format(**form)
