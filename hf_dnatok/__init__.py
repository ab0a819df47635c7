"""A drop-in Hugging Face tokenizer for DNA language models.

Importing it lets `AutoTokenizer.from_pretrained` take `tokenizer_type="dnatok"`.
"""

from hf_dnatok.adapter.tokenizer import DNATokenizerFast
from hf_dnatok.errors import MismatchError

__all__ = ["DNATokenizerFast", "MismatchError"]
