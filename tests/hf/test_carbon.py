"""Calls on Carbon's tokenizer, which takes text, and DNA between tags."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer, Qwen2TokenizerFast
from typer.testing import CliRunner

from hf_dnatok import DNATokenizerFast, MismatchError, tokenize_dataset
from hf_dnatok.hf.calls import text_encoder
from hf_dnatok_cli import app
from tests.carbon import SETTINGS, HybridDNATokenizer, hard_texts, plain_texts
from tests.checkpoints import dna
from tests.equivalence import on_kernels, outcome, rows_of
from tests.shared import SHARED, needs_shared

ROWS = ["<sp><dna>GATTACAggc</dna> é The gene's", "<dna> ACGTNACGTAC\n", "AC</dna>CCCCCC<|endoftext|>", ""]
MASK = {"return_token_mask": True}
EVERYTHING = MASK | {f"return_{key}": True for key in ("offsets_mapping", "base_to_token", "soft_mask")}


@pytest.fixture(scope="module", params=SETTINGS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def tok(name, load):
    return load(name)


@pytest.fixture(scope="module")
def own(name, folder_of):
    return HybridDNATokenizer(folder_of(name))


def each(own, rows, **options):
    found = [own(row, **options) for row in rows]
    return {key: [row[key] for row in found] for key in found[0]}


@needs_shared
def test_recorded_calls(name, tmp_path):
    shutil.copytree(
        SHARED / "more-models" / name, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    tmp_path.chmod(0o700)
    shutil.copy(SHARED / "more-models/qwen3/tokenizer.json", tmp_path)
    tok = AutoTokenizer.from_pretrained(tmp_path, tokenizer_type="dnatok", validate=True)
    for line in map(json.loads, (tmp_path / "expected.jsonl").read_text().splitlines()):
        assert dict(tok(line["text"], **line["kwargs"])) == line["output"], line["text"]
    assert tok.explain().kernel_rows > 150
    assert tok.explain().kernel == "6-mer lookup for DNA, and byte-level merge kernel for text"
    assert (len(tok), tok.vocab_size, tok.pad_token_id) == (*[151_669 + tok.dna_vocab_size] * 2, 151_643)
    assert tok.convert_ids_to_tokens([91_443, tok.convert_tokens_to_ids("CCCCCC")]) == ["CCCCCC"] * 2
    assert tok.convert_tokens_to_ids("CCCCCC") == 154_402


@settings(max_examples=150)
@given(st.lists(plain_texts, min_size=1, max_size=4), st.sampled_from([None, False, True]))
def test_the_ids_and_masks_of_the_class(tok, own, rows, auto):
    with on_kernels(tok):
        assert dict(tok(rows, auto_dna_tags=auto, **MASK)) == each(own, rows, auto_dna_tags=auto)


@settings(max_examples=150)
@given(st.lists(hard_texts, min_size=1, max_size=4), st.booleans())
def test_rows_that_the_kernels_leave_to_the_reference(tok, own, rows, auto):
    batch = tok(rows, auto_dna_tags=auto, return_offsets_mapping=True, **MASK)
    assert batch.pop("offset_mapping") == [encoding.offsets for encoding in batch.encodings]
    assert dict(batch) == each(own, rows, auto_dna_tags=auto)
    assert [encoding.ids for encoding in batch.encodings] == batch["input_ids"]


def test_many_rows_with_short_text(tok, own):
    before = ["<sp>", "<sq>", "", "é", "e\u0301", *(f"<s{n}>" for n in range(400))]
    rows = [f"{before[n % 5 if n % 3 else n // 3]}<dna>{dna(n % 20, n)}</dna>The" for n in range(1200)]
    counted, batch = tok.explain().rust_rows, tok(rows, return_offsets_mapping=True, **MASK)
    assert tok.explain().rust_rows - counted == sum("\u0301" in row for row in rows)
    assert batch.pop("offset_mapping") == [encoding.offsets for encoding in batch.encodings]
    assert dict(batch) == each(own, rows)


@pytest.mark.parametrize("sizes", [(24, 6, 1, 16), (15360, 60, 3, 8192)])
def test_long_rows(tok, own, sizes, chunking):
    chunking(*sizes)
    bases = dna(40_001)
    rows = [
        f"<dna>{bases}",
        f"{bases[:700]}RY{bases.lower()}",
        "a<dna>AN</dna>" * 300,
        f"x<dna>N{bases}</dna>",
    ]
    with on_kernels(tok):
        assert rows_of(tok.encode_flat(rows)) == each(own, rows)["input_ids"]


@settings(max_examples=100)
@given(
    rows=st.lists(hard_texts, min_size=2, max_size=2),
    pair=st.booleans(),
    options=st.fixed_dictionaries(
        {"auto_dna_tags": st.booleans(), "max_length": st.integers(4, 12), "truncation": st.just(True)},
        optional={
            "padding": st.sampled_from([True, "max_length"]),
            "padding_side": st.just("left"),
            "return_overflowing_tokens": st.just(True),
            "return_token_type_ids": st.just(True),
            "return_offsets_mapping": st.just(True),
            "return_token_mask": st.just(True),
        },
    ),
)
def test_the_reference_answers_alike_until_the_kernels_are_ready(name, tok, load, rows, pair, options):
    early, texts = load(name), [rows[:1], rows[1:]] if pair else [rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_DNATOK_WAIT")
        found = outcome(early, *texts, **options)
    assert found == outcome(tok, *texts, **options)
    assert early._backend.tally.kernel_rows == 0


def test_by_hand(load):
    tok = load("carbon")
    with on_kernels(tok):
        batch = tok(["é<dna> ACGTACgN\n</dna>", "<dna>CT"], padding=True, return_tensors="np", **EVERYTHING)
    assert tok.convert_ids_to_tokens(batch["input_ids"][0])[2:] == ["<dna>", "ACGTAC", "<oov>", "</dna>"]
    assert batch.tokens(1)[:3] == ["<dna>", "CTAAAA", "<|endoftext|>"]
    assert batch["token_mask"].tolist() == [[-1, -1, 0, 6, 0, 0], [0, 2, -2, -2, -2, -2]]
    assert batch["offset_mapping"][0].tolist() == [[0, 1], [0, 1], [1, 6], [7, 13], [13, 15], [16, 22]]
    assert batch["base_to_token"][0].tolist() == [1, *[2] * 5, -1, *[3] * 6, 4, 4, -1, *[5] * 6]
    assert batch["soft_mask"][0].tolist() == [0, 0, 0, 0, 0.5, 0]
    assert batch.char_to_token(0, 8) == 3
    assert tok.encode("CT", auto_dna_tags=True, **MASK) == (tok.encode("<dna>CT</dna>"), [0, 2, 0])
    assert tok("CT", auto_dna_tags=True, **EVERYTHING)["offset_mapping"] == [(0, 0), (0, 2), (2, 2)]
    assert tok.tokenize("<dna>CCCCCC") == tok("<dna>" + "C" * 99, truncation=True, max_length=2).tokens()
    assert tok.tokenize("<dna>CCCCCC") == ["<dna>", "CCCCCC"]


def test_pad_pads_the_mask(tok):
    for side in ("left", "right"):
        padded = tok.pad(tok(ROWS[:3], **MASK), padding_side=side, return_tensors="np")
        assert outcome(dict, padded) == outcome(
            tok, ROWS[:3], padding=True, padding_side=side, return_tensors="np", **MASK
        )


def test_a_flip_and_a_trim_act_on_the_dna_alone(load):
    tok, text = load("carbon"), "gene<dna>AACCGGTg</dna>cat<dna>AAC</dna>"
    with on_kernels(tok):
        batch = tok(text, reverse_complement=True, return_base_to_token=True)
    assert batch["input_ids"] == tok.encode("gene<dna>cACCGGTT</dna>cat<dna>GTT</dna>")
    tokens = [batch.tokens()[index] for index in batch["base_to_token"][9:18]]
    assert tokens == [*["TTAAAA"] * 2, *["CACCGG"] * 6, "</dna>"]
    trimmed = tok(text, trim_to_kmers="left", return_offsets_mapping=True)
    assert trimmed["input_ids"] == tok.encode("gene<dna>CCGGTg</dna>cat<dna></dna>")
    assert (11, 17) in trimmed["offset_mapping"]
    with pytest.raises(ValueError, match="has no DNA to flip"):
        tok("GATTACA", reverse_complement=True)


@pytest.mark.parametrize("times", [1, 40])
def test_decoding(name, tok, times):
    ids = tok(["<think>é<dna>CCCCCCNNNNNNCT</dna>\nCCCCCC\nCNN<|endoftext|>" * times], auto_dna_tags=False)[
        "input_ids"
    ]
    bases = "CCCCCC<oov>CTAAAA" if name == "carbon" else "CCCCCC<oov><oov>CT"
    assert tok.batch_decode(ids) == [f"<think>é<dna>{bases}</dna>\nCCCCCC\nCNN<|endoftext|>" * times]
    assert tok.decode(ids[0], skip_special_tokens=True) == f"<think>é{bases}\nCCCCCC\nCNN" * times
    assert tok.dna_token_to_id["C" * tok.k] in ids[0]


def test_decode_sequence_drops_the_filling(name, tok):
    batch = tok(
        ["<sp><dna>GATTACAC</dna>The<dna>CA", "<dna>NNNNNNGT"], padding=True, return_tensors="pt", **MASK
    )
    expected = ["GATTACACCA", "N" * (6 // tok.k) + "GT"]
    assert tok.decode_sequence(batch["input_ids"], token_mask=batch["token_mask"]) == expected
    assert tok.decode_sequence(batch["input_ids"][0], token_mask=batch["token_mask"][0]) == expected[0]
    assert tok.decode_sequence(tok.encode("<dna>GATTACAAAAAT</dna>")) == "GATTACAAAAAT"
    if name == "carbon-x":
        assert tok.decode_sequence(batch["input_ids"]) == expected
    else:
        with pytest.raises(ValueError, match=r"row 0 ends with ACAAAA.*token_mask=6"):
            tok.decode_sequence(batch["input_ids"])
        assert tok.decode_sequence(tok.encode("<dna>ACAAAA"), token_mask=6) == "ACAAAA"
    assert tok.convert_ids_to_tokens(tok.base_token_ids()) == tok.kmers


def test_chat_templates(tok, own):
    chat = [{"role": "user", "content": "GATTACAGG"}, {"role": "assistant", "content": "<dna>ACGTACG</dna>"}]
    text = tok.apply_chat_template(chat, tokenize=False)
    for auto in (False, True):
        options = {"return_dict": True, "return_assistant_tokens_mask": True, "auto_dna_tags": auto}
        with on_kernels(tok):
            batch = tok.apply_chat_template(chat, **options)
        assert batch["input_ids"] == own(text, auto)["input_ids"]
        answer = np.array(batch["input_ids"])[np.array(batch["assistant_masks"]) == 1]
        assert answer.tolist() == tok.encode("<dna>ACGTACG</dna><|im_end|>\n")


def test_it_is_saved_copied_and_converted(tok, own, tmp_path):
    tok = copy.deepcopy(tok)
    tok.auto_dna_tags = auto = not tok.auto_dna_tags
    tok.save_pretrained(tmp_path)
    rows = [*ROWS, "GATTACA"]
    for other in (
        DNATokenizerFast.from_pretrained(tmp_path),
        AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True),
        pickle.loads(pickle.dumps(tok)),
        DNATokenizerFast.from_tokenizer(tok),
    ):
        with on_kernels(other):
            assert dict(other(rows, **MASK)) == each(own, rows, auto_dna_tags=auto)
        assert (other.chat_template, other.dna_id_to_token) == (tok.chat_template, tok.dna_id_to_token)
    assert dict(DNATokenizerFast.from_tokenizer(own)(rows, **MASK)) == each(own, rows)
    with pytest.raises(Exception, match="for hf_dnatok alone"):  # which would give the DNA the ids of text
        AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=False)
    with pytest.raises(ValueError, match="k is built into this tokenizer"):
        DNATokenizerFast.from_pretrained(tmp_path, k=5)


def test_a_folder_as_the_class_saves_it(name, tok, own, folder_of, tmp_path):
    base = Qwen2TokenizerFast(tokenizer_file=f"{folder_of(name)}/tokenizer.json", unk_token=None)
    base.backend_tokenizer.__setstate__(own._base_tokenizer.backend_tokenizer.__getstate__())
    base.save_pretrained(tmp_path)
    config = [
        json.loads(Path(folder, "tokenizer_config.json").read_text())
        for folder in (tmp_path, folder_of(name))
    ]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config[0] | config[1]))
    (tmp_path / "added_tokens.json").write_text(json.dumps(own._base_tokenizer.get_added_vocab()))
    shutil.copy(Path(folder_of(name), "dna_config.json"), tmp_path)
    loaded = DNATokenizerFast.from_pretrained(tmp_path)
    with on_kernels(loaded):
        assert dict(loaded(ROWS, **MASK)) == each(own, ROWS)
    assert (loaded.added_tokens_decoder, len(loaded)) == (tok.added_tokens_decoder, len(tok))


def test_later_tokens_get_ids_but_do_not_change_those_of_a_text(name, load, own):
    tok = load(name)
    size = len(tok)
    assert (tok.add_tokens(["<sp>", "think", "The"]), tok.convert_tokens_to_ids("<sp>")) == (2, size)
    tok.pad_token = "<|im_end|>"
    rows = [*ROWS, "Then<think>"]
    with on_kernels(tok):
        assert dict(tok(rows, **MASK)) == each(own, rows)
    assert tok.backend_tokenizer.id_to_token(size) == "<sp>"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_DNATOK_WAIT")
        assert dict(tok(rows[-1], **MASK)) == own(rows[-1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tail": "char"}, "with tail 'pad_a' or 'pad_n', and not 'char'"),
        ({"k": 12}, "with k from 1 to 8"),
        ({"dna_start_id": 7}, "dna_start_id"),
        ({"dna_vocab_size": 7}, "dna_vocab_size"),
        ({"dna_special_tokens": ["<rna>"]}, "dna_special_tokens"),
        ({"strand": True}, "the setting 'strand'"),
    ],
)
def test_settings_that_are_not_reproduced_are_refused(settings, message, folder_of, tmp_path):
    shutil.copytree(folder_of("carbon"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "bio_config.json").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match=message):
        DNATokenizerFast.from_pretrained(tmp_path)


@pytest.mark.parametrize("settings", [{"k": 1}, {"k": 4, "tail": "pad_a"}], ids=str)
def test_other_settings(settings, load, folder_of):
    tok, own = load("carbon-x", **settings), HybridDNATokenizer(folder_of("carbon-x"), **settings)
    rows = [*ROWS, "ATG GCC TTA GGA TT AC C"]
    assert dict(tok(rows, **MASK)) == each(own, rows)


def test_calls_that_cannot_follow_the_rule_are_refused(tok, load):
    with pytest.raises(ValueError, match="own way of cutting text is not available"):
        tok(["<dna>", "ACGT"], is_split_into_words=True)
    with pytest.raises(ValueError, match="cannot be trained"):
        tok.train_new_from_iterator(ROWS, 400)
    with pytest.raises(ValueError, match="k is built into"):
        tok.k = 5
    with pytest.raises(ValueError, match="such as Carbon's"):
        load("bpe")("ACGT", **MASK)


def test_validate_and_check_see_a_wrong_mask(name, load, folder_of):
    assert "the class's rule in plain Python" in CliRunner().invoke(app, ["check", folder_of(name)]).stdout
    tok = load(name, validate=True)
    tok(ROWS, **MASK)
    text_encoder(tok).routes.program.dna_ids.marked[:] += 1 << 24
    with pytest.raises(MismatchError):
        tok(ROWS, **MASK)


def test_datasets(tok, own):
    dataset = pytest.importorskip("datasets").Dataset.from_dict({"text": ROWS})
    with on_kernels(tok):
        assert tokenize_dataset(dataset, tok, **MASK).remove_columns("text").to_dict() == each(own, ROWS)
