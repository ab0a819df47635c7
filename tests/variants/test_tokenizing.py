import functools
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_dnatok import tokenize_variants
from tests import checkpoints
from tests.cuda.emulator import emulated
from tests.equivalence import on_kernels, rust_form
from tests.genome.helpers import genome_of
from tests.shared import needs_shared
from tests.variants.helpers import spans, windows

BASES = checkpoints.dna(30) + "ca" * 9 + "T" * 12 + "N" * 11 + checkpoints.dna(20, 1).lower() + "CAG" * 6
COMPLEMENTS = str.maketrans("ACGT", "TGCA")
SNV = {"chrom": ["1"], "pos": [31], "ref": ["C"], "alt": ["G"]}
# How a vocabulary that does not take sequence as it is wants it written.
WRITTEN = {
    "codons": lambda text: " ".join(text[i : i + 3] for i in range(0, len(text), 3)),
    "spaced-kmers": lambda text: " ".join(text[i : i + 3] for i in range(len(text) - 2)),
    "dnabert1-6mer": lambda text: " ".join(text[i : i + 6] for i in range(len(text) - 5)),
    "spaced-letters": " ".join,
    "rna-only": lambda text: text.replace("T", "U"),
}
KMERS = {"codons": "adjacent", "spaced-kmers": "overlapping"}
NAMES = [*checkpoints.OWN, "spaced-letters", "rna-only"]
NAMES += [
    pytest.param(name, marks=needs_shared) for name in ("dnabert2", "gena-lm", "nt-v2", "dnabert1-6mer")
]


@pytest.fixture(scope="module")
def genome(tmp_path_factory):
    return genome_of(tmp_path_factory.mktemp("genome"), {"chr0": "GG", "chr1": BASES, "chr2": "TT"})


@pytest.fixture(scope="module")
def pair_of(load):
    @functools.cache
    def pair(name):
        tok = load(name, molecule="dna" if name.startswith("byte-level") else None)
        tok.pad_token = tok.pad_token or "X"
        return tok, rust_form(tok)

    return pair


@st.composite
def variants(draw, room):
    """SNVs, deletions, insertions, and more units of a repeat; often at a contig's end."""
    pos = draw(st.integers(1, len(BASES)) | st.sampled_from([1, 32, 50, len(BASES) - 2, len(BASES)]))
    ref = BASES[pos - 1 :][: draw(st.integers(1, min(room, 7)))]
    ref = ref.upper() if draw(st.booleans()) else ref
    alts = st.text("ACGTn", min_size=1, max_size=5) | st.sampled_from(
        [ref[0], ref * 2, ref + BASES[pos:][:6]]
    )
    return pos, ref, draw(alts)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=20)
@given(st.data(), st.integers(6, 50), st.booleans(), st.booleans(), st.sampled_from(["left", "right"]))
def test_against_slicing_and_the_stock_tokenizer(
    pair_of, genome, name, data, window, keep_length, reverse, side
):
    tok, stock = pair_of(name)
    tok.padding_side = stock.padding_side = side
    position = data.draw(st.integers(0, window - 1))
    rows = data.draw(st.lists(variants(window - position), min_size=1, max_size=6))
    table = dict(zip(["pos", "ref", "alt"], zip(*rows, strict=True), strict=True)) | {
        "chrom": ["1"] * len(rows)
    }
    options = {"keep_length": keep_length, "reverse_complement": reverse, "kmers": KMERS.get(name)}
    with on_kernels(tok):
        batch = tokenize_variants(tok, genome, table, window, position, return_tensors=None, **options)

    def written(text):
        text = text.upper().translate(COMPLEMENTS)[::-1] if reverse else text.upper()
        return WRITTEN.get(name, str)(text)

    starts = [pos - 1 - position for pos, _, _ in rows]
    pairs = [windows(BASES, *row, s, s + window, keep_length) for row, s in zip(rows, starts, strict=True)]
    refs, alts = ([written(text) for text in texts] for texts in zip(*pairs, strict=True))
    assert (dict(batch.ref), dict(batch.alt)) == (
        dict(stock(refs, padding=True)),
        dict(stock(alts, padding=True)),
    )
    for row, (ref, alt) in enumerate(zip(stock(refs).input_ids, stock(alts).input_ids, strict=True)):
        shifts = [
            (len(b.input_ids[row]) - len(ids)) * (side == "left")
            for b, ids in ((batch.ref, ref), (batch.alt, alt))
        ]
        expected = (np.array(spans(ref, alt)) + np.array(shifts)[:, None]).tolist()
        assert [batch.ref_span[row], batch.alt_span[row]] == expected
        if tok.mask_token:
            ids, span = batch.ref.input_ids[row], range(*expected[0])
            assert batch.masked.input_ids[row] == [
                tok.mask_token_id if i in span else id for i, id in enumerate(ids)
            ]


