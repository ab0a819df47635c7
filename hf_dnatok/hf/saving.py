"""Saved folders, which load on both versions of transformers, with or without this package."""

import json
import warnings
from pathlib import Path
from typing import Any

from hf_dnatok.hf import versions

REMOTE_CLASS = "tokenization_dnatok.DNATokenizerFast"
OVERLAP_KEY = "dnatok_overlapping_kmers"
_REMOTE_MODULE = '''\
"""Loads this folder with hf_dnatok where that is installed, and as a stock fast tokenizer elsewhere."""

try:
    from hf_dnatok import DNATokenizerFast
except ImportError:
    from transformers import PreTrainedTokenizerFast

    class DNATokenizerFast(PreTrainedTokenizerFast):
        pass
'''


def finish_folder(tokenizer: Any, config_file: str, overlapping: bool) -> str:
    """Rewrite the saved config under the stock class's name. Returns the module that is saved beside it."""
    path = Path(config_file)
    config = versions.portable_config(json.loads(path.read_bytes()), tokenizer)
    config |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "auto_map": {"AutoTokenizer": [None, REMOTE_CLASS]},
        "padding_side": tokenizer.padding_side,  # which may be defaults of the class that was adopted
        "truncation_side": tokenizer.truncation_side,
    }
    for source_file in ("vocab_file", "merges_file", "tokenizer_file", OVERLAP_KEY):
        config.pop(source_file, None)
    if overlapping:
        config[OVERLAP_KEY] = True
        warnings.warn(
            "overlapping_kmers=True is saved, but it needs hf_dnatok. Unless this folder is loaded with "
            'tokenizer_type="dnatok", the tokenizer expects k-mers that are already cut and spaced.',
            stacklevel=4,
        )
    path.write_text(json.dumps(config, indent=2, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")
    module = path.with_name(REMOTE_CLASS.partition(".")[0] + ".py")
    module.write_text(_REMOTE_MODULE, encoding="utf-8")
    return str(module)


def save_vocabulary(
    backend: Any, folder: str, prefix: str | None, *, as_text: bool, numbered: bool
) -> tuple[str, ...]:
    """Write the model's own files or, with `as_text`, a vocab.txt whose lines may be `numbered`."""
    if not as_text:
        return tuple(backend.model.save(str(folder), prefix))
    entries = sorted(backend.get_vocab(with_added_tokens=False).items(), key=lambda entry: entry[1])
    path = Path(folder, f"{prefix}-vocab.txt" if prefix else "vocab.txt")
    path.write_text(
        "".join(f"{token} {id}\n" if numbered else f"{token}\n" for token, id in entries), encoding="utf-8"
    )
    return (str(path),)
