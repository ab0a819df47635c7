"""A program whose two ranks have one seed, and which prints the batches of each."""

import json
import os
import sys

import torch
from torch import distributed
from torch.utils.data import DataLoader

from hf_dnatok import DNACollator, DNATokenizerFast

if __name__ == "__main__":
    folder, store = sys.argv[1:]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    child = os.fork()  # which spares one the imports
    distributed.init_process_group("gloo", f"file://{store}", rank=int(not child), world_size=2)
    tok, found = DNATokenizerFast.from_pretrained(folder), {}
    cases = {"main": (None, None), "fork": ("fork", None), "spawn": ("spawn", None), "shared": (None, 0)}
    for case, (method, rank) in cases.items():
        torch.manual_seed(0)
        loader = DataLoader(
            ["GATTACA" * 50],
            collate_fn=DNACollator(tok, "mlm", rank=rank),
            num_workers=int(bool(method)),
            multiprocessing_context=method and ("fork" if child else method),  # rank 0 has no rank to lose
        )
        found[case] = [None, None]
        distributed.all_gather_object(found[case], next(iter(loader))["labels"].tolist())
    distributed.destroy_process_group()
    if child:
        os.waitpid(child, 0)
        print(json.dumps(found))