def test_by_hand(load, genome):
    tok = load("hyena")
    table = {"chrom": [2, 0], "pos": [1, 2], "ref": ["TT", "G"], "alt": ["T", "GAC"]}
    batch = tokenize_variants(tok, genome, table, window=4, return_tensors="np")
    assert list(batch.ref) == ["input_ids"]
    assert tok.decode_sequence(batch.ref.input_ids) == ["NNTT", "NGGN"]
    assert tok.decode_sequence(batch.alt.input_ids) == ["NNT", "NGGACN"]
    assert (batch.ref_span.tolist(), batch.alt_span.tolist()) == ([[3, 4], [3, 3]], [[6, 6], [3, 5]])


def test_tensors_are_on_the_device_of_the_tokenizer(load, genome, device):
    torch = pytest.importorskip("torch")
    tok = load("bpe", device=device)
    batch, arrays = (
        tokenize_variants(tok, genome, SNV, 20, **kind) for kind in ({}, {"return_tensors": "np"})
    )
    fields = [
        [*b.ref.values(), *b.alt.values(), *b.masked.values(), b.ref_span, b.alt_span]
        for b in (batch, arrays)
    ]
    for tensor, array in zip(*fields, strict=True):
        assert (tensor.dtype, tensor.device, array.dtype) == (torch.int64, torch.device(device), np.int64)
        assert tensor.tolist() == array.tolist()
    assert pickle.loads(pickle.dumps(arrays)).masked.input_ids.tolist() == batch.masked.input_ids.tolist()


