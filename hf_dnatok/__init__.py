"""A drop-in Hugging Face tokenizer for DNA language models.

Importing it lets `AutoTokenizer.from_pretrained` take `tokenizer_type="dnatok"`.
"""

from typing import TYPE_CHECKING, Any

from hf_dnatok.errors import MismatchError, UnknownBasesWarning
from hf_dnatok.runtime.threads import NO_FORK, imported

with NO_FORK:
    from hf_dnatok.hf.tokenizer import DNATokenizerFast

if TYPE_CHECKING:
    from hf_dnatok.batches.collator import DNACollator as DNACollator
    from hf_dnatok.batches.datasets import tokenize_dataset as tokenize_dataset
    from hf_dnatok.batches.stream import stream as stream
    from hf_dnatok.corpus.shard_order import load_shards as load_shards
    from hf_dnatok.files import read_sequences as read_sequences
    from hf_dnatok.genome import Genome as Genome
    from hf_dnatok.genome import GenomeWindows as GenomeWindows
    from hf_dnatok.variants import read_variants as read_variants
    from hf_dnatok.variants import tokenize_variants as tokenize_variants

# Imported on first use, since most of them load pyarrow.
_MODULES = {
    "DNACollator": "batches.collator",
    "Genome": "genome",
    "GenomeWindows": "genome",
    "load_shards": "corpus.shard_order",
    "read_sequences": "files",
    "read_variants": "variants",
    "stream": "batches.stream",
    "tokenize_dataset": "batches.datasets",
    "tokenize_variants": "variants",
}

__all__ = ["DNATokenizerFast", "MismatchError", "UnknownBasesWarning", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(imported(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
