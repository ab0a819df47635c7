"""ProkBERT, gLM2, Unigram vocabularies of single letters, and classes that only add a constructor."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

from hf_dnatok import DNACollator, DNATokenizerFast
from tests.checkpoints import AMINO_ACIDS, dna, unigram, wrap
from tests.classes import LCATokenizer
from tests.corpus.helpers import fasta, rows, run
from tests.equivalence import any_texts, long_texts, on_kernels, record, rows_of, rust_form
from tests.shared import SHARED, needs_shared

MORE = SHARED / "more-models"
SHAPES = [(1, 1), (1, 2), (3, 1), (3, 3), (3, 7), (5, 2), (6, 1), (6, 2), (6, 4)]


@pytest.fixture(scope="module", params=SHAPES, ids=str)
def prokbert(request):
    own = LCATokenizer(*request.param)
    return DNATokenizerFast.from_tokenizer(own, gpu_threshold=0), own


@needs_shared
@pytest.mark.parametrize("name", ["prokbert-k6s1", "prokbert-k6s2"])
def test_prokberts_recorded_calls(name):
    tok = AutoTokenizer.from_pretrained(MORE / name, tokenizer_type="dnatok", validate=True)
    for line in map(json.loads, (MORE / name / "expected.jsonl").read_text().splitlines()):
        assert dict(tok(line["text"], return_token_type_ids=False, **line["kwargs"])) == line["output"]
    assert (tok.explain().kernel, tok.explain().faults) == ("6-mer lookup", [])
    assert tok.explain().kernel_rows > 3 * tok.explain().rust_rows


@given(st.lists(any_texts, min_size=1, max_size=3), st.sampled_from(["left", "right"]), st.integers(3, 40))
def test_prokbert_on_any_text(prokbert, texts, side, length):
    (tok, own), options = prokbert, {"truncation": True, "max_length": length, "padding": True}
    tok.truncation_side = own.truncation_side = side
    assert tok(texts, **options)["input_ids"] == own(texts, **options)["input_ids"]
    batch = tok(texts, return_offsets_mapping=True)
    for text, spans, encoding in zip(texts, batch["offset_mapping"], batch.encodings, strict=True):
        assert [text[start:end] for start, end in spans[1:-1]] == own.tokenize(text)
        assert encoding.offsets == spans


@pytest.mark.parametrize("sizes", [(24, 6, 1, 16), (15360, 60, 3, 8192)])
def test_prokbert_on_long_rows(prokbert, sizes, chunking):
    chunking(*sizes)
    (tok, own), texts = prokbert, [text.replace("[MASK]", "x") for text in long_texts(3 * sizes[0] + 1)]
    with on_kernels(tok):
        assert rows_of(tok.encode_flat(texts)) == own(texts)["input_ids"]


def test_prokbert_takes_sequence(prokbert, tmp_path):
    (tok, own), bases = prokbert, dna(60 * prokbert[1].shift + prokbert[1].kmer)
    tok.truncation_side, raw = "right", bases.lower().replace("t", "u")
    assert DNACollator(tok)([raw])["input_ids"][0].tolist() == own.encode(bases)
    seen = (base if i % own.shift < own.kmer else "N" for i, base in enumerate(bases))
    assert tok.decode_sequence(tok(record(raw))["input_ids"]) == "".join(seen)
    tok.save_pretrained(tmp_path / "saved")
    run(tmp_path / "saved", fasta(tmp_path / "a.fa", {"a": raw}), "-o", tmp_path / "out", "--max-length", 20)
    assert len(found := rows(tmp_path / "out")) == 4
    assert all(ids == own.encode(bases[start:end]) for _, start, end, _, ids in found)


def test_prokbert_masks_every_kmer_that_shows_a_base():
    tok = DNATokenizerFast.from_tokenizer(LCATokenizer(6, 2))
    labels = DNACollator(tok, "mlm", mlm_probability=0.001, seed=0)([dna(100)])["labels"]
    assert (labels != -100).sum() == 3


def test_prokberts_edits_and_refusals(tmp_path):
    tok, own = DNATokenizerFast.from_tokenizer(LCATokenizer(3, 2)), LCATokenizer(3, 2)
    for each in (tok, own):
        each.add_tokens(["ACN", "GA"])
    with on_kernels(tok):
        assert tok.encode("GATTACNGA") == [2, *own.convert_tokens_to_ids(["GAT", "TTA", "ACN", "NGA"]), 3]
    with pytest.raises(ValueError, match="the option offset"):
        tok.encode("GATTACA", offset=1)
    with pytest.raises(ValueError, match="shift is built into"):
        tok.shift = 1
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LCATokenizer", "kmer": 3}')
    tok.save_vocabulary(tmp_path)
    for option in ({"kmer": 6}, {"operation_space": "sequence"}, {"shift": 0}):
        with pytest.raises(ValueError, match=f"reproduces this tokenizer with {min(option)}"):
            DNATokenizerFast.from_pretrained(tmp_path, **option)


residues = st.lists(st.text(AMINO_ACIDS, max_size=1) | st.sampled_from(["[MASK]", "</s>", ""]), max_size=30)


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("unigram", ""),
        ("spaced-unigram", " "),
        pytest.param("ankh-shape", "", marks=needs_shared),
        pytest.param("prott5-shape", " ", marks=needs_shared),
    ],
)
def test_unigram_of_single_letters(name, space, load):
    tok = DNATokenizerFast.from_pretrained(MORE / name) if "shape" in name else load(name)
    stock, protein = rust_form(tok), space.join(dna(40_000, letters=AMINO_ACIDS))
    assert tok.explain().kernel.endswith("byte lookup")
    with on_kernels(tok):
        assert tok([protein, "M"], return_offsets_mapping=True) == stock(
            [protein, "M"], return_offsets_mapping=True
        )
        assert tok(record(protein.replace(" ", "").lower())) == stock(protein)

    @given(st.lists(residues.map(space.join) | any_texts, min_size=1, max_size=3))
    def agrees(texts):
        assert tok(texts, return_offsets_mapping=True) == stock(texts, return_offsets_mapping=True)

    agrees()


def test_unigram_after_sentencepieces_normalizer():
    try:
        normalizer = AutoTokenizer.from_pretrained("google-t5/t5-small").backend_tokenizer.normalizer
    except OSError:
        pytest.skip("the Hub cannot be reached")
    stock = unigram("\u2581")
    stock.backend_tokenizer.normalizer = normalizer
    tok, options = DNATokenizerFast.from_tokenizer(stock), {"return_offsets_mapping": True}
    with on_kernels(tok):
        assert tok("M K\tV\n", **options) == stock("M K\tV\n", **options)
    texts = ["M\r\nK V", "M\x01 K", "\uff2d K", "M\rK"]
    assert tok(texts, **options) == stock(texts, **options)


def test_unigram_with_longer_pieces_is_left_to_rust():
    backend = Tokenizer(models.Unigram([("[UNK]", 0), ("A", -3), ("C", -3), ("AC", -1)], 0))
    tok = DNATokenizerFast.from_tokenizer(wrap(backend))
    assert (tok.tokenize("ACA"), "not single letters" in tok.explain().kernel) == (["AC", "A"], True)


@needs_shared
def test_glm2_needs_no_code():
    tok = AutoTokenizer.from_pretrained(MORE / "glm2", tokenizer_type="dnatok")
    text = "<+>MALTKVEK<+>aatttaaggaan<->ML<mask>"
    with on_kernels(tok):
        assert tok.encode(text) == Tokenizer.from_file(str(MORE / "glm2/tokenizer.json")).encode(text).ids
    assert (tok.cls_token_id, tok.mask_token_id, tok.sep_token_id, len(tok)) == (0, 35, 36, 37)


NEXT_MODEL = """
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

