"""Training a new DNA or RNA tokenizer on sequence files. Each run of bases is a word."""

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
from hf_dnatok.training.cells import END_BYTE, Bytes, Integers
from hf_dnatok.training.trainer import train_bpe

Paths = Sequence[str | os.PathLike[str]]

_BASES = "ACGT"
_SPECIAL_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
_WORD_BYTE = np.full(256, END_BYTE, np.uint8)  # U is read as T, and any other letter ends a word.
_WORD_BYTE[list(b"ACGTU")] = list(b"ACGTT")
# None of these is an IUPAC code for a base, and they make up a third of a typical protein.
_AMINO_ACIDS, _MOST_AMINO_ACIDS = "EFILPQ", 0.05
_MOST_SKIPPED = 0.05  # The share of letters, other than N, that may be skipped without a warning.


class TrainingReport(NamedTuple):
    alphabet: str
    token_lengths: list[int]  # of the vocabulary, without its special tokens
    vocab_size: int
    bases: int
    tokens: int  # what those bases became
    skipped: dict[str, int]  # the count of each letter that is not a base


@jit
def _copy_words(letters: Bytes, offsets: Integers, words: Bytes, counts: Integers) -> int:
    """Copy each run of bases to `words` with `END_BYTE` after it, and count letters. Return the size."""
    filled = 0
    for record in range(len(offsets) - 1):
        in_run = False
        for letter in letters[offsets[record] : offsets[record + 1]]:
            counts[letter] += 1
            words[np.uint64(filled)] = byte = _WORD_BYTE[letter]
            filled += in_run | (byte != END_BYTE)
            in_run = byte != END_BYTE
        words[filled] = END_BYTE
        filled += in_run
    return filled


def _read_words(paths: Sequence[Path], column: str | int | None, seen: Counter[str]) -> Iterator[memoryview]:
    """Yield blocks of words for `train_bpe`, and count every letter of the files in `seen`."""
    for path in paths:
        counts = np.zeros(256, np.int64)
        for batch in read_batches(path, column=column, uppercase=True):
            letters, offsets = buffers(batch.sequences)
            words = np.empty(offsets[-1] - offsets[0] + len(offsets), np.uint8)
            filled = _copy_words(letters, offsets, words, counts)
            found = {letter: counts[ord(letter)] for letter in _AMINO_ACIDS if counts[ord(letter)]}
            if (share := sum(found.values()) / max(counts.sum(), 1)) > _MOST_AMINO_ACIDS:
                raise ValueError(
                    f"{path} looks like protein: {share:.0%} of it is {', '.join(found)}, which are not bases"
                    ". Only DNA and RNA can be trained on here; for other text, use train_new_from_iterator"
                )
            yield words[:filled].data
        seen.update({chr(byte): int(counts[byte]) for byte in np.flatnonzero(counts)})
    if seen.keys().isdisjoint("ACGTU"):
        raise ValueError(f"nothing to train on: no A, C, G or T in {', '.join(map(str, paths))}")


def _build_tokenizer(vocab: dict[str, int], merges: list[tuple[str, str]]) -> Tokenizer:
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
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        Path(drafts, "tokenizer.json").write_text(tokenizer.to_str(pretty=True) + "\n")
        Path(drafts, "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")
        for name in os.listdir(drafts):
            Path(drafts, name).replace(folder / name)
    for name in ("special_tokens_map.json", "added_tokens.json"):  # These would override the new files.
        (folder / name).unlink(missing_ok=True)


def train_and_report(
    inputs: Paths, folder: Path, vocab_size: int, column: str | int | None, overwrite: bool, **options: Any
) -> TrainingReport:
    """Do the work of `train_on_files`, and return the figures that the command prints."""
    if isinstance(inputs, str):
        raise TypeError("inputs must be a list of paths, not one string")
    special = _SPECIAL_TOKENS.values()
    if vocab_size < (least := len(special) + len(_BASES)):
        raise ValueError(f"a vocabulary of {vocab_size} is too small: special tokens and bases need {least}")
    _check_folder(folder, overwrite)
    words = _read_words(find_inputs(inputs, column), column, seen := Counter[str]())
    options |= {"special_tokens": special, "initial_alphabet": _BASES}
    vocab, merges, tokens = train_bpe(words, vocab_size, **options)
    # U sorts where T does, and no special token holds a T, so renaming gives the result of training on U.
    last = "U" if seen["U"] > seen["T"] else "T"
    vocab = {token.replace("T", last): id for token, id in vocab.items()}
    merges = [(left.replace("T", last), right.replace("T", last)) for left, right in merges]
    _check_folder(folder, overwrite)  # Another run may have saved there by now.
    _save(_build_tokenizer(vocab, merges), folder)

    skipped = {letter: seen[letter] for letter in sorted(seen) if letter not in "ACGTU"}
    if (share := (sum(skipped.values()) - seen["N"]) / seen.total()) > _MOST_SKIPPED:
        others = ", ".join(letter for letter in skipped if letter != "N")
        warnings.warn(f"{share:.0%} of the input was skipped, as it is {others}", stacklevel=3)
    lengths = sorted(len(token) for token in vocab if token not in special)
    bases = seen.total() - sum(skipped.values())
    return TrainingReport("ACG" + last, lengths, len(vocab), bases, tokens, skipped)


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

    Args:
        inputs: Sequence files, folders of them, or patterns. With more U than T, the vocabulary uses U.
        output: The folder to save in. It must be new or empty, unless `overwrite` is set.
        vocab_size: The number of tokens, including five special ones and the four bases.
        column: A table's sequence column, by name or by number from 1.
        min_frequency: Merge no pair that occurs fewer times.
        max_token_length: Keep tokens shorter than this many bases, as `BpeTrainer` does.
        overwrite: Replace the tokenizer in a folder that has files.
        show_progress: Show progress bars.

    Returns:
        The size of the vocabulary. It is below `vocab_size` if no pair was left to merge.

    Example:
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAgattacaNNNNGATTACA\\n")
        >>> from hf_dnatok.training import train_on_files
        >>> train_on_files(["genome.fa"], "my-tokenizer", vocab_size=15, show_progress=False)
        15
    """
    limits = {"min_frequency": min_frequency, "max_token_length": max_token_length}
    return train_and_report(
        inputs, Path(output), vocab_size, column, overwrite, show_progress=show_progress, **limits
    ).vocab_size
