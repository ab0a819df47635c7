"""With real DataLoader workers, ranks and `Trainer`."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import (
    BertConfig,
    BertForMaskedLM,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
)

from hf_dnatok import DNACollator, GenomeWindows
from hf_dnatok.runtime.threads import thread_count
from tests.batches import rules
from tests.checkpoints import dna

ROOT = Path(__file__).parents[2]
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 32}
pytestmark = pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes)")


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def genome(tmp_path):
    (path := tmp_path / "genome.fa").write_text(f">chr1\n{'GATTACAGGCTTAAC' * 200}{dna(600).lower()}\n")
    return path


def example(name, *arguments):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](list(map(str, arguments)))


def test_draws_follow_torchs_seed_and_the_rank(load, monkeypatch):
    collator, rows = DNACollator(load("bpe"), "mlm", reverse_complement=0.5), [dna(300)] * 30

    def drawn(seed):
        torch.manual_seed(seed)
        return [str(collator(rows)["labels"].tolist()) for _ in range(2)]

    first = drawn(1)
    assert drawn(1) == first
    monkeypatch.setenv("RANK", "1")
    assert len({*first, *drawn(1), *drawn(2)}) == 6
    state = torch.get_rng_state()
    DNACollator(load("bpe"), "causal")(rows)
    assert torch.equal(torch.get_rng_state(), state)


def test_workers_under_fork_and_spawn(load, genome):
    tok, windows = load("bpe"), GenomeWindows(genome, 600, samples=8)
    collator = DNACollator(tok, "mlm", reverse_complement=0.5)
    collator([dna(500_000)])  # so that threads exist at the fork

    def epochs(method, persistent=True):
        torch.manual_seed(0)
        options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": persistent}
        loader = DataLoader(windows, batch_sampler=[range(8)] * 4, collate_fn=collator, **options)
        return [batch for _ in range(2) for batch in loader]

    forked, spawned = epochs("fork"), epochs("spawn")
    assert [batch["input_ids"].tolist() for batch in forked] == [
        batch["input_ids"].tolist() for batch in spawned
    ]
    for batches in (forked, epochs("fork", persistent=False)):
        assert len({str((batch["labels"] != -100).nonzero().tolist()) for batch in batches}) == 8
    for batch in spawned:
        for window, text in zip(windows, tok.decode_sequence(rules.unmasked(batch)), strict=True):
            assert text in (window.sequence.upper(), rules.flipped(window.sequence.upper()))


@pytest.mark.skipif(sys.platform != "linux", reason="it names the loopback interface")
def test_two_ranks(folder_of, tmp_path):
    command = [sys.executable, Path(__file__).with_name("ranks.py"), folder_of("bpe"), tmp_path / "store"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, timeout=300).stdout
    found = json.loads(output.splitlines()[-1])
    assert found["main"][0] != found["main"][1]
    assert found["fork"][0] != found["fork"][1]
    assert found["spawn"] == found["fork"]
    assert found["shared"] == [found["main"][0]] * 2


def test_trainer_with_windows_and_with_a_removed_column(load, genome, tmp_path):
    tok = load("bpe")
    model = BertForMaskedLM(BertConfig(**SMALL, vocab_size=len(tok)))
    collator = DNACollator(tok, task="mlm", max_length=32, reverse_complement=0.5)

    def train(rows, **options):
        arguments = TrainingArguments(tmp_path, max_steps=2, report_to="none", use_cpu=True, **options)
        return Trainer(model, arguments, collator, rows).train().training_loss

    assert train(GenomeWindows(genome, 100, samples=10**4), dataloader_num_workers=1) > 0
    rows = [{"sequence": dna(100, seed)} for seed in range(16)]
    with pytest.raises(ValueError, match="set remove_unused_columns=False"):
        train(rows)
    assert train(rows, remove_unused_columns=False) > 0


def test_trainer_with_packed_rows(load, genome, tmp_path):
    tok = load("bpe")
    model = LlamaForCausalLM(LlamaConfig(**SMALL, vocab_size=len(tok)))
    arguments = TrainingArguments(
        tmp_path, max_steps=30, learning_rate=0.02, logging_steps=5, report_to="none"
    )
    collator = DNACollator(tok, "causal", pack=True, max_length=64)
    trainer = Trainer(model, arguments, collator, GenomeWindows(genome, 100, samples=240))
    trainer.train()
    assert trainer.state.log_history[-2]["loss"] < 0.6 * trainer.state.log_history[0]["loss"]


def test_a_loaders_workers_share_the_cpus(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(7), raising=False)
    options = {"collate_fn": lambda _: thread_count(), "multiprocessing_context": "fork"}
    assert (thread_count(), *DataLoader(range(2), num_workers=2, **options)) == (7, 3, 3)


def test_pretraining_lowers_the_loss_and_resumes(folder_of, genome, tmp_path, monkeypatch):
    seen, fetch = [], GenomeWindows.__getitems__
    monkeypatch.setattr(GenomeWindows, "__getitems__", lambda self, at: seen.append(at) or fetch(self, at))
    options = (
        "--window 90 --max-length 32 --samples 640 --batch-size 16 --layers 1 --width 32 --learning-rate 0.01"
    )
    arguments = ("pretrain", folder_of("bpe"), genome, tmp_path / "out", *options.split())
    losses = [entry["loss"] for entry in example(*arguments).state.log_history if "loss" in entry]
    assert sum(losses[-3:]) < 0.7 * sum(losses[:3])

    whole, seen[:] = list(seen), []
    shutil.rmtree(tmp_path / "out" / "checkpoint-40")
    resumed = example(*arguments).state
    assert (resumed.global_step, seen) == (40, whole[30:])
    assert max(entry["loss"] for entry in resumed.log_history[-5:] if "loss" in entry) < 0.8 * losses[0]


def test_fine_tuning_from_a_csv(load, tmp_path):
    tok = load("bpe")
    tok.save_pretrained(tmp_path / "model")
    BertForMaskedLM(BertConfig(**SMALL, vocab_size=len(tok))).save_pretrained(tmp_path / "model")
    kinds = {"at-rich": "AATTaattCG", "gc-rich": "CCGGccggAT"}
    for name, seeds in (("train", range(64)), ("test", range(64, 84))):
        lines = [
            f"{dna(60 + seed, seed, letters)},{kind}\r\n" for seed in seeds for kind, letters in kinds.items()
        ]
        (tmp_path / name).write_text("sequence,label\r\n" + "".join(lines), "utf-8-sig")
    paths = (tmp_path / name for name in ("model", "train", "test", "out"))
    assert example("finetune", *paths, "--learning-rate", 0.005, "--epochs", 5)["eval_accuracy"] > 0.9
    assert BertConfig.from_pretrained(tmp_path / "out").id2label == dict(enumerate(kinds))
