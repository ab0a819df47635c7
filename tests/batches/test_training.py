"""With real DataLoader workers, ranks and `Trainer`."""

import json
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import (
    BertConfig,
    BertForMaskedLM,
    BertForSequenceClassification,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
)

from hf_dnatok import DNACollator, Genome, GenomeWindows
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
    (path := tmp_path / "genome.fa").write_text(
        f">chr1\n{'GATTACAGGCTTAAC' * 200}{dna(600).lower()}\n>chr2\n{dna(500)}\n"
    )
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
    command = [
        sys.executable,
        Path(__file__).with_name("ranks.py"),
        folder_of("bpe"),
        folder_of("hyena"),
        tmp_path,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, timeout=300).stdout
    found = json.loads(output.splitlines()[-1])
    assert found["main"][0] != found["main"][1]
    assert found["fork"][0] != found["fork"][1]
    assert found["spawn"] == found["fork"]
    assert found["shared"] == [found["main"][0]] * 2
    assert found["seeded"][0] == found["seeded"][1]
    assert '"dispatch_batches": False' in found["iterable"][0]
    assert found["undispatched"] == [2, 2]
    assert found["evaluated"] == [[20 + 13 * row - (20 + 13 * row) // 32 for row in range(7)]] * 2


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


def packing_trainer(tok, rows, folder, attention="sdpa", **options):
    model = LlamaForCausalLM(LlamaConfig(**SMALL, vocab_size=len(tok)))
    model.config._attn_implementation_internal = attention  # the refusal comes before the model is run
    arguments = TrainingArguments(folder, max_steps=1, report_to="none", use_cpu=True, **options)
    return Trainer(model, arguments, DNACollator(tok, "causal", pack=True, max_length=32), rows)


class Iterable(torch.utils.data.IterableDataset):
    def __iter__(self):
        return (dna(100, seed) for seed in range(16))


@pytest.mark.parametrize("workers", [0, 1])
def test_packed_rows_are_refused_where_flash_attention_would_lose_their_boundaries(workers, load, tmp_path):
    tok, options = load("bpe"), {"dataloader_num_workers": workers}
    with pytest.raises(ValueError, match=r"flash_attention_2 reads.*dispatch_batches"):
        packing_trainer(tok, Iterable(), tmp_path, "flash_attention_2", **options).train()
    trainer = packing_trainer(tok, list(Iterable()), tmp_path, "flash_attention_2", **options)
    trainer.args._n_gpu = 2  # for which Trainer uses DataParallel
    with pytest.raises(ValueError, match=r"flash_attention_2 reads.*torchrun"):
        trainer.train()
    assert packing_trainer(tok, Iterable(), tmp_path, **options).train().training_loss > 0


def test_a_spawned_worker_learns_what_trainer_does(load, tmp_path, monkeypatch):
    trainer, copies = packing_trainer(load("bpe"), list(Iterable()), tmp_path, "flash_attention_2"), []
    trainer.args._n_gpu, collator = 2, trainer.data_collator

    def pickling():
        copies.append(pickle.loads(pickle.dumps(collator)))
        raise InterruptedError

    monkeypatch.setattr(trainer, "get_train_dataloader", pickling)
    with pytest.raises(InterruptedError):
        trainer.train()
    assert "cu_seq_lens_q" in collator(["ACGT"])
    with pytest.raises(ValueError, match="torchrun"):
        copies[0](["ACGT"])


def test_packed_rows_can_be_split_for_attention_that_reads_positions(load):
    tok = load("bpe")
    model = LlamaForCausalLM(LlamaConfig(**SMALL, vocab_size=len(tok), initializer_range=0.5))
    batch = DNACollator(tok, "causal", pack=True, max_length=32)(list(Iterable()))
    halves = [  # as DataParallel makes them
        {key: value.chunk(2)[half] if torch.is_tensor(value) else value for key, value in batch.items()}
        for half in range(2)
    ]
    torch.testing.assert_close(torch.cat([model(**half).logits for half in halves]), model(**batch).logits)


def test_packing_needs_a_torch_that_keeps_segments_apart(load, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(ValueError, match=r"torch 2\.6 or later"):
        DNACollator(load("bpe"), "causal", pack=True)(["ACGT"])


def test_weights_that_nothing_reads_get_a_warning(load, tmp_path):
    tok = load("bpe")
    model = LlamaForCausalLM(LlamaConfig(**SMALL, vocab_size=len(tok)))
    arguments = TrainingArguments(tmp_path, max_steps=1, report_to="none", use_cpu=True)
    inputs = model, arguments, DNACollator(tok, "causal", repeat_weight=0.1), list(Iterable())
    with pytest.warns(UserWarning, match="repeat_probability"):
        Trainer(*inputs).train()

    class Weighted(Trainer):
        def compute_loss(self, model, inputs, **options):
            return inputs.pop("loss_weight").mean() * model(**inputs).loss

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "repeat_weight")
        Weighted(*inputs).train()


def test_peaks_and_fetched_sequences_train_a_multi_label_model(load, genome, tmp_path):
    tok, starts = load("bpe"), range(0, 800, 100)
    marks = {"a": [0, 1] * 4, "b": [1, 1, 0, 0] * 2}
    peaks = {"chrom": ["chr1"] * 8, "start": starts, "end": [start + 20 for start in starts], **marks}
    fetched = Genome(genome).fetch("chr1", peaks["start"], peaks["end"])
    for rows in (
        GenomeWindows(genome, 64, regions=peaks, center=True, label=["a", "b"]),
        list(zip(fetched, np.transpose([*marks.values()]), strict=True)),
    ):
        model = BertForSequenceClassification(BertConfig(**SMALL, vocab_size=len(tok), num_labels=2))
        arguments = TrainingArguments(tmp_path, max_steps=2, report_to="none", use_cpu=True)
        assert Trainer(model, arguments, DNACollator(tok), rows).train().training_loss > 0
        assert model.config.problem_type == "multi_label_classification"


@pytest.mark.parametrize("name", ["bpe", "bpe-prefix", "kmers", "hyena", "bytes", "blocks", "byte-level"])
def test_generating_from_a_prompt(name, load):
    tok = load(name, raw_sequence=True, molecule="dna" if name == "byte-level" else None)
    model, prompts = LlamaForCausalLM(LlamaConfig(**SMALL, vocab_size=len(tok))), []
    model.register_forward_pre_hook(
        lambda _, a, k: prompts.append(k["input_ids"][0].tolist()), with_kwargs=True
    )
    new = runpy.run_path(str(ROOT / "examples" / "generate.py"))["continued"](
        model, tok, "ggcttaACCGTATG", 40
    )
    assert (len(new), set(new) <= set("ACGT")) == (40, True)
    assert prompts[0] == tok.encode("GGCTTAACCGTATG", trim_to_kmers="left")[: len(prompts[0])]
    assert prompts[0][-1] in tok.base_token_ids()
    assert tok.decode_sequence(prompts[0]).endswith("CTTAACCGTATG")


def test_a_loaders_workers_share_the_cpus(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(7), raising=False)
    options = {"collate_fn": lambda _: thread_count(), "multiprocessing_context": "fork"}
    assert (thread_count(), *DataLoader(range(2), num_workers=2, **options)) == (7, 3, 3)


def test_pretraining_lowers_the_loss_and_resumes(folder_of, genome, tmp_path, monkeypatch):
    seen, fetch = [], GenomeWindows.__getitems__

    def watched(windows, indices):
        seen.extend([indices] * (len(windows) == 640))
        return fetch(windows, indices)

    monkeypatch.setattr(GenomeWindows, "__getitems__", watched)
    options = (
        "--window 90 --max-length 32 --samples 640 --batch-size 16 --layers 1 --width 32 --learning-rate 0.01"
    )
    arguments = (
        "pretrain",
        folder_of("bpe"),
        genome,
        tmp_path / "out",
        *options.split(),
        "--held-out",
        "chr2",
    )
    trainer = example(*arguments)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    loss = [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry][-1]
    assert [trainer.evaluate()["eval_loss"] for _ in range(2)] == [loss] * 2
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
