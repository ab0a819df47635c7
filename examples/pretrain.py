"""Pre-train a small BERT on a genome, with less loss on its soft-masked repeats.

    python examples/pretrain.py zhihan1996/DNABERT-2-117M hg38.fa my-model --regions train.bed

Run it again to resume. For several GPUs, start it with torchrun.
"""

import argparse
from typing import Any

import torch
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from hf_dnatok import DNACollator, DNATokenizerFast, GenomeWindows


class WeightedTrainer(Trainer):
    def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False, **kwargs: Any) -> Any:
        labels, weights = inputs.pop("labels"), inputs.pop("loss_weight")
        outputs, chosen = model(**inputs), labels != -100
        losses = torch.nn.functional.cross_entropy(outputs.logits[chosen], labels[chosen], reduction="none")
        loss = (losses * weights[chosen]).sum() / weights[chosen].sum().clamp(min=1e-6)
        return (loss, outputs) if return_outputs else loss


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("tokenizer", "genome", "output"):
        parser.add_argument(name)
    parser.add_argument("--regions", help="a BED file of what to train on")
    parser.add_argument("--window", type=int, default=2400, help="in bases")
    parser.add_argument("--max-length", type=int, default=512, help="in tokens")
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--width", type=int, default=384, help="a multiple of 32")
    parser.add_argument("--learning-rate", type=float, default=5e-4)
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> Trainer:
    args = parse(arguments)
    # With raw_sequence, the tokenizer that is saved beside the model prepares sequence as the collator does.
    tok = DNATokenizerFast.from_pretrained(args.tokenizer, raw_sequence=True)
    windows = GenomeWindows(args.genome, args.window, args.samples, args.regions)
    collator = DNACollator(tok, "mlm", max_length=args.max_length, reverse_complement=0.5, repeat_weight=0.1)
    config = BertConfig(
        vocab_size=len(tok),
        pad_token_id=tok.pad_token_id,
        max_position_embeddings=args.max_length,
        num_hidden_layers=args.layers,
        hidden_size=args.width,
        intermediate_size=4 * args.width,
        num_attention_heads=args.width // 32,
    )
    set_seed(0)
    training = TrainingArguments(
        args.output,
        num_train_epochs=1,
        per_device_train_batch_size=args.batch_size,
        learning_rate=args.learning_rate,
        warmup_steps=args.samples // args.batch_size // 20,
        logging_steps=0.05,
        save_steps=0.25,
        report_to="none",
    )
    trainer = WeightedTrainer(BertForMaskedLM(config), training, collator, windows, processing_class=tok)
    trainer.model_accepts_loss_kwargs = False  # the loss above is a mean, which Trainer scales by itself
    trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output))
    trainer.save_model()
    return trainer


if __name__ == "__main__":
    main()
