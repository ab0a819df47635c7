"""When to start on the kernels, given that Rust can answer meanwhile."""

from hf_dnatok.startup.gate import LISTS, Gate

__all__ = ["LISTS", "Gate"]
