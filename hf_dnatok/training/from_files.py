"""A new DNA or RNA tokenizer from sequence files."""

import json
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from hf_dnatok.files.reader import find_inputs
from hf_dnatok.training.reading import Words
from hf_dnatok.training.trainer import train_bpe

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
