import re
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok.files import read_batches
from tests.files.helpers import quick, read, saved, tiny


def twobit(records, order="<", version=0):
    def numbers(*values):
        return struct.pack(f"{order}{len(values)}I", *values)

    def blocks(pattern, sequence):
        runs = list(re.finditer(pattern, sequence))
        return numbers(len(runs), *(run.start() for run in runs), *(len(run[0]) for run in runs))

    offset = struct.Struct(order + "IQ"[version])
    index, body = numbers(0x1A412743, version, len(records), 0), b""
    first = len(index) + sum(1 + len(name) + offset.size for name, _ in records)
    for name, sequence in records:
        index += bytes([len(name)]) + name.encode() + offset.pack(first + len(body))
        digits = sequence.upper().translate(str.maketrans("TCAGN", "01230"))
        body += numbers(len(sequence)) + blocks("[Nn]+", sequence) + blocks("[a-z]+", sequence) + numbers(0)
        body += bytes(int(digits[i : i + 4].ljust(4, "0"), 4) for i in range(0, len(digits), 4))
    return index + body


@quick
@given(
    st.lists(st.tuples(st.text("abc", min_size=1), st.text("ACGTNacgtn", max_size=40)), max_size=6),
    st.sampled_from("<>"),
    st.integers(0, 1),
)
def test_round_trip(tmp_path_factory, records, order, version):
    with tiny():
        assert read(tmp_path_factory.getbasetemp(), "a.2bit", twobit(records, order, version)) == records


def test_uppercase(tmp_path):
    (batch,) = read_batches(saved(tmp_path, "a.2bit", twobit([("a", "ACgtnNA")])), uppercase=True)
    assert batch.sequences.to_pylist() == ["ACGTNNA"]


def test_every_truncation_is_refused(tmp_path):
    whole = twobit([("a", "ACgtnNA"), ("b", "GATTACA")])
    for size in range(len(whole)):
        with pytest.raises(ValueError, match=r"a\.2bit"):
            read(tmp_path, "a.2bit", whole[:size])
