"""From sequence files to shards of token ids: the work behind `hf-dnatok encode`."""

from hf_dnatok.corpus.job import Counts, Job, Options
from hf_dnatok.corpus.pipeline import encode_corpus

__all__ = ["Counts", "Job", "Options", "encode_corpus"]
