"""Fine-tune a model to classify sequences, from tables with the columns `sequence` and `label`.

    python examples/finetune.py MODEL train.csv test.csv my-classifier

A table is CSV, or TSV if its name says so, and may be compressed.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments, set_seed
from xopen import xopen

from hf_dnatok import DNACollator, DNATokenizerFast


def read(path: str) -> list[tuple[str, str]]:
    """Return the sequence and the name of the class in each row of a table."""
    separator = "\t" if ".tsv" in Path(path).suffixes else ","
    with xopen(path, "rt", newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file, delimiter=separator)
        if not {"sequence", "label"} <= set(rows.fieldnames or ()):
            raise ValueError(f"{path} needs the columns 'sequence' and 'label', but has {rows.fieldnames}")
        return [(row["sequence"].strip(), row["label"].strip()) for row in rows]


def accuracy(prediction: Any) -> dict[str, float]:
    logits = prediction.predictions
    logits = logits[0] if isinstance(logits, tuple) else logits
    return {"accuracy": float((logits.argmax(-1) == prediction.label_ids).mean())}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "train", "test", "output"):
        parser.add_argument(name)
    parser.add_argument("--max-length", type=int, default=512, help="in tokens")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=3e-5)
    parser.add_argument("--trust-remote-code", action="store_true", help="for the model")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> dict[str, float]:
    args = parse(arguments)
    splits = read(args.train), read(args.test)
    names = {label for rows in splits for _, label in rows}
    # Labels that are numbers sort as numbers, so that the label 10 is class 10 and not class 2.
    order = int if all(map(str.isdecimal, names)) else str
    classes = {name: n for n, name in enumerate(sorted(names, key=order))}
    # Trainer would remove the sequence from a dict, but leaves a tuple alone.
    train, test = ([(sequence, classes[label]) for sequence, label in rows] for rows in splits)
    tok = DNATokenizerFast.from_pretrained(args.model, raw_sequence=True)
    set_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        args.model,
        id2label=dict(enumerate(classes)),
        label2id=classes,
        pad_token_id=tok.pad_token_id,
        trust_remote_code=args.trust_remote_code,
    )
    training = TrainingArguments(
        args.output,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.batch_size,
        per_device_eval_batch_size=args.batch_size,
        learning_rate=args.learning_rate,
        save_strategy="no",
        report_to="none",
    )
    collator = DNACollator(tok, max_length=args.max_length)
    trainer = Trainer(model, training, collator, train, test, processing_class=tok, compute_metrics=accuracy)
    trainer.train()
    trainer.save_model()
    return trainer.evaluate()


if __name__ == "__main__":
    print(main())
