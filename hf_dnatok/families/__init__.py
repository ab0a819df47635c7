"""Exact Rust forms of the published DNA tokenizers that exist only as Python code."""
