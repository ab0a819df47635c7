"""A BPE trainer that fits a genome and gives the vocabulary and merges of the Rust `BpeTrainer`."""

from hf_dnatok.training.from_files import train_on_files
from hf_dnatok.training.from_tokenizer import train_like

__all__ = ["train_like", "train_on_files"]
