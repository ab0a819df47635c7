"""What stock tokenizers lack: case folding, overlapping k-mers, strands and base coordinates."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoints import dna
from tests.equivalence import any_texts, on_kernels, rows_of, rust_form, texts
from tests.shared import needs_shared

S = "GATTACAGGCTTAACCGTATGCAT"


def reverse_complement(text):
    return text.translate(str.maketrans("ACGTRYKMBVDHacgtrykmbvdh", "TGCAYRMKVBHDtgcayrmkvbhd"))[::-1]


@pytest.mark.parametrize("name", ["bpe", "bpe-gaps", "bpe-prefix", "kmers", "hyena", "blocks", "bytes"])
def test_uppercase(name, load):
    tok, plain = load(name, uppercase=True), load(name)
    batch = ["GATTACAggcttaACC", dna(40_000, letters="ACGTacgtn"), "n" * 12]
    with on_kernels(tok), warnings.catch_warnings(action="error"):
        assert tok(batch) == plain([text.upper() for text in batch])
    assert tok.explain().kernel.split(",")[0] == plain.explain().kernel.split(",")[0]
    assert tok("acé") == plain("ACé")


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena", "blocks", "bpe-irregular"])
@pytest.mark.parametrize("text", ["GATTACAggcttaACCG", "GATTACAaaca", ["GATTACAggcttaACCG"] * 100], ids=len)
def test_lower_case_warns_once(name, text, load):
    tok = load(name)
    with warnings.catch_warnings(record=True, action="always") as caught:
        tok([S + (tok.mask_token or ""), "NNNN"])
        assert not caught
        tok(text)
        tok(text)
    assert sum("uppercase=True" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("name", ["bases", "caduceus-like", "bytes"])
def test_no_warning_where_lower_case_is_known(name, load):
    tok = load(name)
    with warnings.catch_warnings(action="error"), on_kernels(tok):
        tok(["acgtn", "ACGTN"])


def test_overlapping_kmers(load, chunking):
    tok, spaced = load("spaced-kmers", overlapping_kmers=True), load("spaced-kmers")
    assert tok.tokenize("GATTA") == ["GAT", "ATT", "TTA"]
    assert (tok.needs_spaced_kmers, spaced.needs_spaced_kmers) == (False, True)
    assert tok("GAT ATT") == spaced("GAT ATT")
    assert tok("GATT[MASK]AC ACNGT") == spaced("GAT ATT [MASK] ACN CNG NGT")
    assert tok("GATTéA", return_offsets_mapping=True)["offset_mapping"][1:-1] == [
        (0, 3),
        (1, 4),
        (2, 5),
        (3, 6),
    ]
    chunking(17, 3, 1, 9)

    @given(st.lists(st.text("ACGTNa", max_size=80), min_size=1))
    def check(batch):
        with on_kernels(tok):
            result = tok(batch, return_offsets_mapping=True)
        windows = [[(i, i + 3) for i in range(len(text) - 2)] for text in batch]
        assert [offsets[1:-1] for offsets in result.pop("offset_mapping")] == windows
        assert result == spaced(
            [" ".join(text[a:b] for a, b in spans) for text, spans in zip(batch, windows, strict=True)]
        )

    check()
    with pytest.raises(ValueError, match="spaced k-mers"):
        load("bpe", overlapping_kmers=True)


@pytest.mark.parametrize("name", ["bpe", "kmers", "caduceus-like", "byte-level"])
def test_reverse_complement(name, load, device):
    tok = load(name, device=device)
    batch = [S, dna(40_000, letters="ACGTNRYKMBVDHSWacgtnry"), "", "ACé"]
    expected = tok([reverse_complement(text) for text in batch])
    before = tok.explain().kernel_rows
    result = tok(batch, reverse_complement=True)
    assert tok.explain().kernel_rows - before >= 3
    assert result == expected
    assert result.tokens(0) == expected.tokens(0)
    assert rows_of(tok.encode_flat(batch, reverse_complement=True)) == expected["input_ids"]
    assert tok(f"TAC{tok.mask_token}U", reverse_complement=True) == tok(f"A{tok.mask_token}GTA")
    assert tok("AAC", reverse_complement=True, split_special_tokens=True) == tok(
        "GTT", split_special_tokens=True
    )


def test_reverse_complement_where_a_tag_starts_like_a_base(load):
    tok = load("bpe")
    tok.add_tokens(["Cas9"])
    with on_kernels(tok):
        found = tok(["GACC" * 9, "ACas9CC"] * 50, reverse_complement=True)
    assert found == tok(["GGTC" * 9, "GGCas9T"] * 50)


def test_caduceus_strands(load):
    tok = load("caduceus-like")
    assert tok("AACG", reverse_complement=True)["input_ids"] == [8, 9, 10, 10, 1]
    assert tok(["ACGT", "ac"], padding=True) == {"input_ids": [[7, 8, 9, 10, 1], [4, 4, 7, 8, 1]]}
    assert tok.complement_map == {id: id for id in range(12)} | {7: 10, 10: 7, 8: 9, 9: 8}
    assert tok("ßẗ[mask]")["input_ids"] == [6, 6, 10, 6, 6, 6, 7, 6, 6, 6, 1]
    assert load("bpe").complement_map is None


@pytest.mark.parametrize("name", ["bpe", "kmers", "bases", "hyena", "bpe-irregular"])
def test_bases_and_soft_mask_follow_the_offsets(name, load, chunking):
    tok = load(name, uppercase=True)
    stock = rust_form(tok)
    chunking(30, 4, 1, 11)

    @given(
        st.lists(any_texts.map(lambda t: t.replace("N" * 9, "")), min_size=1, max_size=4),
        st.integers(3, 40),
        st.booleans(),
    )
    def check(batch, max_length, left):
        tok.truncation_side = stock.truncation_side = tok.padding_side = stock.padding_side = (
            "left" if left else "right"
        )
        kwargs = {"padding": True, "truncation": True, "max_length": max_length}
        result = tok(batch, return_base_to_token=True, return_soft_mask=True, **kwargs)
        for row, offsets in enumerate(stock(batch, return_offsets_mapping=True, **kwargs)["offset_mapping"]):
            owners = [-1] * max(map(len, batch))
            for token, (start, end) in enumerate(offsets):
                owners[start:end] = [token] * (end - start)
            assert result["base_to_token"][row] == owners
            shares = [np.mean(["a" <= c <= "z" for c in batch[row][a:b]] or [0]) for a, b in offsets]
            assert result["soft_mask"][row] == pytest.approx(shares)

    check()
    assert tok.explain().kernel_rows or name == "bpe-irregular"  # whose offsets are Rust's


@pytest.mark.parametrize("name", ["bpe-gaps", pytest.param("gena-lm", marks=needs_shared)])
@pytest.mark.parametrize("gap", [12, 50_000])
def test_all_of_a_gap_maps_to_its_token(name, gap, load, device):
    tok = load(name, device=device)
    with on_kernels(tok):
        result = tok(
            "GATTACA" + "N" * gap + "GGCT",
            return_offsets_mapping=True,
            return_base_to_token=True,
            return_tensors="pt",
        )
    at = result["input_ids"][0].tolist().index(tok.convert_tokens_to_ids("-"))
    assert result["offset_mapping"][0, at].tolist() == [6 + gap, 7 + gap]
    assert result["base_to_token"][0, 6 : 8 + gap].tolist() == [at - 1, *[at] * gap, at + 1]


def test_base_to_token_counts_the_bases_as_given(load):
    tok = load("hyena")
    assert tok("AAC", reverse_complement=True, return_base_to_token=True)["base_to_token"] == [2, 1, 0]
    assert tok("AA", "C", return_base_to_token=True)["base_to_token"] == [0, 1, 3]
    assert tok(["A", "CC"], return_base_to_token=True)["base_to_token"] == [[0], [0, 1]]
    overlapping = load("spaced-kmers", overlapping_kmers=True)
    assert overlapping("GATTA", return_base_to_token=True)["base_to_token"] == [1, 1, 2, 3, 3]
    with pytest.raises(ValueError, match="is_split_into_words"):
        tok(["A", "C"], is_split_into_words=True, return_base_to_token=True)


def test_windows_of_the_other_strand_are_placed_on_the_sequence_as_given(load):
    tok = load("caduceus-like")
    windows = tok.encode_windows(["AAAACCCC", "ACG"], 5, reverse_complement=[True, False])
    assert tok.decode_sequence(rows_of(windows)) == ["GGGG", "TTTT", "ACG"]
    assert (windows.starts.tolist(), windows.ends.tolist()) == ([4, 0, 0], [8, 4, 3])
    windows = tok.encode_windows("éAAAC".encode(), 4, reverse_complement=True)
    assert (windows.starts.tolist(), windows.ends.tolist()) == ([2, 0], [5, 2])


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena", "spaced-kmers"])
def test_each_base_maps_to_the_window_where_it_has_most_context(name, load):
    tok = load(name, raw_sequence=True)
    added, before = tok.num_special_tokens_to_add(), tok.get_special_tokens_mask([9]).index(0)
    rows = st.lists(st.text("ACGT", max_size=80), min_size=1, max_size=3)

    @given(rows, st.integers(1, 9), st.integers(0, 9), st.booleans())
    def check(batch, step, stride, reverse):
        options = {"reverse_complement": reverse, "return_base_to_token": True}
        found = tok.encode_windows(batch, added + stride + step, stride=stride, **options)
        whole = tok(batch, add_special_tokens=False, **options)
        assert np.diff(found.base_offsets).tolist() == list(map(len, batch))
        for row, tokens in enumerate(whole["base_to_token"]):
            windows = np.flatnonzero(found.rows == row)
            sizes = np.diff(found.row_offsets)[windows] - added
            for token, cell in zip(tokens, found.base_to_token[found.base_offsets[row] :], strict=False):
                places = token - step * np.arange(len(windows))
                context = np.minimum(places, sizes - 1 - places)
                best = (found.row_offsets[windows] + before + places)[context == context.max()]
                assert cell in (best if token >= 0 else [-1])

    check()
    assert tok.explain().kernel_rows


@pytest.mark.parametrize("name", ["bpe", "kmers", "hyena", "bpe-gaps", "bpe-irregular"])
def test_windows_cover_every_token(name, load, chunking):
    tok = load(name)
    chunking(40, 4, 1, 11)
    added = tok.num_special_tokens_to_add()

    @given(
        st.lists(texts.map(lambda t: t.replace("N" * 9, "")), min_size=1, max_size=4),
        st.integers(1, 20),
        st.integers(0, 3),
    )
    def check(batch, step, stride):
        found = tok.encode_windows(batch, added + stride + step, stride=stride)
        whole = tok(batch, add_special_tokens=False, return_offsets_mapping=True)
        expected = []
        for row, (ids, spans) in enumerate(zip(whole["input_ids"], whole["offset_mapping"], strict=True)):
            for i in range(0, max(1, len(ids) - stride), step):
                window = spans[i : i + step + stride] or [(0, 0)]
                expected.append(
                    (
                        tok.build_inputs_with_special_tokens(ids[i : i + step + stride]),
                        row,
                        window[0][0],
                        window[-1][1],
                    )
                )
        assert list(zip(rows_of(found), *found[2:], strict=True)) == expected

    check()
    assert tok.explain().kernel_rows or name == "bpe-irregular"  # whose offsets are Rust's
    with pytest.raises(ValueError, match="must exceed"):
        tok.encode_windows(S, added)
