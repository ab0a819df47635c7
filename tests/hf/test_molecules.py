"""Whatever takes sequence prepares it alike for each kind of vocabulary, or refuses it with the cause."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers
from transformers import AutoTokenizer

from hf_dnatok import (
    DNACollator,
    DNATokenizerFast,
    Genome,
    GenomeWindows,
    UnknownBasesWarning,
    stream,
    tokenize_variants,
)
from hf_dnatok.hf.calls import sequence_encoder
from tests.checkpoints import AMINO_ACIDS, from_merges
from tests.corpus.helpers import fasta, rows, run, summary
from tests.cuda.emulator import emulated
from tests.equivalence import PUBLISHED, on_kernels, record, rows_of
from tests.shared import SHARED, needs_shared

TAG = "|d__Bacteria;s__Escherichia coli|"
MORE = SHARED / "more-models"


def every_way(tok, folder, sequence, tmp_path, **options):
    """The ids of `sequence` from each taker of sequence."""
    in_rust = "Rust" in tok.explain().kernel
    flags = [f"--{key}={value}" for key, value in options.items()]
    run(folder, fasta(tmp_path / "a.fa", {"a": sequence}), "-o", tmp_path / "out", *flags, in_rust=in_rust)
    variant = {
        "chrom": ["a"],
        "pos": [1],
        "ref": [sequence[0].upper()],
        "alt": ["A"],
        "start": [0],
        "end": [len(sequence)],
    }
    raw = DNATokenizerFast.from_tokenizer(tok, raw_sequence=True, **options)
    return [
        rows(tmp_path / "out")[0][4],
        DNACollator(tok, **options)([sequence])["input_ids"][0].tolist(),
        next(stream(tok, [record(sequence)], **options))["input_ids"][0].tolist(),
        raw.encode(sequence),
        raw.encode_flat(record(sequence)).ids.tolist(),
        *(
            [
                tokenize_variants(tok, Genome(tmp_path / "a.fa"), variant, **options)
                .ref["input_ids"][0]
                .tolist()
            ]
            if sequence[0] in "ACGTacgt"
            else []
        ),
    ]


@pytest.mark.parametrize(
    ("name", "options", "sequence", "text"),
    [
        ("spaced-unigram", {}, "AMKvlE", "A M K V L E"),
        ("unigram", {}, "AMKvlE", "AMKVLE"),
        ("two-molecules", {"molecule": "dna"}, "ACGTacgu", "acgtacgt"),
        ("two-molecules", {"molecule": "protein"}, "AMKacgt", "AMKACGT"),
        ("two-molecules", {"molecule": "text"}, "AMKacgt", "AMKacgt"),
        ("structure", {}, "AdMpKc", "AdMpKc"),
        ("cased-dna", {}, "ACGTacgu", "ACGTacgt"),
        ("byte-level", {}, "ACGTacgt", "ACGTacgt"),
        ("byte-level", {"molecule": "dna"}, "ACGTacgt", "ACGTACGT"),
        ("bytes", {}, "ACGTacgt", "ACGTACGT"),
    ],
)
def test_every_taker_of_sequence_agrees(name, options, sequence, text, load, folder_of, tmp_path):
    tok = load(name)
    expected = tok.encode(text)
    assert tok.unk_token_id not in expected
    for found in every_way(tok, folder_of(name), sequence, tmp_path, **options):
        assert found == expected


@needs_shared
@pytest.mark.parametrize(
    ("path", "options", "sequence", "text"),
    [
        ("prott5-shape", {}, "MKVlaa", "M K V L A A"),
        ("ankh-shape", {}, "MKVlaa", "MKVLAA"),
        ("saprot", {}, "MdEvVp", "MdEvVp"),
        ("glm2/tokenizer.json", {"molecule": "dna"}, "ACGTacgt", "acgtacgt"),
    ],
)
def test_the_published_vocabularies(path, options, sequence, text, tmp_path):
    tok = DNATokenizerFast.from_pretrained(MORE / path, pad_token="<pad>")
    expected = tok.encode(text)
    assert len(expected) >= 3 and tok.convert_tokens_to_ids("<unk>") not in expected
    for found in every_way(tok, MORE / path, sequence, tmp_path, **options):
        assert found == expected


@pytest.mark.parametrize("name", PUBLISHED)
def test_every_published_dna_vocabulary_takes_dna_in_either_case(name, load):
    vocabulary = sequence_encoder(load(name)).vocabulary
    assert (vocabulary.molecule, vocabulary.case_matters) == ("dna", False)
    assert vocabulary.has_tags == name.startswith("evo")


def test_a_vocabulary_of_two_molecules_must_be_told_which(load, folder_of, tmp_path):
    tok = load("two-molecules")
    for call in (
        lambda: load("two-molecules", raw_sequence=True),
        lambda: DNACollator(tok)(["ACGT"]),
        lambda: next(stream(tok, [record("ACGT")])),
        lambda: tok.encode_flat([record("ACGT")]),
    ):
        with pytest.raises(ValueError, match='molecule="dna", molecule="protein"'):
            call()
    path = fasta(tmp_path / "a.fa", {"a": "ACGT"})
    assert "molecule" in run(folder_of("two-molecules"), path, "-o", tmp_path / "out", fails=True)
    dna = load("two-molecules", molecule="dna")
    assert dna.encode("AACG", reverse_complement=True) == tok.encode("cgtt")
    assert dna.decode_sequence(dna.encode("AACGN")) == "AACGN"
    batch = DNACollator(
        tok, "mlm", molecule="dna", mlm_probability=1, mask_replace_prob=0, random_replace_prob=1
    )
    assert set(tok.convert_ids_to_tokens(batch(["ACGT" * 50])["input_ids"][0, 1:-1])) == set("acgt")


@pytest.mark.parametrize(("name", "molecule"), [("two-molecules", "dna"), ("spaced-unigram", None)])
def test_the_preparation_is_saved_and_undone(name, molecule, load, tmp_path):
    tok, plain = load(name, raw_sequence=True, molecule=molecule), load(name)
    tok.save_pretrained(tmp_path)
    expected = tok.encode("ACgt")
    again = DNATokenizerFast.from_pretrained(tmp_path)
    assert again.encode("ACgt") == AutoTokenizer.from_pretrained(tmp_path).encode("ACgt") == expected
    assert DNACollator(again)(["ACgt"])["input_ids"].tolist() == [expected]
    undone = DNATokenizerFast.from_pretrained(tmp_path, raw_sequence=False)
    assert undone.encode("ACgt") == plain.encode("ACgt") != expected


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda load: load("bpe"), {"molecule": "protein"}, "cannot take protein sequence: it lacks D E F"),
        (lambda load: load("protein"), {"molecule": "dna"}, "is of amino acids"),
        (lambda load: load("bpe"), {"molecule": "DNA"}, "molecule must be one of"),
        (lambda _: from_merges([], "ACT"), {}, "cannot take DNA sequence: it lacks G"),
        (lambda _: from_merges([], "ACT", unk_token=None), {}, "came back as"),
        (lambda _: from_merges([], normalizer=normalizers.Replace("C", "T")), {}, "came back as"),
    ],
)
def test_a_preparation_must_prove_itself(make, options, cause, load):
    tok = DNATokenizerFast.from_tokenizer(make(load))
    with pytest.raises(ValueError, match=cause):
        DNATokenizerFast.from_tokenizer(tok, raw_sequence=True, **options)
    with pytest.raises(ValueError, match=cause):
        DNACollator(tok, **options)(["ACGT"])


def test_a_vocabulary_of_words_is_refused_unless_the_input_is_text():
    words = Tokenizer(models.WordLevel({"[UNK]": 0, "Gene": 1, "peptide": 2}, unk_token="[UNK]"))
    tok = DNATokenizerFast(tokenizer_object=words)
    with pytest.raises(ValueError, match='"text"'):
        DNACollator(tok)(["Gene"])
    assert DNACollator(tok, molecule="text")(["Gene"])["input_ids"].tolist() == [[1]]


def test_english_keeps_its_case_and_its_loss(load):
    tok, text = load("byte-level"), "It's the gene, N | x"
    batch = DNACollator(tok, "causal")([text])
    assert batch["input_ids"].tolist() == batch["labels"].tolist() == [tok.encode(text)]


@pytest.mark.parametrize(("name", "sequence"), [("spaced-unigram", AMINO_ACIDS), ("structure", "AdMpKc" * 3)])
def test_marked_residues_are_masked_and_decoded(name, sequence, load):
    tok = load(name, raw_sequence=True)
    batch = DNACollator(tok, "mlm", mlm_probability=1)([sequence])
    assert batch["labels"][0, 1:-1].tolist() == tok.encode(sequence)[1:-1]
    assert tok.decode_sequence(tok.encode(sequence)) == "".join(filter(str.isupper, sequence))


def test_residues_without_their_structure_are_warned_of(load):
    with pytest.warns(UnknownBasesWarning, match="M#K#"):
        DNACollator(load("structure"))(["MKV"])


def test_the_unknown_tokens_of_a_unigram_model_are_counted(folder_of, tmp_path):
    path = fasta(tmp_path / "a.fa", {"a": "MKVJ"})
    printed = run(folder_of("spaced-unigram"), path, "-o", tmp_path / "out", "--allow-unknown", in_rust=True)
    assert (summary(printed)["unknown"], summary(printed)["unknown bases"]) == ("16.67% (1)", "25.00% (1)")


def test_records_are_sequence_wherever_they_are_passed(load, tmp_path):
    tok, texts = load("bpe"), ["ACGTacgu", "gattaca"]
    records, expected = list(map(record, texts)), tok(["ACGTACGT", "GATTACA"])["input_ids"]
    windows = GenomeWindows(fasta(tmp_path / "a.fa", dict(zip("ab", texts, strict=True))), 100)
    with on_kernels(tok):
        for batch in (records, tuple(records), windows[:], list(windows)):
            assert tok(batch)["input_ids"] == rows_of(tok.encode_flat(batch)) == expected
            assert rows_of(tok.encode_windows(batch, 99)) == expected
        assert rows_of(tok.encode_flat(iter(records))) == expected
        assert tok.encode(records[0]) == tok(windows[0])["input_ids"] == expected[0]
        assert tok(records[0], records[1], max_length=5, truncation=True) == tok(
            "ACGTACGT", "GATTACA", max_length=5, truncation=True
        )
    assert tok.tokenize(records[1]) == tok(records).tokens(1)[1:-1] == tok.tokenize("GATTACA")
    assert tok.unk_token_id in rows_of(tok.encode_flat(texts))[0]


@pytest.fixture(params=["bytes", *["evo2-bionemo"] * ("evo2-bionemo" in PUBLISHED)])
def evo(request, load):
    tok = load(request.param)
    tok.pad_token = tok.pad_token or "\x01"
    return tok


def test_a_tag_keeps_its_case_everywhere(evo):
    text, expected = f"{TAG}ACGTacgt#gg", list(f"{TAG}ACGTACGT#GG".encode())
    raw = DNATokenizerFast.from_tokenizer(evo, raw_sequence=True, validate=True)
    with on_kernels(evo):
        assert DNACollator(evo)([text])["input_ids"].tolist() == [expected]
        assert next(stream(evo, [record(text)]))["input_ids"].tolist() == [expected]
        assert evo.encode_flat(record(text)).ids.tolist() == expected
    with on_kernels(raw):
        assert raw.encode(text) == raw(text)[0].ids == raw.encode_flat(text.encode()).ids.tolist() == expected
        both = raw([text, "aaC"], reverse_complement=[False, True], return_soft_mask=True)
    assert both["input_ids"] == [expected, list(b"GTT")]
    assert both["soft_mask"] == [[0] * len(TAG) + [0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 1], [0, 1, 1]]
    with pytest.raises(ValueError, match=r"row 1 has a '\|' that no other closes"):
        raw(["A", "coli|ACGT"])


def test_a_tag_keeps_its_case_on_a_gpu(load):
    with emulated():
        import cupy

        tok, text = load("bytes", raw_sequence=True, device="cuda"), f"{TAG}acGT"
        for given_text in (text, "acGT"):
            on_gpu = cupy.asarray(np.frombuffer(given_text.encode(), np.uint8))
            assert bytes(tok.encode_flat(on_gpu).ids.get().tolist()).decode() == given_text[:-4] + "ACGT"
        batch = tok([text], return_tensors="pt", return_soft_mask=True)
        assert batch["soft_mask"].tolist() == [[0] * len(TAG) + [1, 1, 0, 0]]


@pytest.mark.parametrize("text", [f"{TAG}ACGT", "AC#GT"])
def test_a_row_with_a_tag_is_never_flipped(text, evo):
    for call in (
        lambda: DNACollator(evo, reverse_complement=1e-9)(["A", text]),
        lambda: DNACollator(evo, reverse_complement=1e-9)([[65], list(text.encode())]),
        lambda: next(stream(evo, [record("A"), record(text)], reverse_complement=True)),
        lambda: evo.encode_flat([record("A"), record(text)], reverse_complement=True),
    ):
        with pytest.raises(ValueError, match="row 1 holds a tag, which has no reverse complement"):
            call()


@given(
    parts=st.lists(
        st.sampled_from([TAG, "|D__ARCHAEA|", "#", "@"]) | st.text("ACGTacgt", min_size=1, max_size=9),
        min_size=1,
        max_size=5,
    )
)
def test_a_tag_has_no_loss(parts, load):
    tok = load("bytes", mask_token="\x02")
    text = "".join(parts)
    labels = [-100 if part[0] in "|#@" else ord(char.upper()) for part in parts for char in part]
    ids = DNACollator(tok)([text])["input_ids"].tolist()
    for items in ([text], ids):
        assert DNACollator(tok, "causal")(items)["labels"].tolist() == [labels]
        masked = DNACollator(tok, "mlm", mlm_probability=1, mask_replace_prob=1, random_replace_prob=0)(items)
        assert masked["labels"].tolist() == [labels]
        assert masked["input_ids"].tolist() == [
            [2 if label > 0 else id for id, label in zip(ids[0], labels, strict=True)]
        ]


@pytest.mark.parametrize("window", [30, 31, 32, 45])
def test_a_tag_that_a_shard_cuts_has_no_loss(window, load, folder_of, tmp_path):
    text = f"{TAG}{'GATTACA' * 5}{TAG}{'ACGT' * 9}"
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": text}))
    run(folder_of("bytes"), tmp_path / "a.jsonl", "--window", window, "-o", tmp_path / "out")
    shard = pq.read_table(tmp_path / "out").to_pylist()
    labels = DNACollator(load("bytes"), "causal")(shard)["labels"]
    assert bytes(labels[labels > 0].tolist()).decode() == text.replace(TAG, "")