def test_saturation_mutagenesis_keeps_one_window(load, genome):
    tok = load("kmers")
    batch = tokenize_variants(tok, genome, genome.substitutions("chr1", 22, 34), return_tensors=None)
    window = BASES[22:34].upper()
    assert tok.decode_sequence(batch.ref.input_ids) == [window] * 36
    expected = [window[:i] + alt + window[i + 1 :] for i in range(12) for alt in "ACGT" if alt != window[i]]
    assert tok.decode_sequence(batch.alt.input_ids) == expected
    assert batch.ref_span == batch.alt_span == [[1 + i // 12, 2 + i // 12] for i in range(36)]


INVALID = [
    ({"chrom": ["9"]}, "unknown_contig", "no contig is called '9'"),
    ({"chrom": [None]}, "unknown_contig", "no contig is called ''"),
    ({"alt": ["<DEL>"]}, "not_sequence", "ALT '<DEL>' must each be"),
    ({"ref": [None]}, "not_sequence", "REF '' and"),
    ({"pos": [32]}, "ref_differs", r"\(1:32\): REF is 'C', but the genome has 'A'.*another build.*0-based"),
    ({"pos": [0], "ref": ["N"]}, "ref_differs", "the contig has 109 bases"),
    ({"pos": [109], "ref": ["GN"]}, "ref_differs", "the contig has 109 bases"),
    ({"ref": ["CACACA"]}, "ref_outside_window", "REF covers 30-36, which does not fit the window 25-35"),
]


@pytest.mark.parametrize(("change", "cause", "reason"), INVALID)
def test_an_invalid_row_is_an_error_or_is_counted(load, genome, change, cause, reason):
    tok, table = load("bpe"), SNV | change
    with pytest.raises(ValueError, match=f"row 0 .*{reason}.*skip_invalid=True"):
        tokenize_variants(tok, genome, table, 10, return_tensors="np")
    batch = tokenize_variants(tok, genome, table, 10, skip_invalid=True, return_tensors="np")
    assert (batch.skipped, len(batch), batch.masked.input_ids.shape, batch.alt_span.shape) == (
        {cause: 1},
        0,
        (0, 0),
        (0, 2),
    )


def test_the_rows_that_are_kept_keep_their_columns_and_strands(load, genome):
    rows = [SNV, *(SNV | change for change, _, _ in INVALID), SNV]
    table = {key: [row[key][0] for row in rows] for key in SNV} | {"label": list(range(10))}
    tok, options = load("hyena"), {"skip_invalid": True, "reverse_complement": [False] * 9 + [True]}
    batch = tokenize_variants(tok, genome, table, 3, 0, return_tensors=None, **options)
    assert batch.skipped == {
        "unknown_contig": 2,
        "not_sequence": 2,
        "ref_differs": 3,
        "ref_outside_window": 1,
    }
    assert batch.variants["label"].to_pylist() == [0, 9]
    assert tok.decode_sequence(batch.alt.input_ids) == ["GAC", "GTC"]


def test_data_frames_and_datasets(load, genome):
    pandas, datasets = pytest.importorskip("pandas"), pytest.importorskip("datasets")
    tok = load("bpe")

    def alt(rows):
        return {"ids": tokenize_variants(tok, genome, rows, 20, return_tensors=None).alt.input_ids}

    twice = {key: values * 2 for key, values in SNV.items()}
    frame = pandas.DataFrame({"CHROM": [1, "chr1"], "POS": [31.0] * 2, "REF": "C", "ALT": "G"}, index=[7, 3])
    dataset = datasets.Dataset.from_dict(twice)
    mapped = dataset.map(alt, batched=True, remove_columns=list(SNV))[:]
    assert alt(frame) == alt(dataset) == alt(pa.record_batch(twice)) == mapped == {"ids": alt(SNV)["ids"] * 2}


def test_a_tokenizer_with_no_pad_or_mask_token(load, genome):
    tok, table = load("bytes"), {key: values * 2 for key, values in SNV.items()} | {"alt": ["G", "GT"]}
    batch = tokenize_variants(tok, genome, table, 3, 0, keep_length=True, return_tensors=None)
    assert batch.alt.input_ids == [list(b"GAC"), list(b"GTA")]
    with pytest.raises(ValueError, match="no mask token"):
        _ = batch.masked
    with pytest.raises(ValueError, match="no pad token"):
        tokenize_variants(tok, genome, table, 3, 0, return_tensors=None)


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"window": None}, ValueError, "give window=, or variants with the columns start and end"),
        ({"window": None, "position": 1}, ValueError, "needs window="),
        ({"position": 8}, ValueError, "position must be from 0 to 7"),
        ({"return_tensors": "tf"}, ValueError, "return_tensors must be"),
        ({"reverse_complement": [True, False]}, ValueError, "there are 1 rows"),
        ({"variants": {"chrom": ["1"], "start": [1]}}, ValueError, "no column is called 'pos'"),
        ({"variants": SNV | {"pos": [30.5]}}, ValueError, "row 0: pos must be a whole number"),
        ({"variants": {"chrom": "1", "pos": 31, "ref": "C", "alt": "G"}}, TypeError, "a column of values"),
        ({"variants": "a.vcf"}, TypeError, "expected an Arrow table"),
        ({"genome": "a.fa"}, TypeError, "hf_dnatok.Genome"),
    ],
)
def test_bad_arguments(load, genome, options, error, reason):
    arguments = {"genome": genome, "variants": SNV, "window": 8, "return_tensors": "np"} | options
    with pytest.raises(error, match=reason):
        tokenize_variants(load("bpe"), **arguments)


def test_a_vocabulary_that_leaves_its_kmers_open(load, genome):
    with pytest.raises(ValueError, match="kmers="):
        tokenize_variants(load("codons"), genome, SNV, 9, return_tensors="np")


@pytest.mark.parametrize("threshold", [0, 10**9])
def test_on_an_emulated_gpu(load, genome, threshold):
    pytest.importorskip("torch")
    expected = tokenize_variants(load("bpe"), genome, SNV, 20)
    with emulated(gpus=2) as machine:
        batch = tokenize_variants(load("bpe", device="cuda:1", gpu_threshold=threshold), genome, SNV, 20)
        assert {batch.masked.input_ids.device.index, batch.alt_span.device.index} == {1}
        assert batch.masked.input_ids.cpu().tolist() == expected.masked.input_ids.tolist()
        assert batch.alt_span.cpu().tolist() == expected.alt_span.tolist()
        assert bool(machine.launched) == (threshold == 0)


def test_a_window_that_is_too_long_for_the_model_is_not_cut(load, genome):
    tok = load("hyena", model_max_length=8)
    with mock.patch("transformers.tokenization_utils_base.logger") as logger:
        assert tokenize_variants(tok, genome, SNV, 20, return_tensors="np").ref.input_ids.shape == (1, 21)
    assert "(21 > 8)" in logger.warning.call_args.args[0]
