"""Random access to a genome, and windows of it as a dataset."""

from hf_dnatok.genome.genome import Genome
from hf_dnatok.genome.windows import GenomeWindows, Window, WindowBatch

__all__ = ["Genome", "GenomeWindows", "Window", "WindowBatch"]
