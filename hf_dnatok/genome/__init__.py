"""Random access to a genome, and windows of it as a dataset."""

from hf_dnatok.genome.genome import Genome
from hf_dnatok.genome.window_batch import IntervalWindow, Window, WindowBatch
from hf_dnatok.genome.windows import GenomeWindows

__all__ = ["Genome", "GenomeWindows", "IntervalWindow", "Window", "WindowBatch"]
