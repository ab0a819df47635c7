"""A new DNA tokenizer from sequence files."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from hf_dnatok.engines.jit import jit
from hf_dnatok.files import read_batches
from hf_dnatok.files.batch import buffers
from hf_dnatok.training.cells import Integers
from hf_dnatok.training.text import WORD_END, Bytes
from hf_dnatok.training.trainer import train_bpe

_BASES = "ACGT"
_SPECIAL_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
# transformers would lay these, if an older tokenizer left them, over the new one.
_STALE_FILES = ("special_tokens_map.json", "added_tokens.json")

_END_BYTE = WORD_END[0]
_KEPT = np.full(256, _END_BYTE, np.uint8)
_KEPT[list(_BASES.encode())] = list(_BASES.encode())


@jit
def _runs(letters: Bytes, offsets: Integers, words: Bytes) -> int:
    """Copy each run of bases to `words` with one end byte after it. Returns the bytes written."""
    filled = 0
    for record in range(len(offsets) - 1):
        in_run = False
        for letter in letters[offsets[record] : offsets[record + 1]]:
            words[np.uint64(filled)] = byte = _KEPT[letter]
            filled += in_run | (byte != _END_BYTE)
            in_run = byte != _END_BYTE
        words[filled] = _END_BYTE
        filled += in_run
    return filled


def _blocks(paths: list[Path], column: str | None) -> Iterator[memoryview]:
    total = 0
    for path in paths:
        for batch in read_batches(path, column=column, uppercase=True):
            letters, offsets = buffers(batch.sequences)
            words = np.empty(offsets[-1] - offsets[0] + len(offsets), np.uint8)
            total += (filled := _runs(letters, offsets, words))
            yield words[:filled].data
    if not total:
        raise ValueError(f"nothing to train on: no A, C, G or T in {', '.join(map(str, paths))}")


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


def train_on_files(
    inputs: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    vocab_size: int,
    column: str | None = None,
    min_frequency: int = 0,
    max_token_length: int | None = None,
    overwrite: bool = False,
    show_progress: bool = True,
) -> int:
    """Train BPE on each run of ACGT, in either case, and save a folder that `AutoTokenizer` loads.

    Returns the size of the vocabulary, which is below `vocab_size` if no pair was left to merge.
    """
    if isinstance(inputs, str):
        raise TypeError("inputs must be a list of paths, not one string")
    paths, folder = [Path(path) for path in inputs], Path(output)
    if vocab_size < (smallest := len(_SPECIAL_TOKENS) + len(_BASES)):
        raise ValueError(
            f"a vocabulary of {vocab_size} is too small: the special tokens and A, C, G, T need {smallest}"
        )
    _check_folder(folder, overwrite)
    for path in paths:
        path.stat()  # a mistyped last name should not wait for the other files to be read

    vocab, merges = train_bpe(
        _blocks(paths, column),
        vocab_size,
        special_tokens=_SPECIAL_TOKENS.values(),
        initial_alphabet=_BASES,
        min_frequency=min_frequency,
        max_token_length=max_token_length,
        show_progress=show_progress,
    )
    _check_folder(folder, overwrite)  # another run may have saved there by now
    _save(_assemble(vocab, merges), folder)
    return len(vocab)
