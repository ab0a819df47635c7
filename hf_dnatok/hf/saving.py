"""Saved folders, which load on both versions of transformers, with or without this package."""

import json
import warnings
from pathlib import Path
from typing import Any

from hf_dnatok.families.published import FAMILIES
from hf_dnatok.hf import versions
from hf_dnatok.hf.checkpoint import REMOTE_CLASS, without_paths
from hf_dnatok.hf.following import base_vocab, family_of
from hf_dnatok.hf.sequence import OVERLAP_KEY

_REMOTE_MODULE = '''\
"""Loads this folder with hf_dnatok where that is installed, and as a stock fast tokenizer elsewhere."""

try:
    from hf_dnatok import DNATokenizerFast
except ImportError:
    from transformers import PreTrainedTokenizerFast

    class DNATokenizerFast(PreTrainedTokenizerFast):
        pass
'''


def finish_folder(tokenizer: Any, config_file: str) -> str:
    """Rewrite the saved config under the stock class's name. Returns the module that is saved beside it."""
    path = Path(config_file)
    config = versions.portable_config(json.loads(path.read_bytes()))
    config |= {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "auto_map": {"AutoTokenizer": [None, REMOTE_CLASS]},
        "model_input_names": list(tokenizer.model_input_names),  # whose default differs between the versions
        "padding_side": tokenizer.padding_side,  # which may be defaults of the class that was adopted
        "truncation_side": tokenizer.truncation_side,
    }
    config = without_paths(config) | tokenizer._saved_options()
    if OVERLAP_KEY in config:
        warnings.warn(
            "overlapping_kmers=True is saved, but it needs hf_dnatok. Unless this folder is loaded with "
            'tokenizer_type="dnatok", the tokenizer expects k-mers that are already cut and spaced.',
            stacklevel=4,
        )
    path.write_text(json.dumps(config, indent=2, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8")
    module = path.with_name(REMOTE_CLASS.partition(".")[0] + ".py")
    module.write_text(_REMOTE_MODULE, encoding="utf-8")
    return str(module)


def save_vocabulary(tokenizer: Any, folder: str, prefix: str | None) -> tuple[str, ...]:
    """Write the family's vocab.txt, or else the files of the Rust model."""
    family = family_of(tokenizer)
    if not family or family.vocab_file != "vocab.txt":
        return tuple(tokenizer._tokenizer.model.save(str(folder), prefix))
    line = "{} {}\n" if family is FAMILIES["DNAKmerTokenizer"] else "{}\n"
    path = Path(folder, f"{prefix}-vocab.txt" if prefix else "vocab.txt")
    path.write_text("".join(line.format(*entry) for entry in base_vocab(tokenizer).items()), encoding="utf-8")
    return (str(path),)
