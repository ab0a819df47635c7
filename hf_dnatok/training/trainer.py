"""BPE training with the result of the Rust `BpeTrainer`, ties included."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np
from tqdm.auto import tqdm

from hf_dnatok.engines.threads import thread_count
from hf_dnatok.training.cells import FIRST, Cells, pair_cells
from hf_dnatok.training.corpus import Corpus
from hf_dnatok.training.counts import PairCounts
from hf_dnatok.training.text import count_characters, split_between_words, to_cells

_MIN_SHARD = 1 << 21  # characters that are worth a thread
_PAIRS_PER_TOKEN = 8  # pairs counted for each token asked for; with fewer, genomes need recounts


def _alphabet(counts: Counter[str], initial: Iterable[str], limit: int | None) -> list[str]:
    """The characters to keep, in order. Rust breaks a tie at the limit by chance; here the lower wins."""
    wanted = set(initial)
    ranked = sorted({*counts, *wanted}, key=lambda letter: (letter not in wanted, -counts[letter], letter))
    return sorted(ranked[:limit])


def _read(
    blocks: Iterable[bytes | memoryview],
    vocab_size: int,
    special_tokens: Iterable[str],
    initial_alphabet: Iterable[str],
    limit_alphabet: int | None,
    pool: Executor,
    show_progress: bool,
) -> tuple[list[str], list[Cells]]:
    """The tokens that precede all merges, and the text as shards of their cells."""
    text = bytearray()
    with tqdm(desc="Reading", unit="b", unit_scale=True, disable=not show_progress) as progress:
        for block in blocks:
            text += block
            progress.update(len(block))
    pieces = split_between_words(text, min(thread_count(), len(text) // _MIN_SHARD))
    characters = sum(map(Counter, pool.map(count_characters, pieces)), Counter[str]())
    tokens = list(dict.fromkeys([*special_tokens, *_alphabet(characters, initial_alphabet, limit_alphabet)]))
    letters = {token: cell for cell, token in enumerate(tokens, FIRST) if len(token) == 1}
    dtype = np.uint16 if FIRST + max(vocab_size, len(tokens)) <= 2**16 else np.uint32
    return tokens, list(pool.map(lambda piece: to_cells(piece, letters, dtype), pieces))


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
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    """The vocabulary and merges of the words in `blocks`: valid UTF-8, with `WORD_END` after each word.

    The options mean what they do for `tokenizers.trainers.BpeTrainer`.
    """
    with ThreadPoolExecutor(thread_count(), "hf_dnatok_training") as pool:
        tokens, shards = _read(
            blocks, vocab_size, special_tokens, initial_alphabet, limit_alphabet, pool, show_progress
        )
        vocab = {token: index for index, token in enumerate(tokens)}
        merges: list[tuple[str, str]] = []
        if len(tokens) >= vocab_size:
            return vocab, merges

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
        corpus = Corpus(shards, counts, cell_count, pool)
        with tqdm(
            desc="Merging", total=vocab_size, initial=len(tokens), unit=" tokens", disable=not show_progress
        ) as progress:
            for key in corpus:
                left, right = (tokens[cell - FIRST] for cell in pair_cells(key))
                merges.append((left, right))
                # Only a special token can be spelt already, and the merge then makes that token.
                if (token := left + right) not in vocab:
                    vocab[token] = len(tokens)
                    tokens.append(token)
                    progress.update()
                if len(tokens) == vocab_size:
                    break
                lengths[FIRST + vocab[token]] = len(token)
                corpus.merge(key, FIRST + vocab[token])
    return vocab, merges
