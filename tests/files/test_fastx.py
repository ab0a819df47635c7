import gzip
import lzma
import os
import random
import struct
import textwrap
import threading
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from hf_dnatok.files import Record, read_batches, read_sequences
from tests.files.helpers import quick, read, saved, tiny

LONG = st.builds(lambda a, b, c: a * 40 + b + c * 40, *[st.text("ACGTNacgtz*", max_size=9)] * 3)
RECORDS = st.lists(
    st.tuples(st.text("ab1|>@+é", max_size=6), st.text("ACGTNacgt.*", max_size=70) | LONG), max_size=8
)
LAYOUT = {
    "width": st.integers(1, 80) | st.integers(126, 130),
    "end": st.sampled_from(["\n", "\r\n", "\r", " \n", "\t\r\n"]),
    "block": st.integers(1, 90) | st.integers(130, 2000),
    "bom": st.sampled_from(["", "\ufeff"]),
    "last": st.integers(0, 2),
}


@quick
@given(records=RECORDS, **LAYOUT)
def test_fasta_round_trip(tmp_path_factory, records, width, end, block, bom, last):
    lines = ["", "# made by hand"]
    for name, sequence in records:
        lines += [f">{name} about >it" if name else ">", "; GATTACA", *textwrap.wrap(sequence, width)]
    with tiny(block):
        assert read(tmp_path_factory.getbasetemp(), "a.fa", bom + end.join(lines) + end * last) == records


@quick
@given(records=RECORDS, quality=st.sampled_from("I@+#"), repeat=st.booleans(), **LAYOUT)
def test_fastq_round_trip(tmp_path_factory, records, quality, repeat, width, end, block, bom, last):
    lines = []
    for name, sequence in records:
        title = f"{name} 1:N:0" if name else ""
        lines += ["@" + title, *(textwrap.wrap(sequence, width) or [""]), "+" + title * repeat]
        lines += textwrap.wrap(quality * len(sequence), width) or [""]
    with tiny(block):
        assert read(tmp_path_factory.getbasetemp(), "a.fq", bom + end.join(lines) + end * last) == records


def test_genbank_positions_are_left_out(tmp_path):
    assert read(tmp_path, "a.fa", ">a\n   1 acgt acgt\n 121 gg\n") == [("a", "acgtacgtgg")]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("\n\nACGT\n", "line 3: expected a FASTA header"),
        (">a\nACGT\nAC7T\n", "line 3: '7' is not sequence"),
        (">a\n12ACGT\n", "line 2: a digit"),
        (">a\n40 40 38\n", "line 2: '4' is not sequence"),
        (">a\nACGT>b\nACGT\n", "line 2: '>' is not sequence"),
        (">a\nAC\u00a0GT\n", "line 2: the byte 0xc2"),
        (">a\nAC\n\0\0\0", "line 3: the byte 0x00"),
        ("@a\nAC\n+\nII\n@b\nA1\n+\nII\n", "line 6: '1' is not sequence"),
        ("@a\nAC\n+\nIII\n", "line 1: .* differ in length"),
        ("@a\nAC\n+\nII\n\n@b\nACG\n+\nII", "line 6: the file ends inside"),
        ("@a\nAC\n+\nII\n@b", "line 5: the file ends inside"),
        ("@ab\nAC\n+a\nII\n", "line 1: .* another read"),
        ("@a\nAC\n+\nII\nAC\n", "line 5: expected a FASTQ header"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, reason, end):
    for block in (1, 1000):
        with tiny(block), pytest.raises(ValueError, match=f"bad.fa, {reason}"):
            read(tmp_path, "bad.fa", text.replace("\n", end))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("byte", "@[`{7\xe1")
def test_a_fault_among_even_lines(tmp_path, end, byte):
    lines = [">a", *["acgtZ" * 12] * 20]
    assert next(
        read_batches(saved(tmp_path, "a.fa", end.join(lines)), uppercase=True)
    ).sequences.to_pylist() == ["ACGTZ" * 240]
    lines[9] = lines[9][:59] + byte
    with pytest.raises(ValueError, match=r"line 10: .* is not sequence"):
        read(tmp_path, "a.fa", end.join(lines).encode("latin-1"))


def test_only_the_name_must_be_utf8(tmp_path):
    assert read(tmp_path, "a.fa", b">a caf\xe9\nAC\n") == [("a", "AC")]
    with pytest.raises(ValueError, match=r"a\.fa, record 2: .* not UTF-8"):
        read(tmp_path, "a.fa", b">a\nAC\n>caf\xe9\nAC\n")


def test_batches_hold_whole_records_and_stay_valid(tmp_path):
    path = saved(tmp_path, "a.fa", ">a\nac\n>b\n" + "gt\n" * 20 + ">c\n>d\n>e\n>f\nn\n")
    with tiny():
        batches = list(read_batches(path, uppercase=True))
    assert [batch.sequences.to_pylist() for batch in batches] == [["AC", "GT" * 20], ["", "", ""], ["N"]]
    assert batches[-1].progress == 1


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
def test_compressed_files_and_their_damage(tmp_path, suffix):
    sequence = "".join(random.Random(0).choices("ACGT", k=5000))
    path = tmp_path / f"a.fa.{suffix}"
    with xopen(path, "w", threads=0) as file:
        file.write(f">a\n{sequence}\n")
    whole = path.read_bytes()
    assert read(tmp_path, "no_suffix", whole + whole) == [("a", sequence)] * 2
    later = [whole + b"X" + whole[1:], whole + whole[:7] + b"?" + whole[8:-9], whole + whole[:3]]
    for damaged in (b"", whole[:5], whole[:700], whole[:-1], whole[:12] + bytes(200) + whole[212:], *later):
        with pytest.raises(ValueError, match=path.name):
            read(tmp_path, path.name, damaged)


@pytest.mark.parametrize("padding", [0, 4, 1 << 17])
def test_xz_streams_may_be_padded(tmp_path, padding):
    streams = [lzma.compress(text) + bytes(padding) for text in (b">a\nAC", b"", b"GT\n>b\nT")]
    assert read(tmp_path, "a.fa.xz", b"".join(streams)) == [("a", "ACGT"), ("b", "T")]


def bgzip_block(data):
    packed = zlib.compress(data, wbits=-15)
    header = bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(packed) + 25)
    return header + packed + struct.pack("<II", zlib.crc32(data), len(data))


def test_bgzip_cut_between_blocks_is_truncated(tmp_path):
    blocks = [bgzip_block(b">a\nAC"), bgzip_block(b"GT\n"), bgzip_block(b"")]
    assert read(tmp_path, "a.fa.bgz", b"".join(blocks)) == [("a", "ACGT")]
    with pytest.raises(ValueError, match=r"a\.fa\.bgz: the file is truncated"):
        read(tmp_path, "a.fa.bgz", blocks[0])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(b">a\nACGT\n")], daemon=True).start()
    assert list(read_sequences(pipe)) == [("a", "ACGT")]


def test_records_are_ordinary_named_tuples(tmp_path):
    expected = [Record(f"r\u00e9{number}", "ACgt"[: number % 5] * (number % 7)) for number in range(1500)]
    (path := tmp_path / "many.fa").write_text(
        "".join(f">{name}\n{bases}\n" for name, bases in expected), "utf-8"
    )
    found = list(read_sequences(path))
    assert (found, set(found), set(map(type, found))) == (expected, set(map(tuple, expected)), {Record})
