"""A block that Arrow reads gives what its lines give one by one, errors included."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok.files import FormatError, batch, bed, delimited, json_rows, read_batches
from hf_dnatok.files.intervals import read_intervals

many = settings(max_examples=4 * settings().max_examples)
ends = st.sampled_from(["\n", "\r\n", "\r"])
sizes = st.sampled_from([1, 40, 10_000])


def mostly(usual, odd):
    return st.sampled_from([*usual] * (8 * len(odd) // len(usual)) + [*odd])


def records(path):
    return [
        (name, sequence, {key: value for key, value in others.items() if value is not None})
        for run in read_batches(path, others=True)
        for name, sequence, others in zip(
            run.names.to_pylist(),
            run.sequences.to_pylist(),
            run.columns.to_pylist() if run.columns else [{}] * len(run.names),
            strict=True,
        )
    ]


def intervals(path):
    found = read_intervals(path)
    places = [found.place(row) for row in range(len(found.starts))]
    return [column.tolist() for column in found[:4]], found.columns and found.columns.to_pylist(), places


@pytest.fixture
def same_both_ways(tmp_path, monkeypatch):
    taken = []

    def outcome(read, path):
        try:
            return read(path)
        except FormatError as error:
            return str(error)

    def check(module, read, name, text, size):
        (path := tmp_path / name).write_bytes(text.encode())
        regular = module._regular
        with monkeypatch.context() as patch:
            patch.setattr(batch, "BASES", size)
            patch.setattr(bed, "BLOCK", size)
            patch.setattr(module, "_regular", lambda *given: taken.append(regular(*given)) or taken[-1])
            found = outcome(read, path)
            patch.setattr(module, "_regular", lambda *given: None)
            assert found == outcome(read, path)

    yield check
    assert sum(map(bool, taken)) > 20


def test_tables(same_both_ways):
    sequences = mostly(
        ["GATTACAGATTACA", '"acgtn"', " AC "], ["", "NA", '"NA"', "sequence", '"AC\nGT"', "A1", "\xa0"]
    )
    labels = mostly(
        ["1", '"x y"', "", ' "q"', "é"], ['"a,b"', '"a""b"', '"a"b', 'a"b', '"', "1,2", '"x" ', "\ufeff"]
    )

    @many
    @given(
        st.lists(st.tuples(labels, sequences).map(",".join) | st.just("GATTACA,ACGT"), max_size=6),
        ends,
        sizes,
    )
    def check(rows, end, size):
        text = end.join(["label,sequence", *rows]) + end * (len(rows) % 3)
        same_both_ways(delimited, records, "table.csv", text, size)

    check()


def test_intervals(same_both_ways):
    cells = st.tuples(
        mostly(["chr1", "2"], ["#x", "", '"chr1"', "track"]),
        mostly(["0", "10"], ["", "1e+05", "-1", " 3"]),
        mostly(["20"], ["end", "5"]),
        mostly(["a", "."], ["+", "b c", ""]),
        mostly(["0", "."], ["-"]),
        mostly(["+", "-", "."], ["", "x", "+\t1"]),
    )

    @many
    @given(st.lists(cells, min_size=1, max_size=5), st.integers(3, 6), st.booleans(), ends, sizes)
    def check(rows, width, named, end, size):
        rows = [("chrom", "start", "end", "name", "score", "strand")] * named + rows
        same_both_ways(
            bed, intervals, "peaks.bed", "".join("\t".join(row[:width]) + end for row in rows), size
        )

    check()


def test_json_lines(same_both_ways):
    values = mostly([1, None], [0.5, True, "x", "2020-01-01", 2**70, [1], {"a": 1}])
    rows = st.fixed_dictionaries(
        {"sequence": mostly(["ACGT", "acn"], [None, 5, "A1"])}, optional={"label": values}
    )
    lines = rows.map(json.dumps) | mostly(
        ['{"sequence": "A"}'], ["", '"ACGT"', "null", "{", '{"sequence": "A"} {}']
    )

    @many
    @given(st.lists(lines, min_size=1, max_size=5), ends, st.sampled_from([1, 10_000]))
    def check(lines, end, size):
        same_both_ways(json_rows, records, "rows.jsonl", end.join(lines) + end * (len(lines) % 2), size)

    check()
