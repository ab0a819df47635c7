"""A program whose two ranks have one seed, and which prints what each of them got."""

import json
import os
import sys
from unittest import mock

import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from hf_dnatok import DNACollator, DNATokenizerFast

ROWS = [("GATTACA" * 20)[: 20 + 13 * row] for row in range(7)]


class Rows(IterableDataset):
    def __iter__(self):
        return iter(ROWS * 4)


def masks(tok, method, **options):
    torch.manual_seed(0)
    collator = DNACollator(tok, "mlm", **options)
    loader = DataLoader(
        ["GATTACA" * 50], collate_fn=collator, num_workers=int(bool(method)), multiprocessing_context=method
    )
    return next(iter(loader))["labels"].tolist()


def packed(tok, folder):
    """Train and evaluate on packed batches."""

    def trainer(**options):
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        options |= {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2, "disable_tqdm": True}
        return Trainer(
            LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=len(tok))),
            TrainingArguments(
                folder, max_steps=2, report_to="none", use_cpu=True, save_strategy="no", **options
            ),
            DNACollator(tok, "causal", pack=True, max_length=32),
            Rows(),
            compute_metrics=lambda found: {"targets": (found.label_ids != -100).sum(1).tolist()},
        )

    found = {"undispatched": trainer(accelerator_config={"dispatch_batches": False}).train().global_step}
    found["evaluated"] = trainer().evaluate(ROWS)["eval_targets"]
    # Only rank 0 collates. The other would wait for it until torchrun stopped both, so here it stops at once.
    stop = mock.patch("accelerate.data_loader.broadcast_object_list", side_effect=ValueError("stopped"))
    try:
        with stop:
            trainer().train()
    except ValueError as error:
        found["iterable"] = str(error)
    return found


if __name__ == "__main__":
    bpe, bases, folder = sys.argv[1:]
    child = os.fork()  # which spares one the imports
    rank = str(int(not child))
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"}
    os.environ |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=int(rank), world_size=2)
    tok = DNATokenizerFast.from_pretrained(bpe)
    own = packed(DNATokenizerFast.from_pretrained(bases), folder)
    del os.environ["RANK"]  # which a spawned worker would otherwise go by
    own |= {"main": masks(tok, None), "fork": masks(tok, "fork"), "shared": masks(tok, None, rank=0)}
    own["spawn"] = masks(tok, "fork" if child else "spawn")  # rank 0 has no rank to lose
    own["seeded"] = masks(tok, "fork" if child else None, seed=3)
    both = [None, None]
    distributed.all_gather_object(both, own)
    distributed.destroy_process_group()
    if child:
        os.waitpid(child, 0)
        print(json.dumps({case: [each[case] for each in both] for case in own}), flush=True)
    os._exit(0)  # gloo's threads can abort a process that ends in the usual way
