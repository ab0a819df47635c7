"""From shards to batches: every row once, on any ranks and workers, and from where it stopped."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import DNACollator, DNATokenizerFast, load_shards
from hf_dnatok.corpus import Job, Options, encode_corpus
from hf_dnatok.corpus.shard_order import ShuffledRows
from tests.corpus.helpers import fasta, genome
from tests.files.helpers import tiny

ROWS = 101


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    """Shards of several row groups, with a row for each record."""
    path = fasta(tmp_path_factory.mktemp("loader") / "a.fa", genome(ROWS, 40))
    with tiny(1000, bases=200, records=99):
        encode_corpus(
            Job(models["bpe"], [path], Options(shard_size=1024, soft_mask=True)), path.parent / "out"
        )
    return path.parent / "out"


def names(batch):
    return batch["name"]


def named(folder, batch_size=4, **options):
    return load_shards(folder, names, batch_size, columns=["name"], **options)


@given(st.integers(1, 120), st.integers(1, 7), st.integers(1, 3), st.integers(1, 30), st.integers(0, 2))
def test_each_row_comes_once_and_all_ranks_take_as_many_steps(folder, size, world_size, workers, mix, epoch):
    options = {"world_size": world_size, "num_workers": workers, "mix": mix}
    with mock.patch("warnings.warn"):  # of more workers than cores, though none is started
        loaders = [named(folder, size, rank=rank, **options) for rank in range(world_size)]
    assert len({len(loader) for loader in loaders}) == 1
    batches = [one.dataset.__getitems__((epoch, step))["name"] for one in loaders for step in range(len(one))]
    assert sorted(name for batch in batches for name in batch) == sorted(genome(ROWS, 0))
    lengths = set(map(len, batches))
    assert min(lengths) >= max(max(lengths) - 1, 1) and max(lengths) <= max(size, 2)


def test_batches_mix_shards_and_differ_by_seed_and_epoch(folder):
    shard_of = {name: f for f in folder.glob("part-*") for name in pq.read_table(f)["name"].to_pylist()}
    loader = named(folder, 16)
    first, second = list(loader), list(loader)
    assert all(len({shard_of[name] for name in batch}) >= 3 for batch in first[:-1])
    assert first == list(named(folder, 16)) != list(named(folder, 16, seed=1))
    assert first != second
    loader.set_epoch(1)
    assert list(loader) == second


def test_a_rank_reads_little_more_than_its_share(folder):
    spy = mock.patch.object(ShuffledRows, "_read_group", autospec=True, side_effect=ShuffledRows._read_group)
    with spy as reads:
        list(named(folder, mix=2))
        groups = reads.call_count
        list(named(folder, mix=2, rank=1, world_size=4))
    assert groups == sum(pq.read_metadata(file).num_row_groups for file in folder.glob("part-*")) > 20
    assert reads.call_count - groups <= groups / 4 + 4


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=len)
def test_it_resumes_where_it_stopped(folder, options):
    loader = named(folder, **options)
    whole = [*loader, *loader, *loader]
    assert sorted(name for batch in whole[26:52] for name in batch) == sorted(genome(ROWS, 0))
    for stop in (3, 26):
        loader.set_epoch(1)
        batches = iter(loader)
        seen = [next(batches) for _ in range(stop)]
        resumed = named(folder, **options)
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        resumed.set_epoch(1)
        assert [*seen, *resumed, *resumed] == whole[26:]
    with pytest.raises(ValueError, match="not the same: steps, world_size"):
        named(folder, rank=0, world_size=2, **options).load_state_dict(loader.state_dict())


def test_the_collator_gets_arrays_and_gives_the_batch_of_those_rows(folder, model):
    by_name = {row["name"]: row for row in pq.read_table(folder).to_pylist()}
    collator = DNACollator(DNATokenizerFast.from_pretrained(model), "causal", repeat_weight=0.5)
    for batch, chosen in zip(load_shards(folder, collator, 16), named(folder, 16), strict=True):
        wanted = collator([by_name[name] for name in chosen])
        assert {k: v.tolist() for k, v in batch.items()} == {k: v.tolist() for k, v in wanted.items()}
    loader = load_shards(folder, dict, 16)
    columns = next(iter(loader))
    assert {key: type(cells[0]) for key, cells in columns.items()} == dict.fromkeys(columns, np.ndarray)
    assert len(pickle.dumps(loader.dataset)) < 4000  # as a spawned worker gets it, without the rows in memory


def test_what_is_not_a_whole_folder_is_refused(folder, tmp_path, model):
    with pytest.raises(ValueError, match="not the output of encode"):
        named(tmp_path)
    with pytest.raises(ValueError, match="no column 'absent'"):
        load_shards(folder, dict, 1, columns=["absent"])
    with pytest.raises(ValueError, match="fewer than the 200 ranks"):
        named(folder, rank=0, world_size=200)
    loader = named(copy := shutil.copytree(folder, tmp_path / "copy"))
    (copy / "part-000002.parquet").write_bytes(b"PAR1")
    with pytest.raises(ValueError, match="is not whole"):
        named(copy)
    with pytest.raises(ValueError, match=r"part-000002\.parquet: the shard is damaged"):
        list(loader)
    encode_corpus(Job(model, [folder.parent / "a.fa"], Options(format="megatron")), tmp_path / "megatron")
    with pytest.raises(ValueError, match="Megatron's own loader"):
        named(tmp_path / "megatron")


TRAINING = """
import json, os, pathlib, sys, torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from hf_dnatok import DNACollator, DNATokenizerFast, load_shards

