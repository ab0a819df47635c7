"""Pre-train a small BERT on a genome, with less loss on its soft-masked repeats.

    python examples/pretrain.py zhihan1996/DNABERT-2-117M hg38.fa my-model --regions train.bed

With --held-out, it also reports a loss that is the same whenever a model is evaluated.
Run it again to resume. For several GPUs, start it with torchrun.
"""

import argparse

from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from hf_dnatok import DNACollator, DNATokenizerFast, GenomeWindows


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("tokenizer", "genome", "output"):
        parser.add_argument(name)
    parser.add_argument("--regions", help="a BED file of what to train on")
    parser.add_argument("--held-out", help="a BED file, or a contig, to evaluate on and never train on")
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
    windows = GenomeWindows(args.genome, args.window, args.samples, args.regions, exclude=args.held_out)
    held_out = args.held_out and GenomeWindows(args.genome, args.window, 16 * args.batch_size, args.held_out)
    # With a seed, a window always gets the same mask, so evaluations repeat and a resumed run goes on as it
    # would have. Training masks stay fresh, since each step draws new windows.
    collator = DNACollator(
        tok, "mlm", max_length=args.max_length, reverse_complement=0.5, repeat_probability=0.1, seed=0
    )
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
        eval_strategy="steps" if held_out else "no",
        eval_steps=0.25,
        report_to="none",
    )
    trainer = Trainer(BertForMaskedLM(config), training, collator, windows, held_out, processing_class=tok)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(args.output))
    trainer.save_model()
    return trainer


if __name__ == "__main__":
    main()
