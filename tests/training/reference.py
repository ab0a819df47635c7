"""The Rust trainer, and texts to compare with it on."""

import json
import random

from tokenizers import Tokenizer, models, trainers

from hf_dnatok.training.cells import WORD_END
from hf_dnatok.training.trainer import train_bpe


def vocab_and_merges(definition):
    model = json.loads(definition)["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def rust(words, vocab_size, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.train_from_iterator(
        words, trainers.BpeTrainer(vocab_size=vocab_size, show_progress=False, **options)
    )
    return vocab_and_merges(tokenizer.to_str())


def ours(words, vocab_size, **options):
    blocks = (word.encode() + WORD_END for word in words)
    return train_bpe(blocks, vocab_size, show_progress=False, **options)[:2]


def repetitive_rows(count, size, seed=0):
    """Random bases mixed with tandem repeats and with copies of a few elements."""
    rng = random.Random(seed)

    def bases(length):
        return "".join(rng.choices("ACGT", [3, 2, 2, 3], k=length))

    elements = [bases(60) for _ in range(3)]
    rows = []
    for _ in range(count):
        row = ""
        while len(row) < size:
            row += bases(rng.randrange(80)) + bases(rng.randint(1, 4)) * rng.randrange(12)
            row += rng.choice(elements)[rng.randrange(60) :]
        rows.append(row[:size])
    return rows
