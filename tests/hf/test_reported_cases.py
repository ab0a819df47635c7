"""Small inputs on which published tokenizers surprise their users, with the right result for each."""

import numpy as np
import pytest

from hf_dnatok.passes import truncation
from tests.checkpoints import dna
from tests.equivalence import on_kernels, rows_of, rust_form
from tests.shared import needs_shared

S = "GATTACAGGCTTAACCGTATGCAT"
MIXED = "GATTACAggcttaACCG"


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "kmers", "hyena"])
def test_the_cost_of_truncation_is_set_by_max_length(name, load, monkeypatch):
    tok, batch, read = load(name), [dna(100_000)] * 70, []
    tok([S] * 70), tok.explain()  # which bring the checks on first use

    def scan(engine, automaton, rows, *rest, real=truncation.scan):
        read.append((rows.stops - rows.starts).max())
        return real(engine, automaton, rows, *rest)

    monkeypatch.setattr(truncation, "scan", scan)
    expected = rust_form(tok)(batch[0], truncation=True, max_length=512)["input_ids"]
    with on_kernels(tok):
        assert tok(batch, truncation=True, max_length=512)["input_ids"] == [expected] * 70
        assert tok(batch[0], truncation=True, max_length=512)["input_ids"] == expected
    assert 0 < sum(read) < 4000


@needs_shared
@pytest.mark.parametrize(("name", "unknown"), [("gena-lm", 6), ("nt-v2", 1)])
def test_soft_masked_bases(name, unknown, load):
    tok = load(name)
    with pytest.warns(UserWarning, match="uppercase=True"), on_kernels(tok):
        assert tok.encode(MIXED).count(tok.unk_token_id) == unknown
    assert load(name, uppercase=True).encode(MIXED) == tok.encode(MIXED.upper())


@needs_shared
def test_raw_sequence_in_dnabert1(load):
    assert load("dnabert1-6mer").tokenize("GATTACAG") == ["[UNK]"]
    assert load("dnabert1-6mer", overlapping_kmers=True).tokenize("GATTACAG") == [
        "GATTAC",
        "ATTACA",
        "TTACAG",
    ]


@needs_shared
def test_offsets_in_nucleotide_transformer(load):
    tok = load("nt-v2")
    with on_kernels(tok):
        result = tok(S[:-1], return_offsets_mapping=True, return_special_tokens_mask=True)
    assert result["offset_mapping"] == [
        (0, 0),
        (0, 6),
        (6, 12),
        (12, 18),
        *((i, i + 1) for i in range(18, 23)),
    ]
    assert result["special_tokens_mask"] == [1] + [0] * 8


@needs_shared
def test_a_seam_inside_a_token(load, chunking):
    tok = load("gena-lm")
    chunking(12, 0, 1, 8)
    with on_kernels(tok):
        assert "TTAACCG" in tok.tokenize(S)


@needs_shared
def test_caduceus(load):
    tok = load("caduceus")
    assert tok("AACG", reverse_complement=True)["input_ids"] == [8, 9, 10, 10, 1]
    assert tok(["ACGT", "ac"], padding=True) == {"input_ids": [[7, 8, 9, 10, 1], [4, 4, 7, 8, 1]]}


@needs_shared
def test_generator_follows_its_config(load):
    assert load("generator").encode("<s>AAAAAATTTTTT") == [1, 1, 32, 1397]


def test_bytes(load):
    tok = load("bpe")
    for data in (b"GATTACA", np.frombuffer(b"GATTACA", "S1")):
        assert rows_of(tok.encode_flat(data)) == [tok.encode("GATTACA")]
