"""Shards whose id pages are our own, read back by pyarrow."""

import io
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok.corpus import parquet, thrift


def table_of(ids, lengths):
    rows = pa.ListArray.from_arrays(np.cumsum([0, *lengths], dtype=np.int32), ids.astype(np.int32))
    labels = [{"a": [i, None]} for i in range(len(lengths))]
    return pa.table({"name": list(map(str, lengths)), "start": lengths, "input_ids": rows, "label": labels})


def written(tables):
    parquet.write_parquet(tables, file := io.BytesIO())
    found = pq.ParquetFile(file)
    assert found.read().equals(pa.concat_tables(tables))
    return found, len(file.getvalue())


def is_ours(file, group=0):
    return "RLE_DICTIONARY" in file.metadata.row_group(group).column(2).encodings


runs = st.lists(st.tuples(st.integers(0, 299), st.sampled_from([1, 1, 2, 7, 63, 64, 65, 300])), min_size=1)


@given(st.lists(runs, min_size=1, max_size=17), st.integers(1, 200))
def test_runs_and_rows_of_any_length(groups, length):
    tables = []
    for group in groups:
        ids = np.repeat(*zip(*group, strict=True))
        tables.append(table_of(ids, [len(ids[i : i + length]) for i in range(0, len(ids), length)]))
    with mock.patch.object(parquet, "_FEW_IDS", 1):
        file, _ = written(tables)
    assert all(is_ours(file, group) for group in range(len(groups)))


@pytest.mark.parametrize("width", range(1, 18))
def test_each_width_takes_its_bits_and_little_more(width):
    ids = np.random.default_rng(width).permutation(2**17 + width) % 2**width * 2
    file, size = written([table_of(ids, [len(ids) - 9, 9])])
    assert is_ours(file) == (width <= 16)
    assert not is_ours(file) or size < len(ids) * (width + 0.2) / 8 + 4 * 2**width + 3000


def test_a_run_of_one_id_takes_no_room():
    assert written([table_of(np.full(10**6, 7), [10**6])])[1] < 3000


def test_empty_rows_and_small_groups_are_left_to_pyarrow():
    ids = np.arange(70_000) % 5
    file, _ = written([table_of(ids, [70_000]), table_of(ids, [0, 70_000]), table_of(ids[:9], [9])])
    assert [is_ours(file, group) for group in range(3)] == [True, False, False]
    assert file.metadata.row_group(1).column(1).statistics.max == 70_000


def test_a_footer_survives_reading_and_writing():
    pq.write_table(pa.table({f"c{i}": [-(2**i), None] for i in range(40)}), file := io.BytesIO(), 1)
    footer = file.getvalue()[-8 - int.from_bytes(file.getvalue()[-8:-4], "little") : -8]
    assert thrift.encode(thrift.STRUCT, thrift.read(thrift.STRUCT, io.BytesIO(footer))) == footer
