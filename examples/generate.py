"""Continue a DNA sequence with a causal language model.

python examples/generate.py RaphaelMourad/Mistral-DNA-v1-1M-hg38 GATTACAGGCTTAACCG --bases 200
"""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from hf_dnatok import DNATokenizerFast


def continued(model: Any, tok: DNATokenizerFast, prompt: str, bases: int) -> str:
    """Sample the `bases` bases that follow `prompt`. `tok` was loaded with `raw_sequence=True`."""
    # With k-mers, the bases that do not fill one are dropped at the start, so that the prompt's end is read.
    encoded = tok(prompt, trim_to_kmers="left", return_special_tokens_mask=True)
    ids, special = encoded["input_ids"], encoded["special_tokens_mask"]
    while special and special.pop():  # a token that ends the text would tell the model that nothing follows
        ids.pop()
    if not ids:
        raise ValueError(f"the prompt {prompt!r} is too short to fill one token")
    allowed, inputs = tok.base_token_ids(), torch.tensor([ids], device=model.device)
    output = model.generate(
        inputs,
        attention_mask=torch.ones_like(inputs),
        do_sample=True,
        max_new_tokens=bases,  # each is at least one base
        eos_token_id=None,
        prefix_allowed_tokens_fn=lambda row, so_far: allowed,
        stopping_criteria=[
            lambda so_far, scores, **_: len(tok.decode_sequence(so_far[0, len(ids) :])) >= bases
        ],
    )
    return tok.decode_sequence(output[0, len(ids) :])[:bases]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prompt")
    parser.add_argument("--bases", type=int, default=100)
    parser.add_argument("--trust-remote-code", action="store_true")
    args = parser.parse_args(arguments)
    tok = DNATokenizerFast.from_pretrained(args.model, raw_sequence=True)
    model = AutoModelForCausalLM.from_pretrained(args.model, trust_remote_code=args.trust_remote_code)
    print(continued(model, tok, args.prompt, args.bases))


if __name__ == "__main__":
    main()
