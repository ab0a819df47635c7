"""Tokenize with the project's own small BPE tokenizer, offline, then check it against Rust and time it."""

from pathlib import Path

from transformers import AutoTokenizer

import hf_dnatok  # noqa: F401 (registers the tokenizer type)
from hf_dnatok_cli.check import check

FOLDER = str(Path(__file__).parents[1] / "examples" / "tiny-bpe")

tokenizer = AutoTokenizer.from_pretrained(FOLDER, tokenizer_type="dnatok")
batch = tokenizer(["GATTACAGGCTTAACCGTATGCAT", "ACGTNACGT"], padding=True, return_tensors="np")
for ids in batch["input_ids"]:
    print(ids, tokenizer.decode(ids))
print()
check(FOLDER)
