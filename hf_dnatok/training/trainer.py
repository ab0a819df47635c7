"""BPE training with the result of the Rust `BpeTrainer`, ties included."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm.auto import tqdm

from hf_dnatok.runtime.threads import thread_count
from hf_dnatok.training.cells import FIRST, count_characters, deal, pair_cells, to_cells
from hf_dnatok.training.counts import PairCounts
from hf_dnatok.training.merger import Merger

_PAIRS_PER_TOKEN = 8  # pairs counted for each token asked for; with fewer, genomes need recounts


def _alphabet(counts: Counter[str], initial: Iterable[str], limit: int | None) -> list[str]:
    """The characters to keep, in order. Rust breaks a tie at the limit by chance; here the lower wins."""
    wanted = set(initial)
    ranked = sorted({*counts, *wanted}, key=lambda letter: (letter not in wanted, -counts[letter], letter))
    return sorted(ranked[:limit])


def _with_progress(blocks: Iterable[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    with tqdm(desc="Reading", unit="b", unit_scale=True) as progress:
        for block in blocks:
            progress.update(len(block))
            yield block


def train_bpe(
    blocks: Iterable[bytes | memoryview],
    vocab_size: int,
    *,
    special_tokens: Iterable[str] = (),
    min_frequency: int = 0,
    max_token_length: int | None = None,
    initial_alphabet: Iterable[str] = (),
    limit_alphabet: int | None = None,
    show_progress: bool = True,
    uses: Counter[str] | None = None,
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """The vocabulary and merges of the words in `blocks`: UTF-8 whole words, each with `WORD_END` after it.

    The options mean what they do for `tokenizers.trainers.BpeTrainer`. `uses` is filled with how
    often each token occurs in the words at the end.
    """
    uses = Counter() if uses is None else uses
    shares = deal(_with_progress(blocks) if show_progress else blocks, thread_count())
    with ThreadPoolExecutor(thread_count(), "hf_dnatok_training") as pool:
        characters = sum(pool.map(count_characters, shares), Counter[str]())
        tokens = list(
            dict.fromkeys([*special_tokens, *_alphabet(characters, initial_alphabet, limit_alphabet)])
        )
        vocab = {token: index for index, token in enumerate(tokens)}
        merges: list[tuple[str, str]] = []
        if len(tokens) >= vocab_size or not shares:
            uses.update({letter: count for letter, count in characters.items() if letter in vocab})
            return vocab, merges

        letters = {token: FIRST + index for token, index in vocab.items() if len(token) == 1}
        dtype = np.uint16 if FIRST + vocab_size <= 2**16 else np.uint32
        shards = list(pool.map(lambda share: to_cells(share, letters, dtype), shares))
        size = sum(map(len, shards))
        cell_count = FIRST + min(vocab_size, len(tokens) + size)
        lengths = np.zeros(cell_count, np.int64)
        lengths[FIRST : FIRST + len(tokens)] = 1
        counts = PairCounts(
            lengths,
            keep=_PAIRS_PER_TOKEN * vocab_size,
            min_count=min(max(min_frequency, 1), size),
            length_limit=max_token_length and min(max_token_length, size + 1),
        )
        merger = Merger(shards, counts, cell_count, pool)
        with tqdm(
            desc="Merging", total=vocab_size, initial=len(tokens), unit=" tokens", disable=not show_progress
        ) as progress:
            for key in merger:
                left, right = (tokens[cell - FIRST] for cell in pair_cells(key))
                merges.append((left, right))
                # Only a special token can be spelt already, and the merge then makes that token.
                if (token := left + right) not in vocab:
                    vocab[token] = len(tokens)
                    tokens.append(token)
                    progress.update()
                lengths[FIRST + vocab[token]] = len(token)
                merger.merge(key, FIRST + vocab[token])
                if len(tokens) == vocab_size:
                    break
        uses.update(dict(zip(tokens, merger.census(cell_count)[FIRST:].tolist(), strict=False)))
    return vocab, merges
