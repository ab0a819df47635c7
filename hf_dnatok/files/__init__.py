"""Readers of sequence files. `formats.py` lists the formats, and `reader.py` is the entry point."""

from hf_dnatok.files.batch import Batch
from hf_dnatok.files.reader import Record, read_batches, read_sequences
from hf_dnatok.files.source import FormatError

__all__ = ["Batch", "FormatError", "Record", "read_batches", "read_sequences"]
