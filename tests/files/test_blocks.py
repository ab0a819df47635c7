"""Tables are read in blocks. The result does not depend on where those end, and is what was written."""

import csv
import io
import json
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok.files import FormatError, batch, jsonl, read_batches
from hf_dnatok.files.intervals import read_intervals

many = settings(max_examples=4 * settings().max_examples)
ends = st.sampled_from(["\n", "\r\n", "\r"])
sizes = st.sampled_from([1, 7, 40, 10_000])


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


def outcome(read, path, text, size):
    path.write_bytes(text.encode())
    with mock.patch.object(batch, "BASES", size):
        try:
            return read(path)
        except FormatError as error:
            return str(error)


sequences = st.sampled_from(["GATTACAGATTACA", '"acgtn"', " AC ", '"NA"', '"AC\nGT"', ' "AC"'])
labels = st.sampled_from(
    ["1", '"x y"', "", ' "q"', "é", "NA", '"a,b"', '"a"",b"', 'a"b', '"a\r\n,\n"', "1,,"]
)
table_rows = st.tuples(sequences, labels).map(",".join) | st.sampled_from(["", " ", ",,,", "sequence,label"])


@many
@given(st.lists(table_rows, max_size=6), ends, sizes, st.booleans())
def test_a_table_reads_as_in_the_csv_module(tmp_path_factory, rows, end, size, faulty):
    text = end.join(["sequence,label", *rows]) + end * (len(rows) % 3)
    path = tmp_path_factory.getbasetemp() / "table.csv"
    if faulty:
        line = len((text + end + "A1,0").encode().splitlines())
        assert f"line {line}: '1' is not sequence" in outcome(records, path, text + end + "A1,0", size)
        return
    cells = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    kept = [row for row in cells if any(row) and row[0] != "sequence"]
    expected = [(str(i), "".join(row[0].split()), {"label": row[1]}) for i, row in enumerate(kept)]
    assert outcome(records, path, text, size) == expected


def intervals(path):
    found = read_intervals(path)
    lines = [int(found.place(row).rpartition(" ")[2]) for row in range(len(found.starts))]
    return list(zip(lines, *(column.tolist() for column in found[:4]), strict=True))


bed_rows = st.tuples(
    st.tuples(st.sampled_from(["chr1", '"2"']), st.sampled_from(["0", "10"]), st.sampled_from("+-.")),
    st.integers(3, 7),
    st.sampled_from(["\t", " ", "  "]),
    st.sampled_from([[], [], [""], ["# a\tb\tc\td\te\tf\tg\th"], ["track name=x", "chrom\tstart\tend"]]),
)


@many
@given(st.lists(bed_rows, min_size=1, max_size=5), ends, sizes)
def test_bed_of_any_widths_keeps_its_order_and_line_numbers(tmp_path_factory, rows, end, size):
    lines, expected = [], []
    for (chrom, start, strand), width, separator, notes in rows:
        lines.append(separator.join([chrom, start, "20", "x", "0", strand, "7"][:width]))
        expected.append((len(lines), chrom.strip('"'), int(start), 20, width > 5 and strand == "-"))
        lines += notes
    assert outcome(intervals, tmp_path_factory.getbasetemp() / "a.bed", end.join(lines), size) == expected


values = mostly([1, None], [0.5, True, "x", "2020-01-01", 2**70, [1], {"a": 1}])
json_rows = st.fixed_dictionaries(
    {"sequence": mostly(["ACGT", "acn"], [None, 5, "A1"])}, optional={"label": values}
)
json_lines = json_rows.map(json.dumps) | mostly(
    ['{"sequence": "A"}'], ["", '"ACGT"', "null", "{", '{"sequence": "A"} {}']
)


@many
@given(st.lists(json_lines, min_size=1, max_size=5), ends, sizes)
def test_arrow_reads_json_as_the_json_module_does(tmp_path_factory, lines, end, size):
    given = tmp_path_factory.getbasetemp() / "a.jsonl", end.join(lines) + end * (len(lines) % 2), size
    found = outcome(records, *given)
    with mock.patch.object(jsonl, "read_json", side_effect=OverflowError):
        assert found == outcome(records, *given)
