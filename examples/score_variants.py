"""Score variants with a masked or causal language model of DNA or protein.

    python examples/score_variants.py MODEL hg38.fa clinvar.vcf.gz scores.tsv [--causal] [--info CLNSIG]
    python examples/score_variants.py facebook/esm2_t6_8M_UR50D protein.fa mutants.csv scores.tsv

A score is alternate minus reference, in nats. Compare only scores of one method and, for a masked model,
of the same `ref_tokens` and `alt_tokens`: a sum over more tokens is lower and more spread out.
"""

import argparse
import csv
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from hf_dnatok import DNATokenizerFast, Genome, read_variants, tokenize_variants
from hf_dnatok.variants import VariantBatch

Inputs = Mapping[str, torch.Tensor]
ADDED = ["ref_tokens", "alt_tokens", "method", "score"]


def log_probabilities(model: Any, inputs: Inputs) -> torch.Tensor:
    on_device = {key: value.to(model.device) for key, value in inputs.items() if key != "token_type_ids"}
    return model(**on_device).logits.float().log_softmax(-1)


def likelihood(model: Any, tok: DNATokenizerFast, inputs: Inputs) -> torch.Tensor:
    """Return, for each row, the log-probability of every token given those before it."""
    following = inputs["input_ids"][:, 1:].to(model.device)
    each = log_probabilities(model, inputs)[:, :-1].gather(2, following[..., None])[..., 0]
    return (each * (following != tok.pad_token_id)).sum(1).cpu()


def pseudo_likelihood(
    model: Any, tok: DNATokenizerFast, row: torch.Tensor, span: torch.Tensor, size: int
) -> float:
    """Return the summed log-probability of a span's tokens, each masked in turn, `size` at a time."""
    row, total = row[row != tok.pad_token_id], 0.0
    for places in torch.arange(*span.tolist()).split(size) if span[1] > span[0] else ():
        copies, numbers = row.repeat(len(places), 1), torch.arange(len(places))
        copies[numbers, places] = tok.mask_token_id
        total += log_probabilities(model, {"input_ids": copies})[numbers, places, row[places]].sum().item()
    return total


def masked_scores(model: Any, tok: DNATokenizerFast, batch: VariantBatch) -> list[tuple[str, float]]:
    predicted, scores = log_probabilities(model, batch.masked), []
    for row, (ref_span, alt_span) in enumerate(zip(batch.ref_span, batch.alt_span, strict=True)):
        ref, alt, place = batch.ref["input_ids"][row], batch.alt["input_ids"][row], ref_span[0]
        if ref_span[1] == alt_span[1] == place + 1:
            ratio = predicted[row, place, alt[place]] - predicted[row, place, ref[place]]
            scores.append(("logit_ratio", ratio.item()))
        else:
            with_ref = pseudo_likelihood(model, tok, ref, ref_span, len(batch))
            with_alt = pseudo_likelihood(model, tok, alt, alt_span, len(batch))
            scores.append(("pseudo_likelihood", with_alt - with_ref))
    return scores


def causal_scores(model: Any, tok: DNATokenizerFast, batch: VariantBatch) -> list[tuple[str, float]]:
    differences = likelihood(model, tok, batch.alt) - likelihood(model, tok, batch.ref)
    return [("likelihood", difference) for difference in differences.tolist()]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "genome", "variants", "output"):
        parser.add_argument(name)
    parser.add_argument("--causal", action="store_true", help="the model predicts the next token")
    parser.add_argument("--window", type=int, help="in bases or residues; by default 512, or a whole protein")
    parser.add_argument("--info", nargs="+", default=(), metavar="FIELD", help="of a VCF, to keep")
    parser.add_argument("--columns", nargs="+", default=(), metavar="ROLE=NAME", help="such as ref=A1 alt=A2")
    parser.add_argument("--aliases", metavar="FILE", help="UCSC's chromAlias or NCBI's assembly report")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument(
        "--skip-invalid", action="store_true", help="drop variants that do not fit the genome"
    )
    parser.add_argument(
        "--trust-remote-code", action="store_true", help="for the model; the tokenizer runs none"
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args(arguments)


@torch.inference_mode()
def main(arguments: list[str] | None = None) -> None:
    args = parse(arguments)
    # Padding on the right leaves each token's position as it is in a row by itself.
    tok = DNATokenizerFast.from_pretrained(args.model, padding_side="right")
    if tok.pad_token is None:
        tok.pad_token = tok.eos_token or tok.convert_ids_to_tokens(0)
    kind, score = (
        (AutoModelForCausalLM, causal_scores) if args.causal else (AutoModelForMaskedLM, masked_scores)
    )
    model = kind.from_pretrained(args.model, trust_remote_code=args.trust_remote_code).to(args.device).eval()
    genome, skipped = Genome(args.genome, aliases=args.aliases), Counter[str]()
    window, molecule = (args.window, "protein") if genome.protein else (args.window or 512, None)
    columns = dict(pair.split("=", 1) for pair in args.columns)
    batches = read_variants(
        args.variants, columns=columns, info=args.info, molecule=molecule, batch_size=args.batch_size
    )
    # Likelihoods fall with length, so a causal model gets two windows of the same length.
    options = {"keep_length": args.causal, "skip_invalid": args.skip_invalid}
    with open(args.output, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        for number, variants in enumerate(batches):
            if number == 0:
                writer.writerow([f"source_{n}" if n in ADDED else n for n in variants.column_names] + ADDED)
            batch = tokenize_variants(tok, genome, variants, window, **options)
            skipped.update(batch.skipped)
            rows = batch.variants.to_pylist()
            sizes = torch.cat([batch.ref_span.diff(), batch.alt_span.diff()], 1).tolist()
            for row, (method, value) in enumerate(score(model, tok, batch) if len(batch) else ()):
                writer.writerow([*rows[row].values(), *sizes[row], method, f"{value:.6g}"])
    for cause, count in skipped.items():
        print(f"skipped {count} variants: {cause}")


if __name__ == "__main__":
    main()
