"""A drop-in Hugging Face tokenizer for DNA language models.

Importing it lets `AutoTokenizer.from_pretrained` take `tokenizer_type="dnatok"`.
"""

from hf_dnatok.adapter.tokenizer import DNATokenizerFast
from hf_dnatok.errors import MismatchError
from hf_dnatok.files import read_sequences
from hf_dnatok.pipelines.datasets import tokenize_dataset
from hf_dnatok.pipelines.streaming import stream

__all__ = ["DNATokenizerFast", "MismatchError", "read_sequences", "stream", "tokenize_dataset"]