class NextTokenizer(PreTrainedTokenizerFast):
    LETTERS = "?TGCA"

    def __init__(self, **kwargs):
        vocab = {letter: id for id, letter in enumerate(self.LETTERS)}
        kwargs = {key: value for key, value in kwargs.items() if not key.startswith("tokenizer_")}
        super().__init__(tokenizer_object=Tokenizer(models.BPE(vocab, [], unk_token="?")), **kwargs)
"""


def next_model(folder, code):
    (folder / "next_model.py").write_text(code)
    config = {"auto_map": {"AutoTokenizer": ["next_model.NextTokenizer", None]}, "pad_token": "?"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": "NextTokenizer"}))
    return folder


def test_a_class_that_only_adds_a_constructor_needs_no_entry(tmp_path):
    folder = next_model(tmp_path, NEXT_MODEL)
    with pytest.raises(ValueError, match="custom tokenizer NextTokenizer") as refusal:
        DNATokenizerFast.from_pretrained(folder)
    assert len(lines := str(refusal.value).splitlines()) == 3 and "trust_remote_code=True" in lines[1]
    tok = AutoTokenizer.from_pretrained(folder, tokenizer_type="dnatok", trust_remote_code=True)
    tok.save_pretrained(saved := tmp_path / "saved")
    shutil.move(folder / "next_model.py", tmp_path / "gone")
    for each in (tok, DNATokenizerFast.from_pretrained(saved)):
        with on_kernels(each):
            assert each(["GATN", "C"], padding=True)["input_ids"] == [[2, 4, 1, 0], [3, 0, 0, 0]]


def test_a_class_that_overrides_more_is_refused_even_if_trusted(tmp_path):
    folder = next_model(tmp_path, NEXT_MODEL + "\n    def decode(self, *args, **kwargs): return ''\n")
    with pytest.raises(ValueError, match="custom tokenizer NextTokenizer"):
        DNATokenizerFast.from_pretrained(folder, trust_remote_code=True)
