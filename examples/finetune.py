"""Fine-tune a model to classify sequences, from CSV files with the columns `sequence` and `label`.

python examples/finetune.py MODEL train.csv test.csv my-classifier
"""

import argparse
import csv
from typing import Any

from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments, set_seed

from hf_dnatok import DNACollator, DNATokenizerFast


def read(path: str) -> list[tuple[str, str]]:
    with open(path, newline="", encoding="utf-8-sig") as file:
        return [(row["sequence"].strip(), row["label"].strip()) for row in csv.DictReader(file)]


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
    classes = {name: n for n, name in enumerate(sorted({label for rows in splits for _, label in rows}))}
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
