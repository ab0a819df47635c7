"""Edits take effect, calls leave no trace, and a tokenizer can be shared and checked."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import AddedToken, Regex, models, normalizers, pre_tokenizers, processors, trainers

from hf_dnatok import MismatchError
from hf_dnatok.core.encoder import LIVE_MODEL
from hf_dnatok.runtime import threads
from tests.checkpoints import SPECIAL, dna, from_merges, trained_merges
from tests.equivalence import on_kernels, outcome, rust_form

BATCH = [dna(80) + "acgt<new> NN", "GATTACA"]
EDITS = {
    "new token": lambda tok: tok.add_tokens(["<new>"]),
    "token already in the vocabulary": lambda tok: tok.add_tokens(["TA"]),
    "pad token": lambda tok: tok.add_special_tokens({"pad_token": "<new>"}),
    "assigned pad token": lambda tok: setattr(tok, "pad_token", "[SEP]"),
    "normalizer": lambda tok: setattr(tok.backend_tokenizer, "normalizer", normalizers.Replace("a", "A")),
    "pre-tokenizer": lambda tok: setattr(
        tok._tokenizer, "pre_tokenizer", pre_tokenizers.Split("A", "isolated")
    ),
    "template": lambda tok: setattr(
        tok._tokenizer, "post_processor", processors.BertProcessing(("[PAD]", 3), ("[MASK]", 4))
    ),
    "model": lambda tok: setattr(
        tok.backend_tokenizer, "model", from_merges(trained_merges()[::-1]).backend_tokenizer.model
    ),
    "backend": lambda tok: setattr(tok, "_tokenizer", from_merges([("G", "A")]).backend_tokenizer),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edits_take_effect_on_the_next_call(edit, load):
    tok = load("bpe")
    before = tok(BATCH, padding=True)
    EDITS[edit](tok)
    with on_kernels(tok):
        after = tok(BATCH, padding=True)
    assert after == rust_form(tok)(BATCH, padding=True)
    assert after != before


def test_edits_through_references_taken_earlier(load):
    tok = load("bpe")
    backend = tok._tokenizer
    tok("a")
    backend.normalizer = normalizers.Replace(Regex("[a]"), "A")
    assert tok("a") == tok("A")
    del backend
    normalizer = tok.backend_tokenizer.normalizer = normalizers.Strip()
    assert tok(" A") == tok("A")
    tok.backend_tokenizer.pre_tokenizer = None
    tok("A")
    normalizer.left = False
    assert tok(" A") != tok("A")


def test_edits_through_a_copy_that_is_gone(load):
    tok = load("bpe")
    twin = copy.copy(tok)
    tok(BATCH)
    twin.add_tokens(["<new>"])
    del twin
    assert tok.encode("<new>") == [1, len(tok) - 1, 2]
    model = copy.copy(tok).backend_tokenizer.model
    assert tok.encode("xx") == [1, 0, 0, 2]
    model.fuse_unk = True
    assert tok.encode("xx") == [1, 0, 2]


def fewer_merges(backend):
    backend.model = models.BPE(backend.get_vocab(False), list(trained_merges()[:-60]), unk_token="[UNK]")


def retrain(backend):
    trainer = trainers.BpeTrainer(
        vocab_size=backend.get_vocab_size(), special_tokens=SPECIAL, show_progress=False
    )
    backend.train_from_iterator([dna(200, seed) for seed in range(100, 200)], trainer)


def reflag(backend):
    backend.add_tokens([AddedToken("[MASK]", single_word=True, special=True, normalized=False)])


@pytest.mark.parametrize("attribute", ["backend_tokenizer", "_tokenizer"])
@pytest.mark.parametrize(
    "edit", [fewer_merges, retrain, reflag, lambda b: setattr(b.model, "fuse_unk", True)]
)
def test_edits_that_keep_the_size_through_a_backend_fetched_earlier(edit, attribute, load):
    tok, text = load("bpe"), dna(3000) + "[MASK]xx"
    backend = getattr(tok, attribute)
    size, before = len(tok), tok(text)
    edit(backend)
    del backend
    assert tok(text) == rust_form(tok)(text) != before
    assert len(tok) == size


def test_edits_through_stages_fetched_earlier(load):
    tok = load("bpe-prefix")
    model = tok._tokenizer.model
    tok("A")
    normalizer = tok._tokenizer.normalizer = normalizers.Replace(Regex("^"), "_")  # its equal
    before = tok.encode("xx")
    model.fuse_unk = True
    assert tok.encode("xx") == before[:-2] + before[-1:]
    normalizer.content = "N"
    assert tok.tokenize("x")[0] == "N"


@pytest.mark.parametrize(
    "edit", [fewer_merges, retrain, reflag, lambda b: setattr(b.model, "fuse_unk", True)]
)
def test_a_short_call_on_a_fetched_backend_uses_its_model_and_not_the_tables(edit, load, monkeypatch):
    tok, text = load("bpe"), dna(1000) + "A[MASK]xx"
    backend, before = tok.backend_tokenizer, tok.encode(text)
    monkeypatch.delenv("HF_DNATOK_WAIT")
    monkeypatch.setattr("hf_dnatok.hf.backend._SERIALIZED_PER_ENCODED", 1)
    edit(backend)
    for _ in range(2):
        assert tok.encode(text) == backend.encode(text).ids != before
    assert tok(text, truncation=True, max_length=5) == rust_form(tok)(text, truncation=True, max_length=5)
    assert tok._backend.tally.rust_rows[LIVE_MODEL] >= 2
    assert backend.truncation is None


def test_only_a_fetch_makes_calls_look_for_edits(load, tmp_path):
    for tok in (load("bpe"), load("kmers", validate=True)):
        tok.add_tokens(["<new>"])
        tok.add_special_tokens({"pad_token": "<other>"})
        tok.eos_token, tok.add_eos_token = tok.pad_token, False
        tok.save_pretrained(tmp_path)
        tok.save_vocabulary(str(tmp_path))
        tok(["AC", "GT"], is_split_into_words=True)
        tok.batch_decode(tok(BATCH)["input_ids"], clean_up_tokenization_spaces=True)
        tok.convert_tokens_to_string(tok.convert_ids_to_tokens([1, 2]))
        assert all(
            [repr(tok), len(tok), tok.vocab, tok.get_added_vocab(), tok.num_special_tokens_to_add() + 1]
        )
        assert not copy.copy(tok).explain().notes
        assert tok.backend_tokenizer
        assert "fetched" in tok.explain().notes[0]
        assert not type(tok).from_tokenizer(tok).explain().notes


def test_add_eos_token(load):
    tok = load("blocks")
    assert tok.encode("AAAA") == [1, 6]
    tok.add_eos_token = True
    assert tok.encode("AAAA") == [1, 6, 2]


def test_a_backend_with_python_parts_still_works(load):
    class Halves:
        def pre_tokenize(self, text):
            text.split(lambda _, piece: [piece[:2], piece[2:]])

    tok = load("bpe")
    tok.backend_tokenizer.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(Halves())
    assert tok("ACGT")["input_ids"] == tok.backend_tokenizer.encode("ACGT").ids
    assert "cannot be serialized" in tok.explain().kernel


def test_calls_change_nothing_that_is_pickled(load):
    tok = load("bpe", model_max_length=5)
    before = pickle.dumps(tok)
    tok(BATCH)
    tok(BATCH, truncation=True, max_length=4, padding=True)
    tok(BATCH, truncation=True, max_length=4, padding=True, split_special_tokens=True)
    assert pickle.dumps(tok) == before
    for twin in (pickle.loads(before), copy.deepcopy(tok), copy.copy(tok)):
        with on_kernels(twin):
            assert twin(BATCH) == tok(BATCH)


def test_fingerprint(load, folder_of):
    fingerprint = pytest.importorskip("datasets.fingerprint")
    tok = load("kmers")
    before = fingerprint.Hasher.hash(tok)
    tok(BATCH, truncation=True, max_length=4)
    script = (
        "import sys, datasets, hf_dnatok as h\n"
        "tok = h.DNATokenizerFast.from_pretrained(sys.argv[1], gpu_threshold=0)\n"
        "print(datasets.fingerprint.Hasher.hash(tok))"
    )
    elsewhere = subprocess.run(
        [sys.executable, "-c", script, folder_of("kmers")], capture_output=True, text=True, check=True
    )
    assert fingerprint.Hasher.hash(tok) == before == elsewhere.stdout.strip()
    assert fingerprint.Hasher.hash(load("kmers", uppercase=True)) != before


def test_eight_threads_with_different_arguments(load):
    tok = load("bpe")
    batch = [dna(60_000, seed) for seed in range(5)] + ["é"]
    calls = [
        {
            "truncation": i > 1,
            "max_length": 10 + i,
            "padding": "max_length",
            "split_special_tokens": i % 4 == 3,
        }
        for i in range(8)
    ]
    expected = [outcome(rust_form(tok), batch, **kwargs) for kwargs in calls]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda kwargs: outcome(tok, batch, **kwargs), calls * 4)) == expected * 4
    assert tok.explain().kernel_rows


def test_fork_after_use(load, device):
    tok = load("bpe", device=device)
    batch = [dna(300_000)] * 2
    expected = tok(batch, return_tensors="pt")["input_ids"].cpu().numpy()

    def child():
        found = tok(batch, return_tensors="pt")["input_ids"]
        assert not found.is_cuda
        assert (found.numpy() == expected).all()
        assert tok.encode("é") == [1, 0, 2]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def test_thread_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 4, 5}, raising=False)
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    assert threads.thread_count() == 3
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "False")
    assert threads.thread_count() == 1


def damage(tok):
    tok._backend.encoder().routes.program.automaton.outputs[:] ^= 1


def test_wrong_tables_are_caught_on_first_use(load):
    tok = load("bpe")
    damage(tok)
    with pytest.warns(RuntimeWarning, match="failed their check"):
        assert tok(BATCH) == rust_form(tok)(BATCH)
    assert (tok.explain().kernel_rows, tok.explain().rust_rows) == (0, 2)


@pytest.mark.parametrize(("share", "row"), [(True, 0), (0.01, 99)])
def test_validate_names_the_row_and_position(share, row, load):
    tok = load("bpe", validate=share)
    with on_kernels(tok):
        tok([dna(5000)] * 100, truncation=True, max_length=9)
    damage(tok)
    with pytest.raises(MismatchError, match=f"row {row}, position 1"):
        tok(["GATTACA"] * 100)


def test_explain(load):
    tok = load("bpe")
    tok(["AC", "é", "GT"])
    tok(["AC"], is_split_into_words=True)
    lines = str(tok.explain()).splitlines()
    assert lines[0] == "engine: cpu"
    assert lines[1].startswith("kernel: BPE automaton")
    assert lines[2:4] == ["rows on the kernels: 2", "rows in Rust: 2"]
    assert lines[-1] == "  1: is_split_into_words"
