"""From the items of a dataset to a training batch. `DNACollator.__call__` shows the whole flow."""

from hf_dnatok.collating.collator import DNACollator

__all__ = ["DNACollator"]
