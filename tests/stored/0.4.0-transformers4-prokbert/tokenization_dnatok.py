"""Loads this folder with hf_dnatok where that is installed, and as a stock fast tokenizer elsewhere."""

try:
    from hf_dnatok import DNATokenizerFast
except ImportError:
    from transformers import PreTrainedTokenizerFast

    class DNATokenizerFast(PreTrainedTokenizerFast):
        pass
