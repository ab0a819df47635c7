"""However a file is cut into ranges, they have each of its records once, in order."""

import gzip
import itertools
import json
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok.files import ranges
from hf_dnatok.files.header import Wanted
from hf_dnatok.files.reader import read_file
from tests.files.helpers import quick, saved
from tests.files.test_fastx import bgzip_block
from tests.files.test_twobit import twobit

SEQUENCES = st.lists(st.text("ACGTNacgt", max_size=20), min_size=1, max_size=8)


def wrapped(text, width):
    return "".join(text[i : i + width] + "\n" for i in range(0, len(text), width)) or "\n"


@st.composite
def texts(draw):
    """A file's name, its text and its records. Headers and qualities hold what could start a record."""
    records = [(f"r{i}", sequence) for i, sequence in enumerate(draw(SEQUENCES))]
    suffix, width = draw(st.sampled_from(["fa", "fq", "jsonl"])), draw(st.sampled_from([3, 99, 99]))
    parts = []
    for name, sequence in records:
        quality = draw(st.text("@+>A", min_size=len(sequence), max_size=len(sequence)))
        title = draw(st.sampled_from(["", name]))
        parts += {
            "fa": [f">{name} >x\n", wrapped(sequence, width)],
            "fq": [f"@{name} @x\n", wrapped(sequence, width), f"+{title}\n", wrapped(quality, width)],
            "jsonl": [json.dumps({"name": name, "sequence": sequence, "x": {"y": "\n{"}}), "\n"],
        }[suffix] + draw(st.sampled_from([[], [], ["\n"]]))
    text = "".join(parts).replace("\n", draw(st.sampled_from(["\n", "\n", "\r\n", "\r"])))
    return f"a.{suffix}", (draw(st.sampled_from(["", "\ufeff"])) + text).encode(), records


def by_range(path, cuts):
    size = path.stat().st_size
    edges = sorted({0, size, *(cut % size for cut in cuts)})
    found = [
        [
            pair
            for batch in read_file(path, Wanted(), within=ranges.ByteRange(*within))
            for pair in pairs(batch)
        ]
        for within in itertools.pairwise(edges)
    ]
    return [pair for part in found for pair in part], sum(map(bool, found))


def pairs(batch):
    return zip(batch.names.to_pylist(), batch.sequences.to_pylist(), strict=True)


def bgzip(text, size):
    return b"".join(bgzip_block(text[i : i + size]) for i in range(0, len(text) + size, size))


@pytest.mark.parametrize("packing", ["plain", "bgzip", "gzip"])
@quick
@given(texts(), st.lists(st.integers(0, 9999), max_size=30), st.sampled_from([1, 7, 999]), st.integers(1, 40))
def test_text(tmp_path_factory, packing, file, cuts, chunk, block):
    name, text, records = file
    stored = {"plain": text, "bgzip": bgzip(text, block), "gzip": gzip.compress(text)}[packing]
    path = saved(tmp_path_factory.getbasetemp(), name + ".gz" * (packing != "plain"), stored)
    with mock.patch.object(ranges, "_CHUNK", chunk):
        assert by_range(path, cuts)[0] == records


@pytest.mark.parametrize("name", ["a.fa", "a.fq", "a.jsonl", "a.fa.gz", "a.fq.gz", "a.2bit", "a.parquet"])
def test_every_range_gets_records(tmp_path, name):
    records = [(f"r{i}", "GATTacaNN" * 9) for i in range(40)]
    forms = {
        "fa": ">%s\n%s\n",
        "fq": "@%s\n%s\n+\n" + "@" * 81 + "\n",
        "jsonl": '{"name":"%s","text":"%s"}\n',
    }
    if name == "a.parquet":
        table = pa.table(list(zip(*records, strict=True)), names=["name", "sequence"])
        pq.write_table(table, path := tmp_path / name, row_group_size=3)
    elif name == "a.2bit":
        path = saved(tmp_path, name, twobit(records))
    else:
        text = "".join(forms[name.split(".")[1]] % record for record in records).encode()
        path = saved(tmp_path, name, bgzip(text, 100) if name.endswith(".gz") else text)
    size = path.stat().st_size
    assert by_range(path, [size * part // 5 for part in range(5)]) == (records, 5)
    assert by_range(path, range(0, size, 23))[0] == records


def test_every_range_reads_the_column_that_the_first_row_names(tmp_path):
    path = saved(tmp_path, "a.jsonl", '{"sequence": "ACGT"}\n' + '{"text": "TTTT"}\n' * 9)
    with pytest.raises(ValueError, match="'sequence' has no value"):
        list(read_file(path, Wanted(), within=ranges.ByteRange(50, 100)))


def test_a_range_of_damaged_bgzip_fails(tmp_path):
    whole = bgzip(b">a\nGATTACA\n" * 99, 100)
    for stored in (whole[:-28], whole[:218] + b"xxxx" + whole[222:]):
        with pytest.raises(ValueError, match=r"a\.fa\.gz: the file is truncated or damaged"):
            by_range(saved(tmp_path, "a.fa.gz", stored), [150, 300])