model, folder, out = sys.argv[1:]
collator = DNACollator(DNATokenizerFast.from_pretrained(model), "causal", pack=True, max_length=64)
sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=32)

def train(checkpoint):
    seen = []
    network = LlamaForCausalLM(LlamaConfig(**sizes, use_cache=False))
    record = lambda _, args, batch: seen.append(batch["input_ids"].flatten().tolist())
    network.register_forward_pre_hook(record, with_kwargs=True)
    # transformers 4.57 cannot load an optimizer on several CPU ranks, so none is saved.
    options = {"save_only_model": True, "use_cpu": True, "ddp_backend": "gloo", "report_to": []}
    arguments = TrainingArguments(out, num_train_epochs=2, save_steps=9, **options)
    trainer = Trainer(network, arguments)
    loader = load_shards(folder, collator, 8)
    trainer.get_train_dataloader = lambda: loader
    assert trainer.train(checkpoint).training_loss > 0
    return seen, arguments.process_index

(whole, rank), (resumed, _) = train(None), train(f"{out}/checkpoint-9")
pathlib.Path(out, f"{rank}.json").write_text(json.dumps([whole, resumed]))
torch.distributed.barrier()
os._exit(0)  # gloo's threads can abort a process that ends in the usual way
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_trainer_with_two_ranks_and_packing(folder, model, tmp_path):
    pytest.importorskip("accelerate")
    store = "import torch, os; torch.distributed.init_process_group('gloo', 'file://' + os.environ['STORE'], "
    store += "rank=int(os.environ['RANK']), world_size=2)\n"
    group = {
        "STORE": str(tmp_path / "store"),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    group |= {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    command = [sys.executable, "-c", store + TRAINING, model, folder, tmp_path]
    ranks = [
        subprocess.Popen(command, env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    assert [process.wait() for process in ranks] == [0, 0]
    seen = [json.loads(Path(tmp_path, f"{rank}.json").read_text()) for rank in "01"]
    wanted = sorted(pq.read_table(folder)["input_ids"].to_pylist())
    for epoch in (slice(0, 7), slice(7, 14)):
        ids = np.concatenate([batch for whole, _ in seen for batch in whole[epoch]])
        ids = ids[ids != 0]  # the padding of each batch's last row
        assert sorted(row.tolist() for row in np.split(ids, np.flatnonzero(ids == 1)[1:])) == wanted
    assert all(
        len(whole) == 14 and whole[:7] != whole[7:] and resumed == whole[9:] for whole, resumed in seen
    )


def test_accelerate_does_not_divide_the_loader_again(folder_of, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    (genome := tmp_path / "genome.fa").write_text(">chr1\n" + "GATTACA" * 50)
    encode_corpus(Job(folder_of("bpe"), [genome], Options(window=50)), tmp_path / "tokens")
    loader = load_shards(tmp_path / "tokens", dict, batch_size=2)
    assert accelerate.Accelerator(cpu=True).prepare(loader) is loader
