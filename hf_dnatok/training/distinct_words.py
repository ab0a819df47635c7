"""Cut text into words as a byte-level tokenizer does, and keep each distinct word once beside its count.

Source code and prose repeat their words: the 5.9 million in 25 MB of Python are 77,000 distinct ones.
"""

import codecs
from collections.abc import Iterable, Iterator

import numpy as np
from tokenizers import models
from tqdm.auto import tqdm

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.models import byte_spellings
from hf_dnatok.compiler.program import MergeProgram
from hf_dnatok.compiler.stages import Json, steps_of, with_stage
from hf_dnatok.errors import Unsupported
from hf_dnatok.files.batch import offsets_of
from hf_dnatok.kernels.words import WordTables
from hf_dnatok.passes.word_bounds import word_bounds
from hf_dnatok.runtime.jit import jit
from hf_dnatok.runtime.table_cache import build_tables, stored_tables
from hf_dnatok.training.cells import END_BYTE, WORD_END, Bytes, Integers
from hf_dnatok.training.counts import COUNT, KEY, find_row, insert_rows

BYTE_LETTERS = "".join(sorted(byte_spellings(), key=byte_spellings().__getitem__))  # in the order of bytes
_NFC = {"type": "NFC"}
_PLACE = 2  # the column, after KEY and COUNT, that has where a word is in the store
_HASHED = 1 << 62  # Marks a key that is a hash. The key of a word of under eight bytes is the word itself.
_TEXT_BYTES = 1 << 20  # Text that is cut into words at a time.
_WORDS_PER_STEP = 1 << 14  # Words that are counted between two checks for room.


@jit
def _word_key(eights: Integers, start: int, stop: int) -> int:
    """Return the key of the word from `start` to `stop`. `eights[i]` holds the eight bytes from `i` on."""
    key = size = stop - start
    if size < 8:
        return eights[np.uint64(start)] & ((1 << 8 * size) - 1) | size << 56
    for at in range(start, stop, 8):
        key = (key ^ key >> 29 ^ eights[np.uint64(min(at, stop - 8))]) * 0x2545F4914F6CDD1D
    return key % _HASHED + _HASHED


@jit
def _is_stored_at(word: Bytes, store: Bytes, place: int) -> bool:
    for at in range(len(word)):
        if store[np.uint64(place + at)] != word[np.uint64(at)]:
            return False
    return store[np.uint64(place + len(word))] == END_BYTE


@jit
def _count_words(
    text: Bytes, eights: Integers, bounds: Integers, table: Integers, store: Bytes, filled: int
) -> tuple[int, int]:
    """Count the words between `bounds`, and append the new ones to `store`. Return (its size, new words)."""
    new = 0
    for index in range(len(bounds) - 1):
        start, stop = bounds[np.uint64(index)], bounds[np.uint64(index + 1)]
        key = _word_key(eights, start, stop)
        row = find_row(table, key)
        while key >= _HASHED and table[row, KEY]:
            if _is_stored_at(text[start:stop], store, table[row, _PLACE]):
                break
            key = (key + 1) % _HASHED + _HASHED  # another word has this hash
            row = find_row(table, key)
        if not table[row, KEY]:
            table[row, KEY], table[row, _PLACE] = key, filled
            for at in range(start, stop):
                store[np.uint64(filled + at - start)] = text[np.uint64(at)]
            filled, new = filled + stop - start + 1, new + 1
            store[filled - 1] = END_BYTE
        table[row, COUNT] += 1
    return filled, new


class WordCounts:
    """A hash table of counts, and a store that has each distinct word followed by `WORD_END`."""

    def __init__(self) -> None:
        self._table, self._store = np.zeros((0, 3), np.int64), np.zeros(0, np.uint8)
        self._filled = self._distinct = 0

    def add(self, text: bytes, bounds: Integers) -> None:
        """Count the words of UTF-8 that lie between consecutive `bounds`."""
        padded = np.frombuffer(text + bytes(8), np.uint8)
        eights = np.ndarray(len(text) + 1, "<i8", padded, strides=(1,))
        for first in range(0, len(bounds) - 1, _WORDS_PER_STEP):
            step = bounds[first : first + _WORDS_PER_STEP + 1]
            if len(self._table) < 2 * (most := self._distinct + len(step)):
                rows, self._table = self._rows(), np.zeros((4 * most, 3), np.int64)
                insert_rows(self._table, rows)
            if len(self._store) < (size := self._filled + step[-1] - step[0] + len(step)):
                self._store.resize(size + size // 4, refcheck=False)
            self._filled, new = _count_words(padded, eights, step, self._table, self._store, self._filled)
            self._distinct += new

    def spelled(self) -> tuple[bytes, Integers]:
        """Return the words in the byte-level alphabet, as one block for `train_bpe`, and their counts."""
        letters = BYTE_LETTERS[:END_BYTE] + WORD_END.decode(errors="surrogateescape")
        words, _ = codecs.charmap_decode(self._store[: self._filled].data, "strict", letters)
        rows = self._rows()
        return words.encode(errors="surrogateescape"), rows[rows[:, _PLACE].argsort(), COUNT]

    def _rows(self) -> Integers:
        return self._table[self._table[:, KEY] != 0]


def _cut_words(lexer: WordTables, texts: list[bytes]) -> tuple[bytes, Integers, Integers]:
    """Return the texts end to end, the bounds of their words, and the rows that NFC may change."""
    text = b"".join(texts)
    return text, *word_bounds(lexer, text, offsets_of(list(map(len, texts))))


def _in_batches(texts: Iterable[str]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for text in texts:
        batch.append(text.encode())
        if (size := size + len(text) + 1) >= _TEXT_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class ByteLevelCounter:
    """Counts words as a byte-level definition cuts them. Raises `Unsupported` if the lexer cannot."""

    def __init__(self, definition: Json) -> None:
        self._normalizer = with_stage(normalizer=definition["normalizer"]).normalizer
        steps = steps_of(definition["normalizer"], "normalizers")
        # Rust's normalizers are slower than all the rest, and the lexer sees which texts NFC leaves alone.
        self._always_normalize = steps not in ([], [_NFC])
        # With no added tokens and no merges, all vocabularies of one pattern share the cached tables.
        bare = with_stage(
            normalizer=_NFC if steps == [_NFC] else None, pre_tokenizer=definition["pre_tokenizer"]
        )
        bare.model = models.BPE({letter: byte for byte, letter in enumerate(BYTE_LETTERS)}, [])
        source = Definition(bare.to_str())
        if isinstance(program := stored_tables(source, 0) or build_tables(source, 0), str):
            raise Unsupported(program)
        if not (isinstance(program, MergeProgram) and isinstance(program.lexer, WordTables)):
            raise Unsupported("pre-tokenizer: ByteLevel with no pattern")
        self._lexer = program.lexer

    def count(self, texts: Iterable[str], show_progress: bool) -> tuple[bytes, Integers]:
        """Return the distinct words of `texts`, as one block for `train_bpe`, and how often each occurs."""
        counts = WordCounts()
        texts = map(self._normalizer.normalize_str, texts) if self._always_normalize else texts
        with tqdm(desc="Counting words", unit="B", unit_scale=True, disable=not show_progress) as progress:
            for batch in _in_batches(texts):
                text, bounds, unsure = _cut_words(self._lexer, batch)
                if len(unsure):
                    for row in unsure:
                        batch[row] = self._normalizer.normalize_str(batch[row].decode()).encode()
                    text, bounds, _ = _cut_words(self._lexer, batch)
                counts.add(text, bounds)
                progress.update(len(text))
        return counts.spelled()
