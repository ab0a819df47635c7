"""From sequence files to words: each run of bases, with U read as T."""

import json
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from hf_dnatok.files import read_batches
from hf_dnatok.files.batch import buffers
from hf_dnatok.files.reader import find_inputs
from hf_dnatok.runtime.jit import jit
from hf_dnatok.training.cells import WORD_END, Bytes, Integers
from hf_dnatok.training.trainer import train_bpe

_END_BYTE = WORD_END[0]
_KEPT = np.full(256, _END_BYTE, np.uint8)
_KEPT[list(b"ACGTU")] = list(b"ACGTT")
# No IUPAC code for a base is one of these, which make up a third of a typical protein.
_AMINO_ACIDS, _MOST_AMINO_ACIDS = "EFILPQ", 0.05


@jit
def _runs(letters: Bytes, offsets: Integers, words: Bytes, counts: Integers) -> int:
    """Copy each run of bases to `words` with one end byte after it. Returns the bytes written."""
    filled = 0
    for record in range(len(offsets) - 1):
        in_run = False
        for letter in letters[offsets[record] : offsets[record + 1]]:
            counts[letter] += 1
            words[np.uint64(filled)] = byte = _KEPT[letter]
            filled += in_run | (byte != _END_BYTE)
            in_run = byte != _END_BYTE
        words[filled] = _END_BYTE
        filled += in_run
    return filled


def _letters(counts: Integers) -> dict[str, int]:
    return {chr(byte): int(counts[byte]) for byte in np.flatnonzero(counts)}


class Words:
    """Iterate to get blocks for `train_bpe`. `letters` then says how often each letter came."""

    def __init__(self, paths: Sequence[Path], column: str | int | None) -> None:
        self._paths, self._column = paths, column
        self.letters: dict[str, int] = {}

    def __iter__(self) -> Iterator[memoryview]:
        counts = np.zeros((len(self._paths), 256), np.int64)
        for path, own in zip(self._paths, counts, strict=True):
            for batch in read_batches(path, column=self._column, uppercase=True):
                letters, offsets = buffers(batch.sequences)
                words = np.empty(offsets[-1] - offsets[0] + len(offsets), np.uint8)
                filled = _runs(letters, offsets, words, own)
                _refuse_protein(path, _letters(own))
                yield words[:filled].data
        self.letters = _letters(counts.sum(axis=0))
        if self.letters.keys().isdisjoint("ACGTU"):
            raise ValueError(f"nothing to train on: no A, C, G or T in {', '.join(map(str, self._paths))}")


def _refuse_protein(path: Path, letters: dict[str, int]) -> None:
    found = {letter: letters[letter] for letter in _AMINO_ACIDS if letter in letters}
    if (share := sum(found.values()) / max(sum(letters.values()), 1)) > _MOST_AMINO_ACIDS:
        raise ValueError(
            f"{path} looks like protein: {share:.0%} of it is {', '.join(found)}, which are not bases. "
            "Only DNA and RNA can be trained on here; for other text, use train_new_from_iterator"
        )


Paths = Sequence[str | os.PathLike[str]]

_BASES = "ACGT"
_SPECIAL_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
# transformers would lay these, if an older tokenizer left them, over the new one.
_STALE_FILES = ("special_tokens_map.json", "added_tokens.json")
_MOST_SKIPPED = 0.05  # of the letters, N aside, before a warning


class Report(NamedTuple):
    """What a training read and made."""

    size: int
    alphabet: str
    bases: int
    skipped: dict[str, int]
    """How often each other letter came."""
    tokens: int
    """Those that the bases became."""
    lengths: list[int]
    """Of each token but the special ones."""


def _assemble(vocab: dict[str, int], merges: list[tuple[str, str]]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="[UNK]"))
    tokenizer.add_special_tokens(list(_SPECIAL_TOKENS.values()))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, vocab[token]) for token in ("[CLS]", "[SEP]")],
    )
    tokenizer.decoder = decoders.Fuse()
    return tokenizer


def _check_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        raise FileExistsError(f"{folder} is not empty; choose another folder, or pass --overwrite")
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise PermissionError(f"cannot save to {folder}: {nearest} is not a folder that can be written")


def _save(tokenizer: Tokenizer, folder: Path) -> None:
    """Write both files before replacing either, so that a full disk spares an older tokenizer."""
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **_SPECIAL_TOKENS}
    files = {
        "tokenizer.json": tokenizer.to_str(pretty=True),
        "tokenizer_config.json": json.dumps(config, indent=2),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        for name, content in files.items():
            Path(draft, name).write_text(content + "\n")
        for name in files:
            Path(draft, name).replace(folder / name)
    for name in _STALE_FILES:
        (folder / name).unlink(missing_ok=True)


def train_and_report(
    inputs: Paths,
    output: str | os.PathLike[str],
    *,
    vocab_size: int,
    column: str | int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Report:
    """The work of `train_on_files`. `options` go to `train_bpe`."""
    if isinstance(inputs, str):
        raise TypeError("inputs must be a list of paths, not one string")
    if vocab_size < (smallest := len(_SPECIAL_TOKENS) + len(_BASES)):
        raise ValueError(
            f"a vocabulary of {vocab_size} is too small: the special tokens and A, C, G, T need {smallest}"
        )
    _check_folder(folder := Path(output), overwrite)
    words, uses = Words(find_inputs(inputs, column), column), Counter[str]()
    vocab, merges = train_bpe(
        words,
        vocab_size,
        special_tokens=_SPECIAL_TOKENS.values(),
        initial_alphabet=_BASES,
        uses=uses,
        **options,
    )
    # U sorts where T does, and no special token holds a T, so this is the result of training on U.
    last = "U" if words.letters.get("U", 0) > words.letters.get("T", 0) else "T"
    vocab = {token.replace("T", last): id for token, id in vocab.items()}
    merges = [(left.replace("T", last), right.replace("T", last)) for left, right in merges]
    _check_folder(folder, overwrite)  # another run may have saved there by now
    _save(_assemble(vocab, merges), folder)

    skipped = {letter: count for letter, count in words.letters.items() if letter not in "ACGTU"}
    total, others = sum(words.letters.values()), sorted(skipped.keys() - {"N"})
    if (share := sum(map(skipped.__getitem__, others)) / total) > _MOST_SKIPPED:
        warnings.warn(f"{share:.0%} of the input was skipped, as it is {', '.join(others)}", stacklevel=3)
    lengths = [len(token) for token in vocab if token not in _SPECIAL_TOKENS.values()]
    return Report(len(vocab), "ACG" + last, total - sum(skipped.values()), skipped, uses.total(), lengths)


def train_on_files(
    inputs: Paths,
    output: str | os.PathLike[str],
    *,
    vocab_size: int,
    column: str | int | None = None,
    min_frequency: int = 0,
    max_token_length: int | None = None,
    overwrite: bool = False,
    show_progress: bool = True,
) -> int:
    """Train BPE on each run of bases, in either case, and save a folder that `AutoTokenizer` loads.

    The vocabulary has U in place of T if the inputs have more U than T. Returns its size, which is below
    `vocab_size` if no pair was left to merge.
    """
    return train_and_report(
        inputs,
        output,
        vocab_size=vocab_size,
        column=column,
        overwrite=overwrite,
        min_frequency=min_frequency,
        max_token_length=max_token_length,
        show_progress=show_progress,
    ).size
