"""Embed a chromosome, and save the mean embedding of each bin of bases as a row of a NumPy file.

    python examples/embed.py MODEL hg38.fa chr21 chr21.npy --bin 1000

Row `i` is the mean over the bases from `i * bin` up to `(i + 1) * bin`. Each base has the embedding of its
token, from the window in which that token has most context. A bin in which no base has a token is NaN.
"""

import argparse
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

from hf_dnatok import DNATokenizerFast, Genome


def embedded_bases(model: Any, windows: Any, batch_size: int) -> Iterator[tuple[torch.Tensor, ...]]:
    """Run the model on batches of windows. Yield (embeddings, positions of bases, each base's embedding)."""
    # Only the last window may be short. It is a batch by itself, so that nothing needs padding.
    count = len(windows.rows)
    for first, stop in itertools.pairwise([*range(0, count - 1, batch_size), count - 1, count]):
        offset, start = windows.row_offsets[first], windows.starts[first]
        ids = torch.from_numpy(windows.ids[offset : windows.row_offsets[stop]]).long()
        hidden = model(ids.view(stop - first, -1).to(model.device))[0].flatten(0, 1).float().cpu()
        tokens = torch.from_numpy(windows.base_to_token[start : windows.ends[stop - 1]] - offset)
        # The other bases here have no token, or have more context in a window of another batch.
        (bases,) = torch.where((tokens >= 0) & (tokens < len(hidden)))
        yield hidden, start + bases, tokens[bases]


def bin_means(model: Any, windows: Any, bin_size: int, batch_size: int) -> np.ndarray:
    """Return the mean embedding of each bin, given the result of `encode_windows` for one sequence."""
    counts, sums = torch.zeros(-(-len(windows.base_to_token) // bin_size)), None
    for hidden, positions, tokens in embedded_bases(model, windows, batch_size):
        sums = torch.zeros(len(counts), hidden.shape[1]) if sums is None else sums
        # A token is added once for each bin, with a weight, since a gap token may stand for millions of N.
        pairs, sizes = (positions // bin_size * len(hidden) + tokens).unique_consecutive(return_counts=True)
        bins, tokens = pairs // len(hidden), pairs % len(hidden)
        sums.index_add_(0, bins, hidden[tokens] * sizes[:, None])
        counts.index_add_(0, bins, sizes.float())
    return sums.div_(counts[:, None]).numpy()


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "genome", "contig", "output"):
        parser.add_argument(name)
    parser.add_argument("--bin", type=int, default=1000, help="in bases")
    parser.add_argument("--max-length", type=int, default=512, help="the tokens in a window")
    parser.add_argument("--stride", type=int, default=128, help="the tokens that neighbouring windows share")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--trust-remote-code", action="store_true", help="for the model")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args(arguments)


@torch.inference_mode()
def main(arguments: list[str] | None = None) -> None:
    args = parse(arguments)
    genome = Genome(args.genome)
    if args.contig not in genome.lengths:
        raise ValueError(f"no contig is called {args.contig!r}; the first are {list(genome.lengths)[:5]}")
    tok = DNATokenizerFast.from_pretrained(args.model, raw_sequence=True)
    model = AutoModel.from_pretrained(args.model, trust_remote_code=args.trust_remote_code)
    sequence = genome.fetch(args.contig, 0, genome.lengths[args.contig])
    windows = tok.encode_windows(sequence, args.max_length, stride=args.stride, return_base_to_token=True)
    np.save(args.output, bin_means(model.to(args.device).eval(), windows, args.bin, args.batch_size))


if __name__ == "__main__":
    main()
