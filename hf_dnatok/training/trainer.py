"""BPE training with the result of the Rust `BpeTrainer`, ties included."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tqdm.auto import tqdm

from hf_dnatok.runtime.threads import thread_count
from hf_dnatok.training.cells import (
    FIRST,
    Integers,
    count_characters,
    split_among_threads,
    to_cells,
    with_weights,
)
from hf_dnatok.training.counts import PairCounts
from hf_dnatok.training.merger import Merger

_PAIRS_PER_TOKEN = 8  # Pairs kept for each token of the vocabulary. With fewer, genomes need recounts.


def _alphabet(counts: Counter[str], initial: Iterable[str], limit: int | None) -> list[str]:
    """Return the characters to keep, sorted. At `limit`, Rust breaks ties by chance; here the lower wins."""
    wanted = set(initial)
    ranked = sorted({*counts, *wanted}, key=lambda letter: (letter not in wanted, -counts[letter], letter))
    return sorted(ranked[:limit])


def train_bpe(
    blocks: Iterable[bytes | memoryview],
    vocab_size: int,
    *,
    word_counts: Integers | None = None,
    special_tokens: Iterable[str] = (),
    min_frequency: int = 0,
    max_token_length: int | None = None,
    initial_alphabet: Iterable[str] = (),
    limit_alphabet: int | None = None,
    show_progress: bool = True,
) -> tuple[dict[str, int], list[tuple[str, str]], int]:
    """Train on `blocks` of UTF-8 words, each followed by `WORD_END`, with the options of `BpeTrainer`.

    `word_counts` says how often each word occurs. It weighs the merges, but not `limit_alphabet`.
    Return the vocabulary, the merges, and the number of tokens that the words in `blocks` became.
    """
    with tqdm(desc="Reading", unit="b", unit_scale=True, disable=not show_progress) as progress:
        shares = split_among_threads(blocks, thread_count(), progress.update)
    with ThreadPoolExecutor(thread_count(), "hf_dnatok_training") as pool:
        characters = sum(pool.map(count_characters, shares), Counter[str]())
        alphabet = _alphabet(characters, initial_alphabet, limit_alphabet)
        tokens = list(dict.fromkeys([*special_tokens, *alphabet]))
        vocab = {token: index for index, token in enumerate(tokens)}
        merges: list[tuple[str, str]] = []
        unmerged = sum(count for letter, count in characters.items() if letter in vocab)
        if len(tokens) >= vocab_size or not shares:
            return vocab, merges, unmerged

        letters = {token: FIRST + index for token, index in vocab.items() if len(token) == 1}
        dtype = np.uint16 if FIRST + vocab_size <= 2**16 else np.uint32
        corpus = list(pool.map(lambda share: to_cells(share, letters, dtype), shares))
        size = sum(map(len, corpus))
        cell_count = FIRST + min(vocab_size, len(tokens) + size)
        lengths = np.zeros(cell_count, np.int64)
        lengths[FIRST : FIRST + len(tokens)] = 1
        limit = max_token_length and min(max_token_length, size + 1)
        counts = PairCounts(lengths, _PAIRS_PER_TOKEN * vocab_size, min(max(min_frequency, 1), 2**62), limit)
        merger = Merger(list(with_weights(corpus, word_counts)), counts, cell_count, pool)
        with tqdm(
            desc="Merging", total=vocab_size, initial=len(tokens), unit=" tokens", disable=not show_progress
        ) as progress:
            for left, right, count in merger:
                merges.append(pair := (tokens[left - FIRST], tokens[right - FIRST]))
                # If the merged text is in the vocabulary already, it is a special token, whose id is reused.
                if (token := "".join(pair)) not in vocab:
                    vocab[token] = len(tokens)
                    tokens.append(token)
                    progress.update()
                lengths[FIRST + vocab[token]] = len(token)
                merger.merge(left, right, count, FIRST + vocab[token])
                if len(tokens) == vocab_size:
                    break
        return vocab, merges, unmerged - (size - merger.compact())
