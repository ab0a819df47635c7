"""`encode_flat` takes text in any container."""

import collections
import mmap
import tracemalloc
import types

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests.checkpoints import dna
from tests.equivalence import on_kernels, rows_of

ROWS = ["GATTACA", "", dna(50_000), "AC GT"]
DATA = "".join(ROWS).encode()
BOUNDS = np.cumsum([0, *map(len, ROWS)])


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        tuple(ROWS),
        np.array(ROWS),
        np.array(ROWS, object),
        [row.encode() for row in ROWS],
        *(pa.array(ROWS, kind) for kind in (pa.string(), pa.large_string(), pa.binary(), pa.string_view())),
        pa.array(["TT", *ROWS, None]).slice(1, 4),
        pa.chunked_array([ROWS[:1], [], ROWS[1:2], ROWS[2:]]),
        pa.array(ROWS).dictionary_encode(),
    ],
    ids=lambda rows: type(rows).__name__,
)
def test_batches(rows, load):
    tok = load("bpe")
    with on_kernels(tok):
        flat = tok.encode_flat(rows)
    assert (flat.ids.dtype, flat.row_offsets.dtype) == (np.int32, np.int64)
    assert rows_of(flat) == tok(ROWS)["input_ids"]


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        bytearray(DATA),
        memoryview(DATA),
        np.frombuffer(DATA, "S1"),
        np.frombuffer(DATA, np.uint8),
        torch.tensor(list(DATA), dtype=torch.uint8),
    ],
    ids=lambda data: type(data).__name__,
)
def test_bytes(data, load):
    tok = load("bpe")
    with on_kernels(tok):
        assert rows_of(tok.encode_flat(data, add_special_tokens=False)) == [
            tok.encode(DATA.decode(), add_special_tokens=False)
        ]
        assert rows_of(tok.encode_flat(data, offsets=BOUNDS)) == tok(ROWS)["input_ids"]


def test_matrices_and_nothing(load):
    tok = load("bpe")
    matrix = np.frombuffer(b"GATTAC", "S1").reshape(2, 3)
    assert rows_of(tok.encode_flat(matrix)) == tok(["GAT", "TAC"])["input_ids"]
    assert (
        rows_of(tok.encode_flat(memoryview(b"GATTAC").cast("B", (2, 3)))) == tok(["GAT", "TAC"])["input_ids"]
    )
    assert rows_of(tok.encode_flat(matrix.T)) == tok(["GT", "AA", "TC"])["input_ids"]
    assert rows_of(tok.encode_flat(matrix[0, ::2])) == tok(["GT"])["input_ids"]
    assert rows_of(tok.encode_flat(np.array([b"GAT", b"A"]))) == tok(["GAT", "A"])["input_ids"]
    assert rows_of(tok.encode_flat(pa.array(["", ""]))) == tok(["", ""])["input_ids"]
    for nothing in ([], pa.array([], pa.string())):
        assert [part.tolist() for part in tok.encode_flat(nothing)] == [[], [0]]


@pytest.mark.parametrize(
    ("rows", "kwargs", "error", "message"),
    [
        (["A", None], {}, TypeError, "row 1 must be a str, not NoneType"),
        ([b"A", None], {}, TypeError, "row 1 must be bytes"),
        (pa.chunked_array([["A"], ["C", None]]), {}, ValueError, "row 2 is null"),
        (pa.DictionaryArray.from_arrays([0, 1], ["A", None]), {}, ValueError, "row 1 is null"),
        (b"GATTACAACGT", {"offsets": [0, 2**62 + 5, -(2**62) - 5, 11]}, ValueError, "offsets"),
        (b"ACG", {"offsets": [0, 2**64, 3]}, ValueError, "offsets"),
        (b"ACG", {"offsets": [0, 1.5, 3]}, ValueError, "offsets"),
        (pa.array([1]), {}, TypeError, "int64"),
        (np.zeros(3), {}, TypeError, "uint8 or S1"),
        (b"AC\xffG", {}, ValueError, "row 0 is not UTF-8.* byte 2"),
        (b"ACG", {"offsets": [0, 4]}, ValueError, "offsets"),
        (b"ACG", {"offsets": [2, 1]}, ValueError, "offsets"),
        (b"ACG", {"offsets": [-1, 1]}, ValueError, "offsets"),
        (["ACG"], {"offsets": [0, 1]}, TypeError, "offsets"),
        (["ACG"], {"return_tensors": "tf"}, ValueError, "return_tensors"),
    ],
)
def test_bad_input(rows, kwargs, error, message, load):
    with pytest.raises(error, match=message):
        load("bpe").encode_flat(rows, **kwargs)


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena"])
def test_scratch_is_under_three_bytes_a_base(name, load):
    tok = load(name)
    text = dna(100_000) * 80
    tok.encode_flat(text)
    tracemalloc.start()
    flat = tok.encode_flat(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - flat.ids.nbytes < 3 * len(text)


class Seq:
    """Like Biopython's: it iterates as letters, and is no str."""

    def __init__(self, text):
        self._text = text

    def __len__(self):
        return len(self._text)

    def __getitem__(self, index):
        return self._text[index]

    def __str__(self):
        return self._text


def test_one_sequence_is_one_row_whatever_holds_it(load):
    tok, text = load("bpe"), "GATTACA"
    record, mapped = collections.namedtuple("Record", "name sequence")("chr1", text), mmap.mmap(-1, len(text))
    mapped.write(text.encode())
    for one in (Seq(text), collections.UserString(text), types.SimpleNamespace(seq=Seq(text)), record):
        assert rows_of(tok.encode_flat(one)) == [tok.encode(text)]
        assert rows_of(tok.encode_flat([one, one])) == [tok.encode(text)] * 2
    assert (
        rows_of(tok.encode_flat(mapped)) == rows_of(tok.encode_windows(Seq(text), 99)) == [tok.encode(text)]
    )
    for letters in (list(text), iter(text), np.array(list(text)), collections.deque(text)):
        assert rows_of(tok.encode_flat(letters)) == tok(list(text))["input_ids"]
